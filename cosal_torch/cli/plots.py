"""The figure that `--plot` draws on."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure() -> "Figure":
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError('--plot needs an extra: in the checkout, run pip install ".[plot]"') from error
    return Figure(figsize=(5, 4), layout="constrained")


def check_can_plot(path: Path) -> None:
    formats = new_figure().canvas.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise ValueError(f"--plot needs a name that ends like .png, .svg or .pdf, got {path}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} for --plot")
