"""A flat stack of working images, with what every method needs to know of each."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from cosal_torch.functional.image.views import Views, choose_views, into_view, out_of_view, view_images
from cosal_torch.functional.matching.copies import layout_signatures
from cosal_torch.methods.exemplars import content_keys
from cosal_torch.methods.interface import Findings, Method
from cosal_torch.methods.marks import FULL, Marks, confine_to_boxes, obey
from cosal_torch.runtime.chunks import in_chunks, pixel_cost
from cosal_torch.runtime.trees import rows_of


def _survey(images: Tensor) -> list[Tensor]:
    views, thumbnails, shows_something = choose_views(images)
    return [content_keys(images), layout_signatures(thumbnails), shows_something, *views]


class Stack(NamedTuple):
    images: Tensor
    """(T, 3, S, S) uint8."""
    keys: Tensor
    signatures: Tensor
    shows_something: Tensor
    views: Views
    marks: Marks | None

    @staticmethod
    def of(images: Tensor, device: torch.device, marks: Marks | None = None) -> "Stack":
        """Look the images over on `device`. The stack stays where they are."""
        cost = max(1, pixel_cost(*images.shape[2:]) // 4)  # only thumbnails and borders are worked on
        keys, signatures, shows_something, *views = in_chunks(_survey, [images], device, cost)
        return Stack(images, keys, signatures, shows_something, Views(*views), marks)

    def take(self, indices: Tensor, device: torch.device) -> "Stack":
        def rows(field: Tensor) -> Tensor:
            return field.index_select(0, indices).to(device)

        marks = self.marks and Marks(self.marks.planes.to(device), rows(self.marks.rows))
        fields = rows(self.images), rows(self.keys), rows(self.signatures), rows(self.shows_something)
        return Stack(*fields, Views(*map(rows, self.views)), marks)

    def viewed(self) -> tuple[Tensor, Tensor | None]:
        """The images and any marks, as a method is shown them."""
        images = view_images(self.images, self.views)
        if self.marks is None:
            return images, None
        planes = self.marks.planes[self.marks.rows] / FULL
        return images, into_view(planes, self.views, planes[:, :, 0, 0].clamp(max=planes[:, :, -1, -1]))

    def settle(self, findings: Findings, is_shared: Tensor) -> Findings:
        """Carry findings from the views back to the images. A blank image holds nothing, and a prompt is obeyed."""
        is_found = self.shows_something & is_shared
        maps = out_of_view(findings.maps, self.views).mul_(is_found[:, None, None])
        if self.marks is None:
            return Findings(maps, findings.presence * is_found)
        presence = torch.where(self.marks.is_positive, 1, findings.presence * (is_found & ~self.marks.is_absent))
        return Findings(obey(maps, self.marks.planes[self.marks.rows]), presence)


class Seen(NamedTuple):
    """A stack, and a method's description of it."""

    stack: Stack
    description: Any

    @staticmethod
    def by(method: Method, stack: Stack) -> "Seen":
        if stack.marks and method.confines_to_boxes:
            stack = stack._replace(marks=stack.marks._replace(planes=confine_to_boxes(stack.marks.planes)))
        return Seen(stack, method.describe(*stack.viewed()))

    def rows(self, index: slice | Tensor) -> "Seen":
        marks = self.stack.marks and self.stack.marks._replace(rows=self.stack.marks.rows[index])
        stack = rows_of(self.stack._replace(marks=None), index)._replace(marks=marks)
        return Seen(stack, rows_of(self.description, index))
