"""A call as data: a function's name, and arguments whose arrays can be taken out and put back."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, partial
from typing import Any

import numpy as np

import upsweep as up
from upsweep.call.bounded import Bounded, assembled
from upsweep.call.call import Lazy
from upsweep.call.checks import as_dtype, lost_gradient
from upsweep.compose import pullbacks
from upsweep.expr.closures import Closure, Frozen, closure_of
from upsweep.expr.operators import Operator, builtin, traceable
from upsweep.interop.graph_breaks import breaks_graphs
from upsweep.interop.libraries import is_array
from upsweep.ir.dtypes import FLOAT8S, DType
from upsweep.replay.store import replayed
from upsweep.views import lazy
from upsweep.views.lazy import Random, View

gather_backward = breaks_graphs(replayed(pullbacks.gather_backward))
scan_backward = breaks_graphs(replayed(pullbacks.scan_backward))

IN_PLACE = ("masked_scatter", "scatter")
"""Staged, these write a copy of their target."""

VIEW_CLASSES = [c for c in vars(lazy).values() if isinstance(c, type) and issubclass(c, View)]

_OURS: dict[str, Callable[..., Any]] = {f.__name__: f for f in (gather_backward, scan_backward)}


def function_named(name: str) -> Callable[..., Any]:
    return _OURS.get(name) or getattr(up, name)


@cache
def _parameters(name: str) -> tuple[tuple[str, ...], dict[str, object]]:
    """The names of those that may come by position, and the defaults."""
    parameters = inspect.signature(function_named(name)).parameters.values()
    positional = tuple(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD)
    return positional, {p.name: p.default for p in parameters if p.default is not p.empty}


@dataclass(slots=True)
class Staged:
    name: str
    arguments: dict[str, Any]  # those that were given

    @classmethod
    def of(cls, name: str, given: tuple[object, ...], options: dict[str, object]) -> Staged:
        if name == "transform" and given:
            return cls(name, {"f": given[0], "xs": given[1:], **options})
        return cls(name, dict(zip(_parameters(name)[0], given, strict=False), **options))

    @property
    def complete(self) -> dict[str, Any]:
        """The arguments with their defaults."""
        return _parameters(self.name)[1] | self.arguments

    def run(self, function: Callable[..., Any] | None = None) -> Any:
        function, options = function or function_named(self.name), self.arguments.copy()
        if self.name in IN_PLACE:
            options["target"] = up.copy(options["target"])
        given = [options.pop(name) for name in _parameters(self.name)[0] if name in options]
        return function(*given, *options.pop("xs", ()), **options)

    def mapped(
        self,
        function: Callable[[Any], object],
        special: Mapping[type, Callable[[Any], object]] | None = None,
    ) -> Staged:
        pairs = self.arguments.items()
        return Staged(self.name, {name: mapped(function, value, special) for name, value in pairs})

    def leaves(self, closed: tuple[type, ...] = ()) -> list[Any]:
        return leaves(tuple(self.arguments.values()), closed)

    def frozen(self, record: Callable[..., Closure] = closure_of) -> Staged:
        """With each Python function in a `Frozen`, whose arrays are known once the call has run."""

        def freeze(value: Any) -> object:
            if isinstance(value, Lazy):  # a future, or a view that is not made yet
                return mapped(freeze, value.result())  # type: ignore[attr-defined]
            if not callable(value) or isinstance(value, type):
                return value
            key = id(getattr(value, "__code__", type(value)))
            return Frozen(partial(record, value, dtype_of), (), key)

        def freeze_operator(op: Any) -> object:
            op = builtin(op) or traceable(np.subtract if op is operator.sub else op)
            return op if isinstance(op, Operator | np.ufunc) else freeze(op)

        pairs = self.arguments.items()
        frozen = {k: mapped(freeze_operator if k == "op" else freeze, v) for k, v in pairs}
        return Staged(self.name, frozen)

    def split(self, is_taken: Callable[[object], bool], first: int = 0) -> tuple[Staged, list[Any]]:
        values, arrays = split(tuple(self.arguments.values()), is_taken, first)
        return Staged(self.name, dict(zip(self.arguments, values, strict=True))), arrays

    def kept(self, is_own: Callable[[object], bool]) -> Staged:
        """For a backward pass, before which lists and another library's arrays may change."""
        return self.mapped(lambda value: value if is_own(value) else _copied(value))

    def filled(self, arrays: Iterable[object]) -> Staged:
        return self.mapped(partial(fill, tuple(arrays)))


def _copied(value: object) -> object:
    if isinstance(value, list):
        return list(map(_copied, value))
    if getattr(value, "requires_grad", False):
        raise lost_gradient("a tensor in a list", ", or pass the list's `torch.stack`")
    return up.copy(value) if is_array(value) else value


class Slot(int):
    """The number of an array that has been taken out."""

    __slots__ = ()


def split(
    value: object, is_taken: Callable[[object], bool], first: int = 0
) -> tuple[Any, list[Any]]:
    """With a `Slot` for each array, numbered from `first`; and the arrays, each once."""
    slots: dict[int, Slot] = {}
    arrays: list[Any] = []

    def take(leaf: object) -> object:
        if not is_taken(leaf):
            return leaf
        if id(leaf) not in slots:
            slots[id(leaf)] = Slot(first + len(arrays))
            arrays.append(leaf)
        return slots[id(leaf)]

    return mapped(take, value), arrays


def fill(arrays: Sequence[object], value: object) -> object:
    return arrays[value] if type(value) is Slot else value


def mapped(
    function: Callable[[Any], object],
    value: Any,
    special: Mapping[type, Callable[[Any], object]] | None = None,
) -> Any:
    """The same records, views and closures, with a function applied to all that they hold.

    `special` has other functions, for types that are not to be opened.
    """
    kind: type = type(value)
    members = _members(kind)
    if members is None:
        return function(value)
    if special and kind in special:
        return special[kind](value)
    if kind is Closure:
        arrays = tuple(map(function, value.arrays))
        return Closure(value.graph, value.slots, arrays) if arrays else value
    if kind is Frozen:
        return Frozen(None, [mapped(function, closure) for closure in value.closures.values()])
    if not members:
        parts = [mapped(function, part, special) for part in value]
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    parts = [mapped(function, getattr(value, name), special) for name in members]
    if kind is Random:  # its function is Upsweep's own
        parts[members.index("draw")] = value.draw
    return assembled(*parts) if kind is Bounded else kind(*parts)


def leaves(value: Any, closed: tuple[type, ...] = ()) -> list[Any]:
    """All that `mapped` meets, in the same order. Instances of `closed` are not opened."""
    found: list[object] = []
    _collect(value if type(value) is tuple else (value,), closed, found)
    return found


def _collect(values: Iterable[Any], closed: tuple[type, ...], found: list[object]) -> None:
    for value in values:
        kind: type = type(value)
        members = _members(kind)
        if members is None or kind in closed:
            found.append(value)
        elif members:
            _collect([getattr(value, name) for name in members], closed, found)
        elif kind is Closure:
            found += value.arrays
        else:
            _collect(value.closures.values() if kind is Frozen else value, closed, found)


@cache
def _members(kind: type) -> tuple[str, ...] | None:
    """None for a leaf."""
    if kind is Bounded:
        return "_data", "_count", "_overflowed"
    if issubclass(kind, View):
        return tuple(field.name for field in fields(kind))
    return () if issubclass(kind, tuple | Closure | Frozen) else None


def dtype_of(array: Any) -> DType:
    return _as_dtype(array.dtype) if hasattr(array, "dtype") else np.asarray(array).dtype


@cache
def _as_dtype(dtype: object) -> DType:
    """The call itself refuses 8-bit floats, unless it only moves them."""
    name = str(dtype).removeprefix("torch.")
    return np.dtype(name) if name in map(str, FLOAT8S) else as_dtype(dtype)
