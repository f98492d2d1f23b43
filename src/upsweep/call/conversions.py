"""Conversions inside a kernel, for which a value that would change is an error in the data."""

from functools import cache

from upsweep.call.errors import ErrorChecks
from upsweep.expr.exact import nearest
from upsweep.expr.items import ItemType, RecordType, leaves_of
from upsweep.expr.lowering.exact import may_change
from upsweep.expr.templates import Template, cast_function, check, template
from upsweep.expr.values import Traced
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT64, INTEGERS, UINT64, DType

DOES_NOT_FIT = "`%s` has dtype {dtype}, which cannot hold {item}: widen it, or use `up.cast`"


@cache
def at_risk(source: ItemType, target: ItemType, rounding: bool = False) -> tuple[bool, ...]:
    """Which scalars of an item must be checked. With `rounding`, none that becomes a float."""
    return tuple(
        may_change(old, new) and (not rounding or new.kind in "iumM")
        for old, new in zip(leaves_of(source), leaves_of(target), strict=True)
    )


def exact_cast(
    call: ErrorChecks, source: ItemType, target: ItemType, message: str, rounding: bool = False
) -> Function:
    """`message` may use `{item}` for the value that would change, and `{dtype}` for `target`."""
    checked = at_risk(source, target, rounding)
    if not any(checked):
        return cast_function(source, target)
    text = message.format(item=_spelled(source), dtype=target)
    return _checking(source, target, checked).bind(*call.fault(ValueError, text))


def _spelled(source: ItemType) -> str:
    if isinstance(source, RecordType) or source not in INTEGERS:
        return f"a {source} item"
    return "{unsigned}" if source == UINT64 else "{value}"


@cache
def _checking(source: ItemType, target: ItemType, checked: tuple[bool, ...]) -> Template:
    def convert(value: Traced, dtype: DType, exact: bool, record: Traced, what: Traced) -> Traced:
        if not exact:
            return value.astype(dtype)
        near, excess = nearest(value, dtype)
        check(excess == 0, record, what, value if value.dtype in INTEGERS else 0, 0)
        return near

    def converted(*values: Traced) -> tuple[Traced, ...]:
        *scalars, record, what = values
        steps = zip(scalars, leaves_of(target), checked, strict=True)
        return tuple(convert(*step, record, what) for step in steps)

    return template(converted, leaves_of(source), (INT64, INT64))
