"""The shipped edge networks, ready to run on a device."""

from functools import cache

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from cosal_torch.models.edge_refiner import WEIGHTS_FILE, EdgeRefiner
from cosal_torch.runtime.networks import load_network
from cosal_torch.runtime.precision import network_dtype


def _fold_norms(network: nn.Module) -> None:
    for block in list(network.modules()):
        if isinstance(block, nn.Sequential) and isinstance(block[0], nn.Conv2d):
            block[0] = fuse_conv_bn_eval(block[0], block.pop(1))  # type: ignore[arg-type]


@cache
def edge_refiner(device: torch.device) -> EdgeRefiner:
    with torch.inference_mode(False):
        network = load_network(EdgeRefiner, WEIGHTS_FILE)
        _fold_norms(network)
        return network.to(device, network_dtype(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
