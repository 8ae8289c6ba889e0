"""A contact sheet, which is how a result shows in a notebook."""

import math
from collections.abc import Sequence
from io import BytesIO

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

_MOST_IMAGES, _COLUMNS = 24, 4
_CELL, _CAPTION, _GAP = 240, 22, 8


def contact_sheet(thumbnails: Sequence[Tensor], presence: Tensor, confidence: Tensor) -> bytes | None:
    """A PNG of the first (3, h, w) uint8 thumbnails, or None if there are none."""
    count = min(len(thumbnails), _MOST_IMAGES)
    if not count:
        return None
    columns, font = min(count, _COLUMNS), ImageFont.load_default(13)
    across, down = _CELL + _GAP, _CELL + _CAPTION + _GAP
    footer = _CAPTION if count < len(thumbnails) else 0
    sheet = Image.new("RGB", (columns * across, math.ceil(count / columns) * down + footer), "white")
    pen = ImageDraw.Draw(sheet)
    for place, thumbnail in enumerate(thumbnails[:count]):
        left, top = place % columns * across, place // columns * down
        pen.text(
            (left, top + 4), f"{place}: presence {presence[place]:.2f}, confidence {confidence[place]:.2f}", 0, font
        )
        sheet.paste(Image.fromarray(thumbnail.permute(1, 2, 0).contiguous().cpu().numpy()), (left, top + _CAPTION))
    if footer:
        pen.text((0, sheet.height - _CAPTION), f"and {len(thumbnails) - count:,} more", 0, font)
    sheet.save(file := BytesIO(), "PNG")
    return file.getvalue()
