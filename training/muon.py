"""Muon (Jordan et al., 2024), which needs far fewer steps than Adam for networks this small.

torch's and timm's compute in bfloat16, which many CPUs only emulate, and torch's takes no convolutions.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_ITERATIONS, _COEFFICIENTS = 5, (3.4445, -4.7750, 2.0315)
_ADAM_STEP = 0.2  # the root mean square of a typical step of Adam, so that one rate suits both
_NARROWEST = 8


def suits_muon(parameter: Tensor) -> bool:
    """Hidden layers do. Heads, depthwise filters, gains and biases are left to Adam."""
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= _NARROWEST


def _orthogonalised(matrix: Tensor) -> Tensor:
    """With all its singular values near one, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    (linear, cubic, quintic), matrix = _COEFFICIENTS, matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[nn.Parameter], weight_decay: float) -> None:
        super().__init__([{"params": list(parameters)}], {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in (one for one in group["params"] if one.grad is not None):
                momentum = self.state[parameter].setdefault("momentum", torch.zeros_like(parameter))
                ahead = parameter.grad.lerp(momentum.lerp_(parameter.grad, 1 - _MOMENTUM), _MOMENTUM).flatten(1)
                size = group["lr"] * _ADAM_STEP * max(ahead.shape) ** 0.5
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(_orthogonalised(ahead).reshape(parameter.shape), alpha=size)
