"""Writing `Code` with Python's operators. Each operator is exactly one step of `operations.py`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from upsweep.ir.code import Code, Step, slot_of
from upsweep.ir.dtypes import BOOL, FLOATS, HALVES, DType

Operand: TypeAlias = "Scalar | float"
"""A number stands for a literal of the other operand's type."""


def _operator(operation: str) -> Callable[["Scalar", Operand], "Scalar"]:
    return lambda self, other: self.apply(operation, other)


@dataclass(frozen=True, slots=True)
class Scalar:
    """The value of a step."""

    builder: "Builder"
    index: int
    dtype: DType

    @property
    def known(self) -> float | None:
        """The value, if this is a literal."""
        operation, dtype, _, bits = self.builder.steps[self.index]
        return np.array([bits], np.int64).view(dtype)[0].item() if operation == "literal" else None

    def like(self, other: Operand) -> "Scalar":
        return other if isinstance(other, Scalar) else self.builder.literal(other, self.dtype)

    def apply(self, operation: str, *others: Operand) -> "Scalar":
        return self.builder.step(operation, self.dtype, self, *map(self.like, others))

    def cast(self, dtype: DType) -> "Scalar":
        if dtype == self.dtype:
            return self
        if self.dtype in HALVES and (value := self.known) is not None:
            return self.builder.literal(value, dtype)
        return self.builder.step("cast", dtype, self)

    def bitcast(self, dtype: DType) -> "Scalar":
        return self if dtype == self.dtype else self.builder.step("bitcast", dtype, self)

    def select(self, yes: Operand, no: Operand) -> "Scalar":
        """`yes if self else no`, of which at most one is a plain number."""
        typed = yes if isinstance(yes, Scalar) else no
        assert isinstance(typed, Scalar)
        yes, no = typed.like(yes), typed.like(no)
        return yes if yes == no else self.builder.step("select", typed.dtype, self, yes, no)

    def equals(self, other: Operand) -> "Scalar":
        return self.builder.step("equal", BOOL, self, self.like(other))

    def clamp(self, low: int, high: int) -> "Scalar":
        raised = (self < low).select(low, self)
        return (raised > high).select(high, raised)

    def is_nan(self) -> "Scalar":
        return ~self.equals(self)

    def __lt__(self, other: Operand) -> "Scalar":
        return self.builder.step("less", BOOL, self, self.like(other))

    def __le__(self, other: Operand) -> "Scalar":
        return self.builder.step("less_equal", BOOL, self, self.like(other))

    def __gt__(self, other: Operand) -> "Scalar":
        return self.like(other) < self

    def __ge__(self, other: Operand) -> "Scalar":
        return self.like(other) <= self

    __add__ = _operator("add")
    __sub__ = _operator("subtract")
    __mul__ = _operator("multiply")
    __truediv__ = _operator("divide")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shift_left")
    __rshift__ = _operator("shift_right")

    def __invert__(self) -> "Scalar":
        return self ^ self.builder.literal(~self.dtype.type(0), self.dtype)

    def __neg__(self) -> "Scalar":
        return self.apply("negative") if self.dtype in FLOATS else self.like(0) - self

    def __abs__(self) -> "Scalar":
        if self.dtype in FLOATS:
            return self.apply("fabs")
        return (self < 0).select(-self, self) if self.dtype.kind == "i" else self


Parts: TypeAlias = tuple[Scalar, ...]
"""A value of any scalar type, taken apart."""


class Builder:
    """Collects steps, keeping one of each."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._parameters: list[DType] = []
        self._slot_count = 0
        self._indices: dict[Step, int] = {}

    def step(self, operation: str, dtype: DType, *operands: Scalar, detail: int = 0) -> Scalar:
        step = Step(operation, dtype, tuple(operand.index for operand in operands), detail)
        if step not in self._indices:
            self._indices[step] = len(self.steps)
            self.steps.append(step)
        return Scalar(self, self._indices[step], dtype)

    def parameters(self, dtypes: Iterable[DType]) -> tuple[Scalar, ...]:
        """Append parameters to the function."""
        first = len(self._parameters)
        self._parameters += dtypes
        added = enumerate(self._parameters[first:], first)
        return tuple(self.step("parameter", dtype, detail=number) for number, dtype in added)

    def reserve_slots(self, count: int) -> int:
        """Append slots to the function, and give the number of the first."""
        self._slot_count += count
        return self._slot_count - count

    def literal(self, value: float, dtype: DType) -> Scalar:
        return self.step("literal", dtype, detail=slot_of(dtype.type(value)))

    def inline(
        self, code: Code, arguments: Sequence[Scalar], first_slot: int, guard: Scalar | None = None
    ) -> tuple[Scalar, ...]:
        """The results of `code`, which reads memory and fails checks only where `guard` holds."""
        values: list[Scalar] = []
        for operation, dtype, indices, detail in code.steps:
            operands = [values[index] for index in indices]
            if operation == "parameter":
                values.append(arguments[detail])
                continue
            if operation == "slot":
                detail += first_slot
            elif operation == "load" and guard is not None:
                operands[0] &= guard
            elif operation == "check" and guard is not None:
                operands[0] |= ~guard
            values.append(self.step(operation, dtype, *operands, detail=detail))
        return tuple(values[result] for result in code.results)

    def finish(self, results: Iterable[Scalar]) -> Code:
        """The code of `results` and of every check, without the steps they do not need."""
        steps = self.steps
        outputs = [result.index for result in results]
        needed = set(outputs)
        for index in reversed(range(len(steps))):
            if index in needed or steps[index].operation == "check":
                needed.update((index, *steps[index].operands))
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        kept = tuple(
            steps[old]._replace(operands=tuple(renumbered[at] for at in steps[old].operands))
            for old in renumbered
        )
        places = tuple(renumbered[output] for output in outputs)
        return Code(tuple(self._parameters), self._slot_count, kept, places)
