"""Integers in a narrow range, grouped by counting in a table with a bin for each value.

Only the device knows the range: see choice.py. The host can look, and has tables.py.
"""

from dataclasses import dataclass

import numpy as np

from upsweep.call.call import Call
from upsweep.call.operand import Operand, converted
from upsweep.compose.choice import Choice
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import Length, View, everywhere, stored
from upsweep.ir.buffer import HOST, Buffer
from upsweep.ir.dtypes import BOOL, INT64, INTEGERS, UINT64, narrow_unsigned

COUNT_FROM = 1 << 13
"""The fewest items for which measuring the range is worth its launches."""

_MAX_BINS = 1 << 22
"""A larger table falls out of the cache."""


@dataclass(slots=True)
class CountingTable:
    x: Operand
    low: View  # the value of bin 0
    bins: Length
    length: Length  # of `x`, or 0 if the range is too wide
    counts: Buffer
    firsts: Buffer | None
    size: int  # of `bins`, if the call has waited for it; or else their capacity

    @property
    def places(self) -> View:
        """The bin of each item."""
        return fused(_offset, self.x.view, self.low)

    def values(self, bins: View) -> View:
        return converted(fused(np.add, bins, self.low), INT64, self.x.item)


def count_or_sort(
    call: Call, x: Operand, firsts: bool = False, waits: bool = False
) -> tuple[CountingTable | None, Operand | None]:
    """The counts of a 1-d sequence, and the sequence to sort instead. See `Choice.between`."""
    is_integer = x.item == BOOL or x.item in INTEGERS
    if x.size < COUNT_FROM or not is_integer or call.device == HOST:
        return None, x
    values, capacity = 1 << 8 * x.view.form.fields[0].itemsize, most_bins(x)
    low, choice = call.scratch(INT64), Choice(call, x, waits and capacity < values)
    out = access.zipped(stored(low), choice.writer)
    write_min_max(call, x, lambdas.writer(_low_and_bins, out, x.view.form.fields * 2, capacity))
    choice.seal()

    dtype = narrow_unsigned(x.size)
    tables = call.scratch(dtype, (capacity,)), call.scratch(dtype, (capacity,)) if firsts else None
    bins = Length(capacity, choice.size)
    table = CountingTable(x, everywhere(low), bins, choice.length, *tables, capacity)
    call.backend.histogram(table.places, *tables, table.bins, table.length)
    chosen = choice.between(table) if capacity < values else (table, None)
    if choice.known_size is not None:
        table.size = choice.known_size
    return chosen


def most_bins(x: Operand) -> int:
    """The widest range of `x` that is counted."""
    return min(1 << 8 * x.view.form.fields[0].itemsize, x.size, _MAX_BINS)


def write_min_max(call: Call, x: Operand, out: View) -> None:
    """Write the least and the greatest of some scalars; zeros if none is live."""
    ends = fused(lambda value: (value, value), x.view)
    operator = lambdas.operator(_min_and_max, ends.form.fields)
    operator.commutative = True
    call.backend.reduce(ends, operator, None, out, call.length(x))


def _min_and_max(left: tuple[Traced, ...], right: tuple[Traced, ...]) -> object:
    return np.minimum(left[0], right[0]), np.maximum(left[1], right[1])


def _low_and_bins(ends: tuple[Traced, ...], capacity: Traced) -> object:
    low = cast(ends[0], INT64)
    span = _offset(ends[1], low)
    fits = cast(span, UINT64) < cast(capacity, UINT64)
    return low, np.where(fits, span + 1, -1)


def _offset(value: Traced, low: Traced) -> Traced:
    return value.astype(INT64) - low
