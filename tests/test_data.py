from collections import UserList

import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, DistributedSampler, Subset, TensorDataset
from torchvision.datasets import ImageFolder

import cosal_torch as ct
from cosal_torch.data import ClassPairs, GroupBatchSampler, GroupFolder, GroupList, SingleImages, collate, predict
from support import EXAMPLES, gap, iou


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_loader_gives_what_the_function_does(device, start):
    dataset = GroupFolder(EXAMPLES / "images", EXAMPLES / "masks", size=128)
    workers = {"num_workers": 1, "multiprocessing_context": start, "persistent_workers": True, "pin_memory": True}
    loader = DataLoader(dataset, batch_sampler=GroupBatchSampler(dataset), collate_fn=collate, **workers)
    expected = [ct.cosaliency(group, "appearance", device=device) for group in dataset.groups]
    for _ in range(2):
        ((batch, result),) = predict(ct.CoSaliency("appearance").to(device), loader)
        assert batch.lengths == [3, 2]
        assert iou(result.working.maps > 0.5, batch.masks) > 0.9
        for member, saliency, mask in zip(batch.members, result.maps, result.masks()):
            assert gap(saliency, expected[member.group].maps[member.place]) < 1e-4
            assert gap(mask, expected[member.group].masks()[member.place]) < 1e-4


def test_batches_are_packed_and_shared_between_ranks():
    dataset = GroupList([["x"] * length for length in (2, 3, 9, 2, 2, 2)])
    assert list(GroupBatchSampler(dataset, 5)) == [[0, 1], [2], [3, 4], [5]]
    assert len(GroupBatchSampler(dataset, 5)) == 4
    assert list(GroupBatchSampler(Subset(dataset + dataset, [0, 8, 7]), 11)) == [[0, 1], [2]]
    shares = [GroupBatchSampler(dataset, 5, DistributedSampler(dataset, 2, rank)) for rank in (0, 1)]
    assert sorted(index for share in shares for batch in share for index in batch) == list(range(6))


def test_pairs_are_drawn_within_classes(working, truths):
    state = torch.get_rng_state()
    files = ClassPairs(ImageFolder(EXAMPLES / "images"), masks=truths, size=128)
    tensors = ClassPairs(TensorDataset(working, torch.tensor([0, 0, 0, 1, 1])), size=128)
    assert torch.equal(torch.get_rng_state(), state)
    assert files.groups == tensors.groups
    assert [(first, first != second, second < 3) for first, second in files.groups] == [
        (i, True, i < 3) for i in range(5)
    ]
    batches = [collate(list(pairs)) for pairs in (files, tensors)]
    assert torch.equal(batches[0].stacked(), batches[1].stacked())
    assert batches[0].masks.shape == (10, 128, 128)
    ((_, result),) = predict(ct.CoSaliency("appearance"), batches[1:])
    assert result.boxes().shape == (10, 4)


class HubDataset(UserList):
    """As one of Hugging Face's behaves: a number gives a row as a dict, and a name gives a column."""

    column_names = ("label", "photo")

    def __getitem__(self, key):
        return [row[key] for row in self.data] if isinstance(key, str) else self.data[key]

    def with_format(self, kind):
        return self


@pytest.mark.parametrize("kind", [HubDataset, list])
def test_pairs_are_drawn_from_a_dataset_of_dicts(photos, kind):
    rows = [{"label": int(place > 2), "photo": Image.fromarray(photo)} for place, photo in enumerate(photos)]
    pairs, expected = ClassPairs(kind(rows)), ClassPairs(ImageFolder(EXAMPLES / "images"))
    assert pairs.groups == expected.groups
    assert torch.equal(collate(list(pairs)).images, collate(list(expected)).images)


def test_a_dataset_without_labels_or_images_is_explained(photos):
    with pytest.raises(ValueError, match="pass labels"):
        ClassPairs([{"image": photo} for photo in photos])
    with pytest.raises(TypeError, match=r"got the keys \['scan', 'label'\]"):
        ClassPairs([{"scan": photo, "label": 0} for photo in photos])[0]


@pytest.mark.parametrize(
    "sample",
    [lambda image, label: (image, label), lambda image, label: {"image": image / 255, "label": str(label)}],
    ids=["tuple", "dict"],
)
def test_an_ordinary_loaders_images_are_grouped_by_label(working, device, sample):
    order, model = [3, 0, 1, 4, 2], ct.CoSaliency("appearance").to(device)
    loader = DataLoader([sample(working[place], int(place > 2)) for place in order], batch_size=5)
    ((_, result),) = predict(model, loader)
    expected = [
        *ct.cosaliency(working[:3], "appearance", device=device).masks(),
        *ct.cosaliency(working[3:], "appearance", device=device).masks(),
    ]
    assert all(torch.equal(mask, expected[place]) for mask, place in zip(result.masks(), order, strict=True))


def test_an_image_that_is_alone_in_its_batch_has_no_object(working):
    for loader in DataLoader(TensorDataset(working[1:4], torch.tensor([0, 0, 1])), 3), DataLoader(working[1:4], 2):
        with pytest.warns(UserWarning, match="alone with their label"):
            found = [
                bool(mask.any())
                for _, result in predict(ct.CoSaliency("appearance"), loader)
                for mask in result.masks()
            ]
        assert found == [True, True, False]


def test_an_ordinary_loader_may_yield_groups_pairs_or_bare_images(working):
    model, cup, pairs = (
        ct.CoSaliency("appearance"),
        ct.fit(working[:2], "appearance", device="cpu"),
        working[1:].unflatten(0, (2, 2)),
    )
    for finder, dataset, expected in [
        (model, pairs, model(pairs)),
        (model, TensorDataset(pairs[:, 0], pairs[:, 1]), model(pairs)),
        (model, working, model(working[None])),
        (cup, TensorDataset(working, torch.arange(5)), cup(working)),
    ]:
        ((_, result),) = predict(finder, DataLoader(dataset, batch_size=5))
        assert torch.equal(torch.stack(list(result.maps)), expected.maps.flatten(0, -3))


def test_a_fitted_object_is_found_in_a_stream(photos):
    cup, loader = (
        ct.fit(photos[:2], "appearance"),
        DataLoader(SingleImages(EXAMPLES / "images", size=128), batch_size=2, collate_fn=collate),
    )
    assert gap(torch.cat([result.presence for _, result in predict(cup, loader)]), cup.find(photos).presence) < 1e-4


def test_a_batch_with_nothing_readable_is_empty():
    dataset = GroupList([["absent.jpg", EXAMPLES / "images/cup/wall.jpg"]], least_images=2)
    with pytest.warns(UserWarning, match="left out"):
        ((batch, result),) = predict(ct.CoSaliency("appearance"), [dataset[0]])
    assert [failure.alone for failure in batch.failures] == [False, True]
    assert (len(result.maps), len(result.masks()), result.boxes().shape) == (0, 0, (0, 4))


def test_misuse_is_explained(tmp_path):
    dataset = GroupFolder(EXAMPLES / "images", size=64)
    with pytest.raises(ValueError, match="size=128"):
        next(predict(ct.CoSaliency("appearance"), [dataset[0]]))
    with pytest.raises(ValueError, match="use predict"):
        collate(list(dataset)).stacked()
    with pytest.raises(ValueError, match="no images"):
        GroupFolder(tmp_path)
    assert "its mask" in GroupFolder(EXAMPLES / "images", tmp_path)[0].failures[0].cause
