"""Running sums, products and extremes."""

from typing import Any

import numpy as np
import torch

import upsweep as up
from upsweep.torch import picks
from upsweep.torch.arguments import (
    as_dtype,
    can_write,
    check_tensors,
    given,
    is_writable,
    resized,
    wrapped_dim,
    written_out,
)
from upsweep.torch.crossovers import pays_along
from upsweep.torch.dtypes import HALVES, is_whole
from upsweep.torch.library import Function, Tensor, operator
from upsweep.torch.recurrence import delayed
from upsweep.torch.routing import route
from upsweep.torch.sorting import checked
from upsweep.torch.wide_recurrence import ldexp, wide_recurrence


def cumsum(input: Tensor, dim: int, *, dtype: Any = None, out: Tensor | None = None) -> Tensor:
    """`torch.cumsum`, with the same bits on every run.

    >>> ut.cumsum(torch.tensor([3, 1, 4]), 0)
    tensor([3, 4, 8])
    """
    dim, dtype = _checked("cumsum", input, dim, dtype, out)
    totals = _cumsum(input, dim, dtype, False)
    return totals if out is None else written_out("cumsum", totals, out)


def cumprod(input: Tensor, dim: int, *, dtype: Any = None, out: Tensor | None = None) -> Tensor:
    """`torch.cumprod`. Its gradient neither divides by the items nor waits to look for zeros.

    >>> ut.cumprod(torch.tensor([3, 1, 4]), 0)
    tensor([ 3,  3, 12])
    """
    dim, dtype = _checked("cumprod", input, dim, dtype, out)
    products = _cumprod(input, dim, dtype)
    return products if out is None else written_out("cumprod", products, out)


def cummax(input: Tensor, dim: int, *, out: Any = None) -> Any:
    """`torch.cummax`. Of equal items the latest counts, and NaN is the greatest.

    >>> ut.cummax(torch.tensor([3, 1, 3, 4]), 0).indices
    tensor([0, 0, 2, 3])
    """
    dim, _ = checked("cummax", input, dim)
    return picks.named("cummax", picks.along(_cummax, input, dim), out)


def cummin(input: Tensor, dim: int, *, out: Any = None) -> Any:
    """`torch.cummin`. Of equal items the latest counts, and NaN is the least.

    >>> ut.cummin(torch.tensor([3, 1, 3, 0]), 0).values
    tensor([3, 1, 1, 0])
    """
    dim, _ = checked("cummin", input, dim)
    return picks.named("cummin", picks.along(_cummin, input, dim), out)


def _checked(function: str, input: Tensor, dim: Any, dtype: Any, out: Any) -> tuple[int, Any]:
    check_tensors(function, input=input, **given(out=out))
    if dtype is None and out is None and _is_autocast(input):
        dtype = torch.float32
    dtype = _total_dtype(input, as_dtype(function, dtype), out)
    if dtype is torch.bool:
        raise NotImplementedError(f"{function}(): totals cannot have dtype torch.bool")
    return wrapped_dim(dim, input), dtype


def _is_autocast(input: Tensor) -> bool:
    """Whether PyTorch's rule for these operators asks for float32. It has none on the CPU."""
    return bool(input.dtype in HALVES and input.is_cuda and torch.is_autocast_enabled("cuda"))


def _total_dtype(input: Tensor, dtype: Any, out: Tensor | None) -> Any:
    if dtype is not None:
        return dtype
    if out is not None:
        return out.dtype
    return torch.int64 if is_whole(input.dtype) else input.dtype


def _scan(input: Tensor, op: Any, dim: int, dtype: Any, **options: Any) -> Tensor:
    """As in PyTorch, each item is converted to `dtype` before it is combined."""
    if not input.dim():
        return input.to(dtype, copy=True)
    if dtype is _total_dtype(input, None, None) and input.dtype is not torch.uint64:
        return up.scan(input, op, axis=dim, **options)
    if dtype is not torch.float32 or input.dtype not in HALVES:
        input = input.to(dtype)
    return up.scan(input, op, axis=dim, dtype=dtype, **options)


def _totals_like(input: Tensor, dim: int, dtype: Any, *_: Any) -> Tensor:
    return input.new_empty(input.shape, dtype=dtype)


def _as_gradient_of(dtype: Any, grad: Tensor) -> Tensor:
    return (grad if dtype.is_complex or not grad.is_complex() else grad.real).to(dtype)


@operator("cumsum(Tensor input, int dim, ScalarType dtype, bool reverse) -> Tensor")
def _cumsum(input: Tensor, dim: int, dtype: Any, reverse: bool) -> Tensor:
    return _scan(input, up.add, dim, dtype, reverse=reverse)


def _save_cumsum(ctx: Any, inputs: Any, output: Tensor) -> None:
    input, ctx.dim, ctx.dtype, ctx.reverse = inputs
    ctx.input_dtype = input.dtype


def _cumsum_backward(ctx: Any, grad: Tensor) -> Any:
    totals = _cumsum(grad, ctx.dim, ctx.dtype, not ctx.reverse)
    return _as_gradient_of(ctx.input_dtype, totals), None, None, None


def _cumsum_jvp(ctx: Any, tangent: Tensor, *_: Any) -> Tensor:
    return _cumsum(tangent, ctx.dim, ctx.dtype, ctx.reverse)


_cumsum.fake(_totals_like)
_cumsum.differentiate(_save_cumsum, _cumsum_backward, _cumsum_jvp)


@operator("cumprod(Tensor input, int dim, ScalarType dtype) -> Tensor")
def _cumprod(input: Tensor, dim: int, dtype: Any) -> Tensor:
    return _scan(input, up.multiply, dim, dtype)


def _save_cumprod(ctx: Any, inputs: Any, output: Tensor) -> None:
    input, ctx.dim, ctx.dtype = inputs
    ctx.save_for_backward(input)
    ctx.save_for_forward(input)


def _factors(input: Tensor, dim: int, dtype: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The items, and the product of those before each as a mantissa and an exponent."""
    items = torch.atleast_1d(input.to(dtype).to(torch.promote_types(dtype, torch.float32)))
    start = 1 - delayed(items.new_ones(()).expand(items.shape), None, dim, False)
    earlier = delayed(items, None, dim, False)
    return items, *wide_recurrence(earlier, start, _no_shifts(items), dim, False)


def _no_shifts(items: Tensor) -> Tensor:
    return items.new_zeros((), dtype=torch.int64).expand(items.shape)


def _cumprod_backward(ctx: Any, grad: Tensor) -> Any:
    """`before[i] * later[i]`, where `later[i] = grad[i] + items[i + 1] * later[i + 1]`."""
    dim, (input,) = ctx.dim, ctx.saved_tensors
    items, before, scale = _factors(input, dim, ctx.dtype)
    grad, following = torch.atleast_1d(grad).to(items.dtype), delayed(items.conj(), None, dim, True)
    later, later_scale = wide_recurrence(following, grad, _no_shifts(items), dim, True)
    of_items = ldexp(before.conj() * later, scale + later_scale)
    return _as_gradient_of(input.dtype, of_items).reshape(input.shape), None, None


def _cumprod_jvp(ctx: Any, tangent: Tensor, *_: Any) -> Tensor:
    dim, (input,) = ctx.dim, ctx.saved_tensors
    items, before, scale = _factors(input, dim, ctx.dtype)
    tangents = ldexp(*wide_recurrence(items, before * tangent.to(items.dtype), scale, dim, False))
    return tangents.to(ctx.dtype).reshape(input.shape)


_cumprod.fake(_totals_like)
_cumprod.differentiate(_save_cumprod, _cumprod_backward, _cumprod_jvp)


def _later_if_no_less(earlier: Any, later: Any) -> Any:
    return np.where((later[0] >= earlier[0]) | (later[0] != later[0]), later, earlier)


def _later_if_no_greater(earlier: Any, later: Any) -> Any:
    return np.where((later[0] <= earlier[0]) | (later[0] != later[0]), later, earlier)


def _extremes(input: Tensor, dim: int, keep: Function, out: Any = None) -> Any:
    return up.scan((input, picks.ranks(input, dim)), keep, axis=dim, out=out)


@operator("cummax(Tensor input, int dim) -> (Tensor, Tensor)")
def _cummax(input: Tensor, dim: int) -> Any:
    return _extremes(input, dim, _later_if_no_less)


@operator("cummin(Tensor input, int dim) -> (Tensor, Tensor)")
def _cummin(input: Tensor, dim: int) -> Any:
    return _extremes(input, dim, _later_if_no_greater)


def _extremes_like(input: Tensor, dim: int) -> Any:
    return input.new_empty(input.shape), input.new_empty(input.shape, dtype=torch.int64)


@operator("sum_at_extremes(Tensor grad, Tensor indices, int dim) -> Tensor")
def _sum_at_extremes(grad: Tensor, indices: Tensor, dim: int) -> Tensor:
    """Equal indices form a run that starts at the position they name, so this needs no atomics."""
    totals = grad.new_empty(grad.shape, dtype=torch.promote_types(grad.dtype, torch.float32))
    out = totals, up.views.discard(grad.numel())
    up.scan((grad.to(totals.dtype), indices), _sum_in_run, reverse=True, axis=dim, out=out)
    at_start = up.transform(_if_own_index, totals, indices, picks.ranks(grad, dim), out=totals)
    return at_start.to(grad.dtype)


def _sum_in_run(left: Any, right: Any) -> Any:
    return np.where(left[1] == right[1], left[0] + right[0], right[0]), right[1]


def _if_own_index(total: Any, index: Any, position: Any) -> Any:
    return np.where(index == position, total, 0)


def _save_indices(ctx: Any, inputs: Any, output: Tensor) -> None:
    _, indices, ctx.dim = inputs
    ctx.save_for_backward(indices)
    ctx.save_for_forward(indices)


_sum_at_extremes.fake(lambda grad, indices, dim: grad.new_empty(grad.shape))
_sum_at_extremes.differentiate(
    _save_indices,
    lambda ctx, grad: (grad.gather(ctx.dim, *ctx.saved_tensors), None, None),
    lambda ctx, tangent, *_: _sum_at_extremes(tangent, *ctx.saved_tensors, ctx.dim),
)
for _op in (_cummax, _cummin):
    _op.fake(_extremes_like)
    picks.differentiate(_op, _sum_at_extremes)


def _route_totals(name: str, op: Any) -> None:
    @route(name, f"{name}.out")
    def totals(input: Tensor, dim: int, *, dtype: Any = None, out: Tensor = None) -> Any:
        if not pays_along("cumsum", input, dim, bools=True):
            return NotImplemented
        dtype = _total_dtype(input, dtype, out)
        widens = dtype is torch.float32 and input.dtype in HALVES
        if not (widens or dtype in (input.dtype, _total_dtype(input, None, None))):
            return NotImplemented
        if dtype is torch.bool or not (out is None or is_writable(out, input, dtype)):
            return NotImplemented
        return _scan(input, op, dim, dtype, out=out if out is None else resized(out, input.shape))

    @route(f"{name}_")
    def in_place(input: Tensor, dim: int, *, dtype: Any = None) -> Any:
        return totals(input, dim, dtype=dtype, out=input)


def _route_extremes(name: str, keep: Function) -> None:
    @route(f"_{name}_helper")
    def extremes(input: Tensor, values: Tensor, indices: Tensor, dim: int) -> Any:
        if not (pays_along("cummax", input, dim, bools=True) and can_write(input, values, indices)):
            return NotImplemented
        _extremes(input, dim % input.dim(), keep, (values, indices))
        return None


_route_totals("cumsum", up.add)
_route_totals("cumprod", up.multiply)
_route_extremes("cummax", _later_if_no_less)
_route_extremes("cummin", _later_if_no_greater)
