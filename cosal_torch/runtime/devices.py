"""Choosing the device to compute on."""

import torch
from torch.utils.data import get_worker_info

from cosal_torch.runtime.checks import check_choice


def check_device(device: torch.device) -> None:
    """Others lack float64 or the integer atomics that make results repeat. `meta` computes nothing, so it may pass."""
    if device.type != "meta":
        check_choice("the device's type", device.type, ("cpu", "cuda"))


def resolve_device(device: torch.device | str | None) -> torch.device:
    """The device to compute on. By default that is CUDA where there is one, but the CPU in a DataLoader worker."""
    in_worker = get_worker_info() is not None
    if device is None:
        return torch.device("cuda" if not in_worker and torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(device)
    except RuntimeError:
        raise ValueError(f"device must be like cpu, cuda or cuda:1; got {device!r}") from None
    check_device(device)
    if device.type == "cuda" and in_worker and not torch.cuda.is_initialized():
        raise RuntimeError(
            "CUDA cannot be started inside a DataLoader worker: pass device='cpu' there, or let workers only "
            "decode and compute in the main process with cosal_torch.data.predict"
        )
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device {device} was asked for, but torch finds {torch.cuda.device_count()} CUDA devices")
    return device
