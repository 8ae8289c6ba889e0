"""Working on all the tensors in nested named tuples, lists and dicts at once."""

from typing import TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

_Tree = TypeVar("_Tree")


def rows_of(tree: _Tree, index: slice | Tensor) -> _Tree:
    return tree_map_only(Tensor, lambda tensor: tensor[index], tree)


def moved_to(tree: _Tree, device: torch.device | str) -> _Tree:
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), tree)
