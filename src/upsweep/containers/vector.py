"""A growable array."""

from collections.abc import Iterator, Set, ValuesView
from dataclasses import replace
from functools import partial

import numpy as np

from upsweep.call.checks import as_count
from upsweep.containers.array import Array, MemoryKind, allocated, assign, copy_into, of_dtype
from upsweep.containers.transfer import empty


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

    __slots__ = ("_reserved",)

    def __init__(
        self, dtype: object, *, memory: MemoryKind = "host", device: int | None = None
    ) -> None:
        self._readonly = False
        self._reserved = empty(0, dtype, memory=memory, device=device)
        self._buffer = self._reserved._buffer

    @property
    def capacity(self) -> int:
        """How many items fit before it must move."""
        return len(self._reserved)

    def reserve(self, capacity: int) -> None:
        """Make room for exactly `capacity` items, unless there is that much already."""
        capacity = as_count(capacity, "capacity")
        if capacity > self.capacity:
            self._use(self._moved(capacity), len(self))

    def shrink_to_fit(self) -> None:
        """Give up the room beyond the last item."""
        if self.capacity > len(self):
            self._use(self._moved(len(self)), len(self))

    def resize(self, length: int, fill_value: object = 0) -> None:
        """Drop items from the end, or add copies of `fill_value`."""
        length = as_count(length, "length")
        if length > len(self):
            is_zero = type(fill_value) is int and fill_value == 0
            fill = np.zeros((), self.dtype)[()] if is_zero else fill_value
            self._grow(length - len(self), fill, "fill_value")
        else:
            self._use(self._reserved, length)

    def append(self, value: object) -> None:
        """Add a number, a tuple for a record, or the item of a 0-d array in any memory."""
        if getattr(value, "shape", ()) or isinstance(value, list):
            raise ValueError("`value` must be one item: for several, use `extend`")
        self._grow(1, value, "value")

    def extend(self, values: object) -> None:
        """Add the items of a 1-d array in any memory, a view or an iterable."""
        if isinstance(values, Iterator | Set | ValuesView):
            values = list(values)
        items = of_dtype(values, self.dtype, "values")
        if items.ndim != 1:
            raise ValueError(f"`values` must be 1-d, but has shape {items.shape}")
        self._grow(len(items), items, "values")

    def clear(self) -> None:
        """Drop all items, and keep the capacity."""
        self._use(self._reserved, 0)

    def __bool__(self) -> bool:
        """Whether it has items, as for a list."""
        return len(self) > 0

    def __reduce__(self) -> tuple[object, ...]:
        make = partial(Vector, memory=self.memory, device=self.device)
        return make, (self.dtype,), self.to_numpy().copy()

    def __setstate__(self, items: np.ndarray) -> None:
        self.extend(items)

    def _grow(self, count: int, value: object, name: str) -> None:
        length = len(self) + count
        reserved = self._reserved
        if length > self.capacity:
            reserved = self._moved(max(length, 2 * self.capacity))
        assign(reserved[len(self) : length], value, name)
        self._use(reserved, length)

    def _moved(self, capacity: int) -> Array:
        reserved = allocated((capacity,), self.dtype, self.memory, self._buffer.device)
        copy_into(reserved[: len(self)], self)
        return reserved

    def _use(self, reserved: Array, length: int) -> None:
        self._reserved, self._buffer = reserved, replace(reserved._buffer, shape=(length,))
