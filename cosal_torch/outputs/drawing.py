"""Drawing an image's pictures and writing them, for the command line and for `Result.save` alike."""

from collections.abc import Callable, Iterable, Mapping
from pkgutil import resolve_name

from torch import Tensor

from cosal_torch.finishing import pictures
from cosal_torch.finishing.pictures import Pictures
from cosal_torch.outputs.annotations import describe_objects
from cosal_torch.outputs.folder import PHOTOS, OutputFolder
from cosal_torch.outputs.names import Entry
from cosal_torch.outputs.records import Record
from cosal_torch.registry import PICTURES
from cosal_torch.runtime.checks import check_choice
from cosal_torch.runtime.precision import in_float32

Painter = Callable[[Pictures], Tensor]

ANNOTATED = "instances"
"""The kind whose record holds the image's training labels."""


def painters(kinds: Iterable[str], trim: bool = False) -> dict[str, Painter]:
    chosen = {}
    for kind in [kinds] if isinstance(kinds, str) else kinds:
        check_choice("each kind of picture", kind, PICTURES)
        chosen[kind] = pictures.trimmed_cutout if trim and kind == "cutouts" else resolve_name(PICTURES[kind])
    return chosen


@in_float32
def write_pictures(
    outputs: OutputFolder, entry: Entry, drawn_from: Pictures, kinds: Mapping[str, Painter], record: Record
) -> None:
    for kind, paint in kinds.items():
        if kind == PHOTOS and outputs.copy_jpeg(entry, record):
            continue
        objects = describe_objects(drawn_from.instances) if kind == ANNOTATED else None
        profile = None if paint is pictures.thumbnail else drawn_from.original.profile
        outputs.write(kind, entry, paint(drawn_from), record._replace(objects=objects), profile)
