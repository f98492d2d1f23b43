"""Turns a user's Python function into `Code` by calling it on stand-ins, on every call."""

from collections.abc import Callable
from types import CodeType
from typing import Any

from upsweep.expr.captures import Swapper, captures_arrays
from upsweep.expr.code import Function
from upsweep.expr.inspection import survey
from upsweep.expr.items import ItemType, RecordType, fields_of
from upsweep.expr.paths import explore, parameters_of
from upsweep.expr.tape import Site, Tape, TooManyPathsError

__all__ = ["Site", "trace"]


def trace(
    function: Callable[..., Any],
    parameters: tuple[ItemType, ...],
    site: Site,
    result: ItemType | None = None,
) -> tuple[Function, ItemType]:
    """The function with what it captures now, and the type it returns.

    If `result` is given, what the function returns is converted to it.
    """
    if not callable(function):
        raise TypeError(f"{site.name} needs a function, not {type(function).__name__}")
    code = getattr(function, "__code__", None)
    if type(code) is CodeType and (assigned := survey(code).assigned):
        raise TypeError(
            f"the function assigns to `{assigned[0]}`, but it is traced and not run for each item: "
            "return the value, and total it with `up.reduce` or `up.scan`"
        )
    try:
        return _trace(function, parameters, site, result, deep=False)
    except TooManyPathsError:
        raise
    except Exception:
        # Each library fails in its own way when an array that we did not swap meets a traced value.
        pass
    return _trace(function, parameters, site, result, deep=True)


def _trace(
    function: Callable[..., Any],
    parameters: tuple[ItemType, ...],
    site: Site,
    result: ItemType | None,
    deep: bool,
) -> tuple[Function, ItemType]:
    tape = Tape(site)
    arguments = parameters_of(tape, parameters)
    if deep or captures_arrays(function):
        function = Swapper(tape, deep)(function)
    item, nodes = explore(tape, function, arguments, result)
    code = tape.code(fields_of(RecordType(parameters, None)), nodes)
    return Function(code, tuple(tape.slots), tape.buffers), item
