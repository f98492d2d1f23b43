"""Comparisons and conversions of traced values in which no integer rounds and no time wraps."""

from functools import cache

import numpy as np

from upsweep.expr import rules
from upsweep.expr.lowering import exact
from upsweep.expr.promotion import common_type
from upsweep.expr.values import Traced, apply, classify, node_of
from upsweep.interop.exact import typed_scalar
from upsweep.ir.dtypes import INT8, INTEGERS, DType


def nearest(value: Traced, dtype: DType) -> tuple[Traced, Traced]:
    """The value as `dtype`, and -1, 0 or 1 as the value is below, at or above that."""
    tape = value.tape
    near, excess = _nearest_rules(value.dtype, dtype)
    return (
        Traced(tape, tape.add(near, value.node), dtype),
        Traced(tape, tape.add(excess, value.node), INT8),
    )


@cache
def _nearest_rules(source: DType, target: DType) -> tuple[rules.Rule, rules.Rule]:
    return (
        rules.Rule(target, lambda value: exact.nearest(value, source, target)[0]),
        rules.Rule(INT8, lambda value: exact.nearest(value, source, target)[1:]),
    )


def compare(ufunc: np.ufunc, a: Traced, other: object) -> Traced:
    """`ufunc(a, other)`, but an integer meets a float as it does in Python, unrounded."""
    b, kind = classify(a.tape, other)
    if (a.dtype in INTEGERS) == (kind is int or kind in INTEGERS):
        return apply(a.tape, ufunc, (a, b))[0]
    if isinstance(kind, type):
        is_long = kind is int and b.bit_length() > 63 and float(b) == b
        b = np.float64(b) if is_long else typed_scalar(b)
    if {a.dtype.kind, b.dtype.kind} & {"m", "M"}:
        return apply(a.tape, ufunc, (a, b))[0]
    rule = rules.comparison(ufunc, a.dtype, b.dtype, common_type((a.dtype, b.dtype)))
    return Traced(a.tape, a.tape.add(rule, a.node, node_of(a.tape, b, b.dtype)), rule.dtype)
