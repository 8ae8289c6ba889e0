"""What a run was measured on."""

import os
import platform
from importlib.metadata import packages_distributions, version
from typing import Any

import torch

from cosal_torch import __version__, ops

_LIBRARIES = ("torch", "triton", "torchvision", "numpy", "PIL", "timm", "transformers")


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device) + ("" if ops.uses_kernels(device) else ", without the kernels")
    threads = torch.get_num_threads()
    return f"CPU, {threads} thread{'s' if threads > 1 else ''}"


def describe_machine(device: torch.device) -> dict[str, Any]:
    installed = packages_distributions()
    libraries = {installed[name][0]: version(installed[name][0]) for name in _LIBRARIES if name in installed}
    return {
        "machine": {
            "system": platform.platform(),
            "cpu": torch.cpu.get_capabilities().get("cpu_name") or platform.machine(),
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
            "device": device_name(device),
            "uses_kernels": ops.uses_kernels(device),
        },
        "versions": {
            "cosal_torch": __version__,
            "python": platform.python_version(),
            "cuda": torch.version.cuda,
            **libraries,
        },
    }
