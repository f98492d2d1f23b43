"""Order statistics and the mode. Ties fall as in the stable sort."""

from typing import overload

import numpy as np
import torch
from torch import Tensor

import upsweep as up
from upsweep.torch.arguments import as_int, check_ordering
from upsweep.torch.crossovers import Case, case_along, is_served, is_wide
from upsweep.torch.library import Context, Gradients, Operator, Pair, Traced, operator, save
from upsweep.torch.outputs import OutPair, can_write, refuse_overlap, written_pair
from upsweep.torch.routing import route
from upsweep.torch.values_indices import along, differentiate_values

_FEW = 16  # items, above which a `topk` is of "many"


def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    index_dtype: torch.dtype | None = None,
    out: OutPair = None,
) -> torch.return_types.topk:
    """`torch.topk`. The result is always sorted, and of equal items the earliest come first.

    >>> ut.topk(torch.tensor([5, 7, 5, 7, 6]), 3).indices
    tensor([1, 3, 4])
    """
    dim, index_dtype = check_ordering("topk", input, dim, index_dtype)
    k = as_int(k, "k")
    if not 0 <= k <= _length(input, dim):
        raise RuntimeError(f"topk(): selected index k out of range: {k} of {_length(input, dim)}")
    results = along(_topk, input, dim, k if input.dim() else 1, largest, index_dtype)
    return torch.return_types.topk(written_pair("topk", results, out))


def kthvalue(
    input: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, out: OutPair = None
) -> torch.return_types.kthvalue:
    """`torch.kthvalue`: the k-th smallest item, counted from 1.

    >>> ut.kthvalue(torch.tensor([5, 7, 5, 7, 6]), 3).values
    tensor(6)
    """
    dim, k = _reduced_dim("kthvalue", input, dim), as_int(k, "k")
    if not 1 <= k <= _length(input, dim):
        raise RuntimeError(f"kthvalue(): selected number k out of range for dimension {dim}: {k}")
    if isinstance(out, tuple | list) and out:
        refuse_overlap("kthvalue", out[0], input)
    results = _with_dim(along(_kthvalue, input, dim, k), dim, keepdim and input.dim() > 0)
    return torch.return_types.kthvalue(written_pair("kthvalue", results, out))


@overload
def median(input: Tensor, dim: None = None) -> Tensor: ...
@overload
def median(
    input: Tensor, dim: int, keepdim: bool = False, *, out: OutPair = None
) -> torch.return_types.median: ...
def median(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: OutPair = None
) -> Tensor | torch.return_types.median:
    """`torch.median`: the lower of two middle items, and NaN if there is one.

    >>> ut.median(torch.tensor([4.0, 1.0, 3.0, 2.0]))
    tensor(2.)
    """
    if dim is not None:
        return torch.return_types.median(_reduced(_median, input, dim, keepdim, out))
    if keepdim or out is not None:
        raise TypeError("median(): `keepdim` and `out` need `dim`")
    check_ordering("median", input, 0)
    return _median_of_all(input)


def mode(
    input: Tensor, dim: int = -1, keepdim: bool = False, *, out: OutPair = None
) -> torch.return_types.mode:
    """`torch.mode`: the smallest of the most frequent values, and its last position.

    >>> tuple(ut.mode(torch.tensor([9, 4, 9, 4, 7])))
    (tensor(4), tensor(3))
    """
    return torch.return_types.mode(_reduced(_mode, input, dim, keepdim, out))


def _length(input: Tensor, dim: int) -> int:
    return input.shape[dim] if input.dim() else 1


def _reduced_dim(function: str, input: Tensor, dim: int) -> int:
    reduced, _ = check_ordering(function, input, dim)
    if _length(input, reduced) == 0:
        raise IndexError(f"{function}(): Expected reduction dim {reduced} to have non-zero size.")
    return reduced


def _reduced(
    op: Operator[Pair, Tensor, int], input: Tensor, dim: int, keepdim: bool, out: OutPair
) -> Pair:
    dim = _reduced_dim(op.name, input, dim)
    results = _with_dim(along(op, input, dim), dim, keepdim and input.dim() > 0)
    return written_pair(op.name, results, out)


def _with_dim(results: Pair, dim: int, keepdim: bool) -> Pair:
    values, indices = results
    return (values.unsqueeze(dim), indices.unsqueeze(dim)) if keepdim else (values, indices)


@operator(
    "topk(Tensor input, int dim, SymInt k, bool largest, ScalarType index) -> (Tensor, Tensor)"
)
def _topk(input: Tensor, dim: int, k: int, largest: bool, index: torch.dtype) -> Pair:
    return up.topk(input, k, largest=largest, axis=dim, dtype=index)


@_topk.fake
def _(input: Tensor, dim: int, k: int, largest: bool, index: torch.dtype) -> Pair:
    shape = (*input.shape[:dim], k, *input.shape[dim + 1 :])
    return input.new_empty(shape), input.new_empty(shape, dtype=index)


@operator("kthvalue(Tensor input, int dim, SymInt k) -> (Tensor, Tensor)")
def _kthvalue(input: Tensor, dim: int, k: int) -> Pair:
    return up.kth(input, k - 1, axis=dim)


@operator("median(Tensor input, int dim) -> (Tensor, Tensor)")
def _median(input: Tensor, dim: int) -> Pair:
    length = input.shape[dim]
    values, indices = up.kth(input, (length - 1) // 2, axis=dim)
    if not input.is_floating_point():
        return values, indices
    first_nan = up.find(input, np.isnan, axis=dim)
    return up.transform(_nan_if_any, values, indices, first_nan, length, out=(values, indices))


def _nan_if_any(value: Traced, index: Traced, first_nan: Traced, length: Traced) -> object:
    has_nan = first_nan < length
    return np.where(has_nan, np.nan, value), np.where(has_nan, first_nan, index)


@operator("mode(Tensor input, int dim) -> (Tensor, Tensor)")
def _mode(input: Tensor, dim: int) -> Pair:
    return up.mode(input, axis=dim)


@_kthvalue.fake
@_median.fake
@_mode.fake
def _(input: Tensor, dim: int, *_: object) -> Pair:
    shape = (*input.shape[:dim], *input.shape[dim + 1 :])
    return input.new_empty(shape), input.new_empty(shape, dtype=torch.int64)


differentiate_values(_topk)
differentiate_values(_kthvalue)
differentiate_values(_median)
differentiate_values(_mode)


@operator("median_of_all(Tensor input) -> Tensor")
def _median_of_all(input: Tensor) -> Tensor:
    if not input.numel():
        return torch.full((), torch.nan, device=input.device).to(input.dtype)
    return _median.kernel(input.reshape(-1), 0)[0]


def _equal_to_median(ctx: Context) -> Tensor:
    """These items share the gradient evenly."""
    input, middle = ctx.saved_tensors
    return (input == middle) | input.isnan()


def _median_backward(ctx: Context, grad: Tensor) -> Gradients:
    equal = _equal_to_median(ctx)
    return (torch.where(equal, _shared(grad, equal), 0),)


def _median_jvp(ctx: Context, tangent: Tensor) -> Tensor:
    equal = _equal_to_median(ctx)
    return _shared(torch.where(equal, tangent, 0).sum(), equal)


def _shared(total: Tensor, among: Tensor) -> Tensor:
    return (total.double() / among.sum()).to(total.dtype)  # float16 could not hold the count


_median_of_all.fake(lambda input: input.new_empty(()))
_median_of_all.differentiate(
    lambda ctx, inputs, output: save(ctx, *inputs, output), _median_backward, _median_jvp
)


def _case_of_kth(input: Tensor, k: int, dim: int = -1, *_: object, **__: object) -> Case:
    return case_along(input, dim)


def _case_of_top(input: Tensor, k: int, dim: int = -1, *_: object, **__: object) -> Case:
    kind, size = case_along(input, dim)
    return kind if k <= _FEW else f"many of {kind}", size


@route("topk", out="topk.values", work="topk", classify=_case_of_top)
def _(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, **out: Tensor
) -> object:
    if not (is_wide(input) and can_write(input, **out) and 0 < k <= input.shape[dim]):
        return NotImplemented
    results = _topk.kernel(input, dim, k, largest, torch.int64)
    return written_pair("topk", results, (out["values"], out["indices"])) if out else results


@route("kthvalue", work="kthvalue", classify=_case_of_kth)
def _(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> object:
    if not (is_wide(input) and 0 < k <= input.shape[dim]):
        return NotImplemented
    return _with_dim(_kthvalue.kernel(input, dim, k), dim, keepdim)


@route("median.dim", work="median", classify=case_along)
def _(input: Tensor, dim: int, keepdim: bool = False) -> object:
    return _with_dim(_median.kernel(input, dim), dim, keepdim) if is_wide(input) else NotImplemented


@route("median", work="median of all")
def _(input: Tensor) -> object:
    return _median_of_all.kernel(input) if is_wide(input) else NotImplemented


@route("mode", work="mode", classify=case_along)
def _(input: Tensor, dim: int = -1, keepdim: bool = False) -> object:
    return _with_dim(_mode.kernel(input, dim), dim, keepdim) if is_served(input) else NotImplemented
