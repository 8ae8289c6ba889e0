"""The command line's grammar. It imports no tensor library, so that help and usage errors are instant."""

import argparse
import ast
import math
from pathlib import Path
from typing import Any

from cosal_torch import __version__

METHODS = ("appearance", "semantic", "paper")
SINGLE_IMAGE_METHODS = ("prior", "itti", "frequency_tuned", "spectral_residual", "sism", "csi")
SAVEABLE = ("maps", "masks", "cutouts", "overlays", "weighted")


def _kinds(text: str) -> list[str]:
    kinds = [kind.strip() for kind in text.split(",")]
    if not set(kinds) <= set(SAVEABLE):
        raise argparse.ArgumentTypeError(f"expected some of {','.join(SAVEABLE)}, got {text!r}")
    return list(dict.fromkeys(kinds))


def _aspect(text: str) -> float:
    width, _, height = text.partition(":")
    try:
        ratio = float(width) / float(height or 1)
    except (ValueError, ZeroDivisionError):
        ratio = math.nan
    if not 1e-4 <= ratio <= 1e4:
        raise argparse.ArgumentTypeError(f"expected a ratio like 16:9 or 1.5, got {text!r}")
    return ratio


def _whole(text: str, least: int = 1) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"expected a whole number from {least}, got {text!r}")
    return int(text)


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def _add_compute(parser: argparse.ArgumentParser, methods: tuple[str, ...]) -> None:
    parser.add_argument("--method", choices=methods, default=methods[0], help="default: %(default)s")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA where there is one)")


def _add_job(parser: argparse.ArgumentParser, methods: tuple[str, ...]) -> None:
    parser.set_defaults(module="job")
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="image files, or folders to search")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help="the output folder")
    _add_compute(parser, methods)
    parser.add_argument("--report", action="store_true", help="write OUT/report.html, for checking by eye")
    parser.add_argument(
        "--workers", type=lambda text: _whole(text, 0), metavar="N", help="decoding processes (default: by cores)"
    )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cosal", description="Find the object that a group of images shares.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    run = command("run", "co-saliency: files named together are a group, and so is each folder")
    _add_job(run, METHODS)
    run.add_argument("--save", type=_kinds, default=["maps"], help=f"any of {','.join(SAVEABLE)} (default: maps)")
    run.add_argument(
        "--set",
        type=_option,
        action="append",
        default=[],
        dest="options",
        metavar="NAME=VALUE",
        help="a parameter of the method, such as size=256; may be repeated",
    )

    _add_job(command("saliency", "a saliency map of each image alone"), SINGLE_IMAGE_METHODS)

    crop = command("crop", "crop each image to its most salient part")
    _add_job(crop, SINGLE_IMAGE_METHODS)
    crop.add_argument("--aspect", type=_aspect, default=1.0, help="width:height, such as 16:9 (default: 1:1)")
    crop.add_argument("--scale", type=float, default=1.0, help="share of the largest crop that fits (default: 1)")

    evaluate = command("eval", "score maps against masks")
    evaluate.set_defaults(module="evaluate")
    evaluate.add_argument("predictions", type=Path, metavar="PREDICTIONS", help="a folder of maps, or one map")
    evaluate.add_argument("masks", type=Path, metavar="MASKS", help="a folder of the same shape, or one mask")
    evaluate.add_argument("--json", action="store_true", help="print JSON instead of a table")
    evaluate.add_argument("--plot", type=Path, metavar="FILE", help="draw the precision-recall curve there")

    bench = command("bench", "time each stage and the whole, beside the NumPy reference")
    bench.set_defaults(module="bench")
    _add_compute(bench, ("appearance", "paper"))
    bench.add_argument(
        "--batch-sizes",
        type=lambda text: [_whole(part) for part in text.split(",")],
        metavar="B,B",
        help="pairs per batch (default: 1,8 on the CPU and 1,32,256 on CUDA)",
    )
    bench.add_argument("--size", type=_whole, default=200, help="the input's side (default: %(default)s)")
    bench.add_argument("--repeats", type=_whole, default=7, help="default: %(default)s")
    bench.add_argument("--json", action="store_true", help="print JSON instead of a table")
    return parser
