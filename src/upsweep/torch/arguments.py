"""PyTorch's conventions for arguments: dimensions, devices and `out=`."""

import warnings
from typing import Any

import torch

from upsweep.torch.library import Tensor


def check_tensors(function: str, **tensors: Any) -> None:
    """Each is a tensor, on the first one's device. None, after the first, is an absent option."""
    (first, leader), *_ = tensors.items()
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            if tensor is None and name != first:
                continue
            raise TypeError(f"{function}(): `{name}` must be a Tensor, not {type(tensor).__name__}")
        if tensor is not leader and tensor.device != leader.device:
            raise RuntimeError(
                f"{function}(): Expected all tensors to be on the same device, but `{name}` is on "
                f"{tensor.device} and `{first}` is on {leader.device}"
            )


def wrapped_dim(dim: Any, tensor: Tensor) -> int:
    """Counted from 0. A 0-d tensor has one dimension for this purpose."""
    rank: int = tensor.dim() or 1
    if type(dim) is not int:
        if isinstance(dim, bool) or not hasattr(dim, "__index__"):
            raise TypeError(f"`dim` must be an int, not {type(dim).__name__}")
        dim = dim.__index__()
    if not -rank <= dim < rank:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], "
            f"but got {dim})"
        )
    wrapped: int = dim % rank
    return wrapped


def written_out(function: str, result: Any, out: Any) -> Any:
    """Copies a tensor, or a tuple of them, into `out`, which is resized to fit. Returns `out`."""
    several = isinstance(result, tuple)
    if several and not (isinstance(out, tuple | list) and len(out) == len(result)):
        raise TypeError(f"{function}(): `out` must be a tuple of {len(result)} tensors")
    pairs = list(zip(result, out, strict=True)) if several else [(result, out)]
    for part, target in pairs:
        _check_out(function, part, target)
    for part, target in pairs:
        if target.shape != part.shape:
            if target.numel() and not torch.compiler.is_compiling():
                warnings.warn(
                    f"An output with one or more elements was resized since it had shape "
                    f"{list(target.shape)}, which does not match the required output shape "
                    f"{list(part.shape)}.",
                    stacklevel=3,
                )
            target.resize_(part.shape)
        target.copy_(part)
    return tuple(out) if several else out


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
