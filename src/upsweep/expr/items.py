"""Item types, as users see them, and the flat machine fields that hold them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np

from upsweep.ir.code import slot_of
from upsweep.ir.dtypes import FLOAT8S, FLOAT32, FLOAT64, INT64, MACHINE_TYPES, DType
from upsweep.ir.interned import Interned

COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)
NAT = -(2**63)
"""The int64 that stands for not-a-time."""

_FIELDS = {dtype: (dtype,) for dtype in MACHINE_TYPES} | {
    COMPLEX64: (FLOAT32, FLOAT32),
    COMPLEX128: (FLOAT64, FLOAT64),
}


@dataclass(frozen=True, eq=False, repr=False)
class RecordType(metaclass=Interned):
    """A tuple of items, whose parts may have names."""

    parts: tuple["ItemType", ...]
    names: tuple[str, ...] | None

    def __repr__(self) -> str:
        labels = [f"{name}: " for name in self.names] if self.names else [""] * len(self.parts)
        parts = (f"{label}{part}" for label, part in zip(labels, self.parts, strict=True))
        return f"({', '.join(parts)})"


ItemType: TypeAlias = DType | RecordType


@cache
def leaves_of(item: ItemType) -> tuple[DType, ...]:
    """The scalar types of an item, from left to right."""
    if isinstance(item, RecordType):
        return tuple(leaf for part in item.parts for leaf in leaves_of(part))
    return (item,)


@cache
def fields_of(item: ItemType) -> tuple[DType, ...]:
    """The machine types of an item: two floats for a complex number, an int64 for a time."""
    if isinstance(item, RecordType):
        return tuple(field for part in item.parts for field in fields_of(part))
    if item.kind in "mM":
        return (INT64,)
    if item in FLOAT8S:
        raise TypeError(f"the type {item} is not supported, except by a gather with no gradient")
    if item not in _FIELDS:
        raise TypeError(f"the type {item} is not supported: use numbers, bools or times")
    return _FIELDS[item]


def with_leaves(item: ItemType, leaves: Iterable[DType]) -> ItemType:
    """An item of the same shape with other scalar types."""
    remaining: Iterator[DType] = iter(leaves)
    if isinstance(item, RecordType):
        return RecordType(tuple(with_leaves(part, remaining) for part in item.parts), item.names)
    return next(remaining)


def bits_of(value: np.generic) -> tuple[int, ...]:
    """The slots of a NumPy scalar, one for each of its fields."""
    if value.dtype.kind == "c":
        return slot_of(value.real), slot_of(value.imag)
    return (slot_of(value),)
