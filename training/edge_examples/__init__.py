"""Examples for the edge networks, made in batches on the training device, with static shapes and no waits."""
