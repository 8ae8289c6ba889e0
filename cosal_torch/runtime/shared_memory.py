"""Tensors that worker processes can read and write, and a GPU can copy without the host's help.

torch's own sharing goes through `/dev/shm`, which is 64 MB in a Docker container. On Linux these lie in a `memfd`,
which only the machine's memory limits. Blocks are reused, since mapping and pinning one is slow.
"""

import ctypes
import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from queue import SimpleQueue
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_ALIGNMENT = 64  # bytes
_LEAST_BLOCK = 1 << 20
_HEADROOM = 1.25  # so that a block also suits the next, slightly larger, batch
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC
_PORTABLE = 1  # cudaHostRegisterPortable


def _memory_file() -> int:
    """From the C library itself, since portable builds of Python, such as uv's, lack `os.memfd_create`."""
    if (descriptor := ctypes.CDLL(None, use_errno=True).memfd_create(b"cosal", _CLOSE_ON_EXEC)) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return descriptor


class _Block:
    def __init__(self, size: int, device: torch.device) -> None:
        if sys.platform == "linux":
            self._descriptor, self._is_file = _memory_file(), False
            self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        else:
            (self._descriptor, self.path), self._is_file = tempfile.mkstemp(prefix="cosal"), True
        os.ftruncate(self._descriptor, size)
        self.size, self.memory = size, torch.frombuffer(mmap.mmap(self._descriptor, size), dtype=torch.uint8)
        self.last_copy: torch.cuda.Event | None = None
        self._is_pinned = device.type == "cuda" and self._pin(device)

    def _pin(self, device: torch.device) -> bool:
        """Some sandboxes refuse, and copies are then merely slower.

        CUDA would report a refusal again at the same thread's next launch, so another thread asks.
        """
        index = torch.cuda.current_device() if device.index is None else device.index

        def register() -> bool:
            with torch.cuda.device(index):
                return int(torch.cuda.cudart().cudaHostRegister(self.memory.data_ptr(), self.size, _PORTABLE)) == 0

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(register).result()

    def wait(self) -> None:
        if self.last_copy is not None:
            self.last_copy.synchronize()

    def close(self) -> None:
        if self._is_pinned:
            self.wait()
            torch.cuda.cudart().cudaHostUnregister(self.memory.data_ptr())
        del self.memory
        os.close(self._descriptor)
        if self._is_file:
            with suppress(OSError):  # Windows cannot remove a file that is still mapped
                os.unlink(self.path)


class _Lease:
    """The use of a block. In a worker, only the way to map it."""

    def __init__(self, path: str, size: int, block: _Block | None = None) -> None:
        self.path, self.size, self.block = path, size, block

    def __reduce__(self) -> tuple[Any, ...]:
        return _Lease, (self.path, self.size)

    @cached_property
    def memory(self) -> Tensor:
        if self.block is not None:
            return self.block.memory
        with open(self.path, "r+b") as file:
            return torch.frombuffer(mmap.mmap(file.fileno(), self.size), dtype=torch.uint8)


@dataclass(frozen=True)
class SharedTensor:
    """A pickle of it is small, and opens the same memory. That is reused once the original is garbage."""

    lease: _Lease
    start: int
    stop: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def row(self, place: int) -> "SharedTensor":
        start = self.start + place * self.strides[0] * self.dtype.itemsize
        return SharedTensor(self.lease, start, self.stop, self.dtype, self.shape[1:], self.strides[1:])

    def open(self) -> Tensor:
        return self.lease.memory[self.start : self.stop].view(self.dtype).as_strided(self.shape, self.strides)


def blank(shape: Sequence[int], channels_last: bool = False) -> Tensor:
    """The shape and layout of uint8 levels, with no memory."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=torch.uint8, device="meta", memory_format=layout)


def as_tensors[Tree](tree: Tree) -> Tree:
    """The tree with each shared tensor as a plain one, which is valid as long as that is kept."""
    return tree_map_only(SharedTensor, SharedTensor.open, tree)


def _blocks_of(tree: object) -> set[_Block]:
    return {leaf.lease.block for leaf in tree_leaves(tree) if isinstance(leaf, SharedTensor) and leaf.lease.block}


def wait_for(*trees: object) -> None:
    """Until the device's copies to and from those shared tensors are done."""
    for block in _blocks_of(trees):
        block.wait()


class SharedMemory:
    """Hands out shared tensors, and copies them to and from `device`, which on a GPU does not wait."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._blocks: set[_Block] = set()
        self._spare: list[_Block] = []
        self._returned: SimpleQueue[_Block] = SimpleQueue()  # from any thread, and from the garbage collector

    def __enter__(self) -> "SharedMemory":
        return self

    def __exit__(self, *error: object) -> None:
        while self._blocks:
            self._blocks.pop().close()

    def _lease(self, size: int) -> _Lease:
        while not self._returned.empty():
            self._spare.append(self._returned.get())
        self._spare.sort(key=lambda block: block.size)
        suitable = range(size, max(_LEAST_BLOCK, 4 * size) + 1)
        if block := next((block for block in self._spare if block.size in suitable), None):
            self._spare.remove(block)
            block.wait()
        else:
            # Spare blocks of the wrong sizes must not pile up.
            while sum(spare.size for spare in self._spare) > sum(one.size for one in self._blocks) / 2 + 4 * size:
                self._blocks.remove(unused := self._spare.pop())
                unused.close()
            block = self._grow(max(_LEAST_BLOCK, int(size * _HEADROOM)))
        lease = _Lease(block.path, block.size, block)
        weakref.finalize(lease, self._returned.put, block)
        return lease

    def _grow(self, size: int) -> _Block:
        self._blocks.add(block := _Block(size, self.device))
        return block

    def allocate(self, like: object) -> Any:
        """For each tensor in a tree, on any device or `blank`, a shared one of the same shape and layout."""
        spans, size = {}, 0
        for leaf in tree_leaves(like):
            if isinstance(leaf, Tensor) and id(leaf) not in spans:
                spans[id(leaf)] = size, size + leaf.nbytes
                size += -(-leaf.nbytes // _ALIGNMENT) * _ALIGNMENT
        lease = self._lease(size)

        def place(tensor: Tensor) -> SharedTensor:
            is_channels_last = tensor.ndim == 4 and tensor.is_contiguous(memory_format=torch.channels_last)
            strides = blank(tensor.shape, is_channels_last).stride()
            return SharedTensor(lease, *spans[id(tensor)], tensor.dtype, tuple(tensor.shape), strides)

        return tree_map_only(Tensor, place, like)

    def upload(self, tree: object) -> Any:
        """Shared tensors -> copies on the device."""
        sources = as_tensors(tree)
        copies = tree_map_only(Tensor, lambda one: self._copy(one, torch.empty_like(one, device=self.device)), sources)
        self._note_copies(tree)
        return copies

    def download(self, tree: object) -> Any:
        """Tensors on the device -> shared ones, which hold their values after `wait_for`."""
        shared = self.allocate(tree)
        pairs = {id(source): (source, target) for source, target in zip(tree_leaves(tree), tree_leaves(shared))}
        for source, target in pairs.values():
            if isinstance(source, Tensor):
                self._copy(source, target.open())
        self._note_copies(shared)
        return shared

    def _copy(self, source: Tensor, target: Tensor) -> Tensor:
        return target.copy_(source, non_blocking=True)

    def _note_copies(self, tree: object) -> None:
        if self.device.type == "cuda":
            done = torch.cuda.Event(blocking=True)  # waiting for it leaves the core to a worker
            done.record(torch.cuda.current_stream(self.device))
            for block in _blocks_of(tree):
                block.last_copy = done
