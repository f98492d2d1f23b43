"""PyTorch tensors, on the CPU and on CUDA devices."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache, partial, wraps
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
import torch
from torch._C._dynamo import eval_frame
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

from upsweep.interop.float_mode import Parameters, Result
from upsweep.interop.graph_breaks import Redispatch
from upsweep.ir.buffer import HOST, Buffer, row_major_strides
from upsweep.ir.dtypes import FLOAT8S, MACHINE_TYPES, DType

FunctionT = TypeVar("FunctionT", bound=Callable[..., object])

TO_TORCH = {
    dtype: getattr(torch, dtype.name)
    for dtype in (*MACHINE_TYPES, *FLOAT8S, np.dtype(np.complex64), np.dtype(np.complex128))
}
FROM_TORCH = {theirs: ours for ours, theirs in TO_TORCH.items()}

_mode_count, _is_jit_tracing = torch._C._len_torch_dispatch_stack, torch._C._is_tracing
_HARMLESS_MODES = ("torch.utils.checkpoint", "torch.utils.flop_counter")  # they keep no graph


class TorchLibrary:
    recordable_types = torch.Tensor, torch.nn.Parameter
    key_attributes = "dtype", "ndim", "device", "requires_grad"

    def describe(self, array: torch.Tensor, name: str) -> Buffer:
        # The last is the only quick sign of a mode that comes before the dispatcher.
        may_be_traced = (
            _mode_count() or _is_jit_tracing() or _python_dispatch._is_in_torch_dispatch_mode
        )
        if (
            may_be_traced and tracer()
        ):  # it would record the result's allocation, but not its contents
            raise Redispatch(_take_over)
        dtype = FROM_TORCH.get(array.dtype)
        if dtype is None:
            raise TypeError(f"`{name}` has the unsupported dtype {array.dtype}")
        if array.is_cuda:
            device = array.get_device()
        elif array.is_cpu:
            device = HOST
        else:
            raise ValueError(f"`{name}` is on the device {array.device}, not on the CPU or CUDA")
        is_tracked = (array.requires_grad and torch.is_grad_enabled()) or (
            forward_ad._current_level >= 0
            and torch._C._is_fwd_grad_enabled()
            and forward_ad.unpack_dual(array).tangent is not None
        )
        if array.is_neg() or (dtype.kind == "c" and array.is_conj()):
            array = array.resolve_conj().resolve_neg()
        try:
            address, shape, steps = array.data_ptr(), tuple(array.shape), array.stride()
        except RuntimeError as error:
            raise _no_memory(f"`{name}`") from error
        if not address and 0 not in shape:
            raise _no_memory(f"`{name}`")
        size = dtype.itemsize
        strides = (steps[0] * size,) if len(steps) == 1 else tuple([s * size for s in steps])
        tracked = _for_gradient if is_tracked else None
        return Buffer(address, shape, strides, dtype, device, array, tracked)

    def describe_target(self, array: torch.Tensor, name: str) -> Buffer:
        buffer = self.describe(array, name)
        if buffer.owner is not array:
            raise ValueError(
                f"`{name}` is a conjugated or negated view, which cannot be written: "
                "pass a tensor made by `resolve_conj()` or `resolve_neg()`"
            )
        if array.is_inference() and not torch.is_inference_mode_enabled():
            raise ValueError(f"`{name}` is an inference tensor, written outside inference mode")
        return buffer

    def written(self, array: torch.Tensor) -> None:
        # Autograd must learn of the write, or a saved tensor gives silently wrong gradients.
        torch.autograd.graph.increment_version(array)

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Buffer:
        theirs = TO_TORCH.get(dtype)
        if theirs is None:
            raise TypeError(f"the result has dtype {dtype}, which PyTorch lacks")
        tensor = torch.empty(shape, dtype=theirs, device=torch_device(device))
        try:
            address = tensor.data_ptr()
        except RuntimeError as error:
            raise _no_memory("the result") from error
        if not address and 0 not in shape:
            raise _no_memory("the result")
        strides = row_major_strides(shape, dtype.itemsize)
        return Buffer(address, shape, strides, dtype, device, tensor)

    def shortened(self, made: torch.Tensor, count: int) -> torch.Tensor:
        """The start of a new 1-d tensor, in a third of the time that a slice takes."""
        return made.resize_(count)

    def scratch(self, size: int, device: int) -> tuple[int, object]:
        # Untyped, because deterministic mode fills what `torch.empty` returns.
        storage = torch.UntypedStorage(size, device=torch_device(device))
        return storage.data_ptr(), storage

    def stream(self, device: int) -> int:
        # `torch.cuda.current_stream` builds an object, which takes a third of a small call.
        handle: int = torch._C._cuda_getCurrentRawStream(device)
        return handle

    def using(self, stream: int, device: int) -> AbstractContextManager[object]:
        return _StreamGuard(_stream(stream, device), device)

    def settings(self) -> Callable[[], AbstractContextManager[object]]:
        """A context that gives another thread this one's modes."""
        return partial(_modes, torch.is_inference_mode_enabled(), torch.is_grad_enabled())

    def is_traced(self, array: torch.Tensor) -> bool:
        return bool(tracer()) or torch._C._are_functorch_transforms_active()

    def record_stream(self, array: torch.Tensor, source: object) -> bool:
        # The allocator uses the stream when the tensor is freed, and only PyTorch's streams are
        # sure to live that long. It would ignore borrowed storage, which cannot be resized.
        if type(source) is not torch.cuda.Stream or not array.untyped_storage().resizable():
            return False
        array.record_stream(source)
        return True


def is_watched() -> bool:
    """Whether there may be a `tracer`."""
    return bool(_mode_count() or _is_jit_tracing() or _python_dispatch._is_in_torch_dispatch_mode)


def tracer() -> str:
    """What may be recording this thread's operators, of which our kernels are none."""
    if _is_jit_tracing():
        return "`torch.jit.trace`"
    if torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python):
        return ""  # the modes are switched off, as when one of them computes a constant
    if torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch):
        return "`torch.export` or `make_fx`"
    for mode in _python_dispatch._get_current_dispatch_mode_stack():
        if type(mode).__module__ not in _HARMLESS_MODES:
            return f"the dispatch mode {type(mode).__name__}"
    return ""


def _no_memory(subject: str) -> BaseException:
    if torch._C._are_functorch_transforms_active():
        return Redispatch(_take_over)
    return TypeError(f"{subject} is not a dense tensor with memory of its own")


def _for_gradient() -> Redispatch:
    return Redispatch(_take_over, _any_is_tracked)


def _any_is_tracked(given: tuple[object, ...]) -> bool:
    if not torch.is_grad_enabled():
        return False
    record = given[0] if given and type(given[0]) is tuple else ()
    return torch._C._any_requires_grad(*given, *record)


def _take_over(*call: Any) -> object:
    return _rules().take_over(*call)


_rules = cache(partial(import_module, "upsweep.frameworks.torch"))


def never_compiled(function: FunctionT) -> FunctionT:
    """After a graph break, `torch.compile` would trace each Python function that is called.

    Unlike `torch.compiler.disable`, this costs nothing at a call and does not import the compiler.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def untracked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Runs a function with gradients off, in both modes."""

    @wraps(function)
    def call(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        if forward_ad._current_level >= 0:
            with torch.no_grad(), forward_ad._set_fwd_grad_enabled(False):
                return function(*arguments, **options)
        if not torch.is_grad_enabled():
            return function(*arguments, **options)
        torch._C._set_grad_enabled(False)
        try:
            return function(*arguments, **options)
        finally:
            torch._C._set_grad_enabled(True)

    return never_compiled(call)


def own_library(namespace: str, copy: int = 1) -> torch.library.Library:
    """Another copy of Upsweep in this process may have taken the namespace."""
    try:
        return torch.library.Library(namespace if copy == 1 else f"{namespace}{copy}", "DEF")
    except RuntimeError as error:
        if "single TORCH_LIBRARY" not in str(error):
            raise
    return own_library(namespace, copy + 1)


class _StreamGuard:
    """`torch.cuda.stream`, which costs as much as a whole small call."""

    def __init__(self, stream: torch.cuda.Stream, device: int) -> None:
        self._wanted, self._device = (stream.stream_id, device, stream.device_type), device

    def __enter__(self) -> None:
        self._previous = torch._C._cuda_getDevice(), torch._C._cuda_getCurrentStream(self._device)
        torch._C._cuda_setStream(*self._wanted)  # which selects its device too

    def __exit__(self, *_: object) -> None:
        device, stream = self._previous
        torch._C._cuda_setStream(*stream)
        if device != self._device:
            torch._C._cuda_maybeExchangeDevice(device)


@contextmanager
def _modes(inference: bool, gradients: bool) -> Iterator[None]:
    with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
        yield


@lru_cache(maxsize=256)
def _stream(handle: int, device: int) -> torch.cuda.Stream:
    if not handle:
        return torch.cuda.default_stream(device)
    return torch.cuda.ExternalStream(handle, device)


@cache
def torch_device(number: int) -> torch.device:
    return torch.device("cpu") if number == HOST else torch.device("cuda", number)


LIBRARY = TorchLibrary()
