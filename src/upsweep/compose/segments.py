"""The lanes that `axis=` and `offsets=` stand for, where they are not simply laid end to end."""

import math
from typing import Any

import numpy as np

from upsweep.call.call import Call, state_of
from upsweep.call.operand import Operand, divided, previous, quotient
from upsweep.compose.axes import Segmentation, along
from upsweep.compose.indices import read_indices
from upsweep.compose.order import narrow_unsigned
from upsweep.compose.rows import at, ends_of, in_row, regular, sizes_of, spread_over
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import maximum
from upsweep.expr.templates import check
from upsweep.expr.values import cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.dtypes import INT64, UINT64
from upsweep.ir.segments import Segments

_SEARCHED_FOR_REST = 1 << 14  # so few positions are all visited sooner than a launch counts them

_NONE = "`offsets` is empty, but needs at least its leading 0"
_NOT_ZERO = "`offsets` must start at 0, not at {value}"
_FALLS = "`offsets` must not fall, but {value} follows {bound}"
_TOO_FAR = "`offsets` holds {unsigned}, which is out of bounds for length {bound}"


def segmentation_of(
    call: Call, x: Operand, axis: Any, offsets: Any, name: str = "x"
) -> Segmentation:
    """Segmentation that `of` lays end to end, as a sort needs them."""
    if offsets is None:
        return along(call, x, axis)
    if len(x.shape) != 1:
        raise ValueError(f"with `offsets`, `{name}` must be 1-d, but has shape {x.shape}")
    return Ragged(call, x, axis, offsets)


def segmentation_for_scan(call: Call, x: Operand, axis: Any, offsets: Any) -> Segmentation:
    """Segmentation for `reduce` and `scan`, in whichever order reads memory best."""
    if offsets is not None:
        return Ragged(call, x, axis, offsets)
    segmentation = Segmentation(call, x, axis)
    if segmentation.single or segmentation.axis is None or x.live or not x.size:
        return segmentation
    is_adjacent = (
        x.columns and abs(x.columns[0].strides[segmentation.axis]) == x.columns[0].dtype.itemsize
    )
    is_last = math.prod(x.shape[segmentation.axis + 1 :]) == 1
    return segmentation if is_adjacent or is_last else Columns(call, x, segmentation.axis)


class Columns(Segmentation):
    """Segmentation along an axis that is not the last, left side by side in row-major order."""

    __slots__ = ()

    def __init__(self, call: Call, x: Operand, axis: int) -> None:
        super().__init__(call, x, axis)
        self.columns = math.prod(x.shape[axis + 1 :])

    @property
    def segments(self) -> Segments:
        return regular(self.count // self.columns, self.capacity)

    @property
    def numbers(self) -> View:
        outer = fused(quotient, POSITIONS, self.capacity * self.columns)
        return fused(in_row, outer, POSITIONS, self.columns)

    @property
    def ranks(self) -> View:
        return fused(_rank_in_column, POSITIONS, self.capacity, self.columns)

    def of(self, x: Operand) -> View:
        return x.view

    def ranking(self, out: View) -> View:
        return lambdas.writer(_rank_in_column, out, (INT64,), self.capacity, self.columns)

    def at_ranks(self, view: View, ranks: View, lanes: View = POSITIONS) -> View:
        return access.gathered(view, fused(_in_column, lanes, ranks, self.capacity, self.columns))


class Ragged(Segmentation):
    """The segments of the first axis that `offsets` mark; each column of one is a lane.

    Ranks count from the start of the whole sequence. Items after the last offset are in no lane.
    """

    __slots__ = ("_numbers", "_segments")

    def __init__(self, call: Call, x: Operand, axis: Any, offsets: Any) -> None:
        if not x.shape:
            raise ValueError("a 0-d sequence cannot be divided by `offsets`")
        super().__init__(call, x, axis)
        if self.axis:
            raise ValueError(f"`offsets` divide the first axis, so `axis` cannot be {axis}")
        marks = read_indices(call, offsets, "offsets")
        if len(marks.shape) != 1:
            raise ValueError(f"`offsets` must be 1-d, but has shape {marks.shape}")
        if not marks.size:
            raise ValueError(_NONE)
        count, rows = marks.size - 1, x.shape[0]
        self._segments = Segments(_checked_bounds(call, marks, x), count, rows, rows)
        self._numbers: View | None = None
        self.axis, self.single, self.capacity = 0, False, rows
        self.shape, self.columns = (count, *x.shape[1:]), math.prod(x.shape[1:])
        self.count = count * self.columns
        live = marks.live and call.live_from(fused(_one_fewer, state_of(marks.live)))
        self.live = call.downstream(live, x)

    @property
    def segments(self) -> Segments:
        return self._segments

    @property
    def width_is_live(self) -> bool:
        return False

    @property
    def most_numbers(self) -> int:
        return self.count + self.capacity

    @property
    def numbers(self) -> View:
        """For a 1-d sequence. Items that are in no lane get rising numbers after the last."""
        if self._numbers is None:
            dtype = narrow_unsigned(self.most_numbers)
            kept = self.call.temporary(dtype, (self.capacity,)).view
            spread_over(self.call, fused(cast, POSITIONS, dtype), kept, self.segments)
            self.copy_rest(fused(cast, fused(np.add, POSITIONS, self.count), dtype), kept)
            self._numbers = fused(cast, kept, INT64)
        return self._numbers

    @property
    def ranks(self) -> View:
        return POSITIONS if self.columns == 1 else fused(quotient, POSITIONS, self.columns)

    @property
    def ends(self) -> View:
        return access.gathered(ends_of(self.segments), self.ranks)

    def of(self, x: Operand) -> View:
        return x.view

    def ranking(self, out: View) -> View:
        if self.columns == 1:
            return out
        return lambdas.writer(np.floor_divide, out, (INT64,), self.columns)

    def at_ranks(self, view: View, ranks: View, lanes: View = POSITIONS) -> View:
        return access.gathered(view, fused(in_row, ranks, lanes, self.columns))

    def require_items(self, message: str) -> None:
        if self.count:
            fault = self.call.fault(ValueError, "segment {value} has no items: " + message)
            checks = fused(_check_size, sizes_of(self.segments), POSITIONS, *fault)
            live = self.live.count if self.live else None
            self.call.verify(checks, Length(self.segments.count, live))

    def copy_rest(self, source: View, out: View) -> None:
        call, end = self.call, at(self.segments.bounds, self.segments.count)
        if self.length.capacity <= _SEARCHED_FOR_REST:
            places = fused(_if_after, POSITIONS, end, self.columns)
            call.transform(
                access.gathered(source, places), access.gathered(out, places), self.length
            )
            return
        rest = call.computed(fused(_items_after, end, self.x.rows, self.columns))
        positions = fused(_after, POSITIONS, end, self.columns)
        source, out = access.gathered(source, positions), access.gathered(out, positions)
        call.transform(source, out, Length(self.length.capacity, rest))


def _checked_bounds(call: Call, offsets: Operand, x: Operand) -> View:
    """A copy of the offsets that is safe to use even if they are bad, which is then reported.

    Those past the live length of a `Bounded` repeat the last, so their segments are empty.
    """
    record, none = call.fault(ValueError, _NONE)
    faults = [call.fault(ValueError, message)[1] for message in (_NOT_ZERO, _FALLS, _TOO_FAR)]
    given, count = offsets.view, offsets.rows
    if offsets.live:
        given = access.gathered(given, fused(_up_to_last, POSITIONS, count))
    arguments = (given, previous(given), POSITIONS, count, x.rows, record, none, *faults)
    bounds = call.temporary(INT64, offsets.shape).view
    rising, length = maximum.function(INT64), Length(offsets.size)
    call.backend.scan(fused(_checked_offset, *arguments), rising, None, False, bounds, length)
    call.raise_host_errors()
    return bounds


def _checked_offset(
    offset: Any, before: Any, position: Any, count: Any, length: Any, record: Any, *faults: Any
) -> Any:
    none, not_zero, falls, too_far = faults
    value = cast(offset, INT64)
    is_first, is_within = position == 0, cast(value, UINT64) <= cast(length, UINT64)
    is_good = check(count > 0, record, none, count, 0)
    is_good &= check(~is_first | (value == 0), record, not_zero, value, 0)
    is_good &= check(offset >= before, record, falls, value, cast(before, INT64))
    is_good &= check(is_within | (offset < 0), record, too_far, value, length)
    return np.where(is_good & is_within, value, 0)


def _up_to_last(position: Any, count: Any) -> Any:
    return np.minimum(position, count - 1)


def _one_fewer(state: Any) -> Any:
    return np.maximum(state[0] - 1, 0), state[1]


def _check_size(size: Any, segment: Any, record: Any, what: Any) -> Any:
    return check(size > 0, record, what, segment, 0)


def _items_after(end: Any, rows: Any, columns: Any) -> Any:
    return (rows - end) * columns


def _if_after(position: Any, end: Any, columns: Any) -> Any:
    return np.where(position < end * columns, -1, position)


def _after(position: Any, end: Any, columns: Any) -> Any:
    return position + end * columns


def _rank_in_column(position: Any, width: Any, columns: Any) -> Any:
    return np.where(position < 0, -1, divided(quotient(position, columns), width)[1])


def _in_column(lane: Any, rank: Any, width: Any, columns: Any) -> Any:
    outer, column = divided(lane, columns)
    return np.where(rank < 0, -1, (outer * width + rank) * columns + column)
