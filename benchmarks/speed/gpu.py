"""Checks against the CPU, and every GPU speed figure. `gpu.sh` runs them in order of importance.

Each row is printed as it comes. A table that fails is reported, and the rest still run.
"""

import argparse
import atexit
import shutil
import sys
import tempfile
import traceback
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import torch
from torch.utils.data import DataLoader

import cosal_torch as ct
from benchmarks.speed.counts import bytes_of, operations_of
from benchmarks.speed.scene_files import example_pair, write_mixed_tree, write_tree
from benchmarks.tables import print_row
from cosal_torch import functional, ops
from cosal_torch.bench.kernels import kernel_calls
from cosal_torch.bench.machine import describe_machine
from cosal_torch.bench.scenes import scenes
from cosal_torch.bench.serial import serial_time
from cosal_torch.bench.settings import JobSettings
from cosal_torch.bench.timing import measure, peak_bytes
from cosal_torch.jobs.options import Staffing
from cosal_torch.registry import BACKBONES, REVISIONS

WEIGHT_FREE = ("paper", "appearance")
H100_FLOPS, H100_TENSOR_FLOPS, H100_BYTES_PER_SECOND = 67e12, 989e12, 3.35e12
_FULL_LOAD = 4  # times `pairs`: fewer leave the card waiting for launches
ON_TENSOR_CORES = ("lloyd", "count_words")
MOST_DISAGREEMENT = {"paper": 5e-3, "appearance": 5e-3, "lite": 2e-2, "semantic": 2e-2}  # these in 16 bits


def seconds(function, device, repeats=7):
    return measure(function, device, repeats).median


def masks_of(model, groups):
    return model(groups).masks()


def agreement(device, pairs, methods=WEIGHT_FREE):
    """The mean absolute difference from the CPU's result for a pair of photos."""
    pair = example_pair(200)[None]
    for method in methods:
        results = (ct.CoSaliency(method).to(place)(pair) for place in ("cpu", device))
        expected, found = ({"maps": one.maps, "presence": one.presence, "masks": one.masks()} for one in results)
        gaps = {name: (found[name].cpu().float() - expected[name].float()).abs().mean().item() for name in found}
        is_right = all(gap <= MOST_DISAGREEMENT[method] for gap in gaps.values())
        yield {"against the CPU": method, **{name: f"{gap:.0e}" for name, gap in gaps.items()}, "is_right": is_right}


def _model(method, **options):
    return ct.CoSaliency(method, **options, **({} if method in WEIGHT_FREE else {"backbone": backbone(method)}))


def throughput(device, pairs):
    batch = scenes(pairs, 2, 200).to(device).repeat(_FULL_LOAD, 1, 1, 1, 1)
    for method in *WEIGHT_FREE, "lite":
        model, replayed = (_model(method, cuda_graph=replay).to(device) for replay in (False, True))
        yield {
            "method": method,
            "pairs_per_s": len(batch) / seconds(partial(model, batch), device),
            "with_masks": len(batch) / seconds(partial(masks_of, model, batch), device),
            "peak_GiB": peak_bytes(partial(model, batch), device) / 2**30,
            "one_pair_ms": seconds(partial(model, batch[:1]), device) * 1e3,
            "with_cuda_graph_ms": seconds(partial(replayed, batch[:1]), device) * 1e3,
        }


def kernels(device, pairs):
    """A kernel's floor is the time for its arithmetic, or to move its inputs and outputs once, on an H100."""
    for sample, call in zip(*(kernel_calls(scenes(count, 2, 200).to(device)) for count in (2, min(pairs, 64)))):
        difference, outputs = sample.difference(), call.run()
        flops = H100_TENSOR_FLOPS if call.name in ON_TENSOR_CORES else H100_FLOPS
        arithmetic = operations_of(call.operator, call.arguments, {}, outputs) / flops
        floor = max(arithmetic, bytes_of((call.arguments, outputs)) / H100_BYTES_PER_SECOND)
        own, plain = (seconds(run, device, 3) for run in (call.run, call.run_plain))
        yield {
            "kernel": call.label,
            "difference": f"{difference:.0e}",
            "is_right": difference <= call.tolerance,
            "ms": own * 1e3,
            "speedup": plain / own,
            "times_floor": own / floor,
        }


def kmeans(device, pairs):
    from fast_pytorch_kmeans import MultiKMeans

    samples = functional.sample_patches(scenes(pairs, 2, 128).to(device), 5, 1000)
    vectors = samples / 255
    calls = {
        "cosal_torch": partial(functional.kmeans, samples, 100),
        "fast-pytorch-kmeans": lambda: MultiKMeans(100, max_iter=4, tol=-1).fit(vectors, vectors[:, :100].clone()),
    }
    if find_spec("flash_kmeans"):
        from flash_kmeans import batch_kmeans_Euclid

        padded = torch.nn.functional.pad(vectors, (0, 53)).half()
        calls["flash-kmeans"] = partial(batch_kmeans_Euclid, padded, 100, max_iters=4, tol=0)
    for name, call in calls.items():
        yield {f"k-means, {pairs} x 1000 x 75": name, "ms": seconds(call, device) * 1e3}


def groups(device, pairs):
    for method in WEIGHT_FREE:
        for count in (count for count in (10, 100, 1000) if count <= max(10, 4 * pairs)):
            call = partial(ct.cosaliency, scenes(1, count, 128)[0], method, device)
            row = {"ms_per_image": seconds(call, device, 3) / count * 1e3, "peak_GiB": peak_bytes(call, device) / 2**30}
            yield {"method": method, "images": count, **row}


def loader(device, pairs):
    with tempfile.TemporaryDirectory() as scratch:
        dataset, model = (
            ct.data.GroupFolder(write_tree(Path(scratch), 24 * pairs, 2, 200)),
            ct.CoSaliency(backbone=backbone("lite")).to(device),
        )
        workers = {"num_workers": max(1, torch.get_num_threads() - 2), "persistent_workers": True, "pin_memory": True}
        sampler = ct.data.GroupBatchSampler(dataset, pairs)
        batches = DataLoader(dataset, batch_sampler=sampler, collate_fn=ct.data.collate, **workers)
        resident = [batch.to(device) for batch in batches]
        calls = {
            "decoding": lambda: sum(1 for _ in batches),
            "compute": lambda: sum(1 for batch in resident if model(batch.stacked())),
            "both": lambda: sum(1 for _ in ct.data.predict(model, batches)),
        }
        rates = {name: len(dataset) / seconds(call, device, 3) for name, call in calls.items()}
        yield {
            "loader": "pairs/s",
            **rates,
            "share_of_slower": rates["both"] / min(rates["decoding"], rates["compute"]),
        }


def machine(device, pairs):
    yield {name: value for part in describe_machine(device).values() for name, value in part.items()}


def _time_job(what, root, device, **options):
    """The first run also builds the kernels."""
    for run in "first", "second":
        with tempfile.TemporaryDirectory() as out:
            summary = ct.jobs.run(root, out, device=device, backbone=backbone("lite"), **options)
        rate = summary.counts.total() / summary.seconds
        is_right = summary.ok and (device.type == "cpu" or ops.uses_kernels(device))
        yield {
            "job": what,
            **options,
            "run": run,
            "images": len(summary.rows),
            "images_per_s": rate,
            "is_right": is_right,
        }


def main_job(device, pairs, photos=None):
    """Cut-outs and an export."""
    if photos:
        yield from _time_job(photos.name, photos, device, save="cutouts", export="coco")
    with tempfile.TemporaryDirectory() as root:
        write_mixed_tree(Path(root), max(2, pairs // 2), (4000, 3000))
        yield from _time_job("JPEGs of 12 MP", root, device, save="cutouts", export="coco", workers=_workers(device))


def small_job(device, pairs):
    with tempfile.TemporaryDirectory() as root:
        write_mixed_tree(Path(root), 32 * pairs, (640, 480))
        yield from _time_job("JPEGs of 640x480", root, device, save="maps,masks")


def _workers(device):
    """As for real photos, whose files are larger than these."""
    staffing = Staffing.of(device, is_large_job=True, processes=None)
    return staffing.workers * staffing.are_processes


def serial(device, pairs):
    jobs = [((640, 480), 8 * pairs, ["maps", "masks"], []), ((4000, 3000), max(2, pairs // 6), ["cutouts"], ["coco"])]
    for size, count, save, export in jobs:
        with tempfile.TemporaryDirectory() as root:
            write_mixed_tree(Path(root), count, size)
            settings = JobSettings(device, parameters={"backbone": backbone("lite")}, save=save, export=export)
            serial_time(settings, Path(root, "0"))  # builds the kernels
            yield {"size": size, "save": save + export, **serial_time(settings, Path(root))}


@cache
def backbone(method):
    """The default one if it was downloaded before, or else the same with random weights, which takes the same time."""
    import timm
    from huggingface_hub import try_to_load_from_cache

    name = BACKBONES[method]
    if isinstance(try_to_load_from_cache(name, "config.json", revision=REVISIONS[name]), str):
        return name
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(suffix="-random-weights"))
    timm.models.save_for_hf(timm.create_model(name.removeprefix("timm/")), folder, safe_serialization=True)
    return folder


def networks(device, pairs):
    def row(name, model, copies):
        model, images = model.to(device), scenes(2, min(8, 2 * pairs), 448).to(device).repeat(copies, 1, 1, 1, 1)
        maps, masks = seconds(partial(model, images), device, 3), seconds(partial(masks_of, model, images), device, 3)
        count = images.shape[:2].numel()
        return {"448x448": name, "images_per_s": count / maps, "with_masks": count / masks}

    for method, copies in ("lite", max(1, pairs // 2)), ("semantic", max(1, pairs // 8)):
        yield row(f"{method} on {backbone(method)}", _model(method), copies)
        if backbone(method) == BACKBONES[method]:
            yield from agreement(device, pairs, [method])
    try:
        refined = ct.CoSaliency("appearance", refine="sam")
    except (ImportError, OSError):
        yield {"448x448": 'refine="sam"', "not measured": "SAM 2 is not on this machine"}
    else:
        yield row('refine="sam"', refined, max(1, pairs // 64))


def eager_and_compiled(device, pairs):
    batch = scenes(min(pairs, 64), 2, 200).to(device)
    for method in WEIGHT_FREE:
        model = ct.CoSaliency(method).to(device)
        with mock.patch.multiple(ops, **ops.PLAIN_VERSIONS):
            eager = seconds(partial(model, batch), device)
        default, compiled = (
            seconds(partial(one, batch), device) for one in (model, torch.compile(model, fullgraph=True))
        )
        yield {
            "pairs/s": method,
            "eager_torch": len(batch) / eager,
            "kernels": len(batch) / default,
            "compiled": len(batch) / compiled,
        }


def main():
    every = (
        machine,
        main_job,
        small_job,
        agreement,
        kernels,
        throughput,
        groups,
        serial,
        networks,
        loader,
        kmeans,
        eager_and_compiled,
    )
    tables = {table.__name__: table for table in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--device", type=torch.device, default="cuda", help="cpu rehearses the script")
    parser.add_argument("--pairs", type=int, default=256, help="in a batch; every table scales with it")
    parser.add_argument("--photos", type=Path, help="a folder of your own, for the job")
    arguments, failed = parser.parse_args(), False
    tables["main_job"] = partial(main_job, photos=arguments.photos)
    for name in arguments.tables:
        try:
            for row in tables[name](arguments.device, arguments.pairs):
                print_row(row)
                failed |= not row.get("is_right", True)
        except Exception:
            traceback.print_exc()
            failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
