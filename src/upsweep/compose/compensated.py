"""Sums of float64 that carry their rounding errors, so that a long chain of them stays accurate.

An item gains one more field for each such sum. The errors are found by Knuth's TwoSum.
"""

from collections.abc import Callable

import numpy as np

from upsweep.expr import lambdas
from upsweep.expr.lambdas import flat, fused
from upsweep.expr.values import Traced
from upsweep.ir.access import View
from upsweep.ir.code import Function
from upsweep.ir.dtypes import FLOAT64


def compensated(
    values: View, operator: Function, identity: View | None, sums: tuple[int, ...]
) -> tuple[View, Function, View | None]:
    """`sums` are the fields that the operator only adds."""
    if not sums:
        return values, operator, identity
    values = fused(_with_no_errors, values, sums)
    operator = lambdas.operator(_add_with_errors, values.form.fields, operator, sums)
    return values, operator, identity and fused(_with_no_errors, identity, sums)


def corrected(columns: list[View], sums: tuple[int, ...]) -> list[View]:
    """The plain fields, given a view of each field of the totals."""
    plain = columns[: len(columns) - len(sums)]
    for field, errors in zip(sums, columns[len(plain) :], strict=True):
        plain[field] = fused(_corrected, plain[field], errors)
    return plain


def _with_no_errors(item: object, sums: tuple[int, ...]) -> object:
    return flat(item, *(FLOAT64.type(0) for _ in sums))


def _add_with_errors(
    left: tuple[Traced, ...],
    right: tuple[Traced, ...],
    op: Callable[..., object],
    sums: tuple[int, ...],
) -> object:
    count = len(left) - len(sums)
    total, errors = flat(op(left[:count], right[:count])), []
    for place, field in enumerate(sums, count):
        added = total[field] - left[field]
        lost = (left[field] - (total[field] - added)) + (right[field] - added)
        errors.append(left[place] + (right[place] + lost))
    return flat(total, *errors)


def _corrected(total: Traced, error: Traced) -> object:
    """An infinite total has a NaN as its error, and adding 0.0 would lose the sign of -0.0."""
    return np.where(abs(error) > 0, total + error, total)
