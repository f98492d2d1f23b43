"""PyTorch's conventions for arguments: types, dimensions, devices and `out=`."""

import warnings
from collections.abc import Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor

from upsweep.torch.dtypes import INTEGERS
from upsweep.torch.library import Pair

Value = TypeVar("Value")
OutPair: TypeAlias = Sequence[Tensor] | None

NUMBERS = (int, float, complex)
_PYTHON_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.cdouble}


def check_tensors(function: str, **tensors: object) -> None:
    """Each is a tensor, on the first one's device."""
    first = leader = None
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{function}(): `{name}` must be a Tensor, not {type(tensor).__name__}")
        if leader is None:
            first, leader = name, tensor
        elif tensor.device != leader.device:
            raise RuntimeError(
                f"{function}(): Expected all tensors to be on the same device, but `{name}` is on "
                f"{tensor.device} and `{first}` is on {leader.device}"
            )


def given(**options: Value | None) -> dict[str, Value]:
    return {name: value for name, value in options.items() if value is not None}


def check_real(function: str, tensor: Tensor) -> None:
    if tensor.dtype.is_complex:
        raise NotImplementedError(
            f"{function}() does not support complex dtypes: they have no order"
        )


def as_int(value: int, name: str) -> int:
    """An int, or one that `torch.compile` has made symbolic."""
    if type(value) is int or isinstance(value, torch.SymInt):
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"`{name}` must be an int, not {type(value).__name__}")
    return value.__index__()


def unboxed(value: Value) -> Value:
    """A NumPy scalar as Python's, since PyTorch takes either. Anything else as it is."""
    return value.item() if isinstance(value, np.generic) else value


def as_dtype(function: str, dtype: object) -> torch.dtype | None:
    """None, or one of PyTorch's types, which also takes `int` and `float` for its widest."""
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype
    if isinstance(dtype, type) and dtype in _PYTHON_TYPES:
        return _PYTHON_TYPES[dtype]
    raise TypeError(f"{function}(): `dtype` must be a torch.dtype, not {dtype!r}")


def as_size(value: int | None, name: str) -> int | None:
    """`as_int` for an option that is None or at least 0."""
    if value is not None and (value := as_int(value, name)) < 0:
        raise ValueError(f"`{name}` must not be negative, but is {value}")
    return value


def wrapped_dim(dim: int, tensor: Tensor) -> int:
    """Counted from 0. A 0-d tensor has one dimension for this purpose."""
    rank, dim = tensor.dim() or 1, as_int(dim, "dim")
    if not -rank <= dim < rank:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], "
            f"but got {dim})"
        )
    return dim % rank


def existing_dim(dim: int, tensor: Tensor) -> int:
    """The same where a 0-d tensor has none."""
    if not tensor.dim():
        raise IndexError(f"Dimension specified as {dim} but tensor has no dimensions")
    return wrapped_dim(dim, tensor)


def check_ordering(
    function: str, input: Tensor, dim: int, index_dtype: torch.dtype | None = None
) -> tuple[int, torch.dtype]:
    """Gives the dimension along which `input` is to be ordered, and the type of its indices."""
    check_tensors(function, input=input)
    check_real(function, input)
    dim = wrapped_dim(dim, input)
    if index_dtype is None or index_dtype is torch.int64:
        return dim, torch.int64
    if index_dtype not in INTEGERS:
        raise TypeError(
            f"`index_dtype` must be one of PyTorch's integer types, not {index_dtype!r}"
        )
    if input.dim() and (count := input.shape[dim]) - 1 > torch.iinfo(index_dtype).max:
        raise ValueError(f"`index_dtype` is {index_dtype}, which cannot index {count} items")
    return dim, index_dtype


def refuse_overlap(function: str, out: Tensor, *inputs: Tensor) -> None:
    """For the operators that refuse it in PyTorch, which sees it only in contiguous tensors."""
    if torch.compiler.is_compiling() or not _is_plain(out):
        return
    for input in filter(_is_plain, inputs):
        start = max(input.data_ptr(), out.data_ptr())
        if start < min(input.data_ptr() + input.nbytes, out.data_ptr() + out.nbytes):
            raise RuntimeError(
                f"{function}(): unsupported operation: `out` shares memory with an input: "
                "clone() it first"
            )


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) is torch.Tensor and tensor.is_contiguous() and not tensor.is_meta


def is_writable(out: Tensor, input: Tensor, dtype: torch.dtype) -> bool:
    """Whether `out` is as PyTorch would have it: it refuses one that was made by `expand`."""
    if out.dtype is not dtype or out.device != input.device:
        return False
    return out.is_contiguous() or all(
        step or length == 1 for step, length in zip(out.stride(), out.shape, strict=True)
    )


def can_write(input: Tensor, values: Tensor | None = None, indices: Tensor | None = None) -> bool:
    """`is_writable` for both results of an operator, if they are given."""
    return (values is None or indices is None) or (
        is_writable(values, input, input.dtype) and is_writable(indices, input, torch.int64)
    )


def written_out(function: str, result: Tensor, out: Tensor | None) -> Tensor:
    """The result; or if there is one, `out`, resized to hold a copy of it."""
    if out is None:
        return result
    _check_out(function, result, out)
    resized(out, result.shape).copy_(result)
    return out


def written_pair(function: str, results: Pair, out: OutPair) -> Pair:
    """The same for two results. Neither is written unless both can be."""
    if out is None:
        return results
    if not (isinstance(out, tuple | list) and len(out) == 2):
        raise TypeError(f"{function}(): `out` must be a tuple of 2 tensors")
    for result, target in zip(results, out, strict=True):
        _check_out(function, result, target)
    for result, target in zip(results, out, strict=True):
        resized(target, result.shape).copy_(result)
    return out[0], out[1]


def resized(out: Tensor, shape: tuple[int, ...]) -> Tensor:
    if out.shape != shape:
        if out.numel() and not torch.compiler.is_compiling():
            warnings.warn(
                "An output with one or more elements was resized since it had shape "
                f"{list(out.shape)}, which does not match the required output shape {list(shape)}.",
                stacklevel=4,
            )
        out.resize_(shape)
    return out


def _check_out(function: str, result: Tensor, out: object) -> None:
    if not isinstance(out, Tensor):
        raise TypeError(f"{function}(): `out` must hold tensors, not {type(out).__name__}")
    if out.dtype != result.dtype or out.device != result.device:
        raise RuntimeError(
            f"{function}(): Expected `out` to have dtype {result.dtype} and be on {result.device}, "
            f"but it has dtype {out.dtype} and is on {out.device}"
        )
    if torch.is_grad_enabled() and (result.requires_grad or out.requires_grad):
        raise RuntimeError(
            f"{function}(): functions with out=... arguments don't support automatic "
            "differentiation, but one of the arguments requires grad."
        )
