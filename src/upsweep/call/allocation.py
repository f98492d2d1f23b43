"""How a call makes its results, its temporaries and their device-side sizes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from upsweep.call.checks import checked_layout, dtype_of
from upsweep.call.errors import ErrorChecks
from upsweep.call.operand import DeviceSize, Operand, Shape, in_memory, record, state_of, storage_of
from upsweep.expr.items import ItemType, RecordType, fields_of
from upsweep.expr.lambdas import fused
from upsweep.ir import layout
from upsweep.ir.access import DENSE, Length, View, everywhere, stored
from upsweep.ir.buffer import HOST, Buffer
from upsweep.ir.dtypes import BOOL, INT64, UINT8, DType


class Allocation(ErrorChecks):
    """The part of `Call` that puts operands in memory."""

    _structured: tuple[tuple[RecordType, DType], ...] = ()  # the structured dtypes met so far
    _write_backs: tuple[Callable[[], None], ...] = ()
    float8: DType | None = None  # the true type of the bytes that the call moves

    def new(self, item: ItemType, shape: Shape) -> tuple[Operand, Any]:
        """A new array of the caller's library, or a tuple of them for a record."""
        library = self._library or self.resolve_device()
        if isinstance(item, RecordType):
            dtype = next((dtype for known, dtype in self._structured if known is item), None)
            if dtype is None and any(known.names == item.names for known, _ in self._structured):
                dtype = dtype_of(item)  # the fields of an input, with other types
            if dtype is None or not getattr(library, "has_records", False):
                parts, arrays = zip(*(self.new(part, shape) for part in item.parts), strict=True)
                return record(list(parts), None, item), arrays
        else:
            dtype = item if self.float8 is None else self.float8
        buffer = library.empty(shape, dtype, self._device)
        return self._in_memory(buffer, "the result", writing=True), buffer.owner

    def temporary(self, item: ItemType, shape: Shape, live: DeviceSize | None = None) -> Operand:
        return in_memory(tuple(self.scratch(field, shape) for field in fields_of(item)), item, live)

    def materialize(self, x: Operand) -> Operand:
        """A copy in scratch memory."""
        copy = self.temporary(x.item, x.shape, x.live)
        self.transform(x.view, copy.view, self.length(x))
        return copy

    def length(self, x: Operand) -> Length:
        """How many items there are, over all axes."""
        size = math.prod(x.shape)
        if x.live is None or not size:
            return Length(size)
        if size == x.shape[0]:
            return Length(size, x.live.count)
        items = fused(lambda rows, width: rows * width, x.rows, size // x.shape[0])
        return Length(size, self.computed(items))

    def computed(self, value: View) -> Buffer:
        """One int64, kept on the device."""
        buffer = self.scratch(INT64)
        self.transform(value, stored(buffer))
        return buffer

    def new_size(self, sources: tuple[Buffer, ...]) -> DeviceSize:
        """A length whose flag is to include any flags among `sources`."""
        library = self.library
        live = DeviceSize(
            library.empty((), INT64, self._device), library.empty((), BOOL, self._device)
        )
        if self._overflows:
            self._overflows.derive(live.overflowed, sources)
        return live

    def size_from(self, count_and_overflowed: View) -> DeviceSize:
        live = self.new_size(count_and_overflowed.buffers)
        self.transform(count_and_overflowed, storage_of(live))
        return live

    def shortest(self, *sequences: Operand) -> DeviceSize | None:
        """The length that aligned sequences share."""
        shortest = None
        for x in sequences:
            if shortest is None:
                shortest = x.live
            elif x.live and x.live is not shortest:
                both = state_of(shortest), state_of(x.live)
                shorter = fused(lambda a, b: (np.minimum(a[0], b[0]), a[1] | b[1]), *both)
                shortest = self.size_from(shorter)
        return shortest

    def downstream(self, live: DeviceSize | None, source: Operand) -> DeviceSize | None:
        """A length that also reports an overflow of `source`, whose own length it ignores."""
        if live is None or source.live is None or source.live is live:
            return live
        own, upstream = state_of(live), everywhere(source.live.overflowed)
        return self.size_from(fused(lambda state, lost: (state[0], state[1] | lost), own, upstream))

    def _in_memory(self, buffer: Buffer, name: str, writing: bool = False) -> Operand:
        if writing and self.float8 is not None:
            if buffer.dtype != self.float8:
                raise TypeError(f"`{name}` has dtype {buffer.dtype}, but is to hold {self.float8}")
            buffer = replace(buffer, dtype=UINT8)
        dtype, address = buffer.dtype, buffer.address
        dense = DENSE.get(dtype)
        size = dtype.itemsize
        if dense and (buffer.strides == (size,) or not buffer.shape) and not address % size:
            columns: tuple[Buffer, ...] = (buffer,)
            view = View(dense[not address & 15], (address,), columns)
            return Operand(view, dtype, buffer.shape, None, columns)
        item, fields = checked_layout(dtype, name)
        if isinstance(item, RecordType):
            self._structured += ((item, dtype if dtype.isnative else dtype.newbyteorder("=")),)
        columns = tuple(
            Buffer(
                address + offset, buffer.shape, buffer.strides, field, self._device, buffer.owner
            )
            for offset, field in fields
        )
        return in_memory(tuple(self._clean(column, writing) for column in columns), item)

    def _clean(self, column: Buffer, writing: bool) -> Buffer:
        """The column itself, or a clean copy of one that is misaligned or byte-swapped."""
        if layout.is_clean(column):
            return column
        clean = self.scratch(column.dtype.newbyteorder("="), column.shape)
        self._copy_bytes(column, clean)
        if writing:
            self._write_backs += (lambda: self._copy_bytes(clean, column),)
        return clean

    def _copy_bytes(self, source: Buffer, target: Buffer) -> None:
        if 0 in source.shape:
            return
        if self._device == HOST:
            layout.as_host_bits(target)[...] = layout.as_host_bits(source)
        else:
            source, target = layout.as_bytes(source), layout.as_bytes(target)
            length = Length(math.prod(source.shape))
            self.backend.transform(stored(source), stored(target), length)
