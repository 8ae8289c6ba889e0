"""The one register of methods and outputs. It imports none of them, so the command line can list them at once."""

from typing import NamedTuple


class MethodEntry(NamedTuple):
    home: str
    parameters: tuple[str, ...]
    can_be_fitted: bool = True
    """Whether it takes prompts, and what it learns can be saved."""


METHODS = {
    "appearance": MethodEntry("cosal_torch.methods.appearance:Appearance", ("size", "exemplars")),
    "paper": MethodEntry(
        "cosal_torch.methods.paper:Paper",
        (
            *("size", "exemplars", "partners", "regions", "level", "words", "patch_words", "patch_sizes", "kmeans"),
            *("theta", "decay", "iterations", "sism_weights", "betas", "gamma"),
        ),
        can_be_fitted=False,
    ),
    "semantic": MethodEntry("cosal_torch.methods.semantic:Semantic", ("backbone", "size", "exemplars")),
}
SINGLE_IMAGE_METHODS = {
    "prior": "cosal_torch.methods.appearance:object_prior",
    "itti": "cosal_torch.functional:itti",
    "frequency_tuned": "cosal_torch.functional:frequency_tuned",
    "spectral_residual": "cosal_torch.functional:spectral_residual",
    "sism": "cosal_torch.functional:sism",
    "csi": "cosal_torch.functional:csi",
}

PICTURES = {
    "maps": "cosal_torch.finishing.pictures:grey_map",
    "masks": "cosal_torch.finishing.pictures:binary_mask",
    "cutouts": "cosal_torch.finishing.pictures:cutout",
    "overlays": "cosal_torch.finishing.pictures:overlay",
    "weighted": "cosal_torch.finishing.pictures:weighted",
    "instances": "cosal_torch.finishing.pictures:instance_numbers",
}
"""What `--save` and `Result.save` can write, each to the folder of its name."""

EXPORTS = {"coco": "cosal_torch.outputs.coco", "yolo": "cosal_torch.outputs.yolo"}
"""Modules with `check`, `write`, and the `KINDS` of picture that they need beside `instances`."""

REFINERS = {"sam": "facebook/sam2.1-hiera-tiny"}
"""Each one's default model."""
