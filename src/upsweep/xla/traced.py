"""A call on tracers: recorded once, and replayed on XLA's buffers and stream at each run."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from math import prod

import jax
import numpy as np
from jax.experimental.buffer_callback import Buffer as XlaBuffer
from jax.experimental.buffer_callback import ExecutionContext, buffer_callback

from upsweep.call.backends import open_backend
from upsweep.call.context import Deferred
from upsweep.interop import dlpack
from upsweep.interop.float_mode import unflushed
from upsweep.interop.numpy import LIBRARY as NUMPY
from upsweep.ir import layout
from upsweep.ir.buffer import HOST, RECORDED, Allocator, Buffer, row_major_strides
from upsweep.ir.dtypes import UINT8, DType
from upsweep.ir.errors import CaptureError
from upsweep.replay.deferred import DeferredBackend, Plan
from upsweep.xla import gpu
from upsweep.xla.narrowing import narrowed, narrowing
from upsweep.xla.session import Session

_pvary = partial(jax.lax.pcast, to="varying") if hasattr(jax.lax, "pcast") else jax.lax.pvary


def run_traced(call: partial[object]) -> object:
    name, parameters = call.func.__name__, signature(call.func).parameters
    if "like" not in parameters:
        raise _refusal(name)

    result: object = None

    def staged(device: int) -> list[jax.Array]:
        nonlocal result
        session = _TracedSession(device)
        try:
            result = session.run(partial(call, like=session))
        except CaptureError:
            raise CaptureError(
                f"the length of {name}'s result depends on the data, which has no "
                f"values while JAX traces: pass `{'length' if 'length' in parameters else 'size'}=`"
            ) from None
        return session.outputs(name, _placeholders(result))

    if gpu.devices():
        # A tracer has no device yet. JAX keeps only the branch that it compiles for.
        on_cpu, on_gpu = (partial(staged, device) for device in (HOST, min(gpu.devices())))
        arrays = jax.lax.platform_dependent(cpu=on_cpu, cuda=on_gpu)
    else:
        arrays = staged(HOST)
    found = dict(zip(map(id, _placeholders(result)), arrays, strict=True))
    return jax.tree.map(lambda leaf: found.get(id(leaf), leaf), result)


def _placeholders(result: object) -> list["_Result"]:
    """Each once, though the parts of a record share their count."""
    leaves = jax.tree.leaves(result)
    return list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, _Result)))


def _refusal(name: str) -> Exception:
    if name == "trim":
        return CaptureError(
            "trim needs the count, which has no value while JAX traces: return the Bounded from "
            "the traced function, and trim it outside"
        )
    if name in ("scatter", "masked_scatter"):
        return TypeError(
            f"{name} writes `target` in place, which JAX can neither trace nor do to its arrays: "
            "use `x.at[indices]`"
        )
    return TypeError("a JAX tracer has no memory yet: make this call outside the traced function")


@dataclass(slots=True, eq=False)
class _Result:
    """The array that a placeholder becomes."""

    buffer: Buffer


class _TracedSession(Session, Deferred):
    recording: DeferredBackend

    def __init__(self, device: int) -> None:
        self.recording = DeferredBackend(
            open_backend(NUMPY if device == HOST else gpu.Pool(0), device)
        )
        self._operands: dict[int, jax.Array | np.ndarray] = {}  # by placeholder
        self._described: dict[int, Buffer] = {}  # by the array's id

    def describe(self, array: jax.Array, name: str) -> Buffer:
        if id(array) not in self._described:
            buffer = self._described[id(array)] = self._reserve(array.shape, array.dtype, array)
            self._operands[buffer.address] = array
        return self._described[id(array)]

    describe_target = describe

    def adopt(self, buffer: Buffer, name: str, writing: bool) -> Buffer:
        """A host array becomes a constant, as in JAX. It goes as bytes, which nothing narrows."""
        if writing:
            raise TypeError(f"`{name}` cannot be written by a call that JAX traces")
        if buffer.device != HOST:
            raise ValueError(
                f"`{name}` is on GPU {buffer.device}, but is no JAX array, so JAX cannot trace "
                "the call: pass `jax.dlpack.from_dlpack` of it"
            )
        placeholder = self._reserve(buffer.shape, buffer.dtype, buffer.owner)
        shape, strides = (*buffer.shape, buffer.dtype.itemsize), (*buffer.strides, 1)
        window = replace(buffer, shape=shape, strides=strides, dtype=UINT8)
        content = np.zeros(0, UINT8) if 0 in shape else layout.as_host_bits(window).flatten()
        self._operands[placeholder.address] = content
        return replace(placeholder, tracked=buffer.tracked)

    def _new(self, shape: tuple[int, ...], dtype: DType, device: int) -> Buffer:
        buffer = self._reserve(shape, dtype, None)
        return replace(buffer, owner=_Result(buffer))

    def scratch(self, size: int, device: int) -> tuple[int, object]:
        return self.recording.scratch(size)

    def stream(self, device: int) -> int:
        return 0

    def _reserve(self, shape: tuple[int, ...], dtype: DType, owner: object) -> Buffer:
        address = self.recording.reserve(prod(shape) * dtype.itemsize)
        strides = row_major_strides(shape, dtype.itemsize)
        return Buffer(address, tuple(shape), strides, dtype, RECORDED, owner)

    def outputs(self, name: str, made: list[_Result]) -> list[jax.Array]:
        """The tracers of a callback that fills these placeholders."""
        outputs = [self._narrow(name, result.buffer) for result in made]
        blocks = (*[output.address for output in outputs], *self._operands)
        callback = buffer_callback(
            _Callback(self.recording.finished(blocks)),
            [jax.ShapeDtypeStruct(output.shape, output.dtype) for output in outputs],
            vmap_method="sequential",
        )
        arrays = callback(*map(jax.lax.stop_gradient, self._operands.values()))
        # `shard_map` assumes that a callback's results are the same on all devices.
        return varying_alike([*arrays, *self._operands.values()])[: len(arrays)]

    def _narrow(self, name: str, wide: Buffer) -> Buffer:
        dtype = narrowed(wide.dtype)
        if dtype == wide.dtype:
            return wide
        narrow = self._reserve(wide.shape, dtype, None)
        if 0 not in wide.shape:
            self.recording.transform(*narrowing(name, wide, narrow, self.recording.error_record()))
        return narrow


def _varying_axes(array: jax.Array) -> frozenset[Hashable]:
    """The mesh axes along which an array differs from device to device."""
    aval = jax.typeof(array)
    return frozenset(aval.vma if hasattr(aval, "vma") else aval.manual_axis_type.varying)


def varying_alike(arrays: list[jax.Array]) -> list[jax.Array]:
    """Under `shard_map`, each marked as differing between devices wherever any of them does."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays
    axes = {axis for x in arrays for axis in _varying_axes(x)}
    return [_pvary(x, tuple(sorted(axes - _varying_axes(x), key=str))) for x in arrays]


@dataclass(eq=False)
class _Callback:
    plan: Plan  # of the outputs, then the operands

    def __call__(
        self, context: ExecutionContext, outputs: list[XlaBuffer], *operands: XlaBuffer
    ) -> None:
        buffers = (*outputs, *operands)
        places = [dlpack.locate(buffer.__dlpack__()) for buffer in buffers]
        if not places:
            return
        device = places[0][1]
        allocator: Allocator = NUMPY if device == HOST else gpu.Pool(context.stream)
        addresses = [address for address, _ in places]
        unflushed(self.plan, open_backend(allocator, device), allocator, device, addresses)
