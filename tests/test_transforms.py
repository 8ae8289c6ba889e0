import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.ops import masks_to_boxes
from torchvision.transforms import v2

import cosal_torch as ct
from cosal_torch.transforms import AttachSaliency, SaliencyMix, SalientCrop
from support import gap, iou


@pytest.fixture
def sample(photos, truths):
    boxes = tv_tensors.BoundingBoxes(masks_to_boxes(truths[0][None]), format="XYXY", canvas_size=truths[0].shape)
    image = tv_tensors.Image(torch.from_numpy(photos[0]).permute(2, 0, 1))
    return {"image": image, "mask": tv_tensors.Mask(truths[0]), "boxes": boxes, "label": torch.tensor(3)}


def test_an_attached_map_follows_later_transforms(sample, photos):
    pipeline = v2.Compose([AttachSaliency(), v2.RandomHorizontalFlip(1), v2.Resize(100), v2.RandomInvert(1)])
    moved = pipeline(sample)
    assert iou(moved["saliency"] > 0.5, moved["mask"]) > 0.6
    image, label, saliency = AttachSaliency("csi")(Image.fromarray(photos[0]), 7)
    assert (label, saliency.shape) == (7, (image.height, image.width))


def test_a_crop_keeps_masks_and_boxes_aligned(sample, photos):
    cropped = SalientCrop(aspect=3 / 4)(sample)
    assert cropped["image"].shape == (3, 280, 210)
    assert cropped["mask"].sum() == sample["mask"].sum()
    assert torch.equal(cropped["boxes"], masks_to_boxes(cropped["mask"][None]))
    assert cropped["label"] == 3
    assert SalientCrop(aspect=3 / 4)(Image.fromarray(photos[0])).size == (210, 280)


def test_each_image_of_a_batch_gets_its_own_map_and_window(working):
    attach, crop = AttachSaliency(), SalientCrop(scale=0.5)
    images, maps = attach(working)
    labels = torch.arange(5)
    cropped = crop({"images": images, "maps": maps, "labels": labels})
    assert isinstance(cropped["maps"], tv_tensors.Mask)
    assert torch.equal(cropped["labels"], labels)
    for place, image in enumerate(working):
        alone = crop(attach(image))
        assert torch.equal(cropped["images"][place], alone[0])
        assert gap(cropped["maps"][place], alone[1]) < 1e-5


def test_a_nested_sample_is_transformed_like_a_flat_one(sample):
    pipeline = v2.Compose([AttachSaliency(), SalientCrop(aspect=3 / 4)])
    flat = pipeline(sample)
    nested = pipeline({"target": {"masks": [sample["mask"]], "boxes": sample["boxes"]}, "in": {"rgb": sample["image"]}})
    assert torch.equal(nested["in"]["rgb"], flat["image"])
    assert torch.equal(nested["saliency"], flat["saliency"])
    assert torch.equal(nested["target"]["masks"][0], flat["mask"])
    assert torch.equal(nested["target"]["boxes"], flat["boxes"])


def test_a_fitted_object_decides_what_is_salient(working):
    kittens = working[3:].flip(1)  # blue, since a kitten is the colour of coffee
    both = torch.cat([working[2], kittens[1]], 2)
    for examples, is_left in (working[:2], True), (kittens, False):
        thing = ct.fit(examples, "appearance", device="cpu")
        _, saliency = AttachSaliency(thing)(both)
        assert (saliency[:, :128].sum() > 0.75 * saliency.sum()) == is_left
        _, columns = SalientCrop(scale=0.6, method=thing)(both, tv_tensors.Mask(torch.arange(256).expand(128, -1)))
        assert (columns.median() < 128) == is_left


def test_single_image_transforms_run_in_workers(sample):
    pipeline = v2.Compose([SalientCrop(), AttachSaliency()])
    (found,) = DataLoader([sample], batch_size=None, collate_fn=pipeline, num_workers=1)
    assert iou(found["saliency"] > 0.5, pipeline(sample)["saliency"] > 0.5) > 0.99


def test_mixing_pastes_each_donors_salient_box(working, device):
    images, labels = working.to(device), torch.arange(5, device=device)
    owners = tv_tensors.Mask(labels[:, None, None].expand(5, 128, 128))
    salient = tv_tensors.Mask(torch.stack([AttachSaliency()(image)[1] for image in images]))
    mixed, shares, new_owners, new_salient = SaliencyMix(5, alpha=4)(images, labels, owners, salient)
    pasted = new_owners != owners
    assert isinstance(new_owners, tv_tensors.Mask)
    assert torch.equal(mixed, torch.where(pasted[:, None], images.roll(1, 0), images))
    torch.testing.assert_close(shares.diagonal(), 1 - pasted.float().mean((1, 2)))
    torch.testing.assert_close(shares.sum(1), torch.ones(5, device=device))
    assert len(masks_to_boxes(pasted).unique(dim=0)) == 5
    assert new_salient[pasted].mean() > 1.3 * salient.mean()


def test_mixing_takes_nested_dicts(working):
    mix, labels, masks = SaliencyMix(5), torch.arange(5), tv_tensors.Mask(working[:, 0] > 128)
    with torch.random.fork_rng(devices=[]):
        expected = mix(working, labels, masks)
    mixed = mix({"names": list("abcde"), "image": working, "target": {"labels": labels, "masks": masks}})
    assert all(map(torch.equal, [mixed["image"], *mixed["target"].values()], expected))
    assert mixed["names"] == list("abcde")
    with pytest.raises(TypeError, match="needs a tensor of labels"):
        mix({"image": working})


def test_an_empty_batch_stays_empty(working):
    images, maps = AttachSaliency()(working[:0])
    assert maps.shape == SalientCrop()(images, maps)[1].shape == (0, 128, 128)
    assert SaliencyMix(5)(images, torch.arange(0))[1].shape == (0, 5)


def test_mixing_refuses_boxes(sample, working):
    with pytest.raises(ValueError, match="not boxes"):
        SaliencyMix(5)(working, torch.arange(5), sample["boxes"])
