"""Count each stage's operator calls, arithmetic and bytes on fake CUDA tensors. It needs no GPU, and times nothing.

Bytes are counted as if no cache existed. A torch operator moves its inputs and outputs. A kernel moves whatever it
loads and stores while Triton's interpreter runs it on a pair of photos, halos and repeated reads included.
Arithmetic is that of matrix products, convolutions and the kernels, and one operation per element for anything else.
"""

import argparse
import os
import sys
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from unittest import mock

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

import cosal_torch as ct
from benchmarks.speed.scene_files import example_pair
from benchmarks.tables import print_table
from cosal_torch.bench.kernels import KernelCall, kernel_calls
from cosal_torch.bench.timing import MemoryTracker

SIDE, CHUNK_PAIRS, BATCH_PAIRS = 200, 128, 256
COUNTED = {"lite": [False], "appearance": [False, True], "paper": [False, True]}
"""Whether of its masks. The work of `lite`'s follows their outlines, which fake tensors lack."""
STAGES = {
    "resize_images": "shrink",
    "_survey": "views",
    "viewed": "views",
    "settle": "views",
    "sism": "single-image maps",
    "superpixels": "superpixels",
    "region_pyramid": "merging",
    "fit_codebook": "k-means",
    "count_words": "word histograms",
    "level_weights": "chi-square graph",
    "layered_simrank": "SimRank",
    "describe_regions": "region features",
    "find_prior": "prior",
    "consensus": "group rounds",
    "among_exemplars": "group rounds",
    "objects": "presence",
    "match_objects": "presence",
    "graph_cut": "cuts",
    "clean_masks": "cleaning",
    "make_masks": "colour models and edge weights",
    "features": "backbone",
    "encode": "adapter and salience",
    "correlate": "correlation",
    "_candidates": "candidates",
    "_guess": "mask decoder",
    "draw": "detail decoder",
    "enlarge_along_edges": "enlarge",
    "enlarge_smoothly": "enlarge",
    "enlarge_masks": "enlarge",
}
OPERATIONS = {
    "assign_superpixels": lambda colours, sums, weight, iterations: colours[:, 0].numel() * 9 * 15 * iterations,
    "region_statistics": lambda lab, labels, count: 60 * labels.numel(),
    "lloyd": lambda samples, starts, iterations: 2 * samples.numel() * starts.shape[1] * iterations,
    "count_words": lambda images, words, *_: 2 * images[0, 0].numel() * words.numel(),
    "chi_square_affinity": lambda rows, columns, _: 5 * rows.numel() * columns.shape[1],
    "gaussian_likeness": lambda rows, columns: 3 * rows.numel() * columns.shape[1],
    "promote_peaks": lambda maps: 20 * maps.numel(),
    "relax_cut": lambda gain, right, down, iterations, _: 30 * gain.numel() * iterations,
    "draw_masks": lambda rules, images: 40 * images[:, 0].numel(),
    "blend_rims": lambda images, masks, *_: 10 * masks.numel(),
    "linalg_cholesky_ex": lambda matrices: matrices.numel() * matrices.shape[1] // 3,
}


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]


def bytes_of(tree):
    """A broadcast tensor counts only what it stores."""
    return sum(min(one.numel() * one.element_size(), one.untyped_storage().nbytes()) for one in tensors_in(tree))


def operations_of(operator, arguments, options, outputs):
    from torch.utils.flop_counter import flop_registry  # imports Triton, which must first be told to interpret

    packet = operator.overloadpacket
    if packet.__name__ in OPERATIONS:
        return OPERATIONS[packet.__name__](*arguments)
    if packet in flop_registry:
        return flop_registry[packet](*arguments, **options, out_val=outputs)
    return sum(one.numel() for one in tensors_in(outputs))


def operator_cost(operator, arguments, options, outputs):
    name = operator.overloadpacket.__name__
    if operator.is_view or "empty" in name or name == "_unsafe_view":
        return Counter()
    reads_only_shapes = name.startswith("new_") or name.endswith("_like")
    return Counter(calls=1, bytes=bytes_of(outputs) + (0 if reads_only_shapes else bytes_of(arguments)))


class LauncherCounter(TorchDispatchMode):
    """Counts a launcher's own torch operators, and what its kernels load and store under the interpreter."""

    def __init__(self):
        super().__init__()
        self.cost = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        outputs = func(*args, **(kwargs or {}))
        self.cost += operator_cost(func, args, kwargs or {}, outputs)
        return outputs

    def _counting(self, access, pointers_at, mask_at, trips):
        def counted(*arguments):
            element_bytes = max(1, arguments[pointers_at].get_element_ty().primitive_bitwidth // 8)
            self.cost["bytes"] += trips * element_bytes * int(arguments[mask_at].data.sum())
            return access(*arguments)

        return counted

    @contextmanager
    def watching(self, launcher):
        from triton.runtime.interpreter import interpreter_builder as builder

        module = import_module(launcher.__module__)

        def launch(*arguments, real=module.launch, **options):
            self.cost["calls"] += 1
            with _disable_current_modes():  # the interpreter copies tensors, which a GPU would not
                real(*arguments, **options)

        accesses = {"create_masked_load": (0, 1, 1), "create_masked_store": (0, 2, 1), "create_atomic_rmw": (1, 3, 2)}
        with ExitStack() as patches:
            for name, layout in accesses.items():
                patches.enter_context(mock.patch.object(builder, name, self._counting(getattr(builder, name), *layout)))
            with mock.patch.object(module, "launch", launch), self:
                yield


def kernel_cost(call):
    """The calls and bytes of one kernel call on real tensors. `TRITON_INTERPRET` must be set."""
    launcher, counter = getattr(import_module("cosal_kernels"), call.name), LauncherCounter()
    with counter.watching(launcher):
        launcher(*call.arguments)
    return counter.cost


class KernelCosts:
    """Each kernel's cost on a pair of photos, found when it is first needed and scaled to any batch."""

    def __init__(self):
        self._samples = {call.signature: call for call in kernel_calls(example_pair(SIDE)[None])}
        self._costs = {}

    def of(self, call):
        sample = self._samples[call.signature]
        if call.signature not in self._costs:
            with _disable_current_modes():
                self._costs[call.signature] = kernel_cost(sample)
        cost, scale = self._costs[call.signature], len(call.arguments[0]) / len(sample.arguments[0])
        return Counter(calls=cost["calls"], bytes=cost["bytes"] * scale)


def product_callers():
    frame, names = sys._getframe(), []
    while frame := frame.f_back:
        if "cosal_torch" in Path(frame.f_code.co_filename).parts:
            names.append(frame.f_code.co_name)
    return names


class StageCounter(MemoryTracker):
    def __init__(self, kernel_costs):
        super().__init__()
        self.stages, self._kernel_costs = defaultdict(Counter), kernel_costs

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        outputs, callers = super().__torch_dispatch__(func, types, args, kwargs), product_callers()
        # On a real device, constants are built only once.
        if not any(one.is_cuda for one in tensors_in(outputs)) or "constant" in callers:
            return outputs
        if func.namespace == "cosal":
            cost = self._kernel_costs.of(KernelCall.of(func, args))
        else:
            cost = operator_cost(func, args, kwargs or {}, outputs)
        if cost:
            stage = next((STAGES[name] for name in callers if name in STAGES), "the rest")
            self.stages[stage] += cost + Counter(operations=operations_of(func, args, kwargs or {}, outputs))
        return outputs


def count(method, of_masks, pairs, kernel_costs):
    model = ct.CoSaliency(method)
    # Autocast would turn itself off where there is no GPU.
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        mock.patch("torch.cuda.amp.common.amp_definitely_not_available", bool),
    ):
        groups = torch.empty(pairs, 2, 3, SIDE, SIDE, dtype=torch.uint8, device="cuda")
        work = model(groups).masks if of_masks else lambda: model(groups)
        with StageCounter(kernel_costs) as counter:
            work()
    return counter


def rows(method, of_masks, kernel_costs):
    stages = count(method, of_masks, CHUNK_PAIRS, kernel_costs).stages
    peak = count(method, of_masks, BATCH_PAIRS, kernel_costs).peak
    for stage, cost in {**stages, "total": sum(stages.values(), Counter())}.items():
        yield {
            f"{method}'s masks" if of_masks else method: stage,
            "calls": cost["calls"],
            "MFLOP_per_pair": cost["operations"] / CHUNK_PAIRS / 1e6,
            "MB_per_pair": cost["bytes"] / CHUNK_PAIRS / 1e6,
            f"peak_GiB_at_{BATCH_PAIRS}_pairs": peak / 2**30 if stage == "total" else "",
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=COUNTED, default=COUNTED)
    methods = parser.parse_args().methods
    os.environ["TRITON_INTERPRET"] = "1"
    kernel_costs = KernelCosts()
    for method in methods:
        for of_masks in COUNTED[method]:
            print_table(rows(method, of_masks, kernel_costs))


if __name__ == "__main__":
    main()
