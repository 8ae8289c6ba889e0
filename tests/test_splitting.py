"""The instance splitter: on masks that are made here, so that only it is judged."""

import pytest
import torch

import cosal_torch as ct
from cosal_torch.finishing.instances import find_instances
from cosal_torch.finishing.splitting import split_objects
from cosal_torch.finishing.working import Working
from cosal_torch.io.images import Pixels
from cosal_torch.io.originals import Original
from support import iou

SIDE = 256


def distances(y, x):
    return torch.hypot(torch.arange(SIDE)[:, None] - float(y), torch.arange(SIDE) - float(x))


def balls(places, radius):
    """An image of shaded balls, and the mask of each."""
    nearest, owners = torch.stack([distances(*place) for place in places]).min(0)
    shade = torch.where(nearest < radius, 1 - 0.5 * (nearest / radius) ** 2, 0.2)
    image = (shade * torch.tensor([240, 140, 40])[:, None, None]).byte()
    return image, [(owners == place) & (nearest < radius) for place in range(len(places))]


def objects_in(image, mask):
    found = find_instances(mask, mask.float(), 1, split_objects(image, mask.float(), mask))
    return found.as_detections(mask.device)["masks"][:, 0]


def test_a_result_parts_objects_that_touch_and_shares_out_its_whole_mask(device):
    image, truths = balls([(y, x) for y in (72, 128, 184) for x in (44, 100, 156, 212)], 30)
    working = Working(image[None].to(device), torch.stack(truths).any(0)[None].float().to(device), "lite")
    result = ct.Result(working, torch.ones(1, device=device), [Original.of(Pixels(image))])
    found = result.instances()[0]["masks"][:, 0]
    assert len(found) == len(truths)
    assert all(max(iou(one.cpu(), truth) for one in found) > 0.8 for truth in truths)
    assert torch.equal(found.sum(0), result.masks()[0].long())


def test_an_object_behind_a_narrow_post_is_one():
    image, (mask,) = balls([(128, 128)], 70)
    image[:, :, 124:132], mask[:, 124:132] = 110, False
    assert len(objects_in(image, mask)) == 1


def test_a_far_speck_joins_no_other_object():
    image, (ball,) = balls([(80, 80)], 50)
    assert torch.equal(objects_in(image, ball | (distances(230, 230) < 1.5))[0], ball)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5000), (SIDE, SIDE)])
@pytest.mark.parametrize("is_full", [False, True])
def test_empty_and_full_masks_of_any_shape_are_shared_out_whole(shape, is_full):
    mask, saliency = torch.full(shape, is_full), torch.ones(SIDE, SIDE)
    ids = split_objects(torch.zeros(3, SIDE, SIDE, dtype=torch.uint8), saliency, mask)
    found = find_instances(mask, saliency, 1, ids).as_detections(mask.device)["masks"]
    assert torch.equal(found.sum(0)[0], mask.long())
