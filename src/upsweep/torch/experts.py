"""Routing for a mixture of experts: tokens go to their experts' rows, and the results come back.

The derivative of each operator here is made of the others, so derivatives of any order exist.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from upsweep.compose import experts as kernels
from upsweep.torch.arguments import as_int, as_size, check_tensors, given
from upsweep.torch.dtypes import FLOAT8S, FLOATS, INDEX_TYPES, as_bits
from upsweep.torch.library import Context, Gradients, operator, save

_Three: TypeAlias = tuple[Tensor, Tensor, Tensor]


class Permuted(NamedTuple):
    """The result of `moe_permute`.

    >>> ut.moe_permute(torch.ones(2, 4), torch.tensor([[2], [0]]), 3).offsets
    tensor([0, 1, 1, 2])
    """

    rows: Tensor
    offsets: Tensor
    slots: Tensor


def moe_permute(
    x: Tensor, experts: Tensor, num_experts: int, *, align: int = 1, capacity: int | None = None
) -> Permuted:
    """Copy each token to a row of each of its experts. It never waits for the device.

    `x` is (..., width), of any type. `experts` is (..., k), where a negative number drops that
    assignment. An expert keeps its first `capacity` assignments, in order of position.

    Expert `e` has `rows[offsets[e]:offsets[e + 1]]`, padded with zeros to a multiple of `align`.
    There are enough rows for any `experts` of that shape, and those left over are zeros. `slots`
    holds each assignment's row, or -1. It and `offsets` have the type of `experts`.

    >>> x, experts = torch.tensor([[1.0], [2.0], [3.0]]), torch.tensor([[1], [0], [1]])
    >>> rows, offsets, slots = ut.moe_permute(x, experts, 2)
    >>> rows.flatten(), offsets, slots.flatten()
    (tensor([2., 1., 3.]), tensor([0, 1, 3]), tensor([1, 0, 2]))
    """
    check_tensors("moe_permute", x=x, experts=experts)
    _check_indices("moe_permute", "experts", experts)
    if x.dim() < 2 or x.shape[:-1] != experts.shape[:-1]:
        raise ValueError(
            "moe_permute(): `x` must be (..., width) and `experts` (..., k), but they have shapes "
            f"{list(x.shape)} and {list(experts.shape)}"
        )
    num_experts, align = _positive(num_experts, "num_experts"), _positive(align, "align")
    return Permuted(*_permute(x, experts, num_experts, align, as_size(capacity, "capacity")))


def moe_unpermute(rows: Tensor, slots: Tensor, gates: Tensor | None = None) -> Tensor:
    """For each token, the sum of the `rows` that its `slots` name, each times its gate.

    A negative slot adds nothing. `gates` has the shape of `slots`, and any floating-point type.
    The result has the type of `rows`, but float32 for 8-bit floats, whose sums would saturate.
    For the gradient of `rows`, no two slots may name the same row.

    >>> rows, slots = torch.tensor([[10.0], [20.0], [40.0]]), torch.tensor([[0, 2], [1, -1]])
    >>> ut.moe_unpermute(rows, slots, torch.tensor([[0.5, 0.25], [1.0, 9.0]]))
    tensor([[15.],
            [20.]])
    """
    check_tensors("moe_unpermute", rows=rows, slots=slots, **given(gates=gates))
    _check_indices("moe_unpermute", "slots", slots)
    if rows.dim() != 2 or slots.dim() < 2:
        raise ValueError(
            "moe_unpermute(): `rows` must be (count, width) and `slots` (..., k), but they have "
            f"shapes {list(rows.shape)} and {list(slots.shape)}"
        )
    if rows.dtype is torch.float4_e2m1fn_x2:
        raise TypeError(f"moe_unpermute(): `rows` of {rows.dtype} cannot be added: unpack them")
    rows = rows.float() if rows.dtype in FLOAT8S else rows
    if gates is None:
        return _combine(rows, slots, None)
    if gates.shape != slots.shape:
        raise ValueError(
            f"moe_unpermute(): `gates` has shape {list(gates.shape)}, but `slots` has shape "
            f"{list(slots.shape)}"
        )
    if gates.dtype not in FLOATS or not (rows.is_floating_point() or rows.is_complex()):
        raise TypeError(
            "moe_unpermute(): `gates` must be floats of 16 to 64 bits, and `rows` then floats or "
            f"complex numbers, but they are {gates.dtype} and {rows.dtype}"
        )
    if not rows.is_complex():
        return _combine(rows, slots, gates)
    parts = _combine(torch.view_as_real(rows.resolve_conj()).flatten(1), slots, gates)
    return torch.view_as_complex(parts.unflatten(-1, (rows.shape[1], 2)))


def _check_indices(function: str, name: str, indices: Tensor) -> None:
    if indices.dtype not in INDEX_TYPES:
        raise TypeError(f"{function}(): `{name}` must be int32 or int64, not {indices.dtype}")


def _positive(value: int, name: str) -> int:
    if (value := as_int(value, name)) < 1:
        raise ValueError(f"moe_permute(): `{name}` must be at least 1, but is {value}")
    return value


def row_count(assignments: int, num_experts: int, align: int, capacity: int | None) -> int:
    """Enough rows, however the assignments fall."""
    least = torch.sym_min if isinstance(assignments, torch.SymInt) else min
    count: int = (assignments + least(num_experts, assignments) * (align - 1)) // align
    if capacity is not None:
        count = least(count, num_experts * ((capacity + align - 1) // align))
    return count * align


@operator(
    "moe_permute(Tensor x, Tensor experts, SymInt num_experts, SymInt align, SymInt? capacity)"
    " -> (Tensor, Tensor, Tensor)"
)
def _permute(
    x: Tensor, experts: Tensor, num_experts: int, align: int, capacity: int | None
) -> _Three:
    count = row_count(experts.numel(), num_experts, align, capacity)
    if count > torch.iinfo(experts.dtype).max:
        raise ValueError(f"moe_permute(): `experts` of {experts.dtype} cannot index {count} rows")
    rows, offsets, slots = _permuted(x, experts, num_experts, align, capacity)
    most = experts.numel() if capacity is None else min(capacity, experts.numel())
    kernels.permute(as_bits(x), experts, align, most, (as_bits(rows), offsets, slots))
    return rows, offsets, slots


@_permute.fake
def _permuted(
    x: Tensor, experts: Tensor, num_experts: int, align: int, capacity: int | None
) -> _Three:
    rows = x.new_empty(row_count(experts.numel(), num_experts, align, capacity), x.shape[-1])
    return rows, experts.new_empty(num_experts + 1), experts.new_empty(experts.shape)


@operator("moe_unpermute(Tensor rows, Tensor slots, Tensor? gates) -> Tensor")
def _combine(rows: Tensor, slots: Tensor, gates: Tensor | None) -> Tensor:
    if rows.dtype in FLOAT8S or rows.dtype is torch.complex32:  # as a gradient may be
        wide = rows.to(torch.complex64 if rows.is_complex() else torch.float32)
        return _combine.kernel(wide, slots, gates).to(rows.dtype)
    tokens = _combined(rows, slots, gates)
    kernels.combine(rows, slots, gates, tokens)
    return tokens


@_combine.fake
def _combined(rows: Tensor, slots: Tensor, _: object) -> Tensor:
    return rows.new_empty((*slots.shape[:-1], rows.shape[1]))


@operator("moe_spread(Tensor x, Tensor slots, Tensor? gates, SymInt count) -> Tensor")
def spread(x: Tensor, slots: Tensor, gates: Tensor | None, count: int) -> Tensor:
    """The transpose of `moe_unpermute`."""
    rows = x.new_empty(count, x.shape[-1])
    kernels.spread(as_bits(x), slots, gates, as_bits(rows))
    return rows


spread.fake(lambda x, slots, gates, count: x.new_empty(count, x.shape[-1]))


@operator("moe_dots(Tensor x, Tensor rows, Tensor slots, ScalarType dtype) -> Tensor")
def _dots(x: Tensor, rows: Tensor, slots: Tensor, dtype: torch.dtype) -> Tensor:
    """Each token's dot product with each of its rows."""
    dots = x.new_empty(slots.shape, dtype=dtype)
    kernels.dots(x, rows, slots, dots)
    return dots


_dots.fake(lambda x, rows, slots, dtype: x.new_empty(slots.shape, dtype=dtype))


def _save_permute(ctx: Context, inputs: object, output: _Three) -> None:
    ctx.count = output[0].shape[0]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # or the indices would get gradients of zeros
    save(ctx, output[2])


def _permute_backward(ctx: Context, grad: Tensor | None, *_: object) -> Gradients:
    return None if grad is None else _combine(grad, ctx.saved_tensors[0], None), *[None] * 4


_permute.differentiate(
    _save_permute,
    _permute_backward,
    lambda ctx, tangent, *_: (spread(tangent, ctx.saved_tensors[0], None, ctx.count), None, None),
)


def _save_factors(ctx: Context, inputs: tuple[Tensor, Tensor, Tensor], output: Tensor) -> None:
    """For `_combine` and `spread`. Only the gradient of the gates needs the first argument."""
    values, slots, gates = inputs[:3]
    ctx.counts = values.shape[0], output.shape[0]
    ctx.set_materialize_grads(False)  # a tangent of zeros would make NaN of an infinite factor
    ctx.save_for_backward(values if ctx.needs_input_grad[2:3] == (True,) else None, slots, gates)
    ctx.save_for_forward(values, slots, gates)


def _product_rule(
    product: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor, *tangents: Tensor | None
) -> Tensor:
    of_a, of_b = tangents
    terms = [] if of_a is None else [product(of_a, b)]
    terms += [] if of_b is None else [product(a, of_b)]
    return sum(terms[1:], terms[0])


def _combine_backward(ctx: Context, grad: Tensor | None) -> Gradients:
    if grad is None:
        return (None,) * 3
    rows, slots, gates = ctx.saved_tensors
    of_rows = spread(grad, slots, gates, ctx.counts[0]) if ctx.needs_input_grad[0] else None
    return of_rows, None, None if rows is None else _dots(grad, rows, slots, gates.dtype)


def _combine_tangent(ctx: Context, of_rows: Tensor, _: None, of_gates: Tensor) -> Tensor:
    rows, slots, gates = ctx.saved_tensors
    return _product_rule(lambda a, b: _combine(a, slots, b), rows, gates, of_rows, of_gates)


def _spread_backward(ctx: Context, grad: Tensor | None) -> Gradients:
    if grad is None:
        return (None,) * 4
    x, slots, gates = ctx.saved_tensors
    of_x = _combine(grad, slots, gates) if ctx.needs_input_grad[0] else None
    return of_x, None, None if x is None else _dots(x, grad, slots, gates.dtype), None


def _spread_tangent(ctx: Context, of_x: Tensor, _: None, of_gates: Tensor, _count: None) -> Tensor:
    (x, slots, gates), count = ctx.saved_tensors, ctx.counts[1]
    return _product_rule(lambda a, b: spread(a, slots, b, count), x, gates, of_x, of_gates)


_combine.differentiate(_save_factors, _combine_backward, _combine_tangent)
spread.differentiate(_save_factors, _spread_backward, _spread_tangent)


def _save_dots(ctx: Context, inputs: tuple[*_Three, torch.dtype], output: Tensor) -> None:
    ctx.dtype = inputs[3]
    ctx.set_materialize_grads(False)
    save(ctx, *inputs[:3])


def _dots_backward(ctx: Context, grad: Tensor | None) -> Gradients:
    if grad is None:
        return (None,) * 4
    (x, rows, slots), (to_x, to_rows) = ctx.saved_tensors, ctx.needs_input_grad[:2]
    of_rows = spread(x, slots, grad, rows.shape[0]) if to_rows else None
    return _combine(rows, slots, grad) if to_x else None, of_rows, None, None


def _dots_tangent(ctx: Context, of_x: Tensor, of_rows: Tensor, *_: None) -> Tensor:
    x, rows, slots = ctx.saved_tensors
    return _product_rule(lambda a, b: _dots(a, b, slots, ctx.dtype), x, rows, of_x, of_rows)


_dots.differentiate(_save_dots, _dots_backward, _dots_tangent)
