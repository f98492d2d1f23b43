"""A call on arrays that have values: it runs at once, and JAX takes the results' memory over."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod

import jax
import numpy as np

from upsweep.call.backends import open_backend
from upsweep.interop.numpy import LIBRARY as NUMPY
from upsweep.ir import layout
from upsweep.ir.buffer import HOST, Allocator, Buffer, row_major_strides
from upsweep.ir.dtypes import DType
from upsweep.xla import gpu
from upsweep.xla.narrowing import narrowed, narrowing
from upsweep.xla.session import Session

_HOST_ALIGNMENT = 64  # at which JAX uses memory without copying it


class TracerFound(BaseException):
    """Some argument is traced after all."""


def run_eagerly(call: partial[object]) -> object:
    result = _EagerSession(call.func.__name__).run(call)
    leaves, form = jax.tree.flatten(result)
    if not any(isinstance(leaf, _Result) for leaf in leaves):
        return result  # such as the caller's own `out`
    return form.unflatten([leaf.array if isinstance(leaf, _Result) else leaf for leaf in leaves])


@dataclass(eq=False)
class _Result:
    """Memory that becomes a JAX array once it is written."""

    buffer: Buffer
    beside: jax.Array  # an argument, whose device it shares
    function: str

    def __getitem__(self, first_rows: slice) -> _Result:
        shape = (first_rows.stop, *self.buffer.shape[1:])
        return _Result(replace(self.buffer, shape=shape), self.beside, self.function)

    def __bool__(self) -> bool:
        return bool(self.array)

    @cached_property
    def array(self) -> jax.Array:
        buffer, (device,) = self._narrowed(), self.beside.devices()
        with jax.ensure_compile_time_eval(), jax.default_device(device):
            if buffer.device != HOST and 0 not in buffer.shape:
                return jax.dlpack.from_dlpack(gpu.Export(buffer))
            place = device if self.beside.committed else None
            return jax.device_put(layout.as_ndarray(buffer), place)

    def _narrowed(self) -> Buffer:
        """The items in a type that JAX has, as its own conversion would wrap them round."""
        wide, dtype = self.buffer, narrowed(self.buffer.dtype)
        if dtype == wide.dtype or 0 in wide.shape:
            return wide
        narrow = _allocated(wide.shape, dtype, wide.device)
        backend = open_backend(allocator(wide.device), wide.device)
        backend.transform(*narrowing(self.function, wide, narrow, backend.error_record()))
        if wide.device == HOST:
            backend.raise_errors()
        return narrow


class _EagerSession(Session):
    def __init__(self, function: str) -> None:
        self._function = function
        self._first: jax.Array | None = None

    def describe(self, array: jax.Array, name: str) -> Buffer:
        if isinstance(array, jax.core.Tracer):
            raise TracerFound
        if array.is_deleted():
            raise ValueError(f"`{name}` is a JAX array that was deleted or donated")
        devices = array.sharding.device_set
        if len(devices) > 1:
            raise ValueError(
                f"`{name}` is spread over {len(devices)} devices: `jax.device_put` it on one"
            )
        if self._first is None:
            self._first = array
        (device,) = devices
        if device.platform == "cpu":
            return NUMPY.describe(np.asarray(array), name)
        return gpu.describe(array, device, name)

    def _new(self, shape: tuple[int, ...], dtype: DType, device: int) -> Buffer:
        buffer = _allocated(shape, dtype, device)
        return replace(buffer, owner=_Result(buffer, self._first, self._function))


def allocator(device: int) -> Allocator:
    return NUMPY if device == HOST else gpu.Pool(gpu.compute_stream(device))


def _allocated(shape: tuple[int, ...], dtype: DType, device: int) -> Buffer:
    slack = _HOST_ALIGNMENT if device == HOST else 0
    address, owner = allocator(device).scratch(prod(shape) * dtype.itemsize + slack, device)
    address += -address % (slack or 1)
    return Buffer(address, shape, row_major_strides(shape, dtype.itemsize), dtype, device, owner)
