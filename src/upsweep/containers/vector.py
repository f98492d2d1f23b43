"""A growable array."""

from __future__ import annotations

from collections.abc import Iterator, Set, ValuesView
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from upsweep.call.checks import as_count
from upsweep.containers import transfer
from upsweep.containers.array import Array, MemoryKind


class Vector(Array):
    """A 1-d `Array` that grows, doubling its capacity when it is full.

    Slices and exports keep the memory that they were made of, so after a move they are a copy.
    If a method fails, the items are as they were.

    >>> v = up.Vector(np.int32)
    >>> v.reserve(5)
    >>> v.extend([3, 1])
    >>> v.append(2)
    >>> up.sort(v, out=v), v.capacity
    (Vector([1, 2, 3], dtype=int32, memory='host'), 5)
    """

    __slots__ = ("_room",)

    def __init__(
        self, dtype: Any, *, memory: MemoryKind = "host", device: int | None = None
    ) -> None:
        self._readonly = False
        self._room = transfer.empty(0, dtype, memory=memory, device=device)
        self._buffer = self._room._buffer

    @property
    def capacity(self) -> int:
        """How many items fit before it must move."""
        return len(self._room)

    def reserve(self, capacity: int) -> None:
        """Make room for exactly `capacity` items, unless there is that much already."""
        capacity = as_count(capacity, "capacity")
        if capacity > self.capacity:
            self._settle(self._moved(capacity), len(self))

    def shrink_to_fit(self) -> None:
        """Give up the room beyond the last item."""
        if self.capacity > len(self):
            self._settle(self._moved(len(self)), len(self))

    def resize(self, length: int, fill_value: Any = 0) -> None:
        """Drop items from the end, or add copies of `fill_value`."""
        length = as_count(length, "length")
        if length > len(self):
            is_zero = type(fill_value) is int and fill_value == 0
            fill = np.zeros((), self.dtype)[()] if is_zero else fill_value
            self._grow(length - len(self), fill, "fill_value")
        else:
            self._settle(self._room, length)

    def append(self, value: Any) -> None:
        """Add a number, a tuple for a record, or the item of a 0-d array in any memory."""
        if getattr(value, "shape", ()) or isinstance(value, list):
            raise ValueError("`value` must be one item: for several, use `extend`")
        self._grow(1, value, "value")

    def extend(self, values: Any) -> None:
        """Add the items of a 1-d array in any memory, a view or an iterable."""
        if isinstance(values, Iterator | Set | ValuesView):
            values = list(values)
        items = transfer.of_dtype(values, self.dtype, "values")
        if items.ndim != 1:
            raise ValueError(f"`values` must be 1-d, but has shape {items.shape}")
        self._grow(len(items), items, "values")

    def clear(self) -> None:
        """Drop all items, and keep the capacity."""
        self._settle(self._room, 0)

    def __bool__(self) -> bool:
        """Whether it has items, as for a list."""
        return len(self) > 0

    def __reduce__(self) -> tuple[Any, ...]:
        make = partial(Vector, memory=self.memory, device=self.device)
        return make, (self.dtype,), self.to_numpy().copy()

    def __setstate__(self, items: np.ndarray) -> None:
        self.extend(items)

    def _grow(self, count: int, value: Any, name: str) -> None:
        length = len(self) + count
        room = self._room
        if length > self.capacity:
            room = self._moved(max(length, 2 * self.capacity))
        transfer.assign(room[len(self) : length], value, name)
        self._settle(room, length)

    def _moved(self, capacity: int) -> Array:
        room = transfer.allocated((capacity,), self.dtype, self.memory, self._buffer.device)
        transfer.copy_into(room[: len(self)], self)
        return room

    def _settle(self, room: Array, length: int) -> None:
        self._room, self._buffer = room, replace(room._buffer, shape=(length,))
