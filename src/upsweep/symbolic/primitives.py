"""How host code reaches the world, so that a plan can repeat it. Eagerly, each is a plain call."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from upsweep.symbolic.symbols import Symbol, Unrecordable
from upsweep.symbolic.tape import Failed, current

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


def effect(function: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
    """Work on memory, such as a launch."""
    if tape := current.get():
        tape.effect(lambda: tape.call(function, *arguments))
    else:
        function(*arguments)


def query(function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Read state that no effect changes, such as the current stream.

    A plan does so before its effects. It takes numbers and tuples of them as they come, and guards
    on the identity of any other answer. An answer that is an int must always be one.
    """
    tape = current.get()
    answer: Result = tape.answer(tape.call(function, *arguments)) if tape else function(*arguments)
    return answer


def draw(function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """A `query` that has a new answer each time. A plan that fails a guard may drop the answer."""
    if tape := current.get():
        answer: Result = tape.answer(tape.call(function, *arguments), again=True)
        return answer
    return function(*arguments)


def wait(function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """A `query` of what the effects so far have left."""
    if tape := current.get():
        tape.wait()
    return query(function, *arguments)


def pure(function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """A `query` that depends on its arguments alone, and would pin any that are symbols."""
    if current.get() and any(map(_varies, arguments)):
        return query(function, *arguments)
    return function(*arguments)


def is_recording() -> bool:
    return current.get() is not None


def can_wait() -> bool:
    """A recorded call cannot once it has written an array of the caller's."""
    tape = current.get()
    return not tape or tape.can_wait


def eager_only(reason: str) -> None:
    """Goes before work that no plan could repeat."""
    if current.get():
        raise Unrecordable(reason)


def eager_this_time(reason: str) -> None:
    """The same for a passing state, which says nothing of later calls."""
    if current.get():
        raise Failed(reason)


def _varies(value: object) -> bool:
    if type(value) is slice:
        value = value.start, value.stop, value.step
    return any(map(_varies, value)) if type(value) is tuple else isinstance(value, Symbol)
