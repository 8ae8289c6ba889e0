"""Which of a person's marks teach a group, and the prompts that they make."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from torch import Tensor

from cosal_torch.functional.image.filters import resize
from cosal_torch.outputs.approved import ApprovedMask
from cosal_torch.outputs.marks import Approval, Mark, Marked, Marks, Tool, names_of
from cosal_torch.outputs.names import Entry
from cosal_torch.prompt import Prompt, ShrunkPrompt

_MOST_PER_CLASS, _MOST_EMPTY = 12, 4  # approved masks. A method's 16 exemplars have no room for more
_MASK_SIDE = 512
_KEPT_MASKS = 128

Teachers = Mapping[Entry, Marked]


def teachers_among(entries: Sequence[Entry], marks: Marks) -> dict[Entry, Marked]:
    """All that have prompts, and as many approved images as can be learnt from, each with only what it teaches by.

    Those that needed mending come first, newest first. Once the rest fill the places, approving more changes nothing.
    """
    own = sorted((entry for entry in entries if entry.name in marks.images), key=lambda entry: marks.places[entry.name])
    marked = [(entry, marks.images[entry.name]) for entry in own]
    teachers = {entry: Marked(one.photo, one.prompts) for entry, one in marked if not one.approval and one.prompts}
    taken = Counter(label for one in teachers.values() for label in set(one.labels))
    mended = [(entry, one) for entry, one in reversed(marked) if one.approval and one.marks]
    empty = 0
    for entry, one in (*mended, *((entry, one) for entry, one in marked if one.approval and not one.marks)):
        if any(taken[label] < _MOST_PER_CLASS for label in one.labels) or (not one.labels and empty < _MOST_EMPTY):
            teachers[entry] = one._replace(marks=())
            taken.update(one.labels)
            empty += not one.labels
    return teachers


@lru_cache(maxsize=_KEPT_MASKS)
def _shrunk_masks(approval: Approval) -> list[Tensor]:
    """One for each of its classes. Even a speck is left with a pixel."""
    label_map = ApprovedMask.read(approval).label_map()[None, None]
    numbers = range(1, len(approval.labels) + 1)
    shares = (resize((label_map == number).float(), (_MASK_SIDE, _MASK_SIDE))[0, 0] for number in numbers)
    return [one > one.max() / 2 for one in shares]


def prompt_of(mark: Mark, label: str | None = None) -> Prompt:
    match mark.tool:
        case Tool.POINT:
            return Prompt(points=mark.at, label=label)
        case Tool.BOX:
            return Prompt(box=(*mark.at[0], *mark.at[1]), label=label)
        case Tool.NEGATIVE:
            return Prompt(negatives=mark.at)
    return Prompt(absent=True, label=label)


def _prompts(marked: Marked, own_class: str, labels: Mapping[str, str | None]) -> Iterator[Prompt]:
    """`labels` has the classes that are sought."""
    if marked.approval and not marked.labels:
        yield Prompt(absent=True)
    elif marked.approval:
        for name, mask in zip(names_of(marked.labels, own_class), _shrunk_masks(marked.approval)):
            yield ShrunkPrompt(mask=mask, label=labels[name])
    for mark in marked.marks:
        if (name := mark.label or own_class) in labels or mark.tool is Tool.NEGATIVE:
            yield prompt_of(mark, labels.get(name))


def prompts_from(teachers: Teachers, must_label: bool = False) -> dict[str, list[Prompt]]:
    """By the images' names. They have labels only if there is more to tell apart than the group's own class."""
    own_classes = {entry.class_name for entry in teachers}
    shown = {name for entry, one in teachers.items() for name in names_of(one.labels, entry.class_name)}
    is_labelled = must_label or (bool(shown) and len(shown | own_classes) > 1)
    labels: Mapping[str, str | None] = {name: name for name in shown} if is_labelled else dict.fromkeys(own_classes)
    each = {entry.name: list(_prompts(one, entry.class_name, labels)) for entry, one in teachers.items()}
    return {name: prompts for name, prompts in each.items() if prompts}
