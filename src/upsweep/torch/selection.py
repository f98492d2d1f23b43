"""Order statistics and the mode. Ties fall as in the stable sort."""

from typing import Any

import numpy as np
import torch

import upsweep as up
from upsweep.torch import picks
from upsweep.torch.arguments import as_int, can_write, refuse_overlap, written_out
from upsweep.torch.crossovers import FEW, is_wide, pays, pays_along
from upsweep.torch.library import Operator, Tensor, operator
from upsweep.torch.routing import route
from upsweep.torch.sorting import checked


def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    index_dtype: Any = None,
    out: Any = None,
) -> Any:
    """`torch.topk`. The result is always sorted, and of equal items the earliest come first.

    >>> ut.topk(torch.tensor([5, 7, 5, 7, 6]), 3).indices
    tensor([1, 3, 4])
    """
    dim, index_dtype = checked("topk", input, dim, index_dtype)
    k = as_int(k, "k")
    if not 0 <= k <= _length(input, dim):
        raise RuntimeError(f"topk(): selected index k out of range: {k} of {_length(input, dim)}")
    picked = picks.along(_topk, input, dim, k if input.dim() else 1, largest, index_dtype)
    return picks.named("topk", picked, out)


def kthvalue(
    input: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, out: Any = None
) -> Any:
    """`torch.kthvalue`: the k-th smallest item, counted from 1.

    >>> ut.kthvalue(torch.tensor([5, 7, 5, 7, 6]), 3).values
    tensor(6)
    """
    dim, k = _reduced_dim("kthvalue", input, dim), as_int(k, "k")
    if not 1 <= k <= _length(input, dim):
        raise RuntimeError(f"kthvalue(): selected number k out of range for dimension {dim}: {k}")
    if isinstance(out, tuple | list) and out:
        refuse_overlap("kthvalue", out[0], input)
    return _one_each(_kthvalue, input, dim, keepdim, out, k)


def median(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Any = None) -> Any:
    """`torch.median`: the lower of two middle items, and NaN if there is one.

    >>> ut.median(torch.tensor([4.0, 1.0, 3.0, 2.0]))
    tensor(2.)
    """
    if dim is not None:
        return _one_each(_median, input, _reduced_dim("median", input, dim), keepdim, out)
    if keepdim or out is not None:
        raise TypeError("median(): `keepdim` and `out` need `dim`")
    checked("median", input, 0)
    return _median_of_all(input)


def mode(input: Tensor, dim: int = -1, keepdim: bool = False, *, out: Any = None) -> Any:
    """`torch.mode`: the smallest of the most frequent values, and its last position.

    >>> tuple(ut.mode(torch.tensor([9, 4, 9, 4, 7])))
    (tensor(4), tensor(3))
    """
    return _one_each(_mode, input, _reduced_dim("mode", input, dim), keepdim, out)


def _length(input: Tensor, dim: int) -> Any:
    return input.shape[dim] if input.dim() else 1


def _reduced_dim(function: str, input: Tensor, dim: Any) -> int:
    reduced, _ = checked(function, input, dim)
    if _length(input, reduced) == 0:
        raise IndexError(f"{function}(): Expected reduction dim {reduced} to have non-zero size.")
    return reduced


def _one_each(op: Operator, input: Tensor, dim: int, keepdim: bool, out: Any, *rest: Any) -> Any:
    picked = picks.along(op, input, dim, *rest)
    return picks.named(op.name, _kept(picked, dim, keepdim and input.dim() > 0), out)


def _kept(picked: Any, dim: int, keepdim: bool) -> Any:
    values, indices = picked
    return (values.unsqueeze(dim), indices.unsqueeze(dim)) if keepdim else (values, indices)


@operator(
    "topk(Tensor input, int dim, SymInt k, bool largest, ScalarType index) -> (Tensor, Tensor)"
)
def _topk(input: Tensor, dim: int, k: int, largest: bool, index: Any) -> Any:
    return tuple(up.topk(input, k, largest=largest, axis=dim, dtype=index))


@_topk.fake
def _(input: Tensor, dim: int, k: int, largest: bool, index: Any) -> Any:
    shape = (*input.shape[:dim], k, *input.shape[dim + 1 :])
    return input.new_empty(shape), input.new_empty(shape, dtype=index)


@operator("kthvalue(Tensor input, int dim, SymInt k) -> (Tensor, Tensor)")
def _kthvalue(input: Tensor, dim: int, k: int) -> Any:
    return tuple(up.kth(input, k - 1, axis=dim))


@operator("median(Tensor input, int dim) -> (Tensor, Tensor)")
def _median(input: Tensor, dim: int) -> Any:
    length = input.shape[dim]
    values, indices = up.kth(input, (length - 1) // 2, axis=dim)
    if not input.is_floating_point():
        return values, indices
    first_nan = up.find(input, np.isnan, axis=dim)
    has_nan = first_nan < length
    return values.masked_fill_(has_nan, torch.nan), torch.where(has_nan, first_nan, indices)


@operator("mode(Tensor input, int dim) -> (Tensor, Tensor)")
def _mode(input: Tensor, dim: int) -> Any:
    return tuple(up.mode(input, axis=dim))


def _one_for_each_lane(input: Tensor, dim: int, *_: Any) -> Any:
    shape = (*input.shape[:dim], *input.shape[dim + 1 :])
    return input.new_empty(shape), input.new_empty(shape, dtype=torch.int64)


picks.differentiate(_topk)
for _op in (_kthvalue, _median, _mode):
    _op.fake(_one_for_each_lane)
    picks.differentiate(_op)


@operator("median_of_all(Tensor input) -> Tensor")
def _median_of_all(input: Tensor) -> Tensor:
    if not input.numel():
        return torch.full((), torch.nan, device=input.device).to(input.dtype)
    return _median.kernel(input.reshape(-1), 0)[0]


@_median_of_all.fake
def _(input: Tensor) -> Tensor:
    return input.new_empty(())


def _save_median(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], output)
    ctx.save_for_forward(inputs[0], output)


def _equal_to_median(ctx: Any) -> Tensor:
    """They share the gradient evenly."""
    input, middle = ctx.saved_tensors
    return (input == middle) | input.isnan()


def _median_backward(ctx: Any, grad: Tensor) -> Tensor:
    equal = _equal_to_median(ctx)
    return torch.where(equal, _shared(grad, equal), 0)


def _median_jvp(ctx: Any, tangent: Tensor) -> Tensor:
    equal = _equal_to_median(ctx)
    return _shared(torch.where(equal, tangent, 0).sum(), equal)


def _shared(total: Tensor, among: Tensor) -> Tensor:
    return (total.double() / among.sum()).to(total.dtype)  # float16 could not hold the count


_median_of_all.differentiate(_save_median, _median_backward, _median_jvp)


def _pays(work: str, input: Tensor, dim: int) -> bool:
    return pays_along(work, input, dim) and is_wide(input)


@route("topk", "topk.values")
def _(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, **out: Tensor
) -> Any:
    work = "topk" if k <= FEW else "topk of many"
    if not (_pays(work, input, dim) and 0 < k <= input.shape[dim] and can_write(input, **out)):
        return NotImplemented
    return _delivered(_topk.kernel(input, dim, k, largest, torch.int64), **out)


@route("kthvalue.values")
def _(input: Tensor, k: int, dim: int = -1, keepdim: bool = False, **out: Tensor) -> Any:
    if not (
        _pays("kthvalue", input, dim) and 0 < k <= input.shape[dim] and can_write(input, **out)
    ):
        return NotImplemented
    return _delivered(_kept(_kthvalue.kernel(input, dim, k), dim, keepdim), **out)


@route("median.dim_values")
def _(input: Tensor, dim: int, keepdim: bool = False, **out: Tensor) -> Any:
    if not (_pays("median", input, dim) and can_write(input, **out)):
        return NotImplemented
    return _delivered(_kept(_median.kernel(input, dim), dim, keepdim), **out)


@route("median")
def _(input: Tensor) -> Any:
    if not (pays("median of all", input) and is_wide(input)):
        return NotImplemented
    return _median_of_all.kernel(input)


@route("mode")
def _(input: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    if not pays_along("mode", input, dim):
        return NotImplemented
    return _kept(_mode.kernel(input, dim), dim, keepdim)


def _delivered(picked: Any, values: Tensor = None, indices: Tensor = None) -> Any:
    return picked if values is None else written_out("", picked, (values, indices))
