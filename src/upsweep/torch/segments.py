"""`segment_reduce`: one result for each ragged segment of the first dimension."""

import numpy as np
import torch
from torch import Tensor

import upsweep as up
from upsweep.torch.arguments import check_tensors
from upsweep.torch.dtypes import HALVES, INDEX_TYPES, is_integral, working_type
from upsweep.torch.library import Context, Gradients, Pair, operator, save
from upsweep.torch.rows import take

_OPERATORS = {"sum": up.add, "mean": up.add, "min": up.minimum, "max": up.maximum}


def segment_reduce(values: Tensor, offsets: Tensor, reduce: str = "sum") -> Tensor:
    """The "sum", "mean", "min" or "max" of each segment `values[offsets[i]:offsets[i + 1]]`.

    The offsets rise from 0. An empty segment gives 0, NaN, the greatest value or the least.
    Equal extremes share their gradient.

    >>> ut.segment_reduce(torch.tensor([3.0, 1.0, 4.0, 1.0]), torch.tensor([0, 2, 2, 4]))
    tensor([4., 0., 5.])
    """
    check_tensors("segment_reduce", values=values, offsets=offsets)
    if reduce not in _OPERATORS:
        raise ValueError(f'`reduce` must be "sum", "mean", "min" or "max", not {reduce!r}')
    if not values.dim():
        raise ValueError("`values` is 0-d, so it has no segments")
    if offsets.dtype not in INDEX_TYPES:
        raise TypeError(f"`offsets` must be int32 or int64, not {offsets.dtype}")
    if offsets.dim() != 1 or not offsets.shape[0]:
        raise ValueError(
            f"`offsets` must be 1-d and hold at least a 0, but has shape {list(offsets.shape)}"
        )
    if reduce == "mean" and is_integral(values.dtype):
        raise TypeError(f"a mean needs floating-point `values`, not {values.dtype}")
    if reduce in ("min", "max") and values.is_complex():
        raise TypeError(f"`values` holds {values.dtype}, and complex numbers have no order")
    return _segment_reduce(values, offsets, reduce)


def _sizes(offsets: Tensor, rank: int) -> Tensor:
    """Shaped to divide a result of that many dimensions."""
    return offsets.diff()[(..., *[None] * (rank - 1))]


def averaged(
    values: Tensor | up.views.View, offsets: Tensor, sizes: Tensor, dtype: torch.dtype
) -> Tensor:
    """The sum of each segment over its size, rounded once to `dtype`."""
    totals = up.reduce(values, offsets=offsets, dtype=np.float32 if dtype in HALVES else None)
    return totals.div_(sizes).to(dtype)


@operator("segment_reduce(Tensor values, Tensor offsets, str reduce) -> Tensor")
def _segment_reduce(values: Tensor, offsets: Tensor, reduce: str) -> Tensor:
    if reduce == "mean":
        return averaged(values, offsets, _sizes(offsets, values.dim()), values.dtype)
    dtype = np.int64 if reduce == "sum" and is_integral(values.dtype) else None
    return up.reduce(values, _OPERATORS[reduce], dtype=dtype, offsets=offsets)


@_segment_reduce.fake
def _(values: Tensor, offsets: Tensor, reduce: str) -> Tensor:
    dtype = torch.int64 if reduce == "sum" and is_integral(values.dtype) else values.dtype
    return values.new_empty((offsets.shape[0] - 1, *values.shape[1:]), dtype=dtype)


@operator("segment_numbers(Tensor offsets, SymInt length) -> Tensor")
def segment_numbers(offsets: Tensor, length: int) -> Tensor:
    """The segment of each of `length` positions, and -1 for those after the last offset."""
    numbers, count = offsets.new_empty(length), offsets.shape[0]
    out = up.views.map_output(lambda passed: np.where(passed < count, passed, 0) - 1, numbers)
    up.searchsorted(offsets, up.views.counting(length), side="right", out=out)
    return numbers


segment_numbers.fake(lambda offsets, length: offsets.new_empty(length))
segment_numbers.has_no_gradient()


def _save(ctx: Context, inputs: tuple[Tensor, Tensor, str], output: Tensor) -> None:
    values, offsets, ctx.reduce = inputs
    ctx.length = values.shape[0]
    saved = (offsets, values, output) if ctx.reduce in ("min", "max") else (offsets,)
    save(ctx, *saved)


def _extremes(numbers: Tensor, offsets: Tensor, values: Tensor, output: Tensor) -> Pair:
    """Which items equal their segment's result, and how many do in each."""
    result = take(output.detach(), 0, numbers, "skip")
    is_extreme = (values == result) | values.isnan()
    return is_extreme, _segment_reduce(is_extreme, offsets, "sum")


def _shared(total: Tensor, among: Tensor) -> Tensor:
    return (total.to(working_type(total.dtype)) / among.clamp(min=1)).to(total.dtype)


def _backward(ctx: Context, grad: Tensor) -> Gradients:
    offsets, *saved = ctx.saved_tensors
    numbers = segment_numbers(offsets, ctx.length)
    if ctx.reduce in ("sum", "mean"):
        each = grad if ctx.reduce == "sum" else _shared(grad, _sizes(offsets, grad.dim()))
        return take(each, 0, numbers, "skip"), None, None
    is_extreme, ties = _extremes(numbers, offsets, *saved)
    return torch.where(is_extreme, take(_shared(grad, ties), 0, numbers, "skip"), 0), None, None


def _tangent(ctx: Context, tangent: Tensor, *_: None) -> Tensor:
    offsets, *saved = ctx.saved_tensors
    if ctx.reduce in ("sum", "mean"):
        return _segment_reduce(tangent, offsets, ctx.reduce)
    is_extreme, ties = _extremes(segment_numbers(offsets, ctx.length), offsets, *saved)
    return _shared(_segment_reduce(torch.where(is_extreme, tangent, 0), offsets, "sum"), ties)


_segment_reduce.differentiate(_save, _backward, _tangent)
