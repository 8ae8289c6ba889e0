"""The `cosal` command."""

import gc
import sys
import warnings
from collections.abc import Sequence
from pkgutil import resolve_name

from cosal_torch.cli.arguments import build_parser

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def program() -> None:
    """`main`, in a process of its own. Importing torch and timm makes half a million objects that are never garbage."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    sys.exit(main())


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 on success, 1 if some files failed, and 2 if the command could not run."""
    arguments = build_parser().parse_args(argv)
    try:
        handler = resolve_name(arguments.handler)
        with warnings.catch_warnings():
            resolve_name("cosal_torch.io.opening:silence_size_warning")()
            return handler(arguments)
    except (OSError, ValueError, ImportError) as error:
        print(f"cosal: error: {error}", file=sys.stderr)
        return 2
    except (MemoryError, RuntimeError) as error:
        from cosal_torch.runtime.chunks import OUT_OF_MEMORY, is_out_of_memory

        if not is_out_of_memory(error):
            raise
        print(f"cosal: error: {OUT_OF_MEMORY}; what was finished is kept", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("cosal: interrupted", file=sys.stderr)
        return 130
