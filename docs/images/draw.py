"""Draw the README's picture."""

from pathlib import Path

from matplotlib.figure import Figure

import cosal_torch as ct
from cosal_torch.io.images import read_image

ROOT = Path(__file__).parents[2]
METHODS = ("paper", "appearance", "lite", "semantic")


def main():
    images = [read_image(path) for path in sorted(ROOT.glob("examples/images/cup/*.jpg"))]
    results = {method: ct.cosaliency(images, method, "cpu") for method in METHODS}
    columns = {"input": images, **{method: result.maps for method, result in results.items()}}
    columns["cut-out by semantic"] = results["semantic"].cutouts()
    figure = Figure(figsize=(12, 5.2), layout="constrained")
    for axes, (title, pictures) in zip(figure.subplots(len(images), len(columns)).T, columns.items()):
        axes[0].set_title(title)
        for axis, picture in zip(axes, pictures):
            axis.imshow(picture.movedim(0, 2) if picture.ndim == 3 else picture, cmap="gray", vmin=0, vmax=1)
            axis.set(xticks=[], yticks=[])
    figure.savefig(ROOT / "docs/images/methods.jpg", dpi=100)


if __name__ == "__main__":
    main()
