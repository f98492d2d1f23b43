"""Conversions that tell whether, and which way, they changed a value."""

from functools import cache

import ml_dtypes
import numpy as np

from upsweep.expr.builder import Parts, Scalar
from upsweep.expr.lowering import times
from upsweep.expr.lowering.casts import convert
from upsweep.ir.dtypes import FLOAT64, INT8, INTEGERS, DType


@cache
def may_change(source: DType, target: DType) -> bool:
    """Whether `target` lacks some value of `source`, other than by rounding a float to a float."""
    if source == target or "b" in (source.kind, target.kind):
        return False
    if source.kind in "mM" or target.kind in "mM":
        return source.kind == target.kind
    if source in INTEGERS and target not in INTEGERS:
        return bool(np.iinfo(source).max > 2 ** (ml_dtypes.finfo(target).nmant + 1))
    return target in INTEGERS and not (source in INTEGERS and np.can_cast(source, target))


def nearest(value: Parts, source: DType, target: DType) -> tuple[Parts, Scalar]:
    """A `target` with no other between it and the value, and the sign of the value's excess.

    So the pair compares with any `(target, 0)` just as the value itself would.
    """
    a = value[0]
    if not may_change(source, target):
        return convert(value, source, target), a.builder.literal(0, INT8)
    if source.kind in "mM":
        count, below, above = times.nearest(a, source, target)
        near: Parts = (count,)
    elif source in INTEGERS and target in INTEGERS:
        ours, theirs = np.iinfo(source), np.iinfo(target)
        low, high = max(ours.min, theirs.min), min(ours.max, theirs.max)
        below, above = a < low, a > high
        near = (below.select(low, above.select(high, a)).cast(target),)
    elif source in INTEGERS:
        near = convert(value, source, target)
        below, above = _integer_beside_float(a, near[0])
    else:
        near = convert(value, source, target)
        above, below = _integer_beside_float(near[0], a)
    return near, above.cast(INT8) - below.cast(INT8)


def _integer_beside_float(whole: Scalar, real: Scalar) -> tuple[Scalar, Scalar]:
    """Whether the integer is the less, and whether it is the greater. NaN is above them all."""
    (real,) = convert((real,), real.dtype, FLOAT64)
    cut = real.cast(whole.dtype)
    back, tied = cut.cast(FLOAT64), cut.equals(whole)
    beyond = ~(real < float(np.iinfo(whole.dtype).max + 1))
    less = beyond | (whole < cut) | (tied & (back < real))
    return less, ~beyond & ((whole > cut) | (tied & (back > real)))
