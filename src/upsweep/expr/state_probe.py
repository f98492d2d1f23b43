"""Finds out whether a function really uses the generators, clocks and iterators within its reach.

A copy of it is traced in which generators and iterators refuse to be used. Clocks are set years
back for one run and years ahead for the next, so a time shows only if it reaches the result.
"""

import builtins
import datetime
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import partial
from inspect import getattr_static
from types import FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

from upsweep.expr import refusals, state_sources
from upsweep.expr.captures import Proxy, Swapper, is_of_library
from upsweep.expr.inspection import DATE_PARSERS, names_now
from upsweep.expr.state_search import StateSearch
from upsweep.expr.tape import Tape
from upsweep.expr.values import Routine, Traced

_SHIFT = 333_333_333.3  # seconds, which changes every field of a date


class Probe(Swapper):
    """Makes that copy."""

    def __init__(self, tape: Tape, search: StateSearch) -> None:
        super().__init__(tape, deep=True)
        self.refusal = ""
        """For what the function was seen to use."""
        self.read_clock = False
        self._search, self._shift = search, _SHIFT

    def run(self, function: object, *arguments: object) -> object:
        self._shift = -self._shift
        return self(function)(*arguments)

    def attribute(self, target: object, name: str) -> object:
        member = getattr_static(type(target), name, None)
        if type(member) is property and self._follows(member.fget):
            return self(member.fget)(self(target))
        return super().attribute(target, name)

    def _swap(self, value: Any) -> object:
        refusal, kind = state_sources.refusal_of(value), type(value)
        if refusal and callable(value):
            return partial(self._call, refusal, value)
        if refusal == refusals.ITERATOR:
            return iter(partial(self._refuse, refusal), None)
        if state_sources.is_named(value) and value.__name__ in DATE_PARSERS:
            return _DateParser(value, self)
        if kind is MethodType and not self._follows(value.__func__):
            return value
        if kind is FunctionType and not self._follows(value):
            return value
        if isinstance(value, datetime.date | datetime.timedelta):
            return value
        if kind is deque:
            return deque(map(self, value), value.maxlen)
        if kind in (OrderedDict, defaultdict):
            (copy := value.copy()).update(self._all(value))
            return copy
        is_opened = isinstance(value, type) and not is_of_library(value.__module__)
        if refusal or is_opened or kind is ModuleType or state_sources.is_date_class(value):
            return Proxy(value, self)
        return super()._swap(value)

    def _globals_of(self, function: FunctionType) -> dict[str, object]:
        importer = {"__import__": lambda *given: self(__import__(*given))}
        return function.__globals__ | {"__builtins__": vars(builtins) | importer}

    def _follows(self, function: object) -> bool:
        """Whether it is the user's, or may wrap one that is."""
        if type(function) is not FunctionType:
            return False
        return bool(function.__closure__) or self._search.is_the_users(function)

    def _call(
        self, refusal: str, function: Routine, /, *given: object, **options: object
    ) -> object:
        if refusal == refusals.CLOCK:
            return self._shifted(function, *given, **options)
        if refusal == refusals.PANDAS_TYPE_TEST and Traced not in map(type, given):
            return function(*given, **options)
        return self._refuse(refusal)

    def _shifted(self, clock: Callable[..., Any], /, *given: object, **options: object) -> object:
        self.read_clock = True
        name, now = clock.__name__, time.time() + self._shift
        if name in ("gmtime", "localtime", "ctime"):  # these tell the time only if given none
            return clock(*given or (now,))
        if name in ("asctime", "strftime"):
            is_timed = len(given) > (name == "strftime")
            return clock(*given) if is_timed else clock(*given, time.localtime(now))
        reading = clock(*given, **options)
        if isinstance(reading, datetime.date):
            return reading + datetime.timedelta(seconds=self._shift)
        return reading + (int(self._shift * 1e9) if name.endswith("_ns") else self._shift)

    def _refuse(self, refusal: str) -> NoReturn:
        self.refusal = refusal
        raise TypeError(refusal)


class _DateParser(Proxy):
    """Sees `np.datetime64("now")` and the like."""

    def __call__(self, *given: object, **options: object) -> object:
        parser, probe = object.__getattribute__(self, "state")
        if any(map(names_now, given)):
            probe._refuse(refusals.CLOCK)
        return parser(*given, **options)
