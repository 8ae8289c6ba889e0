"""Working on all the tensors in nested named tuples, lists and dicts at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only


def rows_of[Tree](tree: Tree, index: int | slice | Tensor | tuple[Any, ...]) -> Tree:
    return tree_map_only(Tensor, lambda tensor: tensor[index], tree)


def joined[Tree](trees: Sequence[Tree]) -> Tree:
    """Their tensors, one after another along the first axis. All else is the first tree's."""
    return tree_map(lambda *leaves: torch.cat(leaves) if isinstance(leaves[0], Tensor) else leaves[0], *trees)


def moved_to[Tree](tree: Tree, device: torch.device | str) -> Tree:
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), tree)
