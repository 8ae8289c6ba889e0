"""Reading a mask that someone painted as a prompt: in any colours, on black, on white or on a clear layer."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ImageColor
from torch import Tensor

from cosal_torch.functional.masks.morphology import dilate
from cosal_torch.io.images import Source
from cosal_torch.io.labels import class_mask, mask_levels, read_mask
from cosal_torch.io.opening import as_encoded, opened

_BLACK, _WHITE = 0, 255
_SAME_COLOUR = 32  # levels, which allows for JPEG's noise
_FLAT = 3  # levels by which the pixels of a patch of paint may differ
_CLEAR_BORDER = 0.98  # the share of the border that must be one colour, for that to be the paper beyond doubt
_LABEL_REACH, _SURROUNDING_REACH = 3, 10  # levels
_LEAST_LABEL_PIXELS = 4
_FAINTEST_PAINT, _MOST_EXACT_LEVELS = 16, 16
_LEAST_PAINT_SHARE = 0.002  # of the flat paint; less of one colour is a compression artefact
_FRAME = 2  # pixels
_DEEP_WHITE, _DEEP_STEP = 65535, 257

_EITHER = (
    "the prompt's mask could mean either of its parts, since most of its border is not black. Paint the object in "
    "a colour such as red, or on a clear layer, or pass an array of True and False"
)


def _distance(colours: Tensor, colour: Tensor | int) -> Tensor:
    return (colours - colour).abs().amax(0).to(torch.uint8)


def _is_flat(plane: Tensor) -> Tensor:
    return dilate(plane) - (_WHITE - dilate(_WHITE - plane)) <= _FLAT


def _has_patch_of(colours: Tensor, colour: int) -> bool:
    distance = _distance(colours, colour)
    return bool((dilate(distance) < _SAME_COLOUR).any())


def _border(planes: Tensor) -> Tensor:
    """(C, H, W) -> (C, N), from just inside any thin frame."""
    inset = min(_FRAME, min(planes.shape[1:]) // 8)
    rows, columns = planes[:, [inset, -1 - inset]], planes[:, :, [inset, -1 - inset]]
    return torch.cat([rows.flatten(1), columns.flatten(1)], 1)


def _paper(colours: Tensor) -> Tensor | int:
    """The colour that (C, H, W) levels were painted on."""
    border = _border(colours)
    usual = border.median(1, keepdim=True).values
    is_clear = (_distance(border, usual) < _SAME_COLOUR).float().mean() >= _CLEAR_BORDER
    if usual.max() < _SAME_COLOUR:
        return _BLACK
    if usual.min() > _WHITE - _SAME_COLOUR:
        if _has_patch_of(colours, _BLACK) and not is_clear:
            raise ValueError(_EITHER)
        return _WHITE
    if is_clear:
        return usual[..., None]
    for paper in _BLACK, _WHITE:  # the paint itself covers most of the border
        if _has_patch_of(colours, paper):
            return paper
    raise ValueError(_EITHER)


def _faintest_label(distance: Tensor) -> int:
    """The least distance from the paper at which there is a patch of one colour, and not merely a soft edge."""

    def within(reach: int, levels: Tensor) -> Tensor:
        counts = torch.bincount(levels, minlength=_WHITE + 1).double()
        return F.pad(counts, (reach, reach)).unfold(0, 2 * reach + 1, 1).sum(1)

    in_patches = distance[_is_flat(distance)]
    patch, surroundings = within(_LABEL_REACH, in_patches), within(_SURROUNDING_REACH, distance.flatten())
    is_label = (patch >= _LEAST_LABEL_PIXELS) & (2 * patch > surroundings)
    is_exact = distance.flatten().bincount().count_nonzero() <= _MOST_EXACT_LEVELS  # no noise, and no soft edges
    least = 1 if is_exact else _FAINTEST_PAINT
    labels = (in_patches.bincount(minlength=_WHITE + 1) > 0) & is_label
    faintest = int(found[0]) + least if len(found := labels[least:].nonzero()) else _WHITE
    return min(faintest, int(distance.max()))


def _painted(distance: Tensor) -> Tensor:
    return distance > _faintest_label(distance) // 2


def _is_photo(colours: Tensor) -> bool:
    """Probabilities may be as uneven, but are grey throughout."""
    has_colour = (colours.amax(0) - colours.amin(0)).max() > _SAME_COLOUR
    return bool(has_colour and _is_flat(colours.amax(0).to(torch.uint8)).float().mean() < 0.5)


def _from_layer(colours: Tensor, alpha: Tensor) -> Tensor:
    """A cut-out, or paint on a clear layer, is all in its alpha. Opaque paper may merely have a few clear pixels."""
    is_opaque = alpha > 0
    shown, opaque_border = colours[:, is_opaque], _border(is_opaque[None])[0]
    if opaque_border.float().mean() > 0.5 and _distance(shown, shown[:, :1]).max() >= _SAME_COLOUR:
        for paper in _BLACK, _WHITE:
            if (_distance(_border(colours)[:, opaque_border], paper) < _SAME_COLOUR).float().mean() > 0.5:
                return _from_colours(colours.where(is_opaque, paper))
    if opaque_border.float().mean() >= _CLEAR_BORDER:  # was the object erased, or all else?
        raise ValueError(_EITHER)
    return _painted(alpha.to(torch.uint8))


def _from_colours(colours: Tensor) -> Tensor:
    if _is_photo(colours):
        raise ValueError("the prompt's mask looks like a photo; paint on a plain or clear layer, and save that alone")
    return _painted(_distance(colours, _paper(colours)))


def read_painted_mask(source: Source) -> Tensor:
    """-> (H, W) bool: whatever differs from the paper. It is an error if either part could be the painted one."""
    if (encoded := as_encoded(source)) is not None:
        with opened(encoded) as image:
            return read_painted_mask(image)
    levels = mask_levels(source)
    levels = levels // _DEEP_STEP if _DEEP_WHITE // 2 < levels.max() <= _DEEP_WHITE else levels
    colours, alpha = (levels, None) if len(levels) % 2 else (levels[:-1], levels[-1])
    if alpha is not None and alpha.min() == 0 < alpha.max() <= _WHITE:
        return _from_layer(colours, alpha)
    if (levels == levels[:, :1, :1]).all() or (alpha is not None and not alpha.any()):
        return read_mask(source)
    if isinstance(source, np.ndarray | Tensor) and "float" in str(source.dtype) and len(levels) == 1:
        if (_border(levels) > _WHITE // 2).float().mean() >= _CLEAR_BORDER:  # perhaps a picture of black on white
            raise ValueError(_EITHER)
        return read_mask(source)
    is_numbers = levels.max() < _SAME_COLOUR or levels.max() > _WHITE or levels.min() < 0
    if (is_numbers or _border(colours).amax(0).median() < _SAME_COLOUR) and (
        classes := class_mask(source, levels)
    ) is not None:
        return classes
    return (colours > 0).any(0) if is_numbers else _from_colours(colours)


class Paint(NamedTuple):
    """What one class is painted with."""

    levels: tuple[int, ...]
    """Red, green and blue, or a class number alone."""

    @staticmethod
    def named(name: str | int) -> "Paint":
        return Paint((int(name),) if str(name).isdecimal() else ImageColor.getrgb(str(name))[:3])

    def matches(self, other: "Paint") -> bool:
        if len(self.levels) == 1 or len(other.levels) == 1:
            return self == other
        return max(abs(own - theirs) for own, theirs in zip(self.levels, other.levels)) < _SAME_COLOUR

    def __str__(self) -> str:
        return str(self.levels[0]) if len(self.levels) == 1 else f"#{bytes(self.levels).hex()}"


def _paints(colours: Tensor, is_painted: Tensor) -> list[Paint]:
    """The colours that lie in flat patches, commonest first, and so not those of soft edges."""
    is_flat = _is_flat(colours.to(torch.uint8)).all(0) & is_painted
    packed = (colours[0] << 16 | colours[1] << 8 | colours[2])[is_flat if is_flat.any() else is_painted]
    values, counts = packed.unique(return_counts=True)
    counts, order = counts.sort(descending=True, stable=True)
    paints: list[Paint] = []
    for value in values[order[counts >= min(_LEAST_PAINT_SHARE * len(packed), int(counts[0]))]].tolist():
        if not any(map((paint := Paint(tuple(value.to_bytes(3)))).matches, paints)):
            paints.append(paint)
    return paints


def read_painted_classes(source: Source) -> dict[Paint, Tensor]:
    """`read_painted_mask`, as an (H, W) bool mask for each colour or class number in it."""
    if (encoded := as_encoded(source)) is not None:
        with opened(encoded) as image:
            return read_painted_classes(image)
    if not (is_painted := read_painted_mask(source)).any():
        return {}
    levels = mask_levels(source)
    colours = (levels if len(levels) % 2 else levels[:-1]).expand(3, -1, -1)
    painted = colours[:, is_painted]
    if (painted == painted[0]).all() and (painted.max() <= _SAME_COLOUR or painted.max() > _WHITE):
        return {Paint((number,)): is_painted & (colours[0] == number) for number in painted[0].unique().tolist()}
    paints = _paints(colours, is_painted)
    distances = [_distance(colours, torch.tensor(paint.levels)[:, None, None]) for paint in paints]
    nearest = torch.stack(distances).argmin(0)
    return {paint: is_painted & (nearest == place) for place, paint in enumerate(paints)}
