"""A fitted object as one file that runs without this package: ONNX, or a `.pt2` of torch's."""

import copy
from pathlib import Path
from typing import IO

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosal_torch.finishing.enlarging import without_haze
from cosal_torch.functional.image.colour import round_to_uint8
from cosal_torch.functional.matching.groups import SupportWeights
from cosal_torch.io.files import written_atomically
from cosal_torch.methods.interface import Method
from cosal_torch.methods.learned import Learned
from cosal_torch.methods.running import Learnt
from cosal_torch.models.layers import summing_to_one

_EXAMPLE_SHAPE = (2, 3, 61, 83)  # torch takes a length of one, or two that are equal, to be fixed


class _Finder(nn.Module):
    """(B, 3, H, W) uint8 -> (B, H, W) maps and (B,) presence."""

    def __init__(self, method: Method, learnt: Learnt) -> None:
        super().__init__()
        self.method, self.memory, self.shares = method, learnt.knowledge, learnt.support_set.shares

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        shrunk = F.interpolate(images.float(), (self.method.size,) * 2, mode="bilinear", antialias=True)
        group = torch.zeros(images.shape[0], dtype=torch.int64)
        support = SupportWeights(group, summing_to_one(self.shares)[group], self.shares, None)
        maps, presence = self.method.find(self.method.describe(round_to_uint8(shrunk), None), self.memory, support)
        return F.interpolate(without_haze(maps)[:, None], images.shape[2:], mode="bilinear")[:, 0].clamp(0, 1), presence


def _write_onnx(program: torch.export.ExportedProgram, file: IO[bytes]) -> None:
    try:
        from onnxscript import optimizer
    except ImportError as error:
        raise ImportError('ONNX needs an extra: in the checkout, run pip install ".[onnx]"') from error
    converted = torch.onnx.export(
        program, input_names=["images"], output_names=["maps", "presence"], optimize=False, verbose=False
    )
    assert converted is not None
    optimizer.fold_constants(converted.model)  # or ONNX Runtime warns of each that it cannot fold
    optimizer.remove_unused_nodes(converted.model)
    model = converted.model_proto
    for node in model.graph.node:  # they hold stack traces, with this machine's paths
        del node.metadata_props[:]
    file.write(model.SerializeToString())


def _write_pt2(program: torch.export.ExportedProgram, file: IO[bytes]) -> None:
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)  # likewise
    torch.export.save(program, file)


_WRITERS = {".onnx": _write_onnx, ".pt2": _write_pt2}


def export_object(method: Method, learnt: Learnt, path: Path) -> None:
    """`learnt` is on the CPU."""
    if not isinstance(method, Learned):
        raise ValueError(f"only an object of lite or semantic can be exported; this one is of {method.name}")
    if path.suffix not in _WRITERS:
        raise ValueError(f"an exported model's name must end in {' or '.join(_WRITERS)}, got {path.name!r}")
    finder = _Finder(copy.deepcopy(method).to("cpu", torch.float32), learnt).eval()
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    with torch.no_grad():
        program = torch.export.export(finder, (torch.zeros(_EXAMPLE_SHAPE, dtype=torch.uint8),), dynamic_shapes=[free])
    with written_atomically(path) as file:
        _WRITERS[path.suffix](program, file)
