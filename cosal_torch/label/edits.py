"""Each thing that a person can do, as a function from the marks before it to the marks after."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from cosal_torch.jobs.teaching import prompt_of
from cosal_torch.outputs.marks import Approval, Label, Mark, Marked, Marks, Photo, Tool
from cosal_torch.outputs.names import Folder
from cosal_torch.runtime.checks import check_labels


def _with_images(marks: Marks, changed: Mapping[str, Marked]) -> Marks:
    """What was changed last comes last."""
    kept = {name: one for name, one in marks.images.items() if name not in changed}
    return replace(marks, images=kept | {name: one for name, one in changed.items() if one.marks or one.approval})


def _check_is_open(marks: Marks, name: str) -> None:
    if name in marks.images and marks.images[name].approval:
        raise ValueError(f"{name} is approved, so its mask stays as it is; withdraw the approval to change it")


def _contradicts(new: Mark, old: Mark) -> bool:
    """To say that a class is absent undoes all that was said of it, and to mark it undoes that."""
    if Tool.NEGATIVE in (new.tool, old.tool) or Tool.ERASER in (new.tool, old.tool):
        return False
    return new.label == old.label and Tool.ABSENT in (new.tool, old.tool)


def add_mark(marks: Marks, name: str, photo: Photo, mark: Mark) -> Marks:
    _check_is_open(marks, name)
    if not mark.is_stroke:
        prompt_of(mark).check_fits(photo.size)
    earlier = marks.images[name].marks if name in marks.images else ()
    return _with_images(marks, {name: Marked(photo, (*(old for old in earlier if not _contradicts(mark, old)), mark))})


def clear(marks: Marks, name: str) -> Marks:
    _check_is_open(marks, name)
    return _with_images(marks, {name: Marked(marks.images[name].photo)}) if name in marks.images else marks


def approve(marks: Marks, approvals: Mapping[str, tuple[Marked, Approval]]) -> Marks:
    """Each comes with the marks that its mask was drawn by."""
    for name, (marked, _) in approvals.items():
        if marks.images.get(name, Marked(marked.photo)) != marked:
            raise ValueError(f"{name} was changed in another tab while it was being approved; look again")
    return _with_images(marks, {name: one._replace(approval=approval) for name, (one, approval) in approvals.items()})


def withdraw(marks: Marks, names: Iterable[str]) -> Marks:
    approved = {name: one for name in names if (one := marks.images.get(name)) and one.approval}
    return _with_images(marks, {name: one._replace(approval=None) for name, one in approved.items()})


def _with_classes(marks: Marks, group: Folder, classes: tuple[str, ...]) -> Marks:
    check_labels(classes)
    if len(set(classes)) < len(classes):
        raise ValueError("this group has a class of that name already")
    return replace(marks, classes={**marks.classes, group.name: classes})


def add_class(marks: Marks, group: Folder, name: str) -> Marks:
    return _with_classes(marks, group, (*marks.classes_of(group), name))


def rename_class(marks: Marks, group: Folder, old: str, new: str) -> Marks:
    if old not in (classes := marks.classes_of(group)):
        raise ValueError(f"this group has no class {old!r}")

    def renamed(label: Label) -> Label:
        return new if label == old else label

    def relabelled(one: Marked) -> Marked:
        approval = one.approval and one.approval._replace(labels=tuple(map(renamed, one.approval.labels)))
        return Marked(one.photo, tuple(mark._replace(label=renamed(mark.label)) for mark in one.marks), approval)

    own = {entry.name for entry in group.entries}
    images = {name: relabelled(one) if name in own else one for name, one in marks.images.items()}
    return _with_classes(replace(marks, images=images), group, tuple(new if one == old else one for one in classes))
