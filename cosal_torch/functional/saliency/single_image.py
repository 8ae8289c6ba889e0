"""Li and Ngan's single-image saliency map (eq. 1), and the two frequency-domain models in it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosal_torch.functional.image.colour import rgb_to_lab, to_float
from cosal_torch.functional.image.filters import gaussian_blur, mirror, resize, stretch
from cosal_torch.functional.saliency.itti_koch import itti
from cosal_torch.runtime.constants import vector


def frequency_tuned(images: Tensor) -> Tensor:
    """Achanta et al., CVPR 2009: each blurred pixel's Lab distance from the mean. (B, 3, H, W) -> (B, H, W)."""
    lab = rgb_to_lab(images)
    offsets = gaussian_blur(lab - lab.mean((2, 3), keepdim=True), 1.5)
    return stretch(offsets.square_().sum(1).sqrt_(), 1e-2)


def spectral_residual(images: Tensor) -> Tensor:
    """Hou and Zhang, CVPR 2007: what is left once the spectrum's smooth trend is removed. (B, 3, H, W) -> (B, H, W)."""
    grey = to_float(images).mean(1, keepdim=True)
    # The residual would whiten a flat image's rounding noise; without its offset, such an image is exactly zero.
    grey = resize(grey - grey.amin((2, 3), keepdim=True), (64, 64))
    spectrum = torch.fft.fft2(mirror(grey, 8))  # the FFT wraps around, which would make the image's own border salient
    trend = F.avg_pool2d(F.pad((spectrum.abs() + 1e-2).log(), (1, 1, 1, 1), mode="circular"), 3, 1)
    residual = torch.fft.ifft2(spectrum * (-trend).exp(), norm="ortho")[..., 8:-8, 8:-8]
    power = gaussian_blur(residual.real.square() + residual.imag.square(), 3.0)
    return stretch(resize(power, (images.shape[2], images.shape[3]))[:, 0])


def single_image_maps(images: Tensor) -> Tensor:
    """(B, 3, H, W) -> (B, 3, H, W): the Itti, frequency-tuned and spectral residual maps."""
    return torch.stack([itti(images), frequency_tuned(images), spectral_residual(images)], 1)


def sism(images: Tensor, weights: tuple[float, ...] = (1 / 3, 1 / 3, 1 / 3)) -> Tensor:
    """The weighted sum of `single_image_maps`, stretched. (B, 3, H, W) -> (B, H, W)."""
    return stretch((single_image_maps(images) * vector(images, *weights)[:, None, None]).sum(1))
