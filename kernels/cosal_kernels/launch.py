"""Launching a kernel on the device that holds its data."""

from typing import Any

import torch


def launch(kernel: Any, programs: int, *arguments: Any, **options: Any) -> None:
    """Run a 1-D grid on the first argument's device; Triton alone would use the current one."""
    with torch.cuda.device_of(arguments[0]):
        kernel[(programs,)](*arguments, **options)
