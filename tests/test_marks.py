"""What prompts become for a method: boxes as examples, negatives alone and counter-examples."""

import json

import pytest
import torch

import cosal_torch as ct
from cosal_torch.functional.matching.groups import BOXED, INSIDE, OUTSIDE
from cosal_torch.marking import OutlinedPrompt, draw_marks
from cosal_torch.methods.appearance import Appearance
from cosal_torch.methods.marks import Marks
from cosal_torch.methods.running import choose_exemplars
from support import BLUE, RED, cosal, discs, index_rows, iou, saved_as_pngs

SIZE, CPU = (64, 64), torch.device("cpu")
QUICK = {"method": "appearance", "size": 64}


def planes(*prompts, label=None):
    return draw_marks(prompts, SIZE, 64, label) > 0


def window(left, top, right, bottom):
    mask = torch.zeros(SIZE, dtype=torch.bool)
    mask[top : bottom + 1, left : right + 1] = True
    return mask


@pytest.fixture(scope="module")
def group():
    """Three red discs, the last beside a blue one, and then a blue one alone."""
    things = [[(RED, 30, 30, 15)], [(RED, 62, 42, 16)], [(RED, 24, 44, 14), (BLUE, 70, 26, 14)], [(BLUE, 48, 36, 15)]]
    return tuple(zip(*(discs(seed, *own) for seed, own in enumerate(things))))


def test_boxes_mark_only_their_union():
    first, second = (2, 4, 20, 30), (15, 25, 50, 60)
    for marks in planes(ct.Prompt(boxes=[first, second])), planes(ct.Prompt(box=first), ct.Prompt(box=second)):
        assert torch.equal(marks[BOXED], window(*first) | window(*second))
        assert not marks[[INSIDE, OUTSIDE]].any()


def test_an_outline_rules_out_only_the_rest_of_its_box():
    box, outline = (10, 10, 40, 40), window(15, 15, 30, 30)
    marks = planes(OutlinedPrompt(box=box, outline=outline))
    assert torch.equal(marks[INSIDE], outline)
    assert torch.equal(marks[OUTSIDE], window(*box) & ~outline)


def test_another_class_is_outside_unless_this_one_is_marked_there_too():
    cup, saucer = (20, 10, 40, 35), (10, 30, 50, 45)
    prompts = ct.Prompt(box=cup, label="cup"), ct.Prompt(box=saucer, label="saucer")
    assert torch.equal(planes(*prompts, label="cup")[OUTSIDE], window(*saucer) & ~window(*cup))
    assert torch.equal(planes(*prompts, label="spoon")[OUTSIDE], window(*saucer) | window(*cup))
    assert not planes(ct.Prompt(absent=True, label="cup"), label="saucer").any()


def test_a_method_that_takes_boxes_as_examples_is_not_confined_to_them(monkeypatch):
    image, (boxed, other) = discs(0, (RED, 24, 36, 14), (RED, 70, 36, 14))
    prompts = {0: ct.Prompt(box=(8, 20, 40, 52))}
    assert ct.cosaliency([image], prompts=prompts, **QUICK).maps[0][other].max() == 0
    monkeypatch.setattr(Appearance, "confines_to_boxes", False)
    assert iou(ct.cosaliency([image], prompts=prompts, **QUICK).masks()[0], boxed | other) > 0.8


def test_a_negative_alone_is_judged_and_removes_its_thing(group):
    images, masks = group
    result = ct.cosaliency(images[:3], prompts={2: ct.Prompt(negatives=[(70, 26)])}, **QUICK)
    assert 0.5 < result.presence[2] < 1
    assert all(iou(found, own[0]) > 0.85 for found, own in zip(result.masks(), masks))


def test_a_counter_example_is_absent_and_is_saved_with_the_object(group, tmp_path):
    images, masks = group
    prompts = {3: ct.Prompt(absent=True)}
    result = ct.cosaliency(images, prompts=prompts, **QUICK)
    assert result.presence[3] == result.maps[3].max() == 0
    assert iou(result.masks()[1], masks[1][0]) > 0.85
    ct.fit(images, prompts=prompts, **QUICK).save(tmp_path / "red")
    support = ct.CommonObject.load(tmp_path / "red").learnt_on(CPU).support_set
    assert support.prompted is None
    assert support.shares[support.counter_examples].tolist() == [1]


def test_a_counter_example_is_no_partner(group):
    images, prompts = group[0][:2], {1: ct.Prompt(absent=True)}
    assert not ct.cosaliency(images, prompts=prompts, **QUICK).presence.any()
    with pytest.raises(ValueError, match="besides any counter-examples; got 1"):
        ct.fit(images, prompts=prompts, **QUICK)


@pytest.mark.parametrize(("given", "chosen"), [((1, 2), (1, 2)), ((20, 10), (6, 2)), ((0, 20), (0, 4))])
def test_marked_images_are_exemplars_and_no_kind_crowds_out_the_rest(given, chosen):
    prompts = [ct.Prompt(points=[(9, 9)])] * given[0] + [ct.Prompt(absent=True)] * given[1]
    marks = Marks.of({place: draw_marks([one], SIZE, 32) for place, one in enumerate(prompts)}, 40, CPU)
    exemplars = choose_exemplars(torch.randint(256, (40, 3, 32, 32), dtype=torch.uint8), 8, CPU, marks).marks
    assert (exemplars.is_positive.sum(), exemplars.is_absent.sum()) == chosen


def test_a_counter_example_stays_absent_when_it_is_searched_again_but_its_like_does_not():
    images = [discs(seed, (RED, 40, 30, 16))[0] for seed in range(4)]
    thing = ct.fit(images[:3], "appearance", "cpu", prompts={2: ct.Prompt(absent=True)})
    assert (thing.find(images).presence > 0).tolist() == [True, True, False, True]


def test_a_prompts_file_takes_lists_and_counter_examples(group, tmp_path):
    listed = {"0.png": [{"boxes": [[13, 13, 47, 47]]}, {"negatives": [[80, 60]]}], "1.png": {"absent": True}}
    (tmp_path / "prompts.json").write_text(json.dumps(listed))
    command = "run", saved_as_pngs(tmp_path / "in", group[0]), "--method=appearance", "--set=size=64"
    assert cosal(*command, "--prompts", tmp_path / "prompts.json", "-o", tmp_path / "out") == 0
    rows = index_rows(tmp_path / "out")
    assert (rows["0.png"]["presence"], rows["1.png"]["presence"], rows["1.png"]["area"]) == ("1.000", "0.000", "0")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([], "list of prompts is empty"),
        ([3], "must map paths to prompts"),
        ([{"absent": True}, {"points": [[5, 5]]}], "is absent, and another marks it"),
        ([{"points": [[5, 5]]}, {"points": [[9, 9]], "label": "cup"}], "without a label"),
        ({"negatives": [[5, 5]], "label": "cup"}, "no prompt marks the class 'cup'"),
        ({"points": [[5, 5]], "label": 3}, "a line of text"),
        ({"class": "cup"}, "may have mask, box, boxes"),
    ],
)
def test_a_bad_prompts_file_stops_the_job_with_the_cause(group, tmp_path, given, cause):
    (tmp_path / "prompts.json").write_text(json.dumps({"0.png": given}))
    with pytest.raises(ValueError, match=cause):
        ct.jobs.run(
            saved_as_pngs(tmp_path / "in", group[0]), tmp_path / "out", prompts=tmp_path / "prompts.json", **QUICK
        )
    assert not (tmp_path / "out").exists()
