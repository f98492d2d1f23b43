"""A call on arrays that have values: it runs at once, and JAX takes the results' memory over."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import jax
import numpy as np

from upsweep.arrays import layout
from upsweep.arrays.buffer import HOST, Buffer, row_major_strides
from upsweep.arrays.dtypes import DType
from upsweep.arrays.numpy import LIBRARY as NUMPY
from upsweep.xla import gpu
from upsweep.xla.session import Session, check_countable, narrowed

_HOST_ALIGNMENT = 64  # at which JAX uses memory without copying it


class TracerFound(BaseException):
    """Some argument is traced after all."""


def run_eagerly(function: Callable[..., Any], given: Any, options: dict[str, Any]) -> Any:
    result = _EagerSession().call(function, given, options)
    leaves, form = jax.tree.flatten(result)
    if not any(isinstance(leaf, _Result) for leaf in leaves):
        return result  # such as the caller's own `out`
    return form.unflatten([leaf.array if isinstance(leaf, _Result) else leaf for leaf in leaves])


@dataclass(eq=False)
class _Result:
    """Memory that becomes a JAX array once it is written."""

    buffer: Buffer
    beside: Any  # an argument, whose device it shares

    def __getitem__(self, first_rows: slice) -> _Result:
        shape = (first_rows.stop, *self.buffer.shape[1:])
        return _Result(replace(self.buffer, shape=shape), self.beside)

    def __bool__(self) -> bool:
        return bool(self.array)

    @cached_property
    def array(self) -> Any:
        buffer, (device,) = self.buffer, self.beside.devices()
        with jax.ensure_compile_time_eval(), jax.default_device(device):
            if buffer.device != HOST and 0 not in buffer.shape:
                return jax.dlpack.from_dlpack(gpu.Export(buffer))
            place = device if self.beside.committed else None
            return jax.device_put(layout.as_ndarray(buffer), place)


class _EagerSession(Session):
    _first: Any = None

    def describe(self, array: Any, name: str) -> Buffer:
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

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Buffer:
        narrowed(dtype)
        check_countable(prod(shape), "the result")
        size = prod(shape) * dtype.itemsize
        if device == HOST:
            address, keeper = NUMPY.scratch(size + _HOST_ALIGNMENT, HOST)
            address += -address % _HOST_ALIGNMENT
        else:
            address, keeper = gpu.Pool(gpu.compute_stream(device)).scratch(size, device)
        strides = row_major_strides(shape, dtype.itemsize)
        result = _Result(Buffer(address, shape, strides, dtype, device, keeper), self._first)
        return Buffer(address, shape, strides, dtype, device, result)
