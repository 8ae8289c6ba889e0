"""Draw the README's picture: python docs/images/draw.py

The scenes are composed from the examples and from scikit-image's photos, which `examples/README.md` credits.
"""

from pathlib import Path

import skimage.data
from PIL import Image

import cosal_torch as ct

EXAMPLES = Path(__file__).parents[2] / "examples"
SIZE, GAP = (400, 300), 8


def cut_out(name):
    photo, mask = Image.open(EXAMPLES / f"images/{name}.jpg"), Image.open(EXAMPLES / f"masks/{name}.png").convert("L")
    photo.putalpha(mask)
    return photo.crop(mask.getbbox())


def scene(background, *pieces):
    """Each piece is a cut-out, its width, its centre and its angle."""
    canvas = Image.fromarray(background).convert("RGBA").resize(SIZE, Image.Resampling.LANCZOS)
    for piece, width, (x, y), angle in pieces:
        piece = piece.resize((width, width * piece.height // piece.width), Image.Resampling.LANCZOS)
        piece = piece.rotate(angle, Image.Resampling.BICUBIC, expand=True)
        canvas.alpha_composite(piece, (x - piece.width // 2, y - piece.height // 2))
    return canvas.convert("RGB")


def main():
    cup = cut_out("cup/lawn")
    scenes = [
        scene(skimage.data.astronaut()[:384], (cup, 130, (320, 215), 10)),
        scene(skimage.data.chelsea(), (cup, 140, (95, 220), -12)),
        scene(skimage.data.rocket(), (cup, 130, (300, 190), 20)),
        scene(skimage.data.camera()[:384], (cup, 125, (325, 215), -5)),
    ]
    sheet = Image.new("RGB", (len(scenes) * (SIZE[0] + GAP) - GAP, 2 * SIZE[1] + GAP), "white")
    for place, (photo, found) in enumerate(zip(scenes, ct.cosaliency(scenes, device="cpu").cutouts())):
        cutout, left = Image.fromarray(found.permute(1, 2, 0).numpy()), place * (SIZE[0] + GAP)
        sheet.paste(photo, (left, 0))
        sheet.paste("#e8e8e8", (left, SIZE[1] + GAP, left + SIZE[0], sheet.height))
        sheet.paste(cutout, (left, SIZE[1] + GAP), cutout)
    sheet.save(Path(__file__).with_name("clutter.jpg"), quality=88)


if __name__ == "__main__":
    main()
