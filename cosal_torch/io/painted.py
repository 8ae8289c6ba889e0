"""Reading a mask that someone painted as a prompt: in any colours, on black, on white or on a clear layer."""

import numpy as np
import torch
import torch.nn.functional as F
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

_EITHER = (
    "the prompt's mask could mean either of its colours, since most of its border is not black. Paint the object in "
    "a colour such as red, or on a clear layer, or pass an array of True and False"
)


def _distance(colours: Tensor, colour: Tensor | int) -> Tensor:
    return (colours - colour).abs().amax(0).to(torch.uint8)


def _is_flat(plane: Tensor) -> Tensor:
    return dilate(plane) - (_WHITE - dilate(_WHITE - plane)) <= _FLAT


def _has_patch_of(colours: Tensor, colour: int) -> bool:
    distance = _distance(colours, colour)
    return bool((dilate(distance) < _SAME_COLOUR).any())


def _paper(colours: Tensor) -> Tensor | int:
    """The colour that (C, H, W) levels were painted on."""
    border = torch.cat([colours[:, 0], colours[:, -1], colours[:, :, 0], colours[:, :, -1]], 1)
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
    labels = is_label[_SAME_COLOUR:].nonzero()
    return min(_SAME_COLOUR + int(labels[0]) + _LABEL_REACH if len(labels) else _WHITE, int(distance.max()))


def _check_is_no_photo(colours: Tensor) -> None:
    is_coloured = colours.amax(0) - colours.amin(0) > _FLAT
    if (is_coloured & ~_is_flat(colours.amax(0).to(torch.uint8))).float().mean() > 0.5:
        raise ValueError("the prompt's mask looks like a photo; paint on a plain or clear layer, and save that alone")


def _holds_numbers(source: Source, levels: Tensor) -> bool:
    """Flags, probabilities and class numbers come from programs, and zero is always their background."""
    is_float_plane = isinstance(source, np.ndarray | Tensor) and "float" in str(source.dtype) and len(levels) == 1
    return is_float_plane or not (levels.min() >= _BLACK and _SAME_COLOUR <= levels.max() <= _WHITE)


def read_painted_mask(source: Source) -> Tensor:
    """-> (H, W) bool: whatever differs from the paper. It is an error if either part could be the painted one."""
    if (encoded := as_encoded(source)) is not None:
        with opened(encoded) as image:
            return read_painted_mask(image)
    levels = mask_levels(source)
    colours, alpha = (levels, None) if len(levels) % 2 else (levels[:-1], levels[-1])
    is_clear_layer, is_blank = alpha is not None and alpha.min() == 0, (colours == colours[:, :1, :1]).all()
    if _holds_numbers(source, levels) or is_clear_layer or is_blank:
        return read_mask(source)
    _check_is_no_photo(colours)
    paper = _paper(colours)
    if not torch.as_tensor(paper).any() and (classes := class_mask(source, levels)) is not None:
        return classes
    distance = _distance(colours, paper)
    return distance > _faintest_label(distance) // 2
