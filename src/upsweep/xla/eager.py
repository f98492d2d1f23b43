"""A call on arrays that have values: it runs at once, and JAX takes the results' memory over."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import jax
import numpy as np

from upsweep.arrays.buffer import HOST, Buffer
from upsweep.arrays.dtypes import UINT8, DType
from upsweep.arrays.numpy import LIBRARY as NUMPY
from upsweep.xla import gpu
from upsweep.xla.session import Session, check_countable, narrowed

_HOST_ALIGNMENT = 64  # at which JAX uses memory without copying it


class TracerFound(BaseException):
    """Some argument is traced after all."""


def run_eagerly(function: Callable[..., Any], given: Any, options: dict[str, Any]) -> Any:
    result = _EagerSession().call(function, given, options)
    return jax.tree.map(lambda leaf: leaf.array if isinstance(leaf, _Result) else leaf, result) if _holds_results(result) else result


def _holds_results(result: Any) -> bool:
    return any(isinstance(leaf, _Result) for leaf in jax.tree.leaves(result))


@dataclass(slots=True, eq=False)
class _Result:
    """Memory that becomes a JAX array once it is written."""

    memory: Any
    beside: Any  # an argument, whose device it shares
    _array: Any = None

    def __getitem__(self, rows: slice) -> _Result:
        return _Result(self.memory[rows], self.beside)

    def __bool__(self) -> bool:
        return bool(self.memory)

    @property
    def array(self) -> Any:
        if self._array is None:
            (device,) = self.beside.devices()
            with jax.ensure_compile_time_eval(), jax.default_device(device):
                if not isinstance(self.memory, np.ndarray):
                    self._array = gpu.hand_over(self.memory)
                else:
                    self._array = jax.device_put(self.memory, device if self.beside.committed else None)
        return self._array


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
        if device == HOST:
            room = NUMPY.empty((prod(shape) * dtype.itemsize + _HOST_ALIGNMENT,), UINT8, HOST)
            memory = np.ndarray(shape, dtype, room.owner, -room.address % _HOST_ALIGNMENT)
            buffer = NUMPY.describe(memory, "the result")
        else:
            buffer = gpu.pool(self.stream(device)).empty(shape, dtype, device)
        return replace(buffer, owner=_Result(buffer.owner, self._first))

    def scratch(self, size: int, device: int) -> tuple[int, object]:
        return (NUMPY if device == HOST else gpu.pool(self.stream(device))).scratch(size, device)

    def stream(self, device: int) -> int:
        return gpu.compute_stream(device)
