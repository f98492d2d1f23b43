"""Which of PyTorch's calls are worth routing: those that we serve, from the size at which we win."""

from math import inf as NEVER
from typing import Any

import torch

from upsweep.torch.arguments import INTEGERS
from upsweep.torch.library import Tensor
from upsweep.torch.routing import large

_REAL = frozenset((*INTEGERS, torch.float16, torch.bfloat16, torch.float32, torch.float64))


def pays(
    work: str, input: Tensor, dim: int | None = None, *, bools: bool = False, size: Any = None
) -> bool:
    if input.dtype not in _REAL and not (bools and input.dtype is torch.bool):
        return False
    if not input.dim() or (dim is not None and not -input.dim() <= dim < input.dim()):
        return False
    return large(input, cuda=NEVER, cpu=NEVER, size=size)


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
