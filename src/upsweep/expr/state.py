"""Finds the changing state that a function can reach: random generators, clocks and iterators.

A trace would read such state once, for all items. The search follows what the code names, through
functions, attributes and containers, and runs none of it.
"""

import io
import re
import sys
from collections import deque
from collections.abc import Iterator
from datetime import date
from functools import lru_cache, partial
from inspect import isroutine
from itertools import islice
from types import (
    BuiltinMethodType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from upsweep.expr import refusals
from upsweep.expr.captures import captured_by, enclosed_by
from upsweep.expr.inspection import is_installed, survey
from upsweep.interop.libraries import is_array

_CAPACITY = 4096
_MOST_ITEMS = 256  # that are searched in one container
_INERT = {bool, int, float, complex, str, bytes, type(None), np.ufunc, np.ndarray}
_CONTAINERS = (list, tuple, dict, deque)
_BOUND = (MethodType, BuiltinMethodType, MethodWrapperType)
_STEADY_PACKAGES = {"_operator", "builtins", "cmath", "math", "ml_dtypes", "numpy", "upsweep"}
_DRAWS_OF_ARRAYS = {"bernoulli", "multinomial", "sample"}
_SOURCES = {
    r"(_?random|secrets|numpy\.random|cupy\.random|torch\.distributions)\..*": refusals.RANDOM,
    r"torch\.(rand(n|int|perm)?(_like)?|normal|bernoulli|multinomial|poisson)": refusals.RANDOM,
    r"torch\._C\.Generator|(posix|nt)\.urandom|uuid\.uuid[14]": refusals.RANDOM,
    r"time\.(time|monotonic|perf_counter|process_time|thread_time)(_ns)?": refusals.CLOCK,
}


def may_change(function: Any) -> bool:
    """Whether it reaches anything that may answer differently each time. Refuses what will."""
    return _Search(function).run()


class _Search:
    def __init__(self, function: Any) -> None:
        self._home = _package_of(function.func if type(function) is partial else function)
        self._is_doubtful = False
        self._pending: list[Any] = [function, *_traits_of(function).operators]
        self._seen: dict[int, Any] = {}  # holds each value, so its id stays its own
        self._names: set[str] = set()  # in all the code found so far
        self._bare: set[str] = set()  # those of them whose value may be called or indexed
        self._holders: list[Any] = []

    def run(self) -> bool:
        pending, seen, searched = self._pending, self._seen, (0, 0)
        while True:
            while pending:
                value = pending.pop()
                if type(value) not in _INERT and id(value) not in seen:
                    seen[id(value)] = value
                    self._visit(value)
            # An object may be passed to any of the functions, so the names in all of them count.
            if searched == (searched := (len(self._holders), len(self._names) + len(self._bare))):
                return self._is_doubtful
            for holder in self._holders:
                self._open(holder)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType and self._is_the_users(value):
            self._enter(value)
        elif kind is ModuleType or _traits_of(value).is_array:
            self._holders.append(value)
        elif kind is partial:
            self._pending += value.func, *value.args, *value.keywords.values()
            self._pending += _traits_of(value.func).operators
        elif kind is property:
            self._pending.append(value.fget)
        elif kind in _BOUND and not isinstance(value.__self__, ModuleType | None):
            self._visit_method(value)
        elif refusal := _refusal_of(value):
            raise TypeError(refusal)
        else:
            is_steady = _package_of(value) in _STEADY_PACKAGES
            self._is_doubtful |= callable(value) and not is_steady
            if kind is FunctionType:  # a library's, which may wrap one of the user's
                self._pending += enclosed_by(value)
            elif not is_steady:
                self._holders.append(value)

    def _is_the_users(self, function: FunctionType) -> bool:
        package = _package_of(function)
        if package in _STEADY_PACKAGES:
            return False
        return package == self._home or not is_installed(function.__code__)

    def _enter(self, function: FunctionType) -> None:
        facts = survey(function.__code__)
        if facts.reads_clock:
            raise TypeError(refusals.CLOCK)
        self._names.update(facts.attributes, {"next"}.intersection(facts.globals))
        self._bare |= facts.bare
        self._pending += (captured := captured_by(function))
        for name, value in zip(
            facts.globals + function.__code__.co_freevars, captured, strict=False
        ):
            if name in facts.bare and type(value) not in _INERT:
                self._pending += _traits_of(value).operators
        if facts.may_write or facts.assigned or facts.imports:
            self._pending += map(sys.modules.get, facts.imports)
            self._is_doubtful = True

    def _visit_method(self, method: Any) -> None:
        owner, name = method.__self__, getattr(method, "__name__", "")
        is_calendar = isinstance(owner, type) and issubclass(owner, date)
        if is_calendar and name in ("now", "today", "utcnow"):
            raise TypeError(refusals.CLOCK)
        self._names.add(name)
        self._pending += owner, getattr(method, "__func__", None)
        self._is_doubtful |= type(method) is not MethodType

    def _open(self, holder: Any) -> None:
        names = self._names
        if holder is np:  # the rest of it is steady, and it imports this only when asked
            self._pending.append(np.random if "random" in names else None)
        elif type(holder) is ModuleType:
            self._pending += map(vars(holder).get, names)
        elif _traits_of(holder).is_array:
            if any(hasattr(type(holder), name) for name in names & _DRAWS_OF_ARRAYS):
                raise TypeError(refusals.RANDOM)
        else:
            for name in names:
                self._pending.append(member := _member(holder, name))
                if name in self._bare and type(member) not in _INERT:
                    self._pending += _traits_of(member).operators
            self._is_doubtful |= _traits_of(holder).is_dynamic
            if isinstance(holder, _CONTAINERS):
                items = holder.values() if isinstance(holder, dict) else holder
                self._pending += filter(self._may_be_used, islice(items, _MOST_ITEMS))
                self._is_doubtful |= len(holder) > _MOST_ITEMS

    def _may_be_used(self, item: Any) -> bool:
        """A generator that only shares a container with what the function reads does no harm."""
        if type(item) in _INERT:
            return False
        if callable(item) or not _refusal_of(item):
            return True
        self._is_doubtful = True
        return "next" in self._names or any(hasattr(type(item), name) for name in self._names)


def _member(holder: Any, name: str) -> Any:
    """An attribute, with a property in place of its value; None if there is none."""
    if isinstance(holder, type):
        return getattr(holder, name, None)
    if type(holder).__dictoffset__ and name in vars(holder):
        return vars(holder)[name]
    member = getattr(type(holder), name, None)
    return getattr(holder, name, None) if type(member) is MemberDescriptorType else member


class _Traits(NamedTuple):
    """What the instances of a class have in common."""

    is_array: bool
    is_routine: bool  # or a class: each has a name of its own
    is_dynamic: bool  # it makes up attributes
    operators: tuple[FunctionType, ...]  # the methods that code can run without naming them
    refusal: str


_traits: dict[type, _Traits] = {}


def _traits_of(value: Any) -> _Traits:
    kind = type(value)
    if (traits := _traits.get(kind)) is None:
        if len(_traits) >= _CAPACITY:
            _traits.clear()
        methods = (getattr(kind, name, None) for name in ("__call__", "__getitem__", "__iter__"))
        is_iterator = issubclass(kind, Iterator) and not issubclass(kind, io.IOBase)
        refusal = max(_refusal_by_name(base.__module__, base.__name__) for base in kind.__mro__)
        traits = _traits[kind] = _Traits(
            is_array(value),
            isinstance(value, type) or isroutine(value),
            hasattr(kind, "__getattr__"),
            tuple(method for method in methods if type(method) is FunctionType),
            refusals.ITERATOR if is_iterator else refusal,
        )
    return traits


def _package_of(value: Any) -> str:
    """Empty for a container and for the methods of built-in types, as they have no module."""
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _refusal_of(value: Any) -> str:
    """Why a function may not use this, or nothing."""
    traits = _traits_of(value)
    if traits.is_routine:
        return _refusal_by_name(getattr(value, "__module__", ""), getattr(value, "__name__", ""))
    return traits.refusal


@lru_cache(_CAPACITY)
def _refusal_by_name(module: str, name: str) -> str:
    whole = f"{module}.{name}"
    return next((why for pattern, why in _SOURCES.items() if re.fullmatch(pattern, whole)), "")
