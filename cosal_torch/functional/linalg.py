"""Small linear algebra that, unlike `torch.linalg.inv` and `solve`, never synchronises."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def invert_symmetric(matrices: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Inverses and determinants of symmetric 3x3 matrices that lie along `dim` and `dim + 1`."""
    cofactors = torch.linalg.cross(matrices.roll(-1, dim), matrices.roll(-2, dim), dim=dim + 1)
    determinants = (cofactors.select(dim, 0) * matrices.select(dim, 0)).sum(dim)
    return cofactors / determinants.unsqueeze(dim).unsqueeze(dim), determinants


def solve_symmetric(entries: Sequence[Tensor], values: Sequence[Tensor]) -> Tensor:
    """Solve a symmetric 3x3 system at every pixel -> (B, 3, ...). The entries are xx, yy, zz, xy, yz and zx."""
    (xx, yy, zz, xy, yz, zx), (x, y, z) = entries, values
    y_by_x, z_by_x = xy / xx, zx / xx
    yy, yz, y = yy - y_by_x * xy, yz - y_by_x * zx, y - y_by_x * x
    z_by_y = yz / yy
    third = (z - z_by_x * x - z_by_y * y) / (zz - z_by_x * zx - z_by_y * yz)
    second = y / yy - z_by_y * third
    return torch.stack([x / xx - y_by_x * second - z_by_x * third, second, third], 1)


def cholesky(matrices: Tensor) -> Tensor:
    """The lower factors of (B, R, R) symmetric positive definite matrices."""
    return torch.linalg.cholesky_ex(matrices.mT).L  # the same matrices, in the order that LAPACK reads


def solve_factored(factors: Tensor, values: Tensor) -> Tensor:
    """Solve for (B, R) right-hand sides, given `cholesky` factors."""
    halfway = torch.linalg.solve_triangular(factors, values[..., None], upper=False)
    return torch.linalg.solve_triangular(factors.mT, halfway, upper=True)[..., 0]


def prototypes(weights: Tensor, embeddings: Tensor) -> Tensor:
    """(..., M, P) weights and (..., P, D) embeddings -> (..., M, D) unit means."""
    return F.normalize(weights @ embeddings, dim=-1)
