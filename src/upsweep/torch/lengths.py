"""Helpers for results whose length depends on the data."""

from typing import TypedDict

import torch
from torch import Tensor

import upsweep as up
from upsweep.torch.arguments import NUMBERS, as_size, unboxed


class Padding(TypedDict, total=False):
    size: int | None
    fill_value: complex
    truncate: bool


def checked_padding(
    function: str, size: int | None, fill_value: complex, truncate: bool
) -> tuple[int | None, complex, bool]:
    if not isinstance(fill := unboxed(fill_value), NUMBERS):
        raise TypeError(f"{function}(): `fill_value` must be a number, not {type(fill).__name__}")
    if not isinstance(truncate := unboxed(truncate), bool):
        raise TypeError(f"{function}(): `truncate` must be a bool, not {type(truncate).__name__}")
    return as_size(size, "size"), fill, truncate


def plain_count(function: str, result: up.Bounded, input: Tensor, truncate: bool) -> Tensor:
    """The count as a bare tensor. That has no `overflowed` flag, so an overflow is an error."""
    if truncate or (size := result.data.shape[0]) >= input.numel():
        return result.count
    if input.is_cuda:
        up.gather(result, up.views.counting(0))  # reads only the flag, and does not wait
    elif result.overflowed:
        raise OverflowError(
            f"{function}(): items were cut off, as there are more than {size}: raise `size=`, "
            "or accept the loss with `truncate=True`"
        )
    return result.count


def fake_length(size: int | None, most: int | None = None) -> int:
    """For a fake kernel: `size` if given, and else a length that is unknown until the call."""
    if size is not None:
        return size
    if isinstance(most, int) and most == 0:
        return 0
    return torch.library.get_ctx().new_dynamic_size()  # type: ignore[return-value]  # a SymInt


def fake_count(like: Tensor, size: int | None) -> list[Tensor]:
    """For a fake kernel: the count that follows padded results."""
    return [] if size is None else [like.new_empty((), dtype=torch.int64)]


def refuse_capture(input: Tensor, function: str, option: str) -> None:
    """Call it before waiting for a length. `option` is the argument that avoids the wait."""
    if input.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            f"{function} would have to wait for the length of its result, which cannot be done "
            f"while a CUDA graph is captured: pass `{option}=`"
        )
