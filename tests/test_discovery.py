"""What recurs in a set of images."""

import pytest
import torch

import cosal_torch as ct
from support import iou

SIZE = 224


def test_a_mixture_is_sorted_into_its_subjects(photos, truths, tmp_path, device):
    cup, kitten = ct.discover(photos, count=2, device=device, size=SIZE)
    kitten.save(tmp_path / "kitten")
    cups, kittens = cup.find(photos), ct.CommonObject.load(tmp_path / "kitten", device).find(photos)
    assert (cups.presence > 0.5).tolist() == [True, True, True, False, False]
    assert (kittens.presence > 0.5).tolist() == [False, False, False, True, True]
    assert min(map(iou, [*cups.masks()[:3], *kittens.masks()[3:]], truths)) > 0.85


def test_two_photos_of_each_product_are_enough_even_of_two_dogs(labelled_data):
    products = "dog", "dog6", "can"
    paths = [path for name in products for path in sorted((labelled_data / "dreambooth/images" / name).iterdir())[:2]]
    things = ct.discover(paths, count=4, device="cpu", size=SIZE)
    assert sorted((one.find(paths).presence > 0.5).nonzero()[:, 0].tolist() for one in things) == [
        [0, 1],
        [2, 3],
        [4, 5],
    ]


def test_the_order_of_the_images_makes_no_difference(photos):
    (first,), (second,) = (ct.discover(images, count=1, size=SIZE) for images in (photos, photos[::-1]))
    assert torch.equal(first.find(photos[:1]).working.maps, second.find(photos[:1]).working.maps)


def test_nothing_recurs_in_unrelated_or_blank_images(photos):
    assert ct.discover(photos[2:4], size=SIZE) == []
    assert ct.discover(torch.zeros(3, 3, 64, 64), size=SIZE) == []


def test_the_count_has_a_limit(photos):
    with pytest.raises(ValueError, match="count"):
        ct.discover(photos, count=17)
