"""An approved mask, as it was seen, in a file that is named after its content and never changed."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cosal_torch.finishing.instances import Instances
from cosal_torch.finishing.pictures import Pictures
from cosal_torch.io.files import digest
from cosal_torch.ops.runs import Runs
from cosal_torch.outputs.marks import Approval, Label
from cosal_torch.outputs.marks_file import APPROVED, write_durably


class ApprovedMask(NamedTuple):
    instances: np.ndarray
    """(H, W): each pixel's object, counted from one, or zero."""
    classes: np.ndarray
    """For each object, its place among the approval's labels."""
    alpha: np.ndarray
    """(s, s) uint8, from which the cut-out's soft edge is drawn. Empty if the method had none."""

    @staticmethod
    def read(approval: Approval) -> "ApprovedMask":
        advice = "restore it, or withdraw the approval in cosal label"
        try:
            content = approval.path.read_bytes()
        except OSError as error:
            raise ValueError(f"the approved mask {approval.path} cannot be read: {error.strerror}; {advice}") from None
        if digest(content) != approval.path.stem:
            raise ValueError(f"the approved mask {approval.path} is damaged; {advice}")
        with np.load(io.BytesIO(content)) as arrays:
            return ApprovedMask(**arrays)

    def label_map(self) -> Tensor:
        """(H, W) uint8: 0 for nothing, or else 1 + the class's place among the approval's labels."""
        return torch.from_numpy(np.append(0, self.classes + 1).astype(np.uint8)[self.instances])

    def as_instances(self) -> Instances:
        """A person has vouched for each, so its score is one."""
        runs = Runs.of(torch.from_numpy(self.instances.astype(np.int32))[None])
        return Instances(runs, runs.values.astype(np.int64), np.ones(len(self.classes)))


def approve(drawn: Pictures, labels: list[Label], root: Path) -> Approval:
    """Keep the mask that has been drawn, whose classes are numbered from one in the order of `labels`."""
    instances, shapes = drawn.instances(), drawn.sketch.shapes
    numbers, places = np.unique(drawn.instance_classes(), return_inverse=True)
    painted = np.repeat(instances.numbers.astype(np.min_scalar_type(len(places))), instances.runs.lengths)
    alpha = np.empty(0, np.uint8) if shapes is None or shapes.alpha is None else shapes.alpha[0].numpy()
    file = io.BytesIO()
    np.savez_compressed(file, **ApprovedMask(painted.reshape(drawn.original.size), places, alpha)._asdict())
    path = root / APPROVED / f"{digest(file.getvalue())}.npz"
    write_durably(path, file.getvalue())
    return Approval(path, tuple(labels[number - 1] for number in numbers))
