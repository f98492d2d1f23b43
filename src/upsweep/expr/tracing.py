"""Turns a user's Python function into `Code` by calling it on stand-ins.

That is done on every call, unless `recall` can prove that it would come out the same.
"""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from upsweep.expr import refusals
from upsweep.expr.captures import Swapper, captured_by, has_effects, hold_arrays
from upsweep.expr.code import Function
from upsweep.expr.inspection import survey
from upsweep.expr.items import ItemType
from upsweep.expr.paths import explore, parameters_of
from upsweep.expr.recall import recall, remember
from upsweep.expr.tape import Site, Tape, TooManyPathsError
from upsweep.expr.values import Traced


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
    if type(function) is not FunctionType:
        return _trace(function, [function], parameters, site, result)[0]
    code, captured, signature = function.__code__, captured_by(function), (parameters, result)
    if known := recall(code, captured, signature):
        return known
    if assigned := survey(code).assigned:
        raise TypeError(
            f"the function assigns to `{assigned[0]}`, but it is traced and not run for each item: "
            "return the value, and total it with `up.reduce` or `up.scan`"
        )
    traced, tape = _trace(function, captured, parameters, site, result)
    if not tape.depends_on_site:
        remember(code, captured, signature, traced)
    return traced


def _trace(
    function: Callable[..., Any],
    captured: list[Any],
    parameters: tuple[ItemType, ...],
    site: Site,
    result: ItemType | None,
) -> tuple[tuple[Function, ItemType], Tape]:
    tape, item = Tape(site, parameters), None
    # Only the deep search guards the arrays behind attributes and containers against a write.
    needs_guards = has_effects(function)
    try:
        if not needs_guards:
            swapped = Swapper(tape, deep=False)(function) if hold_arrays(captured) else function
            item, nodes = explore(tape, swapped, parameters_of(tape), result)
    except TooManyPathsError:
        raise
    except Exception:
        # Each library fails in its own way when an array that we did not swap meets a traced value.
        item = None
    if item is None:  # outside the handler, so that a real error is raised only once
        tape = Tape(site, parameters)
        swapped = Swapper(tape, deep=True)(function)
        try:
            item, nodes = explore(tape, swapped, parameters_of(tape), result)
        except TypeError as error:
            # JAX has no hook through which a value could refuse its functions.
            if "jax" in sys.modules and repr(Traced) in str(error):
                raise TypeError(refusals.OF_JAX) from error
            raise
    return (Function(tape.code(nodes), tuple(tape.slots), tape.buffers), item), tape
