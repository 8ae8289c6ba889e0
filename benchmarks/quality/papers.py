"""How the two papers' methods, the cut and the single-image maps score. None of them has fitted numbers but `prior`."""

from pathlib import Path

import torch
from torchvision.ops import box_iou

import cosal_torch as ct
from benchmarks.quality import scoring
from benchmarks.quality.labelled import load_groups
from benchmarks.quality.scoring import HEADLINE, flat, images_of
from cosal_torch import functional
from cosal_torch.data import GroupFolder
from cosal_torch.functional.saliency.crops import whole_pixel_boxes
from cosal_torch.io.images import read_image
from cosal_torch.methods import SINGLE_IMAGE_METHODS
from cosal_torch.reference import cut

# Recall, precision and F of Table II in Li and Ngan's paper, which calls `stop` "sign".
TABLE_II = {
    "banana": (0.7025, 0.9508, 0.8791),
    "amira": (0.7675, 0.9849, 0.9245),
    "kim": (0.5297, 0.9641, 0.8107),
    "stone": (0.5550, 0.8465, 0.7550),
    "llama": (0.8036, 0.8209, 0.8169),
    "face": (0.4572, 0.9784, 0.7746),
    "flower": (0.6516, 0.9381, 0.8517),
    "stop": (0.9514, 0.9449, 0.9464),
    "horse": (0.4912, 0.9288, 0.7704),
    "coke": (0.5916, 0.9486, 0.8326),
    "man": (0.8809, 0.8785, 0.8791),
}


def headline(maps, examples):
    found = figures(maps, examples)
    return {name: found[name] for name in HEADLINE}


def figures(maps, examples):
    return scoring.figures(maps, (example.mask for example in examples))


def run(examples, method, **options):
    return ct.cosaliency(images_of(examples), method, "cpu", **options)


def paper_variants(data):
    groups = load_groups(data, "imagepair")
    variants = {
        "defaults": {},
        "single-image map alone": {"betas": (1, 0, 0)},
        "multi-image maps alone": {"betas": (0, 0.5, 0.5)},
        "the paper's theta and betas, no gamma": {"theta": 1, "betas": (0.2, 0.4, 0.4), "gamma": 1},
        "CSI weights in the single-image map": {"sism_weights": "csi"},
        "k-means on all pixels": {"kmeans": "full"},
    }
    for name, options in variants.items():
        yield {"paper": name, **headline(flat(run(group, "paper", **options).maps for group in groups), flat(groups))}
    for peer in sorted(Path(data, "imagepair/peers").iterdir()):
        maps = [read_image(path)[0] for path in flat(GroupFolder(peer).groups)]
        maps = [
            functional.resize(one[None, None], example.mask.shape)[0, 0] for one, example in zip(maps, flat(groups))
        ]
        yield {"paper": f"published maps: {peer.name}", **headline(maps, flat(groups))}


def table_ii(data):
    groups = dict(zip(GroupFolder(Path(data, "imagepair/images")).names, load_groups(data, "imagepair")))
    rows = []
    for name, published in TABLE_II.items():
        found = figures(run(groups[name], "paper").maps, groups[name])
        rows.append((found["recall"], found["precision"], found["adaptive_f"], *published))
    columns = "recall", "precision", "f", "paper_recall", "paper_precision", "paper_f"
    for name, row in zip([*TABLE_II, "mean"], [*rows, torch.tensor(rows).mean(0).tolist()]):
        yield {"pair": name, **dict(zip(columns, row))}


def cut_quality(data):
    groups = load_groups(data, "imagepair")
    results, equal = [run(group, "paper") for group in groups], []
    for working in (result.working for result in results):
        for image, saliency, mask in zip(
            working.images, working.maps, functional.cosegment(working.images, working.maps, 0.3)
        ):
            equal.append(
                (mask.numpy() == cut.cosegment(image.permute(1, 2, 0).numpy(), saliency.double().numpy(), 0.3)).mean()
            )
    yield {
        "maps": "paper",
        "threshold_iou": figures([one > 0.5 for one in flat(result.maps for result in results)], flat(groups))["iou"],
        "mask_iou": figures(flat(result.masks() for result in results), flat(groups))["iou"],
        "equal_to_exact_cut": sum(equal) / len(equal),
        "worst_image": min(equal),
    }


def kept_by_crops(maps, examples):
    """The share of the object inside the crop, over several shapes of crop."""
    kept = []
    for saliency, example in zip(maps, examples):
        for aspect, scale in (1, 1), (9 / 16, 1), (3, 1), (1, 0.6):
            boxes = functional.best_crops(saliency[None], aspect, scale=scale).boxes
            left, top, right, bottom = whole_pixel_boxes(boxes)[0].tolist()
            kept.append(example.mask[top:bottom, left:right].sum() / example.mask.sum())
    return float(torch.stack(kept).mean())


def region_fit(saliency, example):
    """Hu et al. crop to the salient regions: how well does the box around them fit the object's?"""
    boxes = torch.stack([region.box for region in functional.salient_regions(saliency[None])[0]] or [torch.zeros(4)])
    around = torch.cat([boxes[:, :2].amin(0), boxes[:, 2:].amax(0)])
    return box_iou(around[None], functional.mask_boxes(example.mask)[None]).item()


def single_images(data):
    (examples,) = load_groups(data, "ecssd")
    maps = {name: [ct.saliency(one.image[None], name)[0] for one in examples] for name in SINGLE_IMAGE_METHODS}
    maps["centre crop"] = [torch.zeros(example.mask.shape) for example in examples]
    fits = {name: torch.tensor(list(map(region_fit, found, examples))) for name, found in maps.items()}
    for name, found in maps.items():
        lead = fits[name] - fits["itti"]
        yield {
            "map": name,
            **headline(found, examples),
            "kept_by_crop": kept_by_crops(found, examples),
            "region_box_iou": float(fits[name].mean()),
            "better_than_itti": float((lead > 0.05).float().mean()),
            "worse": float((lead < -0.05).float().mean()),
        }
