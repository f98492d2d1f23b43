"""Orders as functions of two keys, and the types in which two sequences are compared."""

from functools import cache
from typing import Any

from upsweep.algorithms import glue
from upsweep.algorithms.call import Call
from upsweep.algorithms.checks import as_flag
from upsweep.algorithms.order import comes_before, directions
from upsweep.algorithms.sequence import Sequence, converted
from upsweep.arrays.dtypes import BOOL, INTEGERS
from upsweep.expr.code import Function
from upsweep.expr.items import ItemType, RecordType, leaves_of
from upsweep.expr.promotion import common_type
from upsweep.expr.tracing import trace


def comparison(call: Call, keys: Sequence, less: Any, descending: Any = False) -> Function:
    """Whether one key comes strictly before another."""
    fields = keys.view.form.fields
    if less is None:
        order = leaves_of(keys.item), directions(descending, keys)
        return glue.operator(comes_before, fields, *order)
    if not callable(less):
        raise TypeError(f"`less` must be a function of two keys, not {type(less).__name__}")
    if isinstance(descending, tuple):
        raise TypeError("with `less`, `descending` must be True or False, not one for each field")
    function, answer = trace(less, (keys.item, keys.item), call)
    if isinstance(answer, RecordType) or answer != BOOL:
        raise TypeError(f"`less` must return a bool, as `a < b` does, but returns {answer}")
    if as_flag(descending, "descending"):
        return glue.operator(_swapped, fields, function)
    return function


def ordering(call: Call, keys: Sequence, less: Any, descending: Any) -> tuple[bool, ...] | Function:
    """The direction of each field, for a radix sort; or with `less`, a comparison."""
    if less is None:
        return directions(descending, keys)
    return comparison(call, keys, less, descending)


def _swapped(first: Any, second: Any, less: Any) -> Any:
    return less(second, first)


def promoted(a: Sequence, b: Sequence, names: tuple[str, str]) -> tuple[Sequence, Sequence]:
    """Both sequences, in the type that NumPy would join them in, unless that rounds integers."""
    item = _common(a.item, b.item)
    if item is None:
        raise TypeError(
            f"`{names[0]}` holds {a.item} and `{names[1]}` holds {b.item}, which no one type "
            "holds: convert one of them"
        )
    return _as(a, item), _as(b, item)


def _as(x: Sequence, item: ItemType) -> Sequence:
    return x if x.item is item else Sequence(converted(x.view, x.item, item), item, x.shape, x.live)


@cache
def _common(a: ItemType, b: ItemType) -> ItemType | None:
    if isinstance(a, RecordType) and isinstance(b, RecordType):
        parts = tuple(part for part in map(_common, a.parts, b.parts) if part is not None)
        if len(parts) != max(len(a.parts), len(b.parts)):
            return None
        if a.names and b.names and a.names != b.names:  # by position, `x` could meet `y`
            return None
        return RecordType(parts, a.names or b.names)
    if isinstance(a, RecordType) or isinstance(b, RecordType):
        return None
    if {a.kind, b.kind} & {"m", "M"} and a.kind != b.kind:
        return None
    try:
        common = common_type((a, b))
    except TypeError:
        return None
    return None if a in INTEGERS and b in INTEGERS and common not in INTEGERS else common
