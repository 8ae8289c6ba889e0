"""The command line's grammar. It imports no tensor library, so that help and usage errors are instant."""

import argparse
import ast
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

from cosal_torch import __version__, registry

BENCH_TABLES = {"kernels": "kernels", "stages": "results", "module": "throughput", "job": "job", "serial": "serial"}
"""Each one's key in the JSON."""


def _some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name.strip() for name in text.split(",")]
        if not set(names) <= set(choices):
            raise argparse.ArgumentTypeError(f"expected some of {','.join(choices)}, got {text!r}")
        return list(dict.fromkeys(names))

    return parse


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


def _wholes(text: str, least: int = 1) -> list[int]:
    return [_whole(part, least) for part in text.split(",")]


def _size(text: str) -> tuple[int, int]:
    """-> height and width."""
    width, _, height = text.lower().partition("x")
    return _whole(height or width), _whole(width)


def _add_method(parser: argparse.ArgumentParser, methods: Collection[str]) -> None:
    default = registry.DEFAULT_METHOD if registry.DEFAULT_METHOD in methods else next(iter(methods))
    parser.add_argument("--method", choices=list(methods), default=default, help="default: %(default)s")


def _add_tiles(parser: argparse.ArgumentParser) -> None:
    purpose = f"also look at NxN overlapping parts of each image, for small objects; up to {registry.MAX_TILES}"
    parser.add_argument("--tiles", type=_whole, default=1, metavar="N", help=purpose)


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA where there is one)")


def _add_options(parser: argparse.ArgumentParser, methods: Collection[str]) -> None:
    each = "; ".join(f"{name} has {', '.join(registry.METHODS[name].parameters)}" for name in methods)
    parser.add_argument(
        "--set",
        type=_option,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help=f"a parameter of the method, such as size=256; may be repeated. {each}",
    )


def _add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="image files, or folders to search")
    _add_device(parser)


def _add_prompts(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prompts",
        type=Path,
        help="which object is meant: a folder that mirrors the inputs, with a mask for some of them, or a JSON file "
        'such as {"cats/a.jpg": {"box": [10, 20, 90, 80]}}. Prompts with a "label" are classes. '
        "The marks.json of cosal label is such a file too",
    )


def _add_folders(parser: argparse.ArgumentParser) -> None:
    _add_inputs(parser)
    parser.add_argument("-o", "--output", dest="out", required=True, type=Path, metavar="OUT", help="the output folder")


def _add_job(parser: argparse.ArgumentParser, has_report_option: bool = True) -> None:
    _add_folders(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace edited outputs, and another job's results")
    parser.add_argument(
        "--workers",
        type=partial(_whole, least=0),
        metavar="N",
        help="processes that decode and write, or 0 for threads (default: by the cores and the job's size)",
    )
    if has_report_option:
        parser.add_argument("--report", action="store_true", help="write OUT/report.html, for checking by eye")


def _add_saving(parser: argparse.ArgumentParser) -> None:
    kinds = f"any of {','.join(registry.SAVED_KINDS)} (default: maps)"
    parser.add_argument("--save", type=_some_of(registry.SAVED_KINDS), default=["maps"], metavar="KINDS", help=kinds)
    parser.add_argument("--refine", choices=list(registry.REFINERS), help="redraw the masks with SAM 2")
    parser.add_argument("--refiner", metavar="MODEL", help="the name or folder of another SAM 2 model")


def _add_mask_outputs(parser: argparse.ArgumentParser) -> None:
    _add_saving(parser)
    parser.add_argument("--trim", action="store_true", help="crop each cut-out to its object")
    parser.add_argument("--background", metavar="COLOUR", help="lay each cut-out on it, as in white or '#f5f5f5'")
    parser.add_argument("--canvas", metavar="WxH", help="centre each cut-out on it with a margin, as in 2000x2000")
    cutout_format = "of the cut-outs; jpeg needs a background (default: %(default)s)"
    parser.add_argument("--format", choices=list(registry.CUTOUT_FORMATS), default="png", help=cutout_format)
    formats = f"training labels, in any of {','.join(registry.EXPORTS)}"
    parser.add_argument("--export", type=_some_of(registry.EXPORTS), default=[], metavar="FORMATS", help=formats)
    parser.add_argument(
        "--val", type=float, default=0, metavar="SHARE", help="hold that much of each class out, as in 0.2"
    )
    parser.add_argument("--approved-only", action="store_true", help="export only the masks approved in cosal label")


def _add_bench(bench: argparse.ArgumentParser) -> None:
    bench.add_argument("inputs", nargs="*", type=Path, metavar="INPUT", help="images or folders (default: synthetic)")
    _add_method(bench, registry.METHODS)
    _add_device(bench)
    _add_options(bench, registry.METHODS)
    _add_saving(bench)
    bench.add_argument("--export", type=_some_of(registry.EXPORTS), default=[], metavar="FORMATS", help="as for run")
    bench.add_argument("--size", type=_size, metavar="WxH", help="of the images (default: the inputs' own, or 200x200)")
    groups = "images in a group (default: as the inputs are grouped, or 2)"
    bench.add_argument("--group-sizes", type=partial(_wholes, least=2), metavar="N,N", help=groups)
    batches = "groups in a batch (default: 1,8 on the CPU and 1,32,256 on CUDA)"
    bench.add_argument("--batch-sizes", type=_wholes, metavar="B,B", help=batches)
    tables = f"which to measure, of {','.join(BENCH_TABLES)} (default: all)"
    bench.add_argument("--tables", type=_some_of(BENCH_TABLES), default=list(BENCH_TABLES), help=tables)
    bench.add_argument("--repeats", type=_whole, default=5, help="default: %(default)s")
    bench.add_argument("--json", action="store_true", help="print JSON instead of tables")
    bench.add_argument("--compare", type=Path, metavar="JSON", help="give each figure as a ratio to that earlier run")
    bench.add_argument("--plot", type=Path, metavar="FILE", help="draw throughput against batch size there")


def _add_serving(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=partial(_whole, least=0), default=0, metavar="N", help="default: any free one")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")
    memory = "for the features that are kept between clicks (default: %(default)s)"
    parser.add_argument("--memory", type=float, default=2, metavar="GB", help=memory)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cosal", description="Find the object that a group of images shares.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    fittable = [name for name, method in registry.METHODS.items() if method.can_be_fitted]

    def command(name: str, summary: str, handler: str = "") -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        added.set_defaults(handler=f"cosal_torch.cli.{handler or 'commands:main'}")
        return added

    run = command("run", "co-saliency: files named together are a group, and so is each folder")
    _add_job(run)
    _add_method(run, registry.METHODS)
    _add_options(run, registry.METHODS)
    _add_prompts(run)
    _add_tiles(run)
    _add_mask_outputs(run)

    label = command("label", "click, check and approve masks in the browser", "label:main")
    _add_folders(label)
    _add_method(label, fittable)
    _add_options(label, fittable)
    _add_tiles(label)
    _add_serving(label)

    fit = command("fit", "learn the object that all the inputs share, to find it later")
    _add_inputs(fit)
    fit.add_argument("-o", "--output", dest="out", required=True, type=Path, metavar="OBJECT", help="a .safetensors")
    fit.add_argument("--overwrite", action="store_true", help="replace an object that is saved there")
    _add_method(fit, fittable)
    _add_options(fit, fittable)
    _add_prompts(fit)
    _add_tiles(fit)

    find = command("find", "find a fitted object, or several as classes, in each image")
    find.add_argument(
        "thing", type=Path, metavar="OBJECT", help="a file from fit or discover; further ones may follow it"
    )
    _add_job(find)
    _add_options(find, fittable)
    _add_tiles(find)
    _add_mask_outputs(find)

    export = command("export", "write a fitted object as a model that runs without this package", "export:main")
    export.add_argument("thing", type=Path, metavar="OBJECT", help="a file from fit, by lite or semantic")
    export.add_argument("-o", "--output", dest="out", required=True, type=Path, metavar="MODEL", help=".onnx or .pt2")
    export.add_argument("--overwrite", action="store_true", help="replace a file that is there")
    _add_options(export, ["lite", "semantic"])

    discover = command("discover", "list the things that recur in all the inputs, and which images hold each")
    _add_job(discover, has_report_option=False)
    discover.add_argument("--count", type=_whole, default=3, help="the most things to list (default: %(default)s)")
    _add_options(discover, ["semantic"])

    saliency = command("saliency", "a saliency map of each image alone")
    _add_job(saliency)
    _add_method(saliency, registry.SINGLE_IMAGE_METHODS)

    crop = command("crop", "crop each image to its most salient part")
    _add_job(crop)
    _add_method(crop, registry.SINGLE_IMAGE_METHODS)
    crop.add_argument("--aspect", default="1:1", help="width:height, such as 16:9 (default: 1:1)")
    crop.add_argument("--scale", type=float, default=1.0, help="share of the largest crop that fits (default: 1)")

    evaluate = command("eval", "score maps against masks", "evaluate:main")
    evaluate.add_argument("predictions", type=Path, metavar="PREDICTIONS", help="a folder of maps, or one map")
    evaluate.add_argument("masks", type=Path, metavar="MASKS", help="a folder of the same shape, or one mask")
    evaluate.add_argument("--json", action="store_true", help="print JSON instead of a table")
    worst = "how many groups and images to list, the lowest IoU first (default: %(default)s; --json has all)"
    evaluate.add_argument("--worst", type=partial(_whole, least=0), default=20, metavar="N", help=worst)
    evaluate.add_argument("--plot", type=Path, metavar="FILE", help="draw the precision-recall curve there")

    _add_bench(command("bench", "time a whole job and its parts, on your images or synthetic ones", "bench:main"))
    return parser
