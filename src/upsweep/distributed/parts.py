"""A rank's part of a sequence: a NumPy array, a tensor, or for records a tuple of parts."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.dlpack import from_dlpack

import upsweep as up
from upsweep.typing import DTypeLike, SequenceLike

Array: TypeAlias = NDArray[Any] | Tensor
Part: TypeAlias = "Array | tuple[Part, ...]"
PartT = TypeVar("PartT", bound=Part)

_DLPACK_HOST = (1, 3)  # plain and pinned


def each(function: Callable[[Any], object], part: Part) -> Any:
    """The same structure, with the function applied to each array."""
    if isinstance(part, tuple):
        return getattr(part, "_make", tuple)(each(function, field) for field in part)
    return function(part)


def arrays_of(part: object) -> list[Any]:
    if isinstance(part, tuple):
        return [array for field in part for array in arrays_of(field)]
    return [part]


def shape_of(part: Part) -> tuple[int, ...]:
    return tuple(arrays_of(part)[0].shape)


def sliced(part: PartT, rows: slice | None) -> PartT:
    return each(lambda array: array[rows], part)


def flattened(part: Part) -> Part:
    return each(lambda array: array.reshape(-1), part)


def dtypes_of(part: Part) -> DTypeLike:
    """As `dtype=` takes them: a tuple for a record or a structured array."""
    if isinstance(part, tuple):
        return tuple(map(dtypes_of, part))
    if isinstance(part, np.ndarray) and part.dtype.names:
        return tuple(dtypes_of(part[name]) for name in part.dtype.names)
    return part.dtype


def dtype_name(dtype: type | np.dtype[np.generic] | torch.dtype | str) -> str:
    """The same for NumPy's and PyTorch's, and for either byte order."""
    if isinstance(dtype, torch.dtype):
        return str(dtype).removeprefix("torch.")
    return str(np.dtype(dtype).newbyteorder("="))


def stored(x: SequenceLike, name: str, arguments: tuple[SequenceLike, ...] = ()) -> SequenceLike:
    """Any sequence as arrays or `Bounded` of one shape. Those of NumPy and PyTorch are not copied.

    A view that reads no array goes to the library and device of the first among `arguments`.
    """
    arrays = arrays_of(x)
    usual = all(type(array) is np.ndarray or isinstance(array, Tensor) for array in arrays)
    if usual and len({tuple(array.shape) for array in arrays}) == 1:
        return x
    like = None
    with suppress(TypeError, ValueError):  # there is no array, or it is refused when it is read
        like = up.copy(False, like=arguments)
    try:
        return up.copy(x, like=like)
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("`x", f"`{name}")) from None


def trimmed(x: Any) -> Part:
    """Without padding. As on one device, sequences of one capacity use the smallest count."""
    lengths = [len(array.trim()) for array in arrays_of(x) if isinstance(array, up.Bounded)]
    if not lengths:
        return x
    x = each(lambda array: array.data if isinstance(array, up.Bounded) else array, x)
    aligned = len({tuple(array.shape[:1]) for array in arrays_of(x)}) == 1
    return sliced(x, slice(min(lengths))) if aligned else x  # the local step names the shapes


def from_library(array: object) -> Array:
    """An array of any library as one that can be sent."""
    if isinstance(array, np.ndarray | Tensor):
        return array
    if not hasattr(array, "__dlpack_device__"):
        raise TypeError("JAX cannot trace a call between ranks: make it outside `jit` and `vmap`")
    if array.__dlpack_device__()[0] in _DLPACK_HOST:
        return np.asarray(array)
    return from_dlpack(array)


def to_library(array: Array, example: SequenceLike) -> object:
    """As a result of the example's library, from its allocator and ordered on its stream."""
    if isinstance(example, np.ndarray | Tensor):
        return array
    return up.transform(lambda _, item: item, up.copy(False, like=example), array)


def empty_like(array: Array, rows: int) -> Array:
    shape = (rows, *array.shape[1:])
    return np.empty(shape, array.dtype) if isinstance(array, np.ndarray) else array.new_empty(shape)


def as_bytes(array: Array) -> Tensor:
    """A tensor with the bytes of each row of a dense array. Every transport can carry those."""
    shape = len(array), math.prod(array.shape[1:]) * array.itemsize
    if 0 in shape:  # its strides may be anything, which `view` refuses
        return torch.empty(shape, dtype=torch.uint8, device=array.device)
    if isinstance(array, np.ndarray):
        return torch.from_numpy(array.reshape(-1).view(np.uint8)).view(shape)
    return array.view(-1).view(torch.uint8).view(shape)
