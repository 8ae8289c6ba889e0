"""Every quality figure in the docs, as Markdown tables."""

import argparse
import random
from pathlib import Path

import torch
from torchvision.ops import box_iou

import cosal_torch as ct
from collages import collages
from cosal_torch import functional, metrics
from cosal_torch.data import GroupFolder
from cosal_torch.functional.saliency.crops import whole_pixel_boxes
from cosal_torch.io.images import read_channels
from cosal_torch.methods import SINGLE_IMAGE_METHODS
from cosal_torch.reference import cut
from labelled import GROUP_SETS, flips, load_groups, strangers
from tables import print_table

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
FIGURES = ("max_f", "adaptive_f", "s_measure", "mae")


def figures(maps, examples):
    scores = (metrics.score(one[None].cpu(), example.mask[None]) for one, example in zip(maps, examples))
    return metrics.summarise(metrics.mean_scores(scores))


def headline(maps, examples):
    found = figures(maps, examples)
    return {name: found[name] for name in FIGURES}


def run(examples, method, **options):
    return ct.cosaliency([example.image for example in examples], method, **options)


def flat(groups):
    return [item for group in groups for item in group]


def group_sets(data, method):
    sets = {name: load_groups(data, name) for name in GROUP_SETS}
    sets["collages"] = list(collages(sets["imagepair"], 60, seed=2))
    for name, groups in sets.items():
        results = [run(group, method) for group in groups]
        row = {"set": name, **headline(flat(result.maps for result in results), flat(groups))}
        yield row | {"mask_iou": figures(flat(result.masks() for result in results), flat(groups))["iou"]}


def group_use(data, method):
    """Does the map follow the companions, and are planted strangers noticed?"""
    for name in "icoseg", "msrc":
        groups, shared, other = load_groups(data, name), 0, 0
        for image, masks, companions in flips(groups, 40 if method != "semantic" else 14, seed=2):
            for side, members in enumerate(companions):
                saliency = ct.cosaliency([image, *(groups[g][i].image for g, i in members)], method).maps[0]
                shared, other = (
                    shared + saliency.cpu()[masks[side]].mean(),
                    other + saliency.cpu()[masks[1 - side]].mean(),
                )
        generator, ranked, empty = random.Random(3), [], []
        for index in list(range(len(groups))) * (3 if method != "semantic" else 1):
            result = run(groups[index] + strangers(groups, index, 2, generator), method)
            ranked.append((result.presence[:-2, None] > result.presence[-2:]).float().mean())
            empty.append(torch.tensor([not mask.any() for mask in result.masks()]))
        yield {
            "set": name,
            "flip_ratio": float(shared / other),
            "presence_auroc": float(torch.stack(ranked).mean()),
            "strangers_left_empty": float(torch.cat([one[-2:] for one in empty]).float().mean()),
            "members_left_empty": float(torch.cat([one[:-2] for one in empty]).float().mean()),
        }


def pair_presence(data, method):
    groups = load_groups(data, "imagepair")
    unrelated = [[group[0], other[1]] for group, other in zip(groups, groups[5:] + groups[:5])]
    for name, pairs in ("true pairs", groups), ("unrelated pairs", unrelated):
        presence = torch.cat([run(pair, method).presence for pair in pairs])
        yield {
            "imagepair": name,
            "mean_presence": float(presence.mean()),
            "below_half": float((presence < 0.5).float().mean()),
        }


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
        maps = [read_channels(path)[0] for path in flat(GroupFolder(peer).groups)]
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
    for method in "paper", "appearance":
        results, equal = [run(group, method, device="cpu") for group in groups], []
        for images, maps, finish in (result.working for result in results):
            for image, saliency, threshold, mask in zip(
                images, maps, finish.thresholds(maps), *finish.cut(images, maps)
            ):
                exact = cut.cosegment(image.permute(1, 2, 0).numpy(), saliency.double().numpy(), threshold.item())
                equal.append((mask.numpy() == exact).mean())
        yield {
            "maps": method,
            "threshold_iou": figures([one > 0.5 for one in flat(result.maps for result in results)], flat(groups))[
                "iou"
            ],
            "cut_iou": figures(flat(result.masks() for result in results), flat(groups))["iou"],
            "equal_to_exact": sum(equal) / len(equal),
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


def main():
    method_tables = {table.__name__: table for table in (group_sets, group_use, pair_presence)}
    other_tables = {table.__name__: table for table in (paper_variants, table_ii, cut_quality, single_images)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--tables", nargs="+", choices=[*method_tables, *other_tables])
    parser.add_argument("--methods", nargs="+", default=["paper", "appearance", "semantic"])
    arguments = parser.parse_args()
    for name in arguments.tables or [*method_tables, *other_tables]:
        if name in other_tables:
            print_table(other_tables[name](arguments.data))
        else:
            table = method_tables[name]
            print_table({"method": m, **row} for m in arguments.methods for row in table(arguments.data, m))


if __name__ == "__main__":
    main()
