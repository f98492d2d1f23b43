"""A linear recurrence whose state may lie beyond the range of its type.

A derivative of `cumprod` is the product of what comes before an item and what comes after it.
Either may overflow or vanish where their product does neither.
"""

from typing import Any

import torch

import upsweep as up
from upsweep.torch import exponents
from upsweep.torch.exponents import Number, Pair
from upsweep.torch.library import Tensor, operator
from upsweep.torch.recurrence import delayed

Step = tuple[Pair, Pair]


@operator("ldexp(Tensor mantissas, Tensor shifts) -> Tensor")
def ldexp(mantissas: Tensor, shifts: Tensor) -> Tensor:
    """`torch.ldexp` forms `2**shifts` first, which overflows."""
    return up.transform(exponents.join, (mantissas, shifts))


def _save_shifts(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.save_for_forward(inputs[1])


ldexp.fake(lambda mantissas, shifts: mantissas.new_empty(mantissas.shape))
ldexp.differentiate(
    _save_shifts,
    lambda ctx, grad: (ldexp(grad, *ctx.saved_tensors), None),
    lambda ctx, tangent, _: ldexp(tangent, *ctx.saved_tensors),
)


@operator(
    "wide_recurrence(Tensor a, Tensor b, Tensor shifts, int dim, bool reverse) -> (Tensor, Tensor)"
)
def wide_recurrence(
    a: Tensor, b: Tensor, shifts: Tensor, dim: int, reverse: bool
) -> tuple[Tensor, Tensor]:
    """The mantissas and exponents of `h[t] = a[t] * h[t - 1] + b[t] * 2**shifts[t]`."""
    states: tuple[Tensor, Tensor] = _states_like(a, b)
    steps, out = up.views.map(_step, a, b, shifts), up.views.map_output(_state, states)
    up.scan(steps, _composed, reverse=reverse, axis=dim, out=out)
    return states


@wide_recurrence.fake
def _states_like(a: Tensor, b: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return b.new_empty(b.shape), b.new_empty(b.shape, dtype=torch.int64)


def _step(a: Number, b: Number, shift: int) -> Step:
    return exponents.split(a), exponents.split(b, shift)


def _composed(first: Step, then: Step) -> Step:
    return exponents.multiply(then[0], first[0]), exponents.multiply_add(then[0], first[1], then[1])


def _state(step: Step) -> Pair:
    return step[1]


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor, int, bool], output: Tensor) -> None:
    a, _, shifts, ctx.dim, ctx.reverse = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(a, shifts, *output)
    ctx.save_for_forward(a, shifts, *output)


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, ...]:
    (a, shifts, *states), dim, reverse = ctx.saved_tensors, ctx.dim, ctx.reverse
    factors = delayed(a.conj(), None, dim, not reverse)
    adjoint, scale = wide_recurrence(factors, grad, -states[1], dim, not reverse)
    before, before_scale = (delayed(part, None, dim, reverse) for part in states)
    of_a = ldexp(adjoint * before.conj(), scale + before_scale)
    return of_a, ldexp(adjoint, scale + shifts), None, None, None


def _tangent(ctx: Any, of_a: Tensor, of_b: Tensor, *_: None) -> tuple[Tensor, None]:
    (a, shifts, *states), dim, reverse = ctx.saved_tensors, ctx.dim, ctx.reverse
    before, before_scale = (delayed(part, None, dim, reverse) for part in states)
    drives = (of_a * before, before_scale), (of_b, shifts)
    responses = (wide_recurrence(a, *drive, dim, reverse) for drive in drives)
    return sum(ldexp(part, scale - states[1]) for part, scale in responses), None


wide_recurrence.differentiate(_save, _backward, _tangent)
