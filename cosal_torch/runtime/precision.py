"""Computing in true float32, whatever the caller's settings, and leaving those as they were."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

_EXACT = ("none", "ieee")
# torch may have been held to an older instruction set than the CPU has.
_CPU_HAS_BFLOAT16 = (
    torch.cpu.get_capabilities().get("avx512_bf16") and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def _put_back(switch: Any, precision: str, parent: Any) -> None:
    """A precision that was only inherited must stay so."""
    switch.fp32_precision = "none" if precision == parent.fp32_precision else precision


@contextmanager
def _ieee_products() -> Iterator[None]:
    """torch has an older switch too, whose getters raise in every thread while the two disagree.

    Setting the older one moves both in a single step, so no other thread sees them apart.
    """
    backends: Any = torch.backends
    on_gpu, on_cpu = backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision
    if on_gpu in _EXACT and on_cpu in _EXACT:
        yield
        return
    try:
        older = torch.get_float32_matmul_precision()
    except RuntimeError:  # the program itself has set them apart
        backends.cuda.matmul.fp32_precision = backends.mkldnn.matmul.fp32_precision = "ieee"
        older = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        _put_back(backends.cuda.matmul, on_gpu, parent=backends.cudnn)
        _put_back(backends.mkldnn.matmul, on_cpu, parent=backends.mkldnn)


@contextmanager
def _ieee_cpu_convolutions() -> Iterator[None]:
    mkldnn: Any = torch.backends.mkldnn
    before, mkldnn.conv.fp32_precision = mkldnn.conv.fp32_precision, "ieee"
    try:
        yield
    finally:
        _put_back(mkldnn.conv, before, parent=mkldnn)


@contextmanager
def _no_cudnn_attention() -> Iterator[None]:
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


class _SharedSetting:
    """A setting of the whole process. The first thread to enter makes it, and the last to leave undoes it."""

    def __init__(self, setting: Callable[[], AbstractContextManager[None]]) -> None:
        self._setting, self._undo, self._lock, self._users = setting, ExitStack(), threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._setting())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


_EXACT_PRODUCTS, _EXACT_CONVOLUTIONS = _SharedSetting(_ieee_products), _SharedSetting(_ieee_cpu_convolutions)
_NO_CUDNN_ATTENTION = _SharedSetting(_no_cudnn_attention)


def _matmul(first: Tensor, second: Tensor) -> Tensor:
    with _EXACT_PRODUCTS:
        return (first @ second).contiguous()


def _convolve(planes: Tensor, weight: Tensor, bias: Tensor | None, padding: int, dilation: int) -> Tensor:
    """This form of `conv2d` takes cuDNN's TF32 switch as an argument. Changing the global one upsets its getter."""
    cudnn = torch.backends.cudnn
    with _EXACT_CONVOLUTIONS:
        return torch._convolution(
            planes,
            weight,
            bias,
            stride=[1, 1],
            padding=[padding, padding],
            dilation=[dilation, dilation],
            transposed=False,
            output_padding=[0, 0],
            groups=1,
            benchmark=cudnn.benchmark,
            deterministic=cudnn.deterministic or torch.are_deterministic_algorithms_enabled(),
            cudnn_enabled=cudnn.enabled,
            allow_tf32=False,
        )


def _convolved_shape(planes: Tensor, weight: Tensor, bias: Tensor | None, padding: int, dilation: int) -> Tensor:
    return torch.nn.functional.conv2d(planes, weight, bias, padding=padding, dilation=dilation)


# Compiled code cannot switch a setting, so it calls these operators, which can.
_LIBRARY = torch.library.Library("cosal_exact", "DEF")
for _function, _fake in (_matmul, _matmul), (_convolve, _convolved_shape):
    _name = _function.__name__.lstrip("_")
    _LIBRARY.define(_name + torch.library.infer_schema(_function, mutates_args=()))
    _LIBRARY.impl(_name, _function, "CompositeExplicitAutograd")
    torch.library.register_fake(f"cosal_exact::{_name}", _fake, lib=_LIBRARY)


class _TracedExactProducts(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.matmul, Tensor.__matmul__, torch.matmul):
            return torch.ops.cosal_exact.matmul(*args)
        if func is Tensor.unflatten:  # torch 2.11 cannot trace the method from here
            return torch.unflatten(*args)
        return func(*args, **(kwargs or {}))


def _products_are_exact() -> bool:
    backends: Any = torch.backends
    return backends.cuda.matmul.fp32_precision in _EXACT and backends.mkldnn.matmul.fp32_precision in _EXACT


# As `torch.compiler.assume_constant_result` does, which takes two seconds to import the compiler.
_products_are_exact._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _traced_exactly() -> AbstractContextManager[Any]:
    """Every operator is traced through every mode that is active, which doubles the time, so at most one is."""
    # torch compiles again when TF32 is switched on, but an exported program must be ready for it.
    if _products_are_exact() and not torch.compiler.is_exporting():
        return nullcontext()
    is_active = any(isinstance(mode, _TracedExactProducts) for mode in _get_current_function_mode_stack())
    return nullcontext() if is_active else _TracedExactProducts()


def convolve(planes: Tensor, weight: Tensor, bias: Tensor | None = None, padding: int = 0, dilation: int = 1) -> Tensor:
    """`conv2d` without TF32, which CUDA uses for convolutions unless it is told not to."""
    is_traced = torch.compiler.is_compiling() or type(planes) is not Tensor
    operator = torch.ops.cosal_exact.convolve if is_traced else _convolve
    return operator(planes, weight, bias, padding, dilation)


def exact_products[**Parameters, Returned](function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Run without TF32 or bfloat16 matrix products, whose rounding makes an object out of a flat image."""

    @wraps(function)
    def wrapper(*arguments: Parameters.args, **options: Parameters.kwargs) -> Returned:
        with _traced_exactly() if torch.compiler.is_compiling() else _EXACT_PRODUCTS:
            return function(*arguments, **options)

    return wrapper


def in_float32[**Parameters, Returned](function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """`exact_products`, and no gradients, autocast or other default dtype: exact sums and the FFT need float32."""
    exactly = exact_products(function)

    @wraps(function)
    def wrapper(*arguments: Parameters.args, **options: Parameters.kwargs) -> Returned:
        with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            if (default := torch.get_default_dtype()) == torch.float32:
                return exactly(*arguments, **options)
            torch.set_default_dtype(torch.float32)
            try:
                return exactly(*arguments, **options)
            finally:
                torch.set_default_dtype(default)

    return wrapper


def network_dtype(device: torch.device) -> torch.dtype:
    """What a pretrained network computes in: 16 bits wherever the hardware is faster for it."""
    if device.type == "cuda":
        return torch.float16
    # An exported model may run on another CPU.
    return torch.bfloat16 if _CPU_HAS_BFLOAT16 and not torch.compiler.is_exporting() else torch.float32


def network_precision(device: torch.device) -> AbstractContextManager[None]:
    """Autocast to `network_dtype`. Without its cache, it is safe to capture in a CUDA graph."""
    dtype = network_dtype(device)
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False)


def attention_for_any_shape(device: torch.device) -> AbstractContextManager[None]:
    """Keep attention from cuDNN, which an H100 prefers, but which plans anew for every shape of batch."""
    return _NO_CUDNN_ATTENTION if device.type == "cuda" and not torch.compiler.is_compiling() else nullcontext()
