"""Gathers and scatters by one index tensor: the parts of indexing, embeddings and their gradients.

The derivative of each operator here is made of the others, so derivatives of any order exist.
`negatives` says what a negative index does: "wrap", "refuse", or "skip", which reads as zero.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

import upsweep as up
from upsweep.compose.transposes import dot_picked_rows
from upsweep.torch.dtypes import as_bits
from upsweep.torch.library import Context, Gradients, Traced, operator, save


def widened(value: Traced) -> Traced:
    """In a traced function: a 16-bit float as float32, so that a sum is rounded once."""
    is_half = value.dtype.itemsize == 2 and value.dtype.kind not in "iu"
    return up.cast(value, np.float32) if is_half else value


def unwrapped(index: Tensor, length: int) -> up.views.View:
    """Unsigned, so that a negative index is out of bounds rather than counted from the end."""
    if index.dtype == torch.int32 and length <= 2**31:
        return up.views.map(lambda i: up.cast(i, np.uint32), index)
    return up.views.map(lambda i: up.cast(i, np.uint64), index)


@contextmanager
def reporting(index: Tensor, dim: int, length: int, negatives: str) -> Iterator[None]:
    """On the CPU, gives the error for a bad index PyTorch's wording."""
    try:
        yield
    except IndexError:
        lowest = -length if negatives == "wrap" else 0
        is_bad = (index >= length) | ((index < lowest) & (negatives != "skip"))
        if index.is_cuda or not is_bad.any():
            raise
        raise IndexError(
            f"index {int(index[is_bad][0])} is out of bounds for dimension {dim} with size {length}"
        ) from None


def _is_wanted(index: Traced) -> object:
    return index >= 0


def _index_axes_first(x: Tensor, dim: int, index: Tensor) -> Tensor:
    axes = range(index.dim())
    return x.movedim([dim + axis for axis in axes], list(axes)) if dim else x


def _taken_shape(x: Tensor, dim: int, index: Tensor) -> tuple[int, ...]:
    return *x.shape[:dim], *index.shape, *x.shape[dim + 1 :]


@operator("take(Tensor x, int dim, Tensor index, str negatives) -> Tensor")
def take(x: Tensor, dim: int, index: Tensor, negatives: str) -> Tensor:
    """`x[:, ..., index]`."""
    length = x.shape[dim]
    picks = unwrapped(index, length) if negatives == "refuse" else index
    where = _is_wanted if negatives == "skip" else None
    with reporting(index, dim, length, negatives):
        if not dim:
            return up.gather(x, picks, where=where)
        result = x.new_empty(_taken_shape(x, dim, index))
        up.gather(x.movedim(dim, 0), picks, where=where, out=_index_axes_first(result, dim, index))
        return result


def _save_take(ctx: Context, inputs: tuple[Tensor, int, Tensor, str], output: Tensor) -> None:
    x, ctx.dim, index, ctx.negatives = inputs
    ctx.length = x.shape[ctx.dim]
    save(ctx, index)


def _take_backward(ctx: Context, grad: Tensor) -> Gradients:
    return _untake(grad, ctx.dim, ctx.saved_tensors[0], ctx.negatives, ctx.length), None, None, None


take.fake(lambda x, dim, index, _: x.new_empty(_taken_shape(x, dim, index)))
take.differentiate(
    _save_take,
    _take_backward,
    lambda ctx, tangent, *_: take(tangent, ctx.dim, ctx.saved_tensors[0], ctx.negatives),
)

_Put: TypeAlias = tuple[int, Tensor, Tensor, bool, str]
_PUT = "int dim, Tensor index, Tensor values, bool accumulate, str negatives"


def _scatter(x: Tensor, init: Tensor | int | None, *arguments: *_Put) -> None:
    """`put_`, after `x` has been set to any `init`."""
    dim, index, values, accumulate, negatives = arguments
    if init is not None and (dim or not x.is_contiguous()):  # we would copy against the grain
        x, init = x.copy_(init) if isinstance(init, Tensor) else x.fill_(init), None
    if not accumulate:
        x, values = as_bits(x), as_bits(values)
        init = as_bits(init) if isinstance(init, Tensor) else init
    length = x.shape[dim]
    with reporting(index, dim, length, negatives):
        up.scatter(
            x.movedim(dim, 0) if dim else x,
            unwrapped(index, length) if negatives == "refuse" else index,
            _index_axes_first(values, dim, index),
            op=up.add if accumulate else None,
            where=_is_wanted if negatives == "skip" else None,
            init=init,
        )


@operator("untake(Tensor taken, int dim, Tensor index, str negatives, SymInt length) -> Tensor")
def _untake(taken: Tensor, dim: int, index: Tensor, negatives: str, length: int) -> Tensor:
    """The transpose of `take`: adds the rows to zeros."""
    result = _untaken(taken, dim, index, negatives, length)
    _scatter(result, 0, dim, index, taken, True, negatives)
    return result


@_untake.fake
def _untaken(taken: Tensor, dim: int, index: Tensor, _: str, length: int) -> Tensor:
    return taken.new_empty((*taken.shape[:dim], length, *taken.shape[dim + index.dim() :]))


def _save_untake(
    ctx: Context, inputs: tuple[Tensor, int, Tensor, str, int], output: Tensor
) -> None:
    _taken, ctx.dim, index, ctx.negatives, ctx.length = inputs
    save(ctx, index)


_untake.differentiate(
    _save_untake,
    lambda ctx, grad: (take(grad, ctx.dim, ctx.saved_tensors[0], ctx.negatives), *[None] * 4),
    lambda ctx, tangent, *_: _take_backward(ctx, tangent)[0],
)


@operator(f"put_(Tensor(a!) x, {_PUT}) -> ()")
def put_(x: Tensor, *arguments: *_Put) -> None:
    """`x[:, ..., index] = values`, or `+=`. The values have the whole shape of the left side."""
    _scatter(x, None, *arguments)


@operator(f"put(Tensor x, {_PUT}) -> Tensor")
def put(x: Tensor, *arguments: *_Put) -> Tensor:
    result = x.new_empty(x.shape) if x.is_contiguous() else torch.empty_like(x)  # far quicker
    _scatter(result, x, *arguments)
    return result


put.fake(lambda x, *_: torch.empty_like(x))


def _save_put(ctx: Context, inputs: tuple[Tensor, *_Put], output: Tensor) -> None:
    _, ctx.dim, index, _, ctx.accumulate, ctx.negatives = inputs
    save(ctx, index)


def _put_backward(ctx: Context, grad: Tensor) -> Gradients:
    """As in PyTorch, a value that a later one overwrote still gets the gradient of its place."""
    (index,), of_x, of_values = ctx.saved_tensors, grad, None
    if ctx.needs_input_grad[0] and not ctx.accumulate:
        zeros = grad.new_zeros(()).expand(_taken_shape(grad, ctx.dim, index))
        of_x = put(grad, ctx.dim, index, zeros, False, ctx.negatives)
    if ctx.needs_input_grad[3]:
        of_values = take(grad, ctx.dim, index, ctx.negatives)
    return of_x, None, None, of_values, None, None


def _put_tangent(
    ctx: Context, x: Tensor, _dim: None, _index: None, values: Tensor, *_: None
) -> Tensor:
    return put(x, ctx.dim, ctx.saved_tensors[0], values, ctx.accumulate, ctx.negatives)


put.differentiate(_save_put, _put_backward, _put_tangent)


def weighted(value: Traced, weight: Traced) -> object:
    return widened(value) * widened(weight)


def without_padding(indices: Tensor, padding: int) -> Tensor:
    """With -1 for the padding row, if `padding` is not negative."""
    return indices if padding < 0 else indices.masked_fill(indices == padding, -1)


def skipping(places: Tensor, picks: Tensor | None, padding: int) -> Tensor:
    """With -1 for each entry that `add_rows` skips."""
    places = without_padding(places, padding)
    return places if picks is None else torch.where(picks < 0, -1, places)


def _is_added(place: Traced, pick: Traced, padding: Traced) -> object:
    return (place >= 0) & (pick >= 0) & (place != padding)


@operator(
    "add_rows(Tensor rows, Tensor? picks, Tensor? weights, Tensor places, SymInt size, "
    "SymInt padding) -> Tensor"
)
def add_rows(
    rows: Tensor,
    picks: Tensor | None,
    weights: Tensor | None,
    places: Tensor,
    size: int,
    padding: int,
) -> Tensor:
    """`result[places[i]] += weights[i] * rows[picks[i]]` on `size` rows of zeros.

    `rows` is 2-d and the rest are 1-d. Entry i is skipped if its pick or its place is negative, or
    if its place is `padding`.
    """
    if not rows.numel() or not size:
        return rows.new_zeros(size, rows.shape[1])
    values: Tensor | up.views.View = rows if 0 in rows.stride() else rows.contiguous()
    if picks is not None:
        values = up.views.gather(values, picks)
    if weights is not None:
        values = up.views.map(weighted, values, weights[:, None])
    is_added = up.views.map(_is_added, places, 0 if picks is None else picks, padding)
    result = rows.new_empty(size, rows.shape[1])
    return up.scatter(result, places, values, op=up.add, where=is_added, init=0)


def _save_add_rows(
    ctx: Context, inputs: tuple[Tensor, Tensor, Tensor, Tensor, int, int], output: Tensor
) -> None:
    rows, picks, weights, places, ctx.size, ctx.padding = inputs
    ctx.count = rows.shape[0]
    ctx.save_for_backward(rows if ctx.needs_input_grad[2] else None, picks, weights, places)
    ctx.save_for_forward(rows, picks, weights, places)


def _add_rows_backward(ctx: Context, grad: Tensor) -> Gradients:
    rows, picks, weights, places = ctx.saved_tensors
    places = skipping(places, picks, ctx.padding)
    if picks is None:
        picks = torch.arange(places.shape[0], device=places.device)
    picks, of_rows, of_weights = picks.masked_fill(places < 0, -1), None, None
    if ctx.needs_input_grad[0]:
        of_rows = add_rows(grad, places, weights, picks, ctx.count, -1)
    if ctx.needs_input_grad[2]:
        of_weights = dot_rows(grad, places, rows, picks).to(weights.dtype)
    return of_rows, None, of_weights, None, None, None


def _add_rows_tangent(
    ctx: Context, of_rows: Tensor, _picks: None, of_weights: Tensor, *_: None
) -> Tensor:
    rows, picks, weights, places = ctx.saved_tensors
    tangent = add_rows(of_rows, picks, weights, places, ctx.size, ctx.padding)
    if weights is None:
        return tangent
    return tangent + add_rows(rows, picks, of_weights, places, ctx.size, ctx.padding)


add_rows.fake(lambda rows, picks, weights, places, size, _: rows.new_empty(size, rows.shape[1]))
add_rows.differentiate(_save_add_rows, _add_rows_backward, _add_rows_tangent)


@operator("dot_rows(Tensor a, Tensor a_picks, Tensor b, Tensor b_picks) -> Tensor")
def dot_rows(a: Tensor, a_picks: Tensor, b: Tensor, b_picks: Tensor) -> Tensor:
    """`a[a_picks[i]] @ b[b_picks[i]]` for real rows, or 0 if a pick is negative."""
    dots = a.new_empty(a_picks.shape)
    dot_picked_rows(a, a_picks, b, b_picks, dots)
    return dots


dot_rows.fake(lambda a, a_picks, *_: a.new_empty(a_picks.shape))


def _dot_rows_backward(ctx: Context, grad: Tensor) -> Gradients:
    a, a_picks, b, b_picks = ctx.saved_tensors
    to_a, _, to_b = ctx.needs_input_grad[:3]
    of_a = add_rows(b, b_picks, grad, a_picks, a.shape[0], -1) if to_a else None
    of_b = add_rows(a, a_picks, grad, b_picks, b.shape[0], -1) if to_b else None
    return of_a, None, of_b, None


dot_rows.differentiate(
    lambda ctx, inputs, output: ctx.save_for_backward(*inputs), _dot_rows_backward
)
