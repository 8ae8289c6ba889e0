"""`cosal eval`."""

import json
from argparse import Namespace
from pathlib import Path

from tabulate import tabulate

from cosal_torch.cli.plots import new_figure
from cosal_torch.jobs.scoring import score_files
from cosal_torch.metrics import Scores, summarise


def _plot(scores: Scores, path: Path) -> None:
    figure = new_figure()
    axes = figure.add_subplot(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1))
    axes.plot(scores.recall_curve[0].numpy(), scores.precision_curve[0].numpy())
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=150)


def main(arguments: Namespace) -> int:
    count, scores = score_files(arguments.predictions, arguments.masks)
    figures = {"images": count, **summarise(scores)}
    rounded = [(name, round(figure, 4)) for name, figure in figures.items()]
    print(json.dumps(figures, indent=2) if arguments.json else tabulate(rounded, (), "plain", disable_numparse=True))
    if arguments.plot:
        _plot(scores, arguments.plot)
    return 0
