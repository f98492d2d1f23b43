"""Check a row's results, then time it."""

import traceback
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from benchmarks.machines import Contender, Machine
from benchmarks.results import OURS, Result
from benchmarks.rows import Data, Row


class Refused(Exception):
    """A result or a time that cannot be right."""


def measure(machine: Machine, row: Row, n: int, distribution: str | None) -> Result:
    """Never raises: what goes wrong is in `errors`, and whoever went wrong gets no time."""
    result = _blank(machine, row, n, distribution)
    try:
        inputs = row.inputs(Data(machine.xp, machine.name, n, 0, distribution))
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
            seconds = (machine.time_per_call if row.per_call else machine.time)(contender)
            if name == OURS:
                check()  # State left by one call must not spoil a later one.
            if copy_rate:
                share = row.traffic * n / seconds / copy_rate
                if share > 3 and n >= machine.usual_size and machine.name == "cuda":
                    raise Refused(f"{share:.0f} times as fast as a copy: the clock missed the work")
                if name == OURS:
                    result.copy_share = share
                if name in (OURS, "torch") and (peak := machine.peak_mib(contender)) is not None:
                    result.peak_mib[name] = peak
            result.seconds[name] = seconds
        except Exception as error:
            result.errors[name] = describe_failure(error)
    return result


def describe_failure(error: Exception) -> str:
    if not isinstance(error, Refused):
        traceback.print_exception(error, limit=-4)
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _blank(machine: Machine, row: Row, n: int, distribution: str | None) -> Result:
    result = Result(row.name, row.title, "sweep", n, distribution, rival=row.rival)
    if row.per_call or (n, distribution) == (machine.usual_size, row.distribution):
        result.kind = "call" if row.per_call else "usual"
        result.target, result.allowance = row.target, row.allowance
        result.peak_limit_mib = row.peak_limit_mib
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
