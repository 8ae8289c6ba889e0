"""A method for which one image is enough, through every interface."""

import pytest
import torch
from torch.utils.data import DataLoader

import cosal_torch as ct
from cosal_torch import registry
from cosal_torch.methods import create_method
from support import EXAMPLES, cosal, iou, pixels

PHOTO, LEARNED = EXAMPLES / "images/cup/launch.jpg", {"method": "semantic", "size": 160}


def test_one_photo_gives_its_main_object_through_every_interface(truths, tmp_path):
    assert cosal("run", PHOTO, "-o", tmp_path, "--save=cutouts", "--method=semantic", "--set=size=160") == 0
    model, result = ct.CoSaliency(**LEARNED), ct.cosaliency([PHOTO], **LEARNED)
    dataset = ct.data.GroupList([[PHOTO]], size=model.size, least_images=1)
    ((_, loaded),) = ct.data.predict(model, DataLoader(dataset, collate_fn=ct.data.collate))
    masks = [
        result.masks()[0],
        loaded.masks()[0],
        model(torch.from_numpy(pixels(PHOTO)).permute(2, 0, 1)[None, None]).masks()[0, 0],
        ct.fit([PHOTO], **LEARNED).find([PHOTO]).masks()[0],
        torch.from_numpy(pixels(tmp_path / "cutouts/launch.png")[..., 3] > 127),
    ]
    assert min(iou(mask, truths[0]) for mask in masks) > 0.8


def test_a_method_that_needs_partners_leaves_out_a_lone_image_and_shrinks_a_default_dataset(photos):
    dataset = ct.data.GroupList([photos[:2], photos[3:4]], least_images=1)
    loader = DataLoader(dataset, batch_size=2, collate_fn=ct.data.collate)
    with pytest.warns(UserWarning, match="two or more images, got 1"):
        ((batch, result),) = ct.data.predict(ct.CoSaliency("appearance", size=64), loader)
    assert (batch.lengths, [one.member.group for one in batch.failures]) == ([2], [1])
    assert result.working.maps.shape == (2, 64, 64)


@pytest.mark.parametrize("name", registry.METHODS)
def test_the_registry_knows_each_default_size(name):
    assert create_method(name).size == registry.METHODS[name].size
