"""`cosal export`."""

import sys
from argparse import Namespace

from cosal_torch.common_object import CommonObject


def main(arguments: Namespace) -> int:
    if arguments.out.exists() and not arguments.overwrite:
        raise FileExistsError(f"{arguments.out} exists; add --overwrite to replace it")
    CommonObject.load(arguments.thing, "cpu", **dict(arguments.set)).export(arguments.out)
    print(f"cosal: see {arguments.out}", file=sys.stderr)
    return 0
