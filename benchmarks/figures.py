"""Draw the pictures in `docs/images`. The plots show the tables in `docs/benchmarks.md`."""

from pathlib import Path

from matplotlib.figure import Figure

import cosal_torch as ct
from cosal_torch.io.images import read_image

ROOT = Path(__file__).parents[1]
COLOURS = {"paper": "#868e96", "appearance": "#1c7ed6", "semantic": "#e8590c"}


def methods():
    images = [read_image(path) for path in sorted(ROOT.glob("examples/images/cup/*.jpg"))]
    results = {method: ct.cosaliency(images, method, "cpu") for method in COLOURS}
    columns = {"input": images, **{method: result.maps for method, result in results.items()}}
    columns["semantic cut-out"] = [image.where(mask, 255) for image, mask in zip(images, results["semantic"].masks())]
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    for axes, (title, pictures) in zip(figure.subplots(len(images), len(columns)).T, columns.items()):
        axes[0].set_title(title)
        for axis, picture in zip(axes, pictures):
            axis.imshow(picture.movedim(0, 2) if picture.ndim == 3 else picture, cmap="gray", vmin=0, vmax=1)
            axis.set(xticks=[], yticks=[])
    figure.savefig(ROOT / "docs/images/methods.jpg", dpi=100)


def table(header):
    """The cells of the table that starts with `header`."""
    text = (ROOT / "docs/benchmarks.md").read_text()
    lines = text[text.index(header) :].split("\n\n")[0].splitlines()[2:]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def plots():
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    quality, speed = figure.subplots(1, 2, width_ratios=(2, 1))
    scores = table("| method | set | max F")
    for offset, (method, colour) in enumerate(COLOURS.items()):
        names, values = zip(*((row[1], float(row[2])) for row in scores if row[0] == method))
        bars = quality.bar([4 * place + offset for place in range(len(names))], values, color=colour, label=method)
        quality.bar_label(bars, fmt="%.2f", fontsize=8)
    quality.set(xticks=range(1, 4 * len(names), 4), xticklabels=names, ylim=(0, 1.15), title="Max F")
    quality.legend(ncols=3, loc="upper right", frameon=False)

    rows = [row for row in table("| 200x200 | ms per pair") if "NumPy" not in row[0] and "function" not in row[0]][::-1]
    colours = [COLOURS.get(row[0].split(",")[0], "black") for row in rows]
    bars = speed.barh([row[0] for row in rows], [1000 / float(row[1]) for row in rows], color=colours)
    speed.bar_label(bars, fmt="%.1f", padding=2)
    speed.set(title="200x200 pairs/s, two cores", xmargin=0.2)
    figure.savefig(ROOT / "docs/images/benchmarks.png", dpi=100)


if __name__ == "__main__":
    methods()
    plots()
