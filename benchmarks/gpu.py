"""Every GPU speed figure, as Markdown tables. A table that fails is reported, and the rest still run."""

import argparse
import sys
import tempfile
import traceback
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import torch
from fast_pytorch_kmeans import MultiKMeans
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

import cosal_torch as ct
from cosal_torch import functional, ops
from cosal_torch.bench.scenes import scenes
from cosal_torch.bench.timing import measure, peak_bytes
from cosal_torch.ops import plain
from counts import cost
from scene_files import write_tree
from tables import print_table

WEIGHT_FREE = ("paper", "appearance")
H100_FLOPS, H100_BYTES_PER_SECOND = 67e12, 3.35e12  # float32 without tensor cores


def seconds(function, device, repeats=7):
    return measure(function, device, repeats).median


def throughput(device, pairs):
    batch = scenes(pairs, 2, 200).to(device)
    for method in WEIGHT_FREE:
        model, replayed = (ct.CoSaliency(method, cuda_graph=replay).to(device) for replay in (False, True))
        yield {
            "method": method,
            "pairs_per_s": pairs / seconds(partial(model, batch), device),
            "with_masks": pairs / seconds(lambda model=model: model(batch).masks(), device),
            "peak_GiB": peak_bytes(partial(model, batch), device) / 2**30,
            "one_pair_ms": seconds(partial(model, batch[:1]), device) * 1e3,
            "with_cuda_graph_ms": seconds(partial(replayed, batch[:1]), device) * 1e3,
        }


class KernelCalls(TorchDispatchMode):
    """Records the arguments that the pipeline really gives each kernel."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "cosal":
            self.calls[func, tuple(tuple(one.shape[1:]) for one in args[:2] if torch.is_tensor(one))] = args
        return func(*args, **(kwargs or {}))


def kernels(device, pairs):
    with KernelCalls() as recorder:
        ct.CoSaliency("paper")(scenes(min(pairs, 64), 2, 200).to(device)).masks()
    for (operator, shape), arguments in recorder.calls.items():
        name = operator.overloadpacket.__name__
        kernel, torch_version = (
            seconds(partial(call, *arguments), device) for call in (operator, getattr(plain, name))
        )
        _, operations, moved = cost(operator, arguments, {}, operator(*arguments))
        floor = max(operations / H100_FLOPS, moved / H100_BYTES_PER_SECOND)
        yield {
            "kernel": f"{name} {shape}",
            "ms": kernel * 1e3,
            "speedup": torch_version / kernel,
            "times_floor": kernel / floor,
        }


def kmeans(device, pairs):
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
        for count in 10, 100, 1000:
            call = partial(ct.cosaliency, scenes(1, count, 128)[0], method, device)
            row = {"ms_per_image": seconds(call, device, 3) / count * 1e3, "peak_GiB": peak_bytes(call, device) / 2**30}
            yield {"method": method, "images": count, **row}


def loader(device, pairs):
    with tempfile.TemporaryDirectory() as scratch:
        dataset, model = ct.data.GroupFolder(write_tree(Path(scratch), 24 * pairs, 2, 200)), ct.CoSaliency().to(device)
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


def semantic(device, pairs):
    model, images = ct.CoSaliency("semantic").to(device), scenes(max(1, pairs // 32), 8, 336).to(device)
    count, floats = images.shape[0] * images.shape[1], images.flatten(0, 1) / 255
    with torch.no_grad():
        whole, backbone = (
            seconds(partial(model, images), device),
            seconds(partial(model.method.backbone, floats), device),
        )
    yield {"semantic": "groups of 8", "images_per_s": count / whole, "rest_over_backbone": whole / backbone - 1}


def eager_and_compiled(device, pairs):
    batch = scenes(min(pairs, 64), 2, 200).to(device)
    versions = {
        name: getattr(plain, name) for name in dir(ops) if isinstance(getattr(ops, name), torch._ops.OpOverload)
    }
    for method in WEIGHT_FREE:
        model = ct.CoSaliency(method).to(device)
        with mock.patch.multiple(ops, **versions):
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
    tables = {
        table.__name__: table for table in (throughput, kernels, kmeans, groups, loader, semantic, eager_and_compiled)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--device", type=torch.device, default="cuda", help="cpu rehearses the script")
    parser.add_argument("--pairs", type=int, default=256)
    arguments, failed = parser.parse_args(), False
    for name in arguments.tables:
        try:
            print_table(tables[name](arguments.device, arguments.pairs))
        except Exception:
            traceback.print_exc()
            failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
