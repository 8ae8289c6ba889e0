"""What `cosal run`, `saliency` and `crop` each compute from a batch."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cosal_torch import __version__
from cosal_torch.api import saliency
from cosal_torch.cli.pictures import Pictures
from cosal_torch.data.batches import Batch
from cosal_torch.data.inference import predict_batch
from cosal_torch.functional import best_crops, mask_boxes, salient_points
from cosal_torch.functional.saliency.crops import whole_pixel_boxes
from cosal_torch.methods import SINGLE_IMAGE_SIZE
from cosal_torch.module import CoSaliency
from cosal_torch.runtime.checks import check_number


class Finding(NamedTuple):
    """An image's pictures, and its row of the index. Both are worked out later, by a writing thread."""

    pictures: Pictures
    row: Callable[[], dict[str, str]]


def _numbers(values: Tensor) -> str:
    return " ".join(str(round(value)) for value in values.tolist())


def _pictures(batch: Batch, maps: Tensor, masks: Tensor, sharp_map: bool = False) -> Iterator[Pictures]:
    working = zip(batch.images.cpu(), maps.cpu(), masks.cpu())
    for member, size, (image, saliency_map, mask) in zip(batch.members, batch.sizes, working):
        yield Pictures(str(member.path), size, image, saliency_map, mask, sharp_map)


class Analysis:
    """`settings` holds all that decides the results, and `kinds` names the pictures to save."""

    grouped = False
    size = SINGLE_IMAGE_SIZE

    def __init__(self, arguments: Namespace, kinds: list[str], **settings: Any) -> None:
        self.method = arguments.method
        self.kinds = kinds + ["thumbnails"] * arguments.report
        self.settings = {"version": __version__, "command": arguments.command, "method": self.method, **settings}

    def __call__(self, batch: Batch) -> Iterator[Finding]:
        raise NotImplementedError


class Run(Analysis):
    grouped = True

    def __init__(self, arguments: Namespace, device: torch.device) -> None:
        options = dict(arguments.options)
        super().__init__(arguments, arguments.save, options=sorted(options.items()))
        try:
            self.model = CoSaliency(arguments.method, **options).to(device)
        except TypeError as error:
            raise ValueError(f"--set does not suit the method {arguments.method}: {error}") from None
        self.size = self.model.size

    def __call__(self, batch: Batch) -> Iterator[Finding]:
        result = predict_batch(self.model, batch)
        working = result.working
        pictures = _pictures(batch, working.maps, working.masks(batch.images.device), working.finish.follows_edges)
        return map(self._finding, pictures, result.presence.tolist())

    @staticmethod
    def _finding(pictures: Pictures, presence: float) -> Finding:
        def row() -> dict[str, str]:
            found = pictures.mask.view(torch.uint8).amax()
            return {"presence": f"{presence:.3f}", "box": _numbers(mask_boxes(pictures.mask)) if found else ""}

        return Finding(pictures, row)


class Saliency(Analysis):
    def __init__(self, arguments: Namespace, device: torch.device) -> None:
        super().__init__(arguments, ["maps"])

    def __call__(self, batch: Batch) -> Iterator[Finding]:
        maps = saliency(batch.images, self.method)
        points = salient_points(maps)
        scales = torch.tensor(batch.sizes).flip(1) / self.size
        boxes = mask_boxes(points).cpu()
        boxes = torch.cat([(boxes[:, :2] * scales).floor(), ((boxes[:, 2:] + 1) * scales).ceil() - 1], 1)
        rows = [{"box": _numbers(box) if found else ""} for box, found in zip(boxes, points.any((1, 2)).tolist())]
        return (Finding(pictures, row.copy) for pictures, row in zip(_pictures(batch, maps, points), rows))


class Crop(Analysis):
    def __init__(self, arguments: Namespace, device: torch.device) -> None:
        check_number("--scale", arguments.scale, 0.01, 1)
        self.aspect, self.scale = arguments.aspect, arguments.scale
        super().__init__(arguments, ["crops"], aspect=self.aspect, scale=self.scale)

    def __call__(self, batch: Batch) -> Iterator[Finding]:
        maps, sizes = saliency(batch.images, self.method), torch.tensor(batch.sizes)
        boxes, focal_points = (field.cpu() for field in best_crops(maps, self.aspect, scale=self.scale, sizes=sizes))
        centres = (torch.arange(self.size) + 0.5) * sizes.flip(1)[..., None] / self.size
        across, down = ((centres >= boxes[:, :2, None]) & (centres < boxes[:, 2:, None])).unbind(1)
        inside = down[:, :, None] & across[:, None]
        for pictures, window, focus in zip(_pictures(batch, maps, inside), whole_pixel_boxes(boxes), focal_points):
            pictures.window = window.tolist()
            yield Finding(pictures, {"box": _numbers(window), "focus": _numbers(focus)}.copy)


ANALYSES: dict[str, Callable[[Namespace, torch.device], Analysis]] = {"run": Run, "saliency": Saliency, "crop": Crop}
