"""The figure that `--plot` draws on."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure() -> "Figure":
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError('--plot needs an extra: in the checkout, run pip install ".[plot]"') from error
    return Figure(figsize=(5, 4), layout="constrained")
