"""`cosal eval`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tabulate import tabulate

from cosal_torch.cli.plots import new_figure
from cosal_torch.jobs.scoring import Evaluation, score_files
from cosal_torch.metrics import Scores, summarise

_LISTED_FIGURES = ("iou", "max_f", "mae")


def _plot(scores: Scores, path: Path) -> None:
    figure = new_figure()
    axes = figure.add_subplot(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1))
    axes.plot(scores.recall_curve[0].numpy(), scores.precision_curve[0].numpy())
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=150)


def _listing(rows: list[dict[str, Any]], *names: str) -> str:
    cells = [[*(row[name] for name in names), *(f"{row[name]:.4f}" for name in _LISTED_FIGURES)] for row in rows]
    return tabulate(cells, (*names, *_LISTED_FIGURES), "plain", disable_numparse=True)


def _tables(figures: dict[str, float], evaluation: Evaluation, worst: int) -> Iterator[str]:
    yield tabulate([(name, round(figure, 4)) for name, figure in figures.items()], (), "plain", disable_numparse=True)
    if worst and len(evaluation.groups) > 1:
        yield _listing(evaluation.groups[:worst], "group", "images")
    if worst and len(evaluation.images) > 1:
        yield _listing(evaluation.images[:worst], "file")


def main(arguments: Namespace) -> int:
    evaluation = score_files(arguments.predictions, arguments.masks)
    figures = {"images": len(evaluation.images), **summarise(evaluation.overall)}
    if arguments.json:
        print(json.dumps(figures | {"per_group": evaluation.groups, "per_image": evaluation.images}, indent=2))
    else:
        print(*_tables(figures, evaluation, arguments.worst), sep="\n\n")
    if arguments.plot:
        _plot(evaluation.overall, arguments.plot)
    return 0
