"""Turns a user's Python function into `Code` by calling it on tracers.

That is done on every call, unless the trace cache can prove that it would come out the same.
"""

import sys
from abc import abstractmethod
from functools import partial
from types import FunctionType

from upsweep.expr import refusals
from upsweep.expr.captures import Swapper, captured_by
from upsweep.expr.inspection import facts_of
from upsweep.expr.items import ItemType
from upsweep.expr.paths import explore, parameters_of, run_twice
from upsweep.expr.state_probe import Probe
from upsweep.expr.state_search import StateSearch
from upsweep.expr.tape import Site, Tape, UntraceableError
from upsweep.expr.trace_cache import look_up, store
from upsweep.expr.values import Routine, Traced
from upsweep.ir.code import Function
from upsweep.symbolic.tape import current


class Retraced:
    """Takes the place of a user's function in a recorded call."""

    @abstractmethod
    def trace(
        self, parameters: tuple[ItemType, ...], site: Site, result: ItemType | None
    ) -> tuple[Function, ItemType]: ...


def is_ours(function: FunctionType) -> bool:
    """Whether it is Upsweep's own and encloses nothing, so that its trace never changes."""
    module = function.__globals__.get("__name__", "")
    return module.startswith("upsweep.") and not (function.__closure__ or function.__defaults__)


def _may_vary(function: Routine) -> bool:
    return not is_ours(function) if type(function) is FunctionType else type(function) is partial


def trace(
    function: Routine, parameters: tuple[ItemType, ...], site: Site, result: ItemType | None = None
) -> tuple[Function, ItemType]:
    """The function with what it captures now, and the type it returns.

    If `result` is given, what the function returns is converted to it.
    """
    if not callable(function):
        raise TypeError(f"{site.name} needs a function, not {type(function).__name__}")
    if (recording := current.get()) and _may_vary(function):
        function = recording.retraced(function)
    if isinstance(function, Retraced):
        return function.trace(parameters, site, result)
    if type(function) is not FunctionType:
        return taped(function, parameters, site, result)[0]
    code, captured, signature = function.__code__, captured_by(function), (parameters, result)
    known: tuple[Function, ItemType] | None = look_up(code, captured, signature)
    if known:
        return known
    traced, tape = taped(function, parameters, site, result)
    if not tape.depends_on_site:
        store(code, captured, signature, traced)
    return traced


def taped(
    function: Routine, parameters: tuple[ItemType, ...], site: Site, result: ItemType | None
) -> tuple[tuple[Function, ItemType], Tape]:
    """`trace` without its cache, and the tape that it left."""
    if type(function) is FunctionType and (assigned := facts_of(function.__code__).assigned):
        raise TypeError(
            f"the function assigns to `{assigned[0]}`, but it is traced and not run for each item: "
            "return the value, and total it with `up.reduce` or `up.scan`"
        )
    search = StateSearch(function)
    is_suspect = search.suspicion and not _is_cleared(
        function, Tape(site, parameters), search, result
    )
    tape, item, twice = Tape(site, parameters), None, search.may_change
    try:
        # Only the deep search guards the arrays behind attributes and containers against a write.
        if not search.may_write:
            item, nodes = _explore(tape, Swapper(tape, deep=False)(function), twice, result)
    except UntraceableError:
        raise
    except Exception:
        # Each library fails in its own way when an array that we did not swap meets a traced value.
        item = None
    if item is None:  # outside the handler, so that a real error is raised only once
        tape = Tape(site, parameters)
        try:
            item, nodes = _explore(tape, Swapper(tape, deep=True)(function), twice, result)
        except TypeError as error:
            # Neither JAX nor unpacking has a hook through which a value could refuse it.
            if "jax" in sys.modules and repr(Traced) in str(error):
                raise TypeError(refusals.OF_JAX) from error
            if Traced.__name__ in str(error) and "iterable" in str(error):
                raise TypeError(refusals.AS_SEQUENCE) from error
            raise
    if is_suspect:  # only now, since an error of the function's own says more
        raise TypeError(search.suspicion)
    return (Function(tape.code(nodes), tuple(tape.slots), tape.buffers), item), tape


def _is_cleared(
    function: Routine, tape: Tape, search: StateSearch, result: ItemType | None
) -> bool:
    """Whether a probe ran to its end and used no changing state. Refuses what it did use."""
    probe = Probe(tape, search)
    try:
        _explore(tape, partial(probe.run, function), True, result)
        failure = None
    except Exception as error:  # perhaps only because a library cannot take a proxy
        failure = str(error)
    if probe.refusal:
        raise TypeError(probe.refusal)
    if probe.read_clock and failure == refusals.UNSTEADY:
        raise TypeError(refusals.CLOCK)
    return failure is None


def _explore(
    tape: Tape, function: Routine, twice: bool, result: ItemType | None
) -> tuple[ItemType, tuple[int, ...]]:
    if twice:
        function = partial(run_twice, tape, function)
    caught: list[TypeError] = []
    outer = refusals.raised.set(caught)
    try:
        explored = explore(tape, function, parameters_of(tape), result)
        if caught:
            caught[0].add_note(refusals.CAUGHT)
            raise caught[0]
        return explored
    finally:
        refusals.raised.reset(outer)
        caught.clear()  # their tracebacks lead back here, and would keep the caller's frames alive
