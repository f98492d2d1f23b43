"""Check a row's results, then time it."""

import contextlib
import os
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import product
from typing import Any

from benchmarks.harness.machines import Contender, Machine
from benchmarks.harness.results import OURS, Result
from benchmarks.rows import Data, Drawn, Row


class Refused(Exception):
    """A result or a time that cannot be right."""


def measure(
    machine: Machine, row: Row, n: int, distribution: str | None, sweep: Drawn | None = None
) -> Result:
    """Never raises: what goes wrong is in `errors`, and whoever went wrong gets no time.

    The cases of a `sweep` share the keys in it, and are timed briefly. A hiccup can spoil so few
    samples, so a case that misses its target is then timed in full.
    """
    result = _blank(machine, row, n, distribution)
    is_brief = sweep is not None and result.kind == "sweep"
    time = machine.time_briefly if is_brief else machine.time
    try:
        inputs = row.inputs(Data(machine.xp, machine.name, n, 0, distribution, sweep))
        expected = _arrays(row.expected(*inputs))
        copy_rate = None if row.per_call else _copy_rate(machine, n)
    except Exception as error:
        result.errors["set-up"] = describe_failure(error)
        return result

    for name in OURS, *(peer for peer in row.peers if peer in machine.peers):
        try:
            own = (
                (machine.xp.asarray(inputs[0], copy=True), *inputs[1:]) if row.in_place else inputs
            )
            if name == OURS:
                contender = Contender(partial(row.ours, *own))
            else:
                contender = machine.contender(name, row.peers[name], own)
            canonical = row.canonical and partial(row.canonical, *inputs)
            check = partial(_check, machine, contender, canonical, expected, name == OURS)
            check()
            seconds = (machine.time_per_call if row.per_call else time)(contender)
            if name == OURS:
                check()  # State left by one call must not spoil a later one.
            if copy_rate:
                share = row.traffic * n / seconds / copy_rate
                if share > 3 and n >= machine.usual_size and machine.name == "cuda":
                    raise Refused(f"{share:.0f} times as fast as a copy: the clock missed the work")
                if name == OURS:
                    result.copy_share = share
                is_weighed = name in (OURS, "torch") and not is_brief
                if is_weighed and (peak := machine.peak_mib(contender)) is not None:
                    result.peak_mib[name] = peak
            result.seconds[name] = seconds
        except Exception as error:
            result.errors[name] = describe_failure(error)
    return measure(machine, row, n, distribution) if is_brief and result.met is False else result


def compile_ahead(machine: Machine, rows: Sequence[Row]) -> None:
    """Call every row in a thread of its own, so that their kernels compile at once."""

    def call(n: int, row: Row) -> None:
        with contextlib.suppress(Exception):  # `measure` meets it again, and reports it
            row.ours(*row.inputs(Data(machine.xp, machine.name, n, 0, row.distribution)))

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for n, row in product(machine.compiling_sizes, rows):
            threads.submit(call, n, row)


def describe_failure(error: Exception) -> str:
    if not isinstance(error, Refused):
        traceback.print_exception(error, limit=-4)
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _blank(machine: Machine, row: Row, n: int, distribution: str | None) -> Result:
    result = Result(row.name, row.title, "sweep", n, distribution, rival=row.rival)
    if row.per_call or (n, distribution) == (machine.usual_size, row.distribution):
        result.kind = "call" if row.per_call else "usual"
        result.target, result.allowance = row.target, row.allowance
        result.peak_limit_mib, result.least_copy_share = row.peak_limit_mib, row.least_copy_share
    elif row.target is not None:
        result.target = machine.floor(n)
    return result


@cache
def _copy_rate(machine: Machine, n: int) -> float:
    """Bytes read and written a second by a copy of `n` 4-byte items."""
    source = Data(machine.xp, machine.name, n, 0, None).payload()
    target = source + 1
    return 8 * n / machine.time(Contender(partial(target.__setitem__, ..., source)))


def _arrays(result: Any) -> list[Any]:
    if isinstance(result, tuple | list):
        return [array for part in result for array in _arrays(part)]
    return [result.trim() if hasattr(result, "trim") else result]


def _check(
    machine: Machine,
    contender: Contender,
    canonical: Callable[..., Any] | None,
    expected: Sequence[Any],
    same_types: bool,
) -> None:
    found = [contender.collect(array) for array in _arrays(contender.call())]
    machine.wait()
    if canonical:
        found = _arrays(canonical(*found))
    if len(found) != len(expected):
        raise Refused(f"wrong result: {len(found)} arrays, not {len(expected)}")
    for position, (array, right) in enumerate(zip(found, expected, strict=True)):
        if same_types and array.dtype != right.dtype:
            raise Refused(f"wrong result: array {position} is {array.dtype}, not {right.dtype}")
        if not machine.equal(array, right):
            raise Refused(f"wrong result: array {position} differs from the reference")
