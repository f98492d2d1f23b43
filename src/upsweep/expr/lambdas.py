"""Turns the small Python functions that join core operations into device code.

A glue function is traced once for each combination of argument types. It receives

- for a `View`, the item: a scalar, or a tuple if there are several fields;
- for an `int`, an int64 that may change from call to call;
- for a `Function`, a callable that takes and returns items;
- for anything else, the value itself, which is fixed in the code.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from upsweep.expr.items import RecordType
from upsweep.expr.templates import template
from upsweep.ir.access import View
from upsweep.ir.buffer import Buffer
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Discarded, Fields, Form, Mapped, MappedOutput, Zipped

DeviceLambda = Callable[..., Any]
Slots = tuple[int, ...]

_SLOT = object()


def fused(glue: DeviceLambda, *arguments: Any) -> View:
    """A reader of `glue(*arguments)`, position by position."""
    kinds, code_slots, view_slots, buffers = _taken_apart(arguments)
    return View(_reader_form(glue, *kinds), code_slots + view_slots, buffers)


def writer(glue: DeviceLambda, target: View, fields: Fields, *arguments: Any) -> View:
    """A writer that takes an item of `fields` and stores `glue(item, *arguments)` in `target`."""
    kinds, code_slots, view_slots, buffers = _taken_apart(arguments)
    form = _writer_form(glue, target.form, fields, *kinds)
    return View(form, code_slots + target.slots + view_slots, buffers + target.buffers)


def operator(glue: DeviceLambda, fields: Fields, *arguments: Any) -> Function:
    """The operator `glue(left, right, *arguments)` on items of `fields`."""
    kinds, slots, _, buffers = _taken_apart(arguments)
    item = Discarded(fields)
    return Function(_traced(glue, item, item, *kinds), slots, buffers)


def flat(*items: Any) -> tuple[Any, ...]:
    """The scalars of some items, in order."""
    return tuple(
        scalar for item in items for scalar in (flat(*item) if type(item) is tuple else (item,))
    )


def _taken_apart(arguments: tuple[Any, ...]) -> tuple[list[Any], Slots, Slots, tuple[Buffer, ...]]:
    """What the code depends on; the slots of the code; those of the views; the memory."""
    kinds: list[Any] = []
    own: Slots = ()
    called: Slots = ()
    viewed: Slots = ()
    buffers: tuple[Buffer, ...] = ()
    for argument in arguments:
        kind = type(argument)
        if kind is View:
            kinds.append(argument.form)
            viewed += argument.slots
            buffers += argument.buffers
        elif kind is int:
            kinds.append(_SLOT)
            own += (argument,)
        elif kind is Function:
            kinds.append(argument.code)
            called += argument.slots
            buffers += argument.buffers
        else:
            kinds.append(argument)
    return kinds, own + called, viewed, buffers


@cache
def _reader_form(glue: DeviceLambda, *kinds: Any) -> Form:
    source = _side_by_side(kinds)
    assert source, "a reader needs a view among its arguments"
    return Mapped(_traced(glue, *kinds), source)


@cache
def _writer_form(glue: DeviceLambda, target: Form, fields: Fields, *kinds: Any) -> Form:
    return MappedOutput(_traced(glue, Discarded(fields), *kinds), target, _side_by_side(kinds))


def _side_by_side(kinds: tuple[Any, ...]) -> Form | None:
    parts = tuple(kind for kind in kinds if isinstance(kind, Form))
    return Zipped(parts) if len(parts) > 1 else next(iter(parts), None)


@cache
def _traced(glue: DeviceLambda, *kinds: Any) -> Code:
    codes = tuple(kind for kind in kinds if isinstance(kind, Code))
    items = tuple(RecordType(kind.fields, None) for kind in kinds if isinstance(kind, Form))

    def in_given_order(*values: Any) -> Any:
        callables, records = iter(values), iter(values[len(codes) :])
        slots = iter(values[len(codes) + len(items) :])

        def argument(kind: Any) -> Any:
            if isinstance(kind, Code):
                return _on_items(next(callables))
            if isinstance(kind, Form):
                return _item(next(records))
            return next(slots) if kind is _SLOT else kind

        return flat(glue(*map(argument, kinds)))

    slot_types = tuple(INT64 for kind in kinds if kind is _SLOT)
    return template(in_given_order, items, slot_types, codes).code


def _item(scalars: tuple[Any, ...]) -> Any:
    return scalars[0] if len(scalars) == 1 else tuple(scalars)


def _on_items(function: DeviceLambda) -> DeviceLambda:
    return lambda *items: _item(function(*flat(*items)))
