"""Reading ground truth."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from cosal_torch.io.images import Source, array_channels, read_pixels, upright
from cosal_torch.io.opening import as_encoded, opened

_HIGHEST_CLASS = 32
_VOID = 255
_VOC_VOID_COLOUR = (224, 224, 192)
_VOC_COLOUR_STEP = 64


def has_class_palette(image: Image.Image) -> bool:
    """Are its indices class numbers? Not if it shows only greys, or has black anywhere but at the first index."""
    if image.mode != "P" or image.has_transparency_data:
        return False
    palette = np.resize(np.array(image.getpalette() or [0], np.uint8), (256, 3))
    used = np.flatnonzero(image.histogram())
    return bool(np.ptp(palette[used], axis=1).any() and palette[used[used > 0]].any(1).all())


def _voc_classes(colours: Tensor) -> Tensor | None:
    """The object in (3, H, W) levels, if they are a PASCAL VOC mask that was converted to RGB."""
    if all(torch.equal(colours[0], other) for other in colours[1:]):  # most masks are grey, and are spared the rest
        return None
    is_void = (colours == torch.tensor(_VOC_VOID_COLOUR)[:, None, None]).all(0)
    is_class = (colours % _VOC_COLOUR_STEP == 0).all(0)
    return is_class & colours.any(0) if (is_class | is_void).all() else None


def _numbered_classes(level: Tensor) -> Tensor | None:
    """The object in (H, W) levels, if they are class numbers rather than a 0/255 mask with a few stray pixels."""
    classes, void = (level > 0) & (level <= _HIGHEST_CLASS), level == _VOID
    if not classes.any() or not (classes | void | (level == 0)).all():
        return None
    has_solid_block = F.avg_pool2d(classes[None].float(), 3, 1, 1).amax() > 0.99
    return classes if has_solid_block or classes.sum() > void.sum() else None


def mask_levels(source: Source) -> Tensor:
    """(C, H, W) int32. Whole numbers are labels, and so are not scaled as an image's would be."""
    if isinstance(source, Image.Image) and source.mode.startswith("I"):
        source = np.asarray(upright(source))
    if isinstance(source, np.ndarray):
        source = array_channels(source)
    if isinstance(source, Tensor) and not source.is_floating_point():
        if source.ndim not in (2, 3) or (source.ndim == 3 and len(source) > 4):
            raise ValueError(f"a mask must be (H, W) or (channels, H, W), got {tuple(source.shape)}")
        return source.as_subclass(Tensor).reshape(-1, *source.shape[-2:]).cpu().int()
    return read_pixels(source).channels.cpu().int()


def class_mask(source: Source, levels: Tensor) -> Tensor | None:
    """The object, if the source, whose `mask_levels` are given, holds class numbers or their colours."""
    if isinstance(source, Image.Image) and has_class_palette(source):
        indices = torch.from_numpy(np.array(upright(source)))
        return (indices > 0) & (indices != _VOID)
    if len(levels) == 3 and (classes := _voc_classes(levels)) is not None:
        return classes
    return _numbered_classes(levels.amax(0)) if len(levels) % 2 else None


def _strength(levels: Tensor) -> Tensor:
    """(C, H, W) -> (H, W). A cut-out, or paint on a clear layer, is all in its alpha."""
    if len(levels) % 2:
        return levels.amax(0)
    return levels[-1] if levels[-1].min() == 0 else levels[:-1].amax(0)


def read_mask(source: Source) -> Tensor:
    """-> (H, W) bool, from labels as 0/1 or 0/255, in 1-bit, palette, grey or colour, antialiased or not."""
    if (encoded := as_encoded(source)) is not None:
        with opened(encoded) as image:
            return read_mask(image)
    levels = mask_levels(source)
    if (classes := class_mask(source, levels)) is not None:
        return classes
    # Just above half the peak, which is the field's "above 128" for 0/255 and suits any other pair of labels.
    strength = _strength(levels).long()
    return strength * 255 > strength.max() * 128
