"""The file in which a common object, or several classes, are saved: safetensors, with a header of JSON."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from cosal_torch.io.files import written_atomically

FORMAT_VERSION = 3
SUFFIX = ".safetensors"
_HEADER_KEY = "cosal_torch.CommonObject"


class StoredObject(NamedTuple):
    method: str
    settings: dict[str, Any]
    tensors: dict[str, Tensor]
    version: int = FORMAT_VERSION
    labels: tuple[str, ...] = ()
    """Of several classes. Each tensor's name then begins with its class's place, and a slash."""
    embedding: str = ""
    """The digest of the weights that its features depend on, if they are ours."""


def encode_object(stored: StoredObject) -> bytes:
    header = {"format_version": stored.version, "method": stored.method, "settings": stored.settings}
    header |= {"labels": stored.labels} if stored.labels else {}
    header |= {"embedding": stored.embedding} if stored.embedding else {}
    tensors = {name: tensor.clone().contiguous() for name, tensor in stored.tensors.items()}
    return safetensors.torch.save(tensors, {_HEADER_KEY: json.dumps(header)})


def check_may_replace(path: Path) -> None:
    if path.exists() and not holds_object(path) and (path.is_dir() or path.stat().st_size):
        raise FileExistsError(f"{path} is not a saved object, and would be overwritten; choose another name")


def write_object(path: Path, stored: StoredObject) -> None:
    check_may_replace(path)
    with written_atomically(path) as file:
        file.write(encode_object(stored))


def holds_object(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return _HEADER_KEY in (file.metadata() or {})
    except (safetensors.SafetensorError, OSError):
        return False


def read_object(path: Path) -> StoredObject:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, not a saved CommonObject")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = dict(json.loads((file.metadata() or {})[_HEADER_KEY]))
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 - no mapping
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a saved CommonObject, or is damaged") from error
    version, method, settings = (header.get(name) for name in ("format_version", "method", "settings"))
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"{path} states no format version, so it is damaged or not a saved CommonObject")
    if version > FORMAT_VERSION:
        reads = f"this release reads up to version {FORMAT_VERSION}"
        raise ValueError(f"{path} has format version {version}, and {reads}: upgrade cosal_torch")
    if not isinstance(method, str) or not isinstance(settings, dict) or "size" not in settings:
        raise ValueError(f"{path} is damaged: it lacks its method or its settings")
    labels = header.get("labels", [])
    if not isinstance(labels, list) or len(set(map(str, labels))) < len(labels):
        raise ValueError(f"{path} is damaged: its labels are not a list of different names")
    return StoredObject(method, settings, tensors, version, tuple(labels), str(header.get("embedding", "")))
