"""The learned parts: each a plain module, with its weights and its card."""
