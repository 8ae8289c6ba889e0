"""Likeness between regions, and diffusion over the graph that it weighs."""

from typing import NamedTuple

from torch import Tensor

from cosal_torch import ops
from cosal_torch.functional.linalg import cholesky, solve_factored
from cosal_torch.ops import affinities


def gaussian_likeness(rows: Tensor, columns: Tensor) -> Tensor:
    """exp(-squared distance) between (B, M, D) and (B, N, D) features -> (B, M, N)."""
    is_being_fitted = rows.requires_grad or columns.requires_grad  # the kernel has no gradient
    return (affinities if is_being_fitted else ops).gaussian_likeness(rows, columns)


class Diffusion(NamedTuple):
    """A factored graph, which spreads (B, R) values between strongly linked regions when called."""

    factors: Tensor
    mass: Tensor

    def __call__(self, values: Tensor) -> Tensor:
        return solve_factored(self.factors, values * self.mass)


def diffusion(weights: Tensor, mass: Tensor, leak: Tensor | float = 0.0) -> Diffusion:
    """Prepare to minimise sum(mass (x - values)^2) + sum(leak x^2) + the (B, R, R) weights' squared differences."""
    system = -weights
    system.diagonal(dim1=1, dim2=2).add_(weights.sum(2) + mass + leak)
    return Diffusion(cholesky(system), mass)
