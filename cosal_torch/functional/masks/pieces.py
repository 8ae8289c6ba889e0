"""The connected pieces of masks and of their backgrounds, in a table of fixed size, so that nothing synchronises."""

from typing import NamedTuple

import torch
from torch import Tensor

from cosal_torch import ops
from cosal_torch.functional.regions.slic import paint

PIECES = 256  # any further ones share the last row


class Pieces(NamedTuple):
    """Every field but `labels` is (B, PIECES). Pieces are numbered by their first pixels."""

    labels: Tensor
    """(B, H, W) int64."""
    area: Tensor
    is_object: Tensor
    is_enclosed: Tensor
    """It does not touch the image's border."""
    parent: Tensor
    """The piece that an enclosed one lies in."""

    @staticmethod
    def of(masks: Tensor) -> "Pieces":
        batch, height, width = masks.shape
        firsts = ops.label_pieces(masks).flatten(1)
        is_first = firsts == torch.arange(height * width, device=masks.device, dtype=torch.int32)
        counted = is_first.cumsum(1, dtype=torch.int32)
        labels = counted.gather(1, firsts).sub_(1).clamp_(max=PIECES - 1).long().view(masks.shape)
        numbers = torch.arange(1, PIECES + 1, device=masks.device, dtype=torch.int32).repeat(batch, 1)
        first_pixels = torch.searchsorted(counted, numbers).clamp_(max=height * width - 1)

        border = torch.cat([labels[:, 0], labels[:, -1], labels[:, :, 0], labels[:, :, -1]], 1)
        area = _totals(labels, counted.new_ones(1).expand(masks.shape))
        is_listed = (area > 0) & (numbers < PIECES)
        return Pieces(
            labels=labels,
            area=area,
            is_object=masks.flatten(1).gather(1, first_pixels) & is_listed,
            is_enclosed=is_listed.scatter(1, border, False),
            parent=labels.flatten(1).gather(1, (first_pixels - width).clamp(min=0)),
        )

    def totals(self, values: Tensor) -> Tensor:
        """Sum (B, H, W) flags or whole numbers over each piece."""
        return _totals(self.labels, values.int())

    def shares(self, values: Tensor) -> Tensor:
        """Their mean over each piece."""
        return self.totals(values) / self.area.clamp(min=1)

    def paint(self, values: Tensor) -> Tensor:
        return paint(values, self.labels)


def _totals(labels: Tensor, values: Tensor) -> Tensor:
    return values.new_zeros(len(labels), PIECES).scatter_add_(1, labels.flatten(1), values.flatten(1))
