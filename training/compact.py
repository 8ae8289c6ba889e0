"""A copy of the training data that takes 45 MB, to send to a GPU: python -m training.compact DATA OUT"""

import argparse
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image

from training.corpus import masked_photos

_SIDES = {"duts": 224, "coco-single": 288, "coco-boxes": 288}
_MASK_SIDE = 192
_QUALITY = 43


def _write(image: Image.Image, path: Path, **options: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def _copy(photo: Path, data: Path, out: Path) -> None:
    name = photo.relative_to(data)
    shrunk = Image.open(photo).convert("RGB").resize((_SIDES[name.parts[0]],) * 2, Image.Resampling.LANCZOS)
    _write(shrunk, (out / name).with_suffix(".avif"), quality=_QUALITY, speed=8, max_threads=1)
    mask_name = Path(name.parts[0], "masks", *name.parts[2:]).with_suffix(".png")
    if (data / mask_name).exists():
        mask = Image.open(data / mask_name).convert("L").resize((_MASK_SIDE,) * 2, Image.Resampling.BILINEAR)
        _write(mask.convert("1", dither=Image.Dither.NONE), out / mask_name, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    data, out = vars(parser.parse_args()).values()
    photos = [*data.glob("coco-boxes/images/*"), *masked_photos(data / "duts"), *masked_photos(data / "coco-single")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda photo: _copy(photo, data, out), photos))
    shutil.copy(data / "coco-boxes/boxes.json", out / "coco-boxes")


if __name__ == "__main__":
    main()
