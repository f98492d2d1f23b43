"""Conversions between scalar types."""

from upsweep.expr.builder import Parts, Scalar
from upsweep.expr.items import fields_of
from upsweep.expr.lowering import times
from upsweep.ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, HALVES, UINT32, DType


def check_convertible(source: DType, target: DType) -> None:
    fields_of(target)
    if source.kind == "c" and target.kind not in "cb":
        raise TypeError(f"converting {source} to {target} would lose a part: take v.real or abs(v)")


def convert(value: Parts, source: DType, target: DType) -> Parts:
    """`value.astype(target)`."""
    if source == target:
        return value
    first, field = value[0], fields_of(target)[0]
    if target.kind == "c":
        parts = value if source.kind == "c" else (first, first.builder.literal(0, field))
        return tuple(_convert_real(part, field) for part in parts)
    if source.kind == "c":
        return (first.cast(BOOL) | value[1].cast(BOOL),)
    if source.kind == target.kind in "mM":
        return (times.change_unit(first, source, target),)
    if target.kind in "mM" and source in FLOATS:
        return (times.from_float(_convert_real(first, FLOAT64)),)
    return (_convert_real(first, field),)


def _convert_real(a: Scalar, target: DType) -> Scalar:
    if a.dtype in HALVES:
        a = a.cast(FLOAT32)
    if target in HALVES:
        is_exact = a.dtype == FLOAT32 or a.dtype.itemsize <= 2
        a = a.cast(FLOAT32) if is_exact else _round_to_odd(a.cast(FLOAT64))
    return a.cast(target)


def _round_to_odd(wide: Scalar) -> Scalar:
    """A float32 whose last bit remembers any loss, so that rounding it again rounds only once."""
    narrow = wide.cast(FLOAT32)
    back = narrow.cast(FLOAT64)
    truncated = narrow.bitcast(UINT32) - (abs(back) > abs(wide)).cast(UINT32)
    return (truncated | ((back < wide) | (back > wide)).cast(UINT32)).bitcast(FLOAT32)
