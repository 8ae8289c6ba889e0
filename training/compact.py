"""A copy of the training data that takes about 100 MB, to send to a GPU: python -m training.compact DATA OUT"""

import argparse
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image

from training.corpus import LABEL_SIDE, PHOTO_SIDE, mask_of, masked_photos
from training.outlines import boxed_photos, outlines_of

_SALIENT_SIDE = 288  # those objects are large, and their photos small
_QUALITY = 52


def _write(image: Image.Image, path: Path, **options: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def _copy(photo: Path, data: Path, out: Path) -> None:
    copy = (out / photo.relative_to(data)).with_suffix(".avif")
    side = _SALIENT_SIDE if photo.is_relative_to(data / "duts") else PHOTO_SIDE
    shrunk = Image.open(photo).convert("RGB").resize((side, side), Image.Resampling.LANCZOS)
    _write(shrunk, copy, quality=_QUALITY, speed=9, max_threads=1)
    if photo.is_relative_to(data / "coco-boxes"):
        _write(Image.open(outlines_of(photo)), outlines_of(copy))
    else:
        mask = Image.open(mask_of(photo)).convert("L").resize((LABEL_SIDE, LABEL_SIDE), Image.Resampling.BILINEAR)
        _write(mask.convert("1", dither=Image.Dither.NONE), mask_of(copy), optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    data, out = vars(parser.parse_args()).values()
    outlined = [photo for photo in boxed_photos(data / "coco-boxes") if outlines_of(photo).exists()]
    photos = [*masked_photos(data / "duts"), *masked_photos(data / "coco-single"), *outlined]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda photo: _copy(photo, data, out), photos))
    shutil.copy(data / "coco-boxes/boxes.json", out / "coco-boxes")


if __name__ == "__main__":
    main()
