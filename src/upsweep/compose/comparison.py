"""Orders as functions of two keys, and the types in which two sequences are compared."""

from functools import cache
from operator import or_

from upsweep.call.call import Call
from upsweep.call.checks import as_flag
from upsweep.call.conversions import at_risk, exact_cast
from upsweep.call.operand import Operand
from upsweep.call.results import zeros
from upsweep.compose.order import comes_before, directions
from upsweep.expr import lambdas
from upsweep.expr.exact import nearest
from upsweep.expr.items import ItemType, RecordType, leaves_of, with_leaves
from upsweep.expr.promotion import common_type
from upsweep.expr.templates import Template, template
from upsweep.expr.tracing import trace
from upsweep.expr.values import Traced
from upsweep.interop.lists import Untyped
from upsweep.ir import access
from upsweep.ir.code import Function
from upsweep.ir.dtypes import BOOL, INTEGERS, UINT64

OperandPair = tuple[Operand, Operand]


def comparison(call: Call, keys: Operand, less: object, descending: object = False) -> Function:
    """Whether one key comes strictly before another."""
    fields = keys.view.form.fields
    if less is None:
        order = leaves_of(keys.item), directions(descending, keys)
        return lambdas.operator(comes_before, fields, *order)
    if not callable(less):
        raise TypeError(f"`less` must be a function of two keys, not {type(less).__name__}")
    if isinstance(descending, tuple | list):
        raise TypeError("with `less`, `descending` must be True or False, not one for each field")
    function, answer = trace(less, (keys.item, keys.item), call)
    if isinstance(answer, RecordType) or answer != BOOL:
        raise TypeError(f"`less` must return a bool, as `a < b` does, but returns {answer}")
    if as_flag(descending, "descending"):
        return lambdas.operator(lambda a, b, less: less(b, a), fields, function)
    return function


def ordering(
    call: Call, keys: Operand, less: object, descending: object
) -> tuple[bool, ...] | Function:
    """The direction of each field, for a radix sort; or with `less`, a comparison."""
    if less is None:
        return directions(descending, keys)
    return comparison(call, keys, less, descending)


def promoted(call: Call, a: Operand, b: Operand, names: tuple[str, str]) -> OperandPair:
    """Both in NumPy's common type. An item that it cannot hold exactly is an error."""
    if a.item is b.item:
        return a, b
    a, b = _typed_like(a, b), _typed_like(b, a)
    item = _common_item(a, b, names, across_signs=False)
    return _as(call, a, item, *names), _as(call, b, item, *names[::-1])


def promoted_for_functions(call: Call, haystack: Operand, needles: Operand) -> OperandPair:
    """What `key` and `less` get. The haystack's integers stay as they were when it was sorted."""
    if haystack.item is needles.item:
        return haystack, needles
    names = "haystack", "needles"
    haystack, needles = _typed_like(haystack, needles), _typed_like(needles, haystack)
    item = _common_item(haystack, needles, names, across_signs=True)
    leaves = list(zip(*map(leaves_of, (haystack.item, needles.item, item)), strict=True))
    ours = [own if own in INTEGERS else common for own, _, common in leaves]
    theirs = [
        own if own in INTEGERS and common in INTEGERS else common for own, _, common in leaves
    ]
    return (
        _as(call, haystack, with_leaves(item, ours), *names),
        _as(call, needles, with_leaves(item, theirs), *names[::-1]),
    )


def comparable(
    a: Operand, b: Operand, names: tuple[str, str]
) -> tuple[Operand, Operand, tuple[int, ...]]:
    """Keys of one type that compare exactly as the items of `a` and `b` do.

    A scalar that the common type may round is followed by the sign of the error. The third
    result says which scalar of the items each scalar of the keys comes from.
    """
    if a.item is not b.item:
        a, b = _typed_like(a, b), _typed_like(b, a)
    item = _common_item(a, b, names, across_signs=True)
    split = tuple(map(or_, at_risk(a.item, item), at_risk(b.item, item)))
    origins = tuple(i for i, is_split in enumerate(split) for _ in range(1 + is_split))
    return _keys(a, item, split), _keys(b, item, split), origins


def _keys(x: Operand, item: ItemType, split: tuple[bool, ...]) -> Operand:
    if x.item is item and not any(split):
        return x
    keys = _splitting(x.item, item, split)
    return Operand(access.mapped(keys.bind(), x.view), keys.item, x.shape, x.live)


@cache
def _splitting(source: ItemType, target: ItemType, split: tuple[bool, ...]) -> Template:
    def keys(*scalars: Traced) -> object:
        parts = zip(scalars, leaves_of(target), split, strict=True)
        return lambdas.flat(*(nearest(x, to) if both else x.astype(to) for x, to, both in parts))

    return template(keys, leaves_of(source))


def _typed_like(x: Operand, other: Operand) -> Operand:
    """An empty list has no type of its own."""
    if x.columns and type(x.columns[0].owner) is Untyped:
        return Operand(zeros(other.item), other.item, x.shape, x.live)
    return x


def _as(call: Call, x: Operand, item: ItemType, name: str, other: str) -> Operand:
    if x.item is item:
        return x
    message = (
        f"`{name}` holds {{item}}, which {{dtype}}, the type it takes beside `{other}`, "
        "cannot hold: convert one of them"
    )
    convert = exact_cast(call, x.item, item, message)
    return Operand(access.mapped(convert, x.view), item, x.shape, x.live)


def _common_item(a: Operand, b: Operand, names: tuple[str, str], across_signs: bool) -> ItemType:
    item = _common(a.item, b.item, across_signs)
    if item is None:
        raise TypeError(
            f"`{names[0]}` holds {a.item} and `{names[1]}` holds {b.item}, which no one type "
            "holds: convert one of them"
        )
    return item


@cache
def _common(a: ItemType, b: ItemType, across_signs: bool) -> ItemType | None:
    """With `across_signs`, uint64 is the common type of itself and a signed integer."""
    if isinstance(a, RecordType) and isinstance(b, RecordType):
        found = (_common(*pair, across_signs) for pair in zip(a.parts, b.parts, strict=False))
        parts = tuple(part for part in found if part is not None)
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
    except (TypeError, OverflowError):  # the second, for units of time that are far apart
        return None
    if a in INTEGERS and b in INTEGERS and common not in INTEGERS:
        return UINT64 if across_signs else None
    return common
