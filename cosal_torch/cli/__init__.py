"""The `cosal` command."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from cosal_torch.cli.arguments import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 on success, 1 if some files failed, and 2 if the command could not run."""
    arguments = build_parser().parse_args(argv)
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Pillow's warning is stricter than our limit
    try:
        return import_module(f"cosal_torch.cli.{arguments.module}").main(arguments)
    except (OSError, ValueError, ImportError) as error:
        print(f"cosal: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("cosal: interrupted", file=sys.stderr)
        return 130
