"""Working on all the tensors in nested named tuples, lists and dicts at once."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

_Tree = TypeVar("_Tree")


def rows_of(tree: _Tree, index: int | slice | Tensor | tuple[Any, ...]) -> _Tree:
    return tree_map_only(Tensor, lambda tensor: tensor[index], tree)


def joined(trees: Sequence[_Tree]) -> _Tree:
    """Their tensors, one after another along the first axis. All else is the first tree's."""
    return tree_map(lambda *leaves: torch.cat(leaves) if isinstance(leaves[0], Tensor) else leaves[0], *trees)


def moved_to(tree: _Tree, device: torch.device | str) -> _Tree:
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), tree)
