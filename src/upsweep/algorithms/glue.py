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

from upsweep.arrays.dtypes import INT64
from upsweep.expr import access
from upsweep.expr.access import View
from upsweep.expr.code import Code, Function
from upsweep.expr.forms import Fields, Form
from upsweep.expr.items import RecordType
from upsweep.expr.templates import Template, template

Glue = Callable[..., Any]


def fused(glue: Glue, *arguments: Any) -> View:
    """A reader of `glue(*arguments)`, position by position."""
    return access.mapped(_function(glue, arguments), access.zipped(*_views(arguments)))


def writer(glue: Glue, target: View, fields: Fields, *arguments: Any) -> View:
    """A writer that takes an item of `fields` and stores `glue(item, *arguments)` in `target`."""
    function = _function(glue, (access.discarded(fields), *arguments))
    beside = _views(arguments)
    return access.mapped_output(function, target, access.zipped(*beside) if beside else None)


def operator(glue: Glue, fields: Fields, *arguments: Any) -> Function:
    """The operator `glue(left, right, *arguments)` on items of `fields`."""
    item = access.discarded(fields)
    return _function(glue, (item, item, *arguments))


def flat(*items: Any) -> tuple[Any, ...]:
    """The scalars of some items, in order."""
    return tuple(
        scalar for item in items for scalar in (flat(*item) if type(item) is tuple else (item,))
    )


def _views(arguments: tuple[Any, ...]) -> list[View]:
    return [argument for argument in arguments if type(argument) is View]


def _function(glue: Glue, arguments: tuple[Any, ...]) -> Function:
    kinds, slots, calls = [], [], []
    for argument in arguments:
        kind = type(argument)
        if kind is View:
            kinds.append(argument.form)
        elif kind is int:
            kinds.append(_SLOT)
            slots.append(argument)
        elif kind is Function:
            kinds.append(argument.code)
            calls.append(argument)
        else:
            kinds.append(argument)
    return _traced(glue, *kinds).bind(*slots, calls=tuple(calls))


_SLOT = object()


@cache
def _traced(glue: Glue, *kinds: Any) -> Template:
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

    return template(in_given_order, items, tuple(INT64 for kind in kinds if kind is _SLOT), codes)


def _item(scalars: tuple[Any, ...]) -> Any:
    return scalars[0] if len(scalars) == 1 else tuple(scalars)


def _on_items(function: Glue) -> Glue:
    return lambda *items: _item(function(*flat(*items)))
