"""An array in host, pinned, device or managed memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

import upsweep
from upsweep import containers
from upsweep.algorithms.transform import transform
from upsweep.call.checks import SCALARS
from upsweep.expr.exact import compare
from upsweep.interop import dlpack, libraries
from upsweep.interop.graph_breaks import breaks_graphs
from upsweep.ir import layout
from upsweep.ir.buffer import HOST, LEGACY_STREAM, Buffer
from upsweep.ir.dtypes import DType
from upsweep.memory.streams import Stream, open_gpu

MemoryKind: TypeAlias = Literal["host", "pinned", "device", "managed"]

ON_GPU = ("device", "managed")

# PyTorch and JAX refuse DLPack's kind for managed memory, and NumPy refuses its kind for CUDA.
# So we give the first only to a consumer that names no stream.
_DLPACK_KINDS = {
    "host": dlpack.CPU,
    "pinned": dlpack.PINNED,
    "device": dlpack.CUDA,
    "managed": dlpack.CUDA,
}


def _comparison(ufunc: np.ufunc) -> Callable[[Array, object], Any]:
    @breaks_graphs
    def method(self: Array, other: object) -> Any:
        if isinstance(other, list):
            other = containers.transfer.asarray(other, memory=self.memory, device=self.device)
        if isinstance(other, SCALARS) or libraries.is_array(other):
            return transform(partial(compare, ufunc), self, other)
        return NotImplemented

    return method


class Array:
    """An array made by `empty` or `asarray`, or returned by a function that was given one.

    Functions run on the CPU for host and pinned memory, and on the GPU for device and managed
    memory. An array knows the queued work that uses it, so calls on any streams, DLPack consumers
    and the host all see it in the order of the program. A slice shares its memory.

    >>> x = up.asarray([3, 1, 2], memory="host")
    >>> up.sort(x)
    Array([1, 2, 3], dtype=int64, memory='host')
    >>> x[1:].tolist(), np.asarray(x)
    ([1, 2], array([3, 1, 2]))
    """

    __slots__ = ("__weakref__", "_buffer", "_readonly")
    _buffer: Buffer  # with a storage and no owner
    _readonly: bool

    def __init__(self) -> None:
        raise TypeError("an Array is made by `up.empty` or `up.asarray`")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._buffer.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return self._buffer.strides

    @property
    def dtype(self) -> DType:
        return self._buffer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def memory(self) -> MemoryKind:
        kind: MemoryKind = self._buffer.storage.memory
        return kind

    @property
    def device(self) -> int | None:
        """The ordinal of the GPU that works on it, or None for the CPU."""
        return None if self._buffer.device == HOST else self._buffer.device

    @property
    def T(self) -> Array:
        return self._viewed(np.transpose)

    def reshape(self, *shape: object) -> Array:
        """The same memory in another shape. The array must be contiguous."""
        if not layout.is_contiguous(self._buffer):
            raise ValueError("only a contiguous array can be reshaped: take `up.copy` of it first")
        return self._viewed(operator.methodcaller("reshape", *shape))

    def to_numpy(self) -> np.ndarray:
        """Wait for the contents: a copy of device memory, and a view of any other."""
        return np.asarray(
            containers.transfer.moved(self, "host", HOST) if self.memory == "device" else self
        )

    def tolist(self) -> Any:
        return self.to_numpy().tolist()

    def item(self) -> Any:
        if self.size != 1:
            raise ValueError(f"only an array of one item is a number, and this has {self.size}")
        return self.to_numpy().item()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d array has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: object) -> Array:
        """Integers, slices, `...` and None, or the name of a field."""
        if not isinstance(key, str):
            key = tuple(map(_basic_index, key if isinstance(key, tuple) else (key,)))
            key = key if ... in key else (*key, ...)  # so that one item stays a window
        return self._viewed(operator.itemgetter(key))

    def __setitem__(self, key: object, value: object) -> None:
        containers.transfer.assign(self[key], value)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only a 0-d array of integers is an index")
        return int(self)

    __eq__, __ne__ = _comparison(np.equal), _comparison(np.not_equal)
    __lt__, __le__ = _comparison(np.less), _comparison(np.less_equal)
    __gt__, __ge__ = _comparison(np.greater), _comparison(np.greater_equal)

    def __format__(self, specification: str) -> str:
        return format(self.item() if not self.shape else repr(self), specification)

    def __repr__(self) -> str:
        options, start = np.get_printoptions(), f"{type(self).__name__}("
        is_long = self.size > options["threshold"]
        items = _edges(self, options["edgeitems"]) if is_long else self.to_numpy()
        threshold = 0 if is_long else None
        text = np.array2string(items, separator=", ", prefix=start, threshold=threshold)
        shape = f", shape={self.shape}" if is_long or (self.ndim > 1 and not self.size) else ""
        device = f", device={self.device}" if self.device else ""
        return f"{start}{text}{shape}, dtype={self.dtype}, memory={self.memory!r}{device})"

    def __reduce__(self) -> tuple[object, ...]:
        load = partial(upsweep.asarray, memory=self.memory, device=self.device)
        return load, (self.to_numpy().copy(),)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> np.ndarray:
        if self.memory == "device":
            raise TypeError("NumPy cannot view device memory: `to_numpy()` copies it to the host")
        storage = self._buffer.storage
        if storage.producer:
            gpu = open_gpu(storage.device)
            storage.producer.before(gpu, 0)
            gpu.record_event(0).wait()
        storage.wait()
        return np.asarray(layout.as_ndarray(self._owned(), self._readonly), dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_KINDS[self.memory], self.device or 0

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        own = self.__dlpack_device__()
        managed = (dlpack.MANAGED, own[1]) if self.memory == "managed" else own
        usual = managed if stream is None else own
        wanted = usual if dl_device is None else (int(dl_device[0]), dl_device[1])
        if wanted[0] == dlpack.CPU and self.memory == "device" and copy is not False:
            on_host = containers.transfer.moved(self, "host", HOST)._owned()
            return dlpack.pack(on_host, False, wanted, max_version, is_copy=True)
        if wanted not in (own, managed) and (wanted[0] != dlpack.CPU or self.memory == "device"):
            raise BufferError(f"{self.memory} memory cannot be exported to DLPack device {wanted}")
        source = containers.transfer.moved(self, self.memory, self._buffer.device) if copy else self
        if stream == -1:
            pass
        elif self.memory == "device" or (self.memory == "managed" and stream is not None):
            source._export_to(Stream.of_handle(stream or 0).handle)
        else:
            np.asarray(source)
        # As in PyTorch, the capsule of pinned memory says CPU, which every consumer knows.
        device = (dlpack.CPU, 0) if self.memory == "pinned" else wanted
        return dlpack.pack(source._owned(), source._readonly, device, max_version, bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.memory not in ON_GPU:
            raise AttributeError(f"{self.memory} memory has no CUDA array interface")
        self._export_to(0)
        return {
            "version": 3,
            "data": (self._buffer.address if self.size else 0, self._readonly),
            "shape": self.shape,
            "strides": None if layout.is_contiguous(self._buffer) else self.strides,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "stream": LEGACY_STREAM,
        }

    def _export_to(self, stream: int) -> None:
        self._buffer.storage.export(open_gpu(self._buffer.device), stream)

    def _owned(self) -> Buffer:
        """A buffer whose owner keeps this memory, even if a `Vector` moves on."""
        return replace(self._buffer, owner=self._buffer.storage)

    def _viewed(self, change: Callable[[np.ndarray], np.ndarray]) -> Array:
        return array_of(layout.rearranged(self._buffer, change), self._readonly)


def array_of(buffer: Buffer, readonly: bool = False) -> Array:
    array = object.__new__(Array)
    array._buffer, array._readonly = buffer, readonly
    return array


def _basic_index(index: Any) -> object:
    if index is None or index is ... or isinstance(index, slice):
        return index
    if isinstance(index, bool | np.bool_) or not hasattr(index, "__index__") or np.ndim(index):
        raise TypeError(
            f"an Array takes integers and slices, not {type(index).__name__}: "
            "for indices use `up.gather`, and for a mask `up.select`"
        )
    return operator.index(index)


def _edges(array: Array, count: int) -> np.ndarray:
    """The items that a summary shows, with one more in the middle of each long axis."""
    shape: list[int] = []
    strides: list[int] = []
    for extent, stride in zip(array.shape, array.strides, strict=True):
        shape += (2, count) if extent > 2 * count else (1, extent)
        strides += (extent - count) * stride, stride
    corners = array_of(replace(array._buffer, shape=tuple(shape), strides=tuple(strides)))
    items = corners.to_numpy().reshape([min(extent, 2 * count) for extent in array.shape])
    for axis, extent in enumerate(array.shape):
        if extent > 2 * count:
            items = items.take([*range(count), 0, *range(count, 2 * count)], axis)
    return items
