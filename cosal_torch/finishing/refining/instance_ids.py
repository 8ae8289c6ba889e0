"""Sharing a refined mask out among its objects, so that those which touch come apart."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.finishing.refining.proposals import Proposals
from cosal_torch.functional.masks.morphology import dilate
from cosal_torch.functional.masks.pieces import Pieces

_MOST_OBJECTS = 8  # that come from proposals; separate pieces are objects too
_QUALITY_POWER, _AREA_POWER = 4.0, 0.5
_LEAST_FRESH = 0.3  # of a proposal: in the mask, and not yet owned
_LEAST_QUALITY = 0.25
_BOXED_TRUST = 0.75  # given the box of a whole herd, SAM outlines the herd; given a point alone, one animal
_LEAST_SHARE = 0.05  # of the first object's area
_GROWTH = 12  # pixels, by which the objects take over what lies beside them


def _claims(proposals: Proposals, masks: Tensor) -> Tensor:
    """(B, s, s) uint8. Large proposals that SAM is sure of claim their pixels first."""
    held, free = (proposals.logits > 0).flatten(2).float(), masks.flatten(1).float()
    areas, instance_ids = held.sum(2).clamp(min=1), torch.zeros_like(free, dtype=torch.uint8)
    least_area = torch.ones_like(areas[:, :1])
    qualities = proposals.qualities * torch.where(proposals.is_boxed(), _BOXED_TRUST, 1)
    for number in range(1, _MOST_OBJECTS + 1):
        fresh = (held @ free[..., None])[..., 0]
        is_eligible = (fresh >= _LEAST_FRESH * areas) & (fresh >= least_area) & (qualities >= _LEAST_QUALITY)
        merits = is_eligible * qualities**_QUALITY_POWER * fresh**_AREA_POWER * fresh / areas
        merit, best = merits.max(1, keepdim=True)
        claimed = held.take_along_dim(best[..., None], 1)[:, 0] * free * (merit > 0)
        instance_ids, free = instance_ids.masked_fill(claimed > 0, number), free - claimed
        least_area = least_area.maximum(_LEAST_SHARE * claimed.sum(1, keepdim=True))
    return instance_ids.view_as(masks)


def find_instance_ids(proposals: Proposals, masks: Tensor) -> Tensor:
    """(B, S, S) bool masks -> uint8: the object that each pixel is on, counted from one."""
    side = masks.shape[1]
    step = side // proposals.logits.shape[2]
    claims = _claims(proposals, masks[:, ::step, ::step])
    instance_ids = F.interpolate(claims[:, None], (side, side))[:, 0] * masks
    for _ in range(_GROWTH):
        instance_ids = torch.where(instance_ids > 0, instance_ids, dilate(instance_ids)) * masks
    # What is still unowned goes to an object of its own piece, and a piece with none is an object itself.
    pieces = Pieces.of(masks)
    hosts = instance_ids.new_zeros(pieces.area.shape).scatter_reduce_(
        1, pieces.labels.flatten(1), instance_ids.flatten(1), "amax"
    )
    own_numbers = (_MOST_OBJECTS + (pieces.is_object & (hosts == 0)).cumsum(1)).clamp(max=255).byte()
    return torch.where(instance_ids > 0, instance_ids, pieces.paint(hosts.where(hosts > 0, own_numbers))) * masks
