"""Scalar functions as straight-line typed code, the form that every back end renders.

What changes from call to call travels apart from the code, in slots: signed 64-bit integers
that hold an address, a length or the bits of a number.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from upsweep.ir.buffer import Buffer
from upsweep.ir.dtypes import DType
from upsweep.ir.interned import Interned


class Step(NamedTuple):
    """One operation on the values of earlier steps, which `operands` index."""

    operation: str
    dtype: DType
    operands: tuple[int, ...] = ()
    detail: int = 0  # which parameter, which slot, or a literal's bits


@dataclass(frozen=True, eq=False)
class Code(metaclass=Interned):
    """A function from scalars of machine types to scalars of machine types."""

    parameters: tuple[DType, ...]
    slot_count: int
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    @property
    def fields(self) -> tuple[DType, ...]:
        """The types of the results."""
        return tuple(self.steps[result].dtype for result in self.results)


@dataclass(slots=True)
class Function:
    """Code with the values it captured.

    As an operator over items of k fields it has 2k parameters, the left item's first.
    """

    code: Code
    slots: tuple[int, ...] = ()
    buffers: tuple[Buffer, ...] = ()  # the memory that the slots point into
    commutative: bool = False


def slot_of(value: np.generic) -> int:
    """The slot whose low bytes are the bits of `value`."""
    return int.from_bytes(value.tobytes(), "little", signed=True)
