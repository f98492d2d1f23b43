"""PyTorch's conventions for arguments: types, dimensions, devices and `out=`."""

import warnings
from typing import Any

import numpy as np
import torch

from upsweep.torch.dtypes import INTEGERS
from upsweep.torch.library import Tensor

NUMBERS = (int, float, complex)
_PYTHON_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.cdouble}


def check_tensors(function: str, **tensors: Any) -> None:
    """Each is a tensor, on the first one's device."""
    (first, leader), *_ = tensors.items()
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{function}(): `{name}` must be a Tensor, not {type(tensor).__name__}")
        if tensor is not leader and tensor.device != leader.device:
            raise RuntimeError(
                f"{function}(): Expected all tensors to be on the same device, but `{name}` is on "
                f"{tensor.device} and `{first}` is on {leader.device}"
            )


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def check_real(function: str, tensor: Tensor) -> None:
    if tensor.dtype.is_complex:
        raise NotImplementedError(
            f"{function}() does not support complex dtypes: they have no order"
        )


def as_int(value: Any, name: str) -> Any:
    """An int, or one that `torch.compile` has made symbolic."""
    if type(value) is int or isinstance(value, torch.SymInt):
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"`{name}` must be an int, not {type(value).__name__}")
    return value.__index__()


def unboxed(value: Any) -> Any:
    """A NumPy scalar as Python's, since PyTorch takes either. Anything else as it is."""
    return value.item() if isinstance(value, np.generic) else value


def as_dtype(function: str, dtype: Any) -> Any:
    """None, or one of PyTorch's types, which also takes `int` and `float` for its widest."""
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype
    if isinstance(dtype, type) and dtype in _PYTHON_TYPES:
        return _PYTHON_TYPES[dtype]
    raise TypeError(f"{function}(): `dtype` must be a torch.dtype, not {dtype!r}")


def as_size(value: Any, name: str) -> Any:
    """The same for an option that is None or at least 0."""
    if value is not None and (value := as_int(value, name)) < 0:
        raise ValueError(f"`{name}` must not be negative, but is {value}")
    return value


def wrapped_dim(dim: Any, tensor: Tensor) -> int:
    """Counted from 0. A 0-d tensor has one dimension for this purpose."""
    rank, dim = tensor.dim() or 1, as_int(dim, "dim")
    if not -rank <= dim < rank:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], "
            f"but got {dim})"
        )
    wrapped: int = dim % rank
    return wrapped


def existing_dim(dim: Any, tensor: Tensor) -> int:
    """The same where a 0-d tensor has none."""
    if not tensor.dim():
        raise IndexError(f"Dimension specified as {dim} but tensor has no dimensions")
    return wrapped_dim(dim, tensor)


def checked_index_dtype(dtype: Any, count: int) -> Any:
    """The type of indices below `count`."""
    if dtype is None or dtype is torch.int64:
        return torch.int64
    if dtype not in INTEGERS:
        raise TypeError(f"`index_dtype` must be one of PyTorch's integer types, not {dtype!r}")
    if count - 1 > torch.iinfo(dtype).max:
        raise ValueError(f"`index_dtype` is {dtype}, which cannot index {count} items")
    return dtype


def refuse_overlap(function: str, out: Any, *inputs: Tensor) -> None:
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


def _is_plain(tensor: Any) -> bool:
    return type(tensor) is torch.Tensor and tensor.is_contiguous() and not tensor.is_meta


def is_writable(out: Tensor, input: Tensor, dtype: Any) -> bool:
    """Whether `out` is as PyTorch would have it: it refuses one that was made by `expand`."""
    if out.dtype is not dtype or out.device != input.device:
        return False
    return out.is_contiguous() or all(
        step or length == 1 for step, length in zip(out.stride(), out.shape, strict=True)
    )


def can_write(input: Tensor, values: Tensor = None, indices: Tensor = None) -> bool:
    """The same for both results of an operator, if they are given."""
    return values is None or (
        is_writable(values, input, input.dtype) and is_writable(indices, input, torch.int64)
    )


def written_out(function: str, result: Any, out: Any) -> Any:
    """Copies a tensor, or a tuple of them, into `out`, which is resized to fit. Returns `out`."""
    several = isinstance(result, tuple)
    if several and not (isinstance(out, tuple | list) and len(out) == len(result)):
        raise TypeError(f"{function}(): `out` must be a tuple of {len(result)} tensors")
    pairs = list(zip(result, out, strict=True)) if several else [(result, out)]
    for part, target in pairs:
        _check_out(function, part, target)
    for part, target in pairs:
        resized(target, part.shape).copy_(part)
    return tuple(out) if several else out


def resized(out: Tensor, shape: Any) -> Tensor:
    if out.shape != shape:
        if out.numel() and not torch.compiler.is_compiling():
            warnings.warn(
                "An output with one or more elements was resized since it had shape "
                f"{list(out.shape)}, which does not match the required output shape {list(shape)}.",
                stacklevel=4,
            )
        out.resize_(shape)
    return out


def _check_out(function: str, result: Tensor, out: Any) -> None:
    if not isinstance(out, torch.Tensor):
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
