"""The tape of one recorded call: lines of Python, which become a plan.

Arithmetic and guards go straight on the tape. Effects (allocations and launches) are held back
until the call waits or ends, and only then run. So all the guards that lead up to a wait come
before its effects, and a call that proves unrecordable has written nothing of the caller's.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import lru_cache, partial
from math import inf
from types import BuiltinMethodType, CodeType, MethodType
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from upsweep.symbolic.symbols import Address, Symbol, Unrecordable, Variable

ONE_REQUEST_UP_TO = 1 << 22
"""Bytes of scratch that are allocated together. Above that, memory counts for more than time."""

_BLOCK_ALIGNMENT = 256

current: ContextVar[Tape | None] = ContextVar("upsweep.tape", default=None)


class Failed(Unrecordable):
    """This call is not recorded, perhaps as a line raised an exception. The next one may be."""


class Step(NamedTuple):
    text: str
    is_guard: bool = False  # the text is a condition, and else a statement
    defines: str = ""  # a name, if the statement may be dropped when that is not used


WROTE = Step("wrote = True")
"""From here on the caller's arrays are written, so the call cannot start again."""


class Constants:
    """The objects that lines refer to. Tapes that share them give an object the same name."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._names: dict[Hashable, str] = {}

    def name(self, value: object, key: Hashable = None) -> str:
        if key is None:
            if isinstance(value, float | np.generic):
                key = np.asarray(value).dtype, np.asarray(value).tobytes(), type(value).__name__
            else:  # a method is bound anew each time
                key = value if isinstance(value, MethodType | BuiltinMethodType) else id(value)
        if key not in self._names:
            label = getattr(value, "__name__", "") if callable(value) else ""
            label = label if label.isascii() and label.isidentifier() else "constant"
            self._names[key] = name = f"{label}_{len(self._names)}"
            self.values[name] = value
        return self._names[key]


class Tape:
    def __init__(self, constants: Constants) -> None:
        self.steps: list[Step] = []
        self.values: dict[str, Any] = {}
        self.targets: set[str] = set()  # the caller's blocks that the call may write
        self.library: Any = None  # which gives the call its placeholders
        self.retraced: Any = None  # gives the same for a function made during the call
        self._constants = constants
        self._numbers = itertools.count()
        self._symbols: dict[str, Symbol] = {}
        self._answers: dict[str, Any] = {}  # since the last wait
        self._required: set[str] = set()
        self._effects: list[_Effect] = []
        self._first_effect: int | None = None
        self._freed_early: set[str] = set()
        self._mentions_target = self._is_running = False

    def new_name(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def source(self, value: Any) -> str:
        """An expression that makes the value in a plan."""
        kind = type(value)
        if issubclass(kind, Variable):
            self._mentions_target |= kind is Address and value.block in self.targets
            return str(value.value if kind is Symbol and value.low == value.high else value.name)
        if value is None or kind in (bool, int, str):
            return repr(value)
        if kind is list or (issubclass(kind, tuple) and not hasattr(kind, "_make")):
            listed = "".join(f"{self.source(part)}, " for part in value)
            return f"[{listed}]" if isinstance(value, list) else f"({listed})"
        if kind is slice:
            return self.call(slice, value.start, value.stop, value.step)
        if dataclasses.is_dataclass(kind) and kind.__hash__ is None:  # a view, or a part of one
            fields = (field.name for field in dataclasses.fields(kind))
            return self.call(kind, *(None if f == "owner" else getattr(value, f) for f in fields))
        return self._constants.name(value)

    def call(self, function: object, /, *given: object, **options: object) -> str:
        named = (f"{name}={self.source(value)}" for name, value in options.items())
        return f"{self.source(function)}({', '.join([*map(self.source, given), *named])})"

    def symbol(self, expression: str, value: object, low: float = -inf, high: float = inf) -> Any:
        """The result of some arithmetic."""
        if expression not in self._symbols:
            name = self.new_name()
            self.steps.append(Step(f"{name} = {expression}", defines=name))
            self.values[name] = value
            self._symbols[expression] = Symbol(self, name, value, low, high)
        return self._symbols[expression]

    def require(self, condition: str) -> None:
        """Leave a guard, which holds in this call."""
        if self._is_running:  # every replay would get the value that it has now
            raise RuntimeError(f"a symbol is hidden in a constant of the plan: {condition}")
        if condition not in self._required:
            self._required.add(condition)
            self.steps.append(Step(condition, is_guard=True))

    def holds(self, condition: str) -> bool:
        """Evaluate a condition, and guard on the answer."""
        answer = bool(self._evaluated(condition))
        self.require(condition if answer else f"not ({condition})")
        return answer

    def let(self, expression: str, *, droppable: bool = True) -> str:
        """Evaluate an expression, and name it."""
        name = self.new_name()
        self.values[name] = self._evaluated(expression)
        self.steps.append(Step(f"{name} = {expression}", defines=name if droppable else ""))
        return name

    def unpack(self, expression: str) -> list[str]:
        """The same for each part of a sequence, whose length is known."""
        values = self._evaluated(expression)
        names = [self.new_name() for _ in values]
        self.values.update(zip(names, values, strict=True))
        if names:
            self.steps.append(Step(f"{', '.join(names)}, = {expression}"))
        return names

    def answer(self, expression: str, *, again: bool = False) -> Any:
        """What an expression gives at each replay, with symbols for its numbers.

        It is evaluated once between two waits, unless `again`.
        """
        if again or expression not in self._answers:
            self._answers[expression] = self._symbolic(self.let(expression, droppable=False))
        return self._answers[expression]

    def _symbolic(self, name: str) -> object:
        value = self.values[name]
        if type(value) is int:
            return Symbol(self, name, value)
        if isinstance(value, float | np.number):
            self.require(f"type({name}) is {self.source(type(value))}")
            return Symbol(self, name, value)
        if type(value) is tuple and value:
            self.require(name)  # the other answer is None
            return tuple(map(self._symbolic, self.unpack(name)))
        self.require(f"{name} is {self.source(value)}")
        return value

    def effect(self, statement: Callable[[], str], *, writes: bool = False) -> None:
        """Queue a statement. It writes the caller's memory if it mentions one of the targets."""
        self._mentions_target = writes
        text = statement()
        if self._mentions_target and self.can_wait:
            self._effects.append(WROTE)
        self._effects.append(Step(text))

    def scratch(self, size: int) -> tuple[int, object]:
        """As `Allocator.scratch`. The plan frees the block where the owner is dropped."""
        block = self.new_name("p")
        self._effects.append(_Request(block, size))
        return self.address(block, is_aligned=True), _Owner(self._effects.append, _Release(block))

    def address(self, block: str, *, is_aligned: bool) -> int:
        """The value of a variable, as the start of a block of memory."""
        return cast(int, Address(self, block, is_aligned))

    def owner(self, name: str) -> object:
        """The plan drops a variable where this is dropped, so it holds no more than eager code."""
        return _Owner(self._effects.append, Step(f"del {name}"))

    @property
    def can_wait(self) -> bool:
        return "wrote" not in self.values and WROTE not in self._effects

    def wait(self) -> None:
        """Run the effects so far, so that what they leave can be read."""
        if not self.can_wait:
            raise Unrecordable("it waits after a write to the caller's array, or an autograd step")
        self._answers.clear()
        self.run(self.flush())

    def flush(self) -> list[Step]:
        """Put the effects on the tape, and return them."""
        effects, self._effects[:] = self._effects.copy(), []
        sizes = {each.block: each.size for each in effects if type(each) is _Request}
        steps: list[Step] = []
        places: dict[str, int] = {}
        if len(sizes) > 1 and (total := _packed(sizes, places)) <= ONE_REQUEST_UP_TO:
            first = next(iter(sizes))
            steps.append(Step(self.library.scratch_line(first, self.source(total))))
            for block, place in list(places.items())[1:]:
                steps.append(Step(f"{block} = {first} + {self.source(place)}"))
        else:
            places.clear()
        for each in effects:
            if isinstance(each, Step):
                steps.append(each)
            elif isinstance(each, _Request) and not places:
                steps.append(Step(self.library.scratch_line(each.block, self.source(each.size))))
                self._freed_early.add(each.block)
            elif each.block in self._freed_early:
                steps.append(Step(f"del {each.block}_owner"))
        if steps and self._first_effect is None:
            self._first_effect = len(self.steps)
        self.steps += steps
        return steps

    def before_effects(self) -> list[Step]:
        return self.steps[: self._first_effect]

    def run(self, steps: list[Step]) -> None:
        self._evaluated("\n".join(step.text for step in steps), "exec")

    def _evaluated(self, text: str, mode: str = "eval") -> Any:
        self._is_running = True
        try:
            with suspended():
                return eval(compiled(text, mode), self._constants.values, self.values)
        except Exception as error:
            if self.is_final(error):
                raise
            raise Failed(repr(error)) from None
        finally:
            self._is_running = False

    def is_final(self, error: Exception) -> bool:
        """Whether to raise an error as it is. Else the eager call will, in its own words."""
        return "wrote" in self.values or type(error) is MemoryError


class _Request(NamedTuple):
    block: str
    size: int


class _Release(NamedTuple):
    block: str


_Effect: TypeAlias = Step | _Request | _Release


class _Owner(partial[None]):
    """Makes its call when it is dropped. It runs no Python, which would swallow a Ctrl-C."""

    __del__ = partial.__call__


def _packed(sizes: dict[str, int], places: dict[str, int]) -> int:
    """Lay blocks end to end, and give their total size."""
    total = 0
    for block, size in sizes.items():
        places[block] = total = total + (_BLOCK_ALIGNMENT - 1) & -_BLOCK_ALIGNMENT
        total += size
    return total


@lru_cache(maxsize=1024)
def compiled(text: str, mode: str) -> CodeType:
    """Tapes number their variables alike, so most of their lines have been seen before."""
    code: CodeType = compile(text, "<upsweep plan>", mode)
    return code


class suspended:
    """Lets real work be done in the middle of a recording.

    A generator that Ctrl-C left open would be closed later, in some other context.
    """

    def __enter__(self) -> None:
        self._token = current.set(None)

    def __exit__(self, *_: object) -> None:
        current.reset(self._token)
