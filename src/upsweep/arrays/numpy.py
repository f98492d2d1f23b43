"""NumPy arrays, and whatever NumPy can view: the buffer protocol, `__array__`, host DLPack."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from upsweep.arrays.buffer import HOST, Buffer
from upsweep.arrays.dtypes import UINT8, DType

_DLPACK_HOST_DEVICES = (1, 3)  # plain and pinned memory

# The data pointer follows the object header, where NumPy's stable ABI has `PyArray_DATA` read it.
# `array.ctypes.data` gives the same number at five times the cost.
_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


class NumPyLibrary:
    has_records = True

    # Only an instance tells where a DLPack producer is, so those on a GPU arrive here too.
    describe_on_gpu: Callable[[Any, str, bool], Buffer]

    def describe(self, array: Any, name: str) -> Buffer:
        if type(array) is not np.ndarray:
            if is_on_a_gpu(array):
                return self.describe_on_gpu(array, name, False)
            array = _as_ndarray(array, name, copy=None)
        address = _word_at(id(array) + _DATA_OFFSET).value
        return Buffer(address, array.shape, array.strides, array.dtype, HOST, array)

    def describe_target(self, array: Any, name: str) -> Buffer:
        if type(array) is not np.ndarray:
            if is_on_a_gpu(array):
                return self.describe_on_gpu(array, name, True)
            array = _as_ndarray(array, name, copy=False)
        if not array.flags.writeable:
            raise ValueError(f"`{name}` is read-only")
        return self.describe(array, name)

    def written(self, array: Any) -> None:
        pass

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Buffer:
        array = np.empty(shape, dtype)
        address = _word_at(id(array) + _DATA_OFFSET).value
        return Buffer(address, shape, array.strides, dtype, HOST, array)

    def scratch(self, size: int, device: int) -> tuple[int, object]:
        array = np.empty(size + 15, UINT8)
        return (_word_at(id(array) + _DATA_OFFSET).value + 15) & -16, array

    def stream(self, device: int) -> int:
        raise ValueError("NumPy arrays are not on a GPU")


def _as_ndarray(source: Any, name: str, copy: bool | None) -> np.ndarray[Any, Any]:
    kind = f"{type(source).__module__.partition('.')[0]}.{type(source).__name__}"
    kind = kind.removeprefix("builtins.")
    if isinstance(source, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError(
            f"`{name}` is a masked array, whose mask would be ignored: "
            "pass its `filled(value)` or `compressed()`"
        )
    if _has_nulls(source):
        raise ValueError(f"`{name}` is a {kind} with nulls: fill or drop them first")
    try:
        if isinstance(source, bytes):
            return np.frombuffer(source, UINT8)
        if hasattr(source, "__dlpack__") and not hasattr(source, "__array__"):
            return np.from_dlpack(source)
        return np.asarray(source, copy=copy)
    except ValueError as error:
        if copy is False:
            raise TypeError(f"`{name}` is a {kind}, which cannot be written in place") from None
        raise ValueError(f"`{name}` is a {kind} that is not an array: {error}") from None


def _has_nulls(source: Any) -> bool:
    if type(source).__module__.startswith("pandas"):
        # In a column of a NumPy type, NaN and NaT are values.
        columns = [column for _, column in source.items()] if source.ndim == 2 else [source]
        return any(
            not isinstance(column.dtype, np.dtype) and column.isna().any() for column in columns
        )
    nulls = getattr(source, "null_count", 0)  # a property in Arrow, a method in Polars
    return bool(np.any(np.asarray(nulls() if callable(nulls) else nulls)))


def is_on_a_gpu(source: Any) -> bool:
    try:
        return source.__dlpack_device__()[0] not in _DLPACK_HOST_DEVICES
    except (AttributeError, BufferError, TypeError):
        return hasattr(source, "__cuda_array_interface__")


LIBRARY = NumPyLibrary()
