"""A quick search for changing state that a function might reach.

It follows the names in the code through functions, attributes and containers. It reads only their
dictionaries and slots, so it runs none of the user's code. It errs on the side of suspicion, and
`state_probe.py` then finds out what the function really uses.
"""

import contextlib
import sys
from collections import ChainMap, deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType

import numpy as np

from upsweep.expr import refusals, state_sources
from upsweep.expr.captures import SCALARS, captured_by, enclosed_by
from upsweep.expr.inspection import facts_of, is_installed
from upsweep.interop.libraries import is_array

_MOST_OBJECTS = 4096  # in one search
_MOST_ITEMS = 256  # of one container
_INERT = SCALARS | {bytes, np.ufunc, np.ndarray}
_STEADY_PACKAGES = {"_operator", "builtins", "cmath", "math", "ml_dtypes", "numpy", "upsweep"}
_OPERATORS = "__call__", "__getitem__", "__iter__"  # code can run them without naming them
_REFLECTION = {"__dict__", "attrgetter", "getattr", "vars"}  # these reach any attribute
_CONTAINERS: dict[type, Callable[..., Iterable[object]]] = {
    dict: dict.values,
    list: list.__iter__,
    tuple: tuple.__iter__,
    deque: deque.__iter__,
}
_BUILT_IN = GetSetDescriptorType, MemberDescriptorType

_Namespace = Mapping[str, object]


class StateSearch:
    """What one function might reach."""

    def __init__(self, function: object) -> None:
        self.may_change = False
        """Whether two runs might differ."""
        self.may_write = False
        """Whether some of the user's code stores to an item or an attribute."""
        self.suspicion = ""
        """The refusal for a generator, clock or iterator that is within reach."""
        self._home = _package_of(function.func if type(function) is partial else function)
        self._pending = [function, *_traits_of(function).operators]
        self._names: set[str] = set()  # in all the code found so far
        self._called: set[str] = set()  # those of them whose value may be called or indexed
        self._holders: list[object] = []  # objects whose attributes or items the code may take
        self._run()
        self.may_change |= bool(self.suspicion)

    def is_the_users(self, function: FunctionType) -> bool:
        package = _package_of(function)
        if package in _STEADY_PACKAGES:
            return False
        return package == self._home or not is_installed(function.__code__)

    def _run(self) -> None:
        seen: dict[int, object] = {}  # holds each value, so that its id is not used again
        pending, searched = self._pending, (0, 0)
        while pending:
            while pending:
                value = pending.pop()
                if type(value) not in _INERT and id(value) not in seen:
                    if len(seen) == _MOST_OBJECTS:
                        self.may_change = True
                        return
                    seen[id(value)] = value
                    self._visit(value)
            # An object may be passed to any of the functions, so the names in all of them count.
            if searched != (searched := (len(self._holders), len(self._names) + len(self._called))):
                for holder in self._holders:
                    self._open(holder)

    def _visit(self, value: object) -> None:
        if type(value) is FunctionType and self.is_the_users(value):
            self._enter(value)
        elif type(value) is ModuleType or _traits_of(value).is_array:
            self._holders.append(value)
        elif type(value) is partial:
            self._pending += value.func, *value.args, *value.keywords.values()
            self._pending += _traits_of(value.func).operators
        elif type(value) is property:
            self._pending.append(value.fget)
        elif type(value) is staticmethod or type(value) is classmethod:
            self._pending.append(value.__func__)
        elif refusal := state_sources.refusal_of(value):
            self.suspicion = refusal
        elif (owner := state_sources.owner_of(value)) is not None:
            function = getattr(value, "__func__", None)  # a built-in method has none
            self._pending += owner, function
            self.may_change |= function is None
        else:
            is_steady = _package_of(value) in _STEADY_PACKAGES
            runs_code = callable(value) or _traits_of(value).is_descriptor
            self.may_change |= runs_code and not is_steady
            if type(value) is FunctionType:  # a library's, which may wrap one of the user's
                self._pending += enclosed_by(value)
            elif not is_steady:
                self._holders.append(value)

    def _enter(self, function: FunctionType) -> None:
        facts = facts_of(function.__code__)
        if facts.reads_clock:
            self.suspicion = refusals.CLOCK
        self._names.update(facts.attributes, _REFLECTION.intersection(facts.globals))
        self._called |= facts.called
        self._pending += (captured := captured_by(function))
        names = facts.globals + function.__code__.co_freevars
        for name, value in zip(names, captured, strict=False):
            if name in facts.called:
                self._pending += _traits_of(value).operators
        self.may_write |= facts.may_write
        if facts.may_write or facts.assigned or facts.imports:
            self._pending += map(sys.modules.get, facts.imports)
            self.may_change = True

    def _open(self, holder: object) -> None:
        names, traits = self._names, _traits_of(holder)
        if holder is np:  # the rest of it is steady, and it imports this only when asked
            self._pending.append(np.random if "random" in names else None)
        elif type(holder) is ModuleType:
            self._pending += map(vars(holder).get, names)
            self.may_change |= not names.isdisjoint(_REFLECTION)
        elif traits.is_array:
            if any(hasattr(type(holder), name) for name in names & state_sources.RANDOM_METHODS):
                self.suspicion = refusals.RANDOM
        elif issubclass(type(holder), type):
            if names & state_sources.CLOCK_METHODS and state_sources.is_date_class(holder):
                self.suspicion = refusals.CLOCK
            self._take_members(holder, _namespaces_of(holder))
        else:
            own = (traits.own_namespace(holder),) if traits.own_namespace else ()
            self._take_members(holder, own + traits.namespaces)
            self.may_change |= traits.is_dynamic
            if traits.items:
                self._pending += (items := list(islice(traits.items(holder), _MOST_ITEMS)))
                self.may_change |= len(items) == _MOST_ITEMS

    def _take_members(self, holder: object, namespaces: tuple[_Namespace, ...]) -> None:
        reflects = not self._names.isdisjoint(_REFLECTION)
        for namespace in namespaces:
            for name in tuple(namespace) if reflects else self._names:
                member = namespace.get(name)
                if type(member) is MemberDescriptorType:  # a slot
                    with contextlib.suppress(AttributeError, TypeError):  # unset, or of a class
                        member = member.__get__(holder)
                if type(member) not in _INERT:
                    self._pending.append(member)
                    self._pending += _traits_of(member).operators if name in self._called else ()


class _Traits:
    """What the instances of a class have in common."""

    def __init__(self, example: object) -> None:
        kind = type(example)
        self.is_array = is_array(example)
        self.namespaces = _namespaces_of(kind)
        members = ChainMap(*map(dict, self.namespaces))
        self.is_dynamic = "__getattr__" in members
        self.is_descriptor = "__get__" in members
        self.operators = [f for f in map(members.get, _OPERATORS) if type(f) is FunctionType]
        # These two are built in, whatever a subclass has put in their place.
        self.items = next((f for base, f in _CONTAINERS.items() if issubclass(kind, base)), None)
        found = (namespace.get("__dict__") for namespace in self.namespaces)
        self.own_namespace = next((d.__get__ for d in found if isinstance(d, _BUILT_IN)), None)


_traits: dict[type, _Traits] = {}


def _traits_of(value: object) -> _Traits:
    if (traits := _traits.get(type(value))) is None:
        if len(_traits) >= _MOST_OBJECTS:
            _traits.clear()
        traits = _traits[type(value)] = _Traits(value)
    return traits


def _namespaces_of(kind: object) -> tuple[_Namespace, ...]:
    return tuple(map(vars, type.__getattribute__(kind, "__mro__")[:-1]))


def _package_of(value: object) -> str:
    """Empty for an instance of a built-in class, such as a list or one of its methods."""
    if state_sources.is_named(value):
        return str(getattr(value, "__module__", "")).partition(".")[0]
    package = str(type(value).__module__).partition(".")[0]
    return "" if package == "builtins" else package
