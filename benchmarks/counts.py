"""Count each stage's operator calls, arithmetic and bytes on fake CUDA tensors. It needs no GPU, and times nothing.

Bytes are each operator's inputs and outputs, as if no cache existed. Arithmetic is that of matrix products,
convolutions and the kernels; one operation is added per element that anything else writes.
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

import cosal_torch as ct
from cosal_torch.bench.timing import MemoryTracker
from tables import print_table

STAGES = {
    "resize_images": "shrink",
    "enlarge": "enlarge",
    "sism": "single-image maps",
    "superpixels": "superpixels",
    "region_pyramid": "merging",
    "_fit_codebook": "k-means",
    "word_histograms": "word histograms",
    "multilayer_graph": "chi-square graph",
    "simrank": "SimRank",
    "describe_regions": "region features",
    "prior": "prior",
    "object_logits": "group rounds",
    "presence_logits": "presence",
    "graph_cut": "cuts",
    "cosegment": "mixtures and edge weights",
}
KERNEL_OPERATIONS = {
    "assign_superpixels": lambda colours, *_: colours[:, 0].numel() * 9 * 15,
    "lloyd": lambda samples, starts, iterations: 2 * samples.numel() * starts.shape[1] * iterations,
    "count_words": lambda images, words, *_: 2 * images[0, 0].numel() * words.numel(),
    "chi_square_affinity": lambda rows, columns, _: 5 * rows.numel() * columns.shape[1],
    "promote_peaks": lambda maps: 20 * maps.numel(),
    "relax_cut": lambda gain, right, down, iterations, _: 30 * gain.numel() * iterations,
    "linalg_cholesky_ex": lambda matrices: matrices.numel() * matrices.shape[1] // 3,
}


def bytes_of(tensors):
    """A broadcast tensor counts only what it stores."""
    leaves = filter(torch.is_tensor, tree_leaves(tensors))
    return sum(min(leaf.numel() * leaf.element_size(), leaf.untyped_storage().nbytes()) for leaf in leaves)


def cost(operator, arguments, options, outputs):
    """-> calls, operations and bytes."""
    name, moved = operator.overloadpacket.__name__, bytes_of((arguments, outputs))
    if name in KERNEL_OPERATIONS:
        operations = KERNEL_OPERATIONS[name](*arguments)
    elif operator.overloadpacket in flop_registry:
        operations = flop_registry[operator.overloadpacket](*arguments, **options, out_val=outputs)
    else:
        operations = sum(leaf.numel() for leaf in filter(torch.is_tensor, tree_leaves(outputs)))
    if name == "relax_cut":  # each iteration reads seven planes and writes four
        return arguments[3], operations, 11 * bytes_of(outputs) * arguments[3]
    return (3 * arguments[2], operations, moved * arguments[2]) if name == "lloyd" else (1, operations, moved)


class StageCounter(MemoryTracker):
    def __init__(self):
        super().__init__()
        self.stages = defaultdict(Counter)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        outputs = super().__torch_dispatch__(func, types, args, kwargs)
        on_gpu = any(torch.is_tensor(leaf) and leaf.is_cuda for leaf in tree_leaves(outputs))
        frame, callers = sys._getframe(), []
        while frame := frame.f_back:
            callers += [frame.f_code.co_name] * ("cosal_torch" in Path(frame.f_code.co_filename).parts)
        is_free = func.is_view or any(word in func.name() for word in ("empty", "_unsafe_view"))
        if on_gpu and not is_free and "constant" not in callers:  # constants are built once on a real device
            stage = next((STAGES[name] for name in callers if name in STAGES), "the rest")
            self.stages[stage].update(
                dict(zip(("calls", "operations", "bytes"), cost(func, args, kwargs or {}, outputs)))
            )
        return outputs


def rows(name, prepare, run):
    counters = []
    for pairs in 128, 256:  # one chunk, and the stated batch
        with FakeTensorMode():
            argument = prepare(torch.empty(pairs, 2, 3, 200, 200, dtype=torch.uint8, device="cuda"))
            with StageCounter() as counter:
                run(argument)
        counters.append(counter)
    stages = counters[0].stages
    for stage, counts in {**stages, "total": sum(stages.values(), Counter())}.items():
        peak = f"{counters[1].peak / 2**30:.2f}" if stage == "total" else ""
        per_pair = {"MFLOP_per_pair": counts["operations"] / 128e6, "MB_per_pair": counts["bytes"] / 128e6}
        yield {name: stage, "calls": counts["calls"], **per_pair, "peak_GiB_at_256_pairs": peak}


if __name__ == "__main__":
    for method in "paper", "appearance":
        print_table(rows(method, lambda groups: groups, lambda groups, method=method: ct.CoSaliency(method)(groups)))
    print_table(rows("masks", lambda groups: ct.CoSaliency()(groups), ct.BatchResult.masks))
