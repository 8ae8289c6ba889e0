"""The one register of methods and outputs. It imports none of them, so the command line can list them at once."""

from typing import NamedTuple


class MethodEntry(NamedTuple):
    home: str
    parameters: tuple[str, ...]
    size: int
    """The side of its working image, unless another is asked for."""
    can_be_fitted: bool = True
    """Whether it takes prompts, and what it learns can be saved."""
    least_images: int = 2
    """Of a group without a prompt. With 1, an image that is alone gives its main object."""
    tiles_strips: bool = False
    """Whether long strips are tiled unasked, which takes a presence that can be trusted in each tile."""


DEFAULT_METHOD = "lite"
METHODS = {
    "appearance": MethodEntry("cosal_torch.methods.appearance:Appearance", ("size", "exemplars"), size=128),
    "paper": MethodEntry(
        "cosal_torch.methods.paper:Paper",
        (
            *("size", "exemplars", "partners", "regions", "level", "words", "patch_words", "patch_sizes", "kmeans"),
            *("theta", "decay", "iterations", "sism_weights", "betas", "gamma"),
        ),
        size=128,
        can_be_fitted=False,
    ),
    **{
        name: MethodEntry(home, ("backbone", "size", "exemplars"), size, least_images=1, tiles_strips=True)
        for name, home, size in [
            ("lite", "cosal_torch.methods.learned:Lite", 256),
            ("semantic", "cosal_torch.methods.learned:Semantic", 336),
        ]
    },
}
SINGLE_IMAGE_METHODS = {
    "prior": "cosal_torch.methods.appearance:object_prior",
    "itti": "cosal_torch.functional:itti",
    "frequency_tuned": "cosal_torch.functional:frequency_tuned",
    "spectral_residual": "cosal_torch.functional:spectral_residual",
    "sism": "cosal_torch.functional:sism",
    "csi": "cosal_torch.functional:csi",
}


class PictureEntry(NamedTuple):
    painter: str
    layer: str
    """The full-size layer that it is made from, which a GPU draws where there is one."""


PICTURES = {
    "maps": PictureEntry("cosal_torch.finishing.pictures:grey_map", "maps"),
    "masks": PictureEntry("cosal_torch.finishing.pictures:binary_mask", "masks"),
    "cutouts": PictureEntry("cosal_torch.finishing.pictures:cutout", "cutouts"),
    "overlays": PictureEntry("cosal_torch.finishing.pictures:overlay", "overlays"),
    "weighted": PictureEntry("cosal_torch.finishing.pictures:weighted", "weighted"),
    "instances": PictureEntry("cosal_torch.finishing.pictures:instance_numbers", "masks"),
    "classes": PictureEntry("cosal_torch.finishing.pictures:label_map", "masks"),
}
MATCHES = "matches"
"""Copies of the inputs that hold the object."""
SAVED_KINDS = (*PICTURES, MATCHES)
"""What `--save` and `Result.save` can write, each to the folder of its name."""

CUTOUT_FORMATS = {"png": ".png", "jpeg": ".jpg"}
MAX_TILES = 6

EXPORTS = {"coco": "cosal_torch.outputs.coco", "yolo": "cosal_torch.outputs.yolo"}
"""Modules with `write`, the `file_names` that it may write, and the `KINDS` of file that each image needs."""

REFINERS = {"sam": "facebook/sam2.1-hiera-tiny"}
"""Each one's default model."""

BACKBONES = {
    "lite": "timm/mobilenetv4_conv_small.e2400_r224_in1k",
    "semantic": "timm/vit_small_patch14_reg4_dinov2.lvd142m",
}
REVISIONS = {
    BACKBONES["lite"]: "331fb803779522b685cf942e15f914fb6741c1eb",
    BACKBONES["semantic"]: "c04b5193082a8d5b0c4856c7937384a48136c5de",
    REFINERS["sam"]: "de431c4043854a71d8101e17995dfe596bf101a5",
}
"""The commit of each default model on Hugging Face. Our own weights were fitted to these."""
