"""Loading the small fitted networks that ship with the package."""

from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from torch import nn


def load_network[Network: nn.Module](build: Callable[[], Network], path: Path) -> Network:
    """In float32 on the CPU, ready for inference. It is built empty, so the caller's random state is left alone."""
    with torch.device("meta"):
        network = build()
    weights = {name: tensor.float() for name, tensor in safetensors.torch.load_file(path).items()}
    network.load_state_dict(weights, assign=True)
    return network.eval().requires_grad_(False)
