"""What every co-saliency method is: it describes images, learns from each group's exemplars, and finds in any image.

Images come in one flat stack of T, however they are grouped. What is learnt has a row for each of G groups, in which
each of K slots holds one exemplar or is empty.
"""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from cosal_torch.functional.matching.groups import Groups, SupportWeights
from cosal_torch.runtime.checks import check_number
from cosal_torch.runtime.chunks import pixel_cost
from cosal_torch.runtime.devices import check_device


class Findings(NamedTuple):
    """(T, S, S) maps and (T,) presence, in [0, 1]."""

    maps: Tensor
    presence: Tensor


class MapStyle(Enum):
    """What a method's maps are like, which decides how they become masks and how they are enlarged."""

    GREY = auto()
    """Graded, with a background that is not black."""
    REGIONS = auto()
    """Nearly binary, and constant on superpixels."""
    SHARP = auto()
    """Nearly binary, and drawn to the image's edges. They take the original's edges when they are enlarged."""


class Method[Description, Knowledge](nn.Module, ABC):
    """`size` is the side of the working image, and `exemplars` the most images of a group to learn from."""

    name: ClassVar[str]
    style: ClassVar[MapStyle]
    knowledge_type: ClassVar[Any]
    """A named tuple of tensors, if what the method learns can be saved."""
    confines_to_boxes: ClassVar[bool] = False
    """Whether all that lies beyond an image's boxes is `OUTSIDE` to it. Otherwise a box is only an example."""
    has_small_operators: ClassVar[bool] = False
    """Whether a CPU's cores do better with a chunk each than by sharing every operator."""
    embedding = ""
    """The digest of any weights of ours without which what it has learnt means nothing."""

    def __init__(self, size: int, exemplars: int) -> None:
        super().__init__()
        check_number("size", size, 32, 1024, whole=True)
        check_number("exemplars", exemplars, 2, 64, whole=True)
        if size % 16:
            raise ValueError(f"size must be a multiple of 16, got {size}")
        self.size, self.exemplars = int(size), int(exemplars)
        self._placement = nn.Buffer(torch.empty(0), persistent=False)  # follows `.to` where there are no weights

    @property
    def device(self) -> torch.device:
        check_device(self._placement.device)  # `.to` takes any, and every use of a method passes here
        return self._placement.device

    @property
    def cost(self) -> int:
        """How many 128-pixel images one of its images is worth, in memory."""
        return pixel_cost(self.size, self.size)

    def settings(self) -> dict[str, Any]:
        """The arguments that a kept object needs to make this method again."""
        return {"size": self.size, "exemplars": self.exemplars}

    def check_capturable(self, device: torch.device) -> None:
        """Raise an error if a CUDA graph cannot capture this method's pass there."""

    @abstractmethod
    def describe(self, images: Tensor, marks: Tensor | None) -> Description:
        """See each of (T, 3, S, S) uint8 images alone. The first axis of every tensor in the description is T."""

    @abstractmethod
    def learn(self, exemplars: Description, groups: Groups, support: SupportWeights) -> tuple[Knowledge, Findings]:
        """Learn each group's object. The findings are those that `find` would give for the exemplars."""

    @abstractmethod
    def find(self, images: Description, knowledge: Knowledge, support: SupportWeights) -> Findings:
        """Find in each image the object of its group."""
