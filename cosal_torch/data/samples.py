"""Finding the image and the label in what other libraries' datasets yield."""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

_IMAGE_KEYS = ("image", "img", "images", "pixel_values")
_LABEL_KEYS = ("label", "labels", "target", "fine_label")


def image_of(sample: Any) -> Any:
    """From an image, a tuple that starts with one, or a dict."""
    if not isinstance(sample, Mapping):
        return sample[0] if isinstance(sample, tuple | list) else sample
    images = [sample[key] for key in _IMAGE_KEYS if key in sample]
    images += [value for value in sample.values() if isinstance(value, Image.Image)]
    if not images:
        raise TypeError(f"a dict needs its image under one of {', '.join(_IMAGE_KEYS)}; got the keys {list(sample)}")
    return images[0]


def label_of(sample: Any) -> Any:
    """None if it has none."""
    if isinstance(sample, Mapping):
        return next((sample[key] for key in _LABEL_KEYS if key in sample), None)
    return sample[1] if isinstance(sample, tuple | list) and len(sample) > 1 else None


def labels_of(dataset: Any) -> Sequence[Any]:
    """Every item's label, without decoding the images where the dataset allows."""
    if getattr(dataset, "targets", None) is not None:
        return dataset.targets
    for key in _LABEL_KEYS:
        if key in getattr(dataset, "column_names", ()):
            return list(dataset.with_format(None)[key])
    labels = [label_of(dataset[index]) for index in range(len(dataset))]
    if any(label is None for label in labels):
        raise ValueError(f"the items have no second field, nor one of {', '.join(_LABEL_KEYS)}: pass labels")
    return labels
