"""How the small networks are fitted."""

import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn


def descend(module, loss_of_step, steps, rate, decay=0.05):
    """AdamW. The module ends as the running mean of its last few hundred steps."""
    optimiser = torch.optim.AdamW(module.train().parameters(), rate, betas=(0.9, 0.98), weight_decay=decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rate, total_steps=steps + 20, pct_start=0.1, cycle_momentum=False
    )
    average = AveragedModel(module, multi_avg_fn=get_ema_multi_avg_fn(1 - 1 / (1 + steps / 30)))
    for _ in range(steps):
        optimiser.zero_grad()
        loss_of_step().backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        average.update_parameters(module)
    module.eval().load_state_dict(average.module.state_dict())
