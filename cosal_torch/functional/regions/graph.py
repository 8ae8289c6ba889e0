"""Likeness between regions, and diffusion over the graph that it weighs."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.linalg import cholesky, solve_factored
from cosal_torch.runtime.precision import exact_products

_LEAST_EXPONENT = -16.0  # far smaller weights breed subnormal floats, on which a CPU crawls


@exact_products
def negative_squared_distances(rows: Tensor, columns: Tensor) -> Tensor:
    """(B, M, D) and (B, N, D) -> (B, M, N), as a single matrix product."""
    # With half its squared length and a one appended, each vector's product with another is half the answer.
    halves = [torch.linalg.vecdot(one, one)[..., None] / -2 for one in ([rows] if rows is columns else [rows, columns])]
    left = F.pad(torch.cat([rows, halves[0]], 2), (0, 1), value=1.0)
    right = torch.cat([F.pad(columns, (0, 1), value=1.0), halves[-1]], 2)
    return 2 * left @ right.mT


def decay(exponents: Tensor) -> Tensor:
    """exp, in place, with a floor."""
    return exponents.clamp_(_LEAST_EXPONENT, 0).exp_()


def gaussian_likeness(rows: Tensor, columns: Tensor) -> Tensor:
    """exp(-squared distance) between (B, M, D) and (B, N, D) features -> (B, M, N)."""
    return decay(negative_squared_distances(rows, columns))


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
