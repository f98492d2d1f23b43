"""What the operators share whose results have a length that depends on the data."""

from typing import Any

import torch

import upsweep as up
from upsweep.torch.arguments import NUMBERS, as_size, unboxed
from upsweep.torch.library import Tensor


def checked_padding(
    function: str, size: Any, fill_value: Any, truncate: Any
) -> tuple[Any, Any, bool]:
    if not isinstance(fill := unboxed(fill_value), NUMBERS):
        raise TypeError(f"{function}(): `fill_value` must be a number, not {type(fill).__name__}")
    if not isinstance(truncate := unboxed(truncate), bool):
        raise TypeError(f"{function}(): `truncate` must be a bool, not {type(truncate).__name__}")
    return as_size(size, "size"), fill, truncate


def plain_count(function: str, kept: up.Bounded, input: Tensor, truncate: bool) -> Tensor:
    """The count of what was kept of `input`. It has no flag, so an overflow is an error."""
    if truncate or (size := kept.data.shape[0]) >= input.numel():
        return kept.count
    if input.is_cuda:
        up.gather(kept, up.views.counting(0))  # reads only the flag, and does not wait
    elif kept.overflowed:
        raise OverflowError(
            f"{function}(): items were cut off, as there are more than {size}: raise `size=`, "
            "or accept the loss with `truncate=True`"
        )
    return kept.count


def fake_length(size: Any, most: Any = None) -> Any:
    """For a fake kernel: `size` if given, and else a length that is unknown until the call."""
    if size is not None:
        return size
    if isinstance(most, int) and most == 0:
        return 0
    return torch.library.get_ctx().new_dynamic_size()


def fake_count(like: Tensor, size: Any) -> list[Tensor]:
    """What follows the padded results."""
    return [] if size is None else [like.new_empty((), dtype=torch.int64)]


def refuse_capture(input: Tensor, function: str, option: str) -> None:
    """Before a wait for a length, which `option` would have made needless."""
    if input.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            f"{function} would have to wait for the length of its result, which cannot be done "
            f"while a CUDA graph is captured: pass `{option}=`"
        )
