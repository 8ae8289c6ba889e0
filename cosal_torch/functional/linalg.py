"""Small linear algebra that, unlike `torch.linalg.inv` and `solve`, never synchronises."""

import torch
from torch import Tensor


def invert_symmetric(matrices: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Inverses and determinants of symmetric 3x3 matrices that lie along `dim` and `dim + 1`."""
    cofactors = torch.linalg.cross(matrices.roll(-1, dim), matrices.roll(-2, dim), dim=dim + 1)
    determinants = (cofactors.select(dim, 0) * matrices.select(dim, 0)).sum(dim)
    return cofactors / determinants.unsqueeze(dim).unsqueeze(dim), determinants


def cholesky(matrices: Tensor) -> Tensor:
    """The lower factors of (B, R, R) positive definite matrices."""
    return torch.linalg.cholesky_ex(matrices).L


def solve_factored(factors: Tensor, values: Tensor) -> Tensor:
    """Solve for (B, R) right-hand sides, given `cholesky` factors."""
    halfway = torch.linalg.solve_triangular(factors, values[..., None], upper=False)
    return torch.linalg.solve_triangular(factors.mT, halfway, upper=True)[..., 0]
