"""Saying which object is meant, where the images share two."""

import numpy as np
import pytest
import torch
from PIL import Image

import cosal_torch as ct
from benchmarks.quality.labelled import PROMPT_KINDS, prompt_from
from support import iou

SIDE = 240
OPTIONS = {"appearance": {}, "semantic": {"size": 224}}


def square(array):
    return np.array(Image.fromarray(np.asarray(array)).resize((SIDE, SIDE)))


@pytest.fixture(scope="module")
def scenes(photos, truths):
    """Two images that each hold a cup and a kitten, and the masks of each thing.

    The kitten is dyed, since `appearance` follows a prompt only by colour, and ginger is the colour of the coffee.
    """
    dyed = [np.where(truths[at][..., None], photos[at][..., [1, 2, 0]], photos[at]) for at in (3, 4)]
    photos, truths = [photos[2], photos[2][::-1, ::-1], *dyed], [truths[2], truths[2].flip(0, 1), *truths[3:]]
    images, masks = [], {"cup": [], "kitten": []}
    for places in (0, 2), (3, 1):
        images.append(np.hstack([square(photos[place]) for place in places]))
        for thing, members in ("cup", (0, 1)), ("kitten", (2, 3)):
            masks[thing].append(torch.from_numpy(np.hstack([square(truths[at]) & (at in members) for at in places])))
    return images, masks


@pytest.mark.parametrize("thing", ["cup", "kitten"])
@pytest.mark.parametrize("kind", PROMPT_KINDS)
@pytest.mark.parametrize("method", OPTIONS)
def test_a_prompt_chooses_between_two_shared_things(scenes, method, kind, thing):
    images, masks = scenes
    result = ct.cosaliency(images, method, prompts={0: prompt_from(masks[thing][0], kind)}, **OPTIONS[method])
    assert iou(result.masks()[1], masks[thing][1]) > 0.85
    assert result.presence[0] == 1


@pytest.mark.parametrize("method", OPTIONS)
def test_one_prompted_image_is_enough_to_fit(scenes, method, tmp_path, device):
    images, masks = scenes
    ct.fit(images[:1], method, device, prompts={0: ct.Prompt(mask=masks["cup"][0])}, **OPTIONS[method]).save(
        tmp_path / "cup"
    )
    assert iou(ct.CommonObject.load(tmp_path / "cup", device).find(images[1:]).masks()[0], masks["cup"][1]) > 0.8


@pytest.mark.parametrize("method", OPTIONS)
def test_a_negative_click_leaves_its_thing_out_of_a_box_round_both(scenes, method):
    images, masks = scenes
    cup, kitten = (prompt_from(masks[thing][0], "click").points for thing in ("cup", "kitten"))
    prompt = ct.Prompt(box=(0, 0, 2 * SIDE, SIDE), points=cup, negatives=kitten)
    found = ct.cosaliency(images, method, prompts={0: prompt}, **OPTIONS[method]).masks()[1]
    assert found[masks["cup"][1]].float().mean() > 0.6
    assert found[masks["kitten"][1]].float().mean() < 0.1


def test_a_prompted_image_keeps_its_mask(scenes):
    images, masks = scenes
    assert (
        iou(
            ct.cosaliency(images, "appearance", prompts={1: ct.Prompt(mask=masks["cup"][1])}).masks()[1],
            masks["cup"][1],
        )
        > 0.95
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "prompt is empty"),
        ({"label": "cup"}, "prompt is empty"),
        ({"absent": True, "points": [(5, 5)]}, "absent, and also marks it"),
        ({"absent": "no"}, "must be true or false"),
        ({"boxes": (0, 0, 9, 9)}, r"a list of \(x0, y0, x1, y1\)"),
        ({"boxes": [(0, 0, 9, 9), (0, 0, 481, 20)]}, "outside its image of 480x240"),
        ({"points": [(5, 5)], "label": "two\nlines"}, "a line of text"),
        ({"box": (9, 9, 9, 20)}, "box is empty"),
        ({"box": (0, 0, 481, 20)}, "outside its image of 480x240"),
        ({"points": [(10, 240)]}, "outside its image of 480x240"),
        ({"points": (10, 20)}, r"a list of \(x, y\)"),
        ({"mask": np.zeros((240, 480), bool)}, "mask is empty"),
        ({"mask": np.ones((480, 240), bool)}, "mask is 240x480, but its image is 480x240"),
    ],
)
def test_a_bad_prompt_is_refused_with_the_cause(scenes, fields, cause):
    with pytest.raises(ValueError, match=cause):
        ct.cosaliency(scenes[0], "appearance", prompts={0: ct.Prompt(**fields)})


def test_prompts_need_a_place_and_a_method_that_takes_them(scenes):
    prompt = ct.Prompt(points=[(5, 5)])
    with pytest.raises(ValueError, match="from 0 to 1; got 2"):
        ct.cosaliency(scenes[0], "appearance", prompts={2: prompt})
    with pytest.raises(ValueError, match="paper takes no prompts"):
        ct.cosaliency(scenes[0], "paper", prompts={0: prompt})
