"""Integers in a narrow range, grouped by counting in a table with a bin for each value.

Only the device knows the range. So both this route and the one that sorts are queued, and the
length of one of them is set to zero on the device.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from upsweep.call.call import Call
from upsweep.call.operand import DeviceSize, Operand, converted, everywhere, stored
from upsweep.compose.order import narrow_unsigned
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.values import cast
from upsweep.ir import access
from upsweep.ir.access import Length, View
from upsweep.ir.buffer import HOST, Buffer
from upsweep.ir.dtypes import BOOL, INT64, INTEGERS, UINT64

TALLY_FROM = 1 << 13
"""The fewest items for which measuring the range is worth its launches."""

MOST_BINS = 1 << 22
"""A larger table falls out of the cache."""


@dataclass(slots=True)
class CountingTable:
    x: Operand
    low: View  # the value of bin 0
    bins: Length
    length: Length  # of `x`, or 0 if the range is too wide
    counts: Buffer
    firsts: Buffer | None

    @property
    def places(self) -> View:
        """The bin of each item."""
        return fused(_above, self.x.view, self.low)

    def values(self, bins: View) -> View:
        return converted(fused(np.add, bins, self.low), INT64, self.x.item)


def routes(
    call: Call, x: Operand, firsts: bool = False
) -> tuple[CountingTable | None, Operand | None]:
    """For a 1-d sequence: its tally, and itself as it is to be sorted. One of them is empty."""
    if x.size < TALLY_FROM or not (x.item == BOOL or x.item in INTEGERS):
        return None, x
    values = 1 << 8 * x.view.form.fields[0].itemsize
    room = min(values, x.size, MOST_BINS)
    state = low, bins, counted, left = [call.scratch(INT64) for _ in range(4)]
    out = access.zipped(*map(stored, state))
    find_ends(call, x, lambdas.writer(_route, out, x.view.form.fields * 2, x.rows, room))
    if call.device == HOST and call.backend.read(left):
        return None, x

    dtype = narrow_unsigned(x.size)
    tables = call.scratch(dtype, (room,)), call.scratch(dtype, (room,)) if firsts else None
    tally = CountingTable(x, everywhere(low), Length(room, bins), Length(x.size, counted), *tables)
    call.backend.histogram(tally.places, *tables, tally.bins, tally.length)
    if call.device == HOST or room == values:
        return tally, None
    live = DeviceSize(left, x.live.overflowed if x.live else call.scratch(BOOL))
    return tally, Operand(x.view, x.item, x.shape, live, x.columns)


def find_ends(call: Call, x: Operand, out: View) -> None:
    """Write the least and the greatest of some scalars; zeros if none is live."""
    ends = fused(_as_ends, x.view)
    widest = lambdas.operator(_widest, ends.form.fields)
    widest.commutative = True
    call.backend.reduce(ends, widest, None, out, call.length(x))


def _as_ends(value: Any) -> Any:
    return value, value


def _widest(left: Any, right: Any) -> Any:
    return np.minimum(left[0], right[0]), np.maximum(left[1], right[1])


def _route(ends: Any, length: Any, room: Any) -> Any:
    low = cast(ends[0], INT64)
    span = _above(ends[1], low)
    fits = cast(span, UINT64) < cast(room, UINT64)
    return low, np.where(fits, span + 1, 0), np.where(fits, length, 0), np.where(fits, 0, length)


def _above(value: Any, low: Any) -> Any:
    return cast(value, INT64) - low
