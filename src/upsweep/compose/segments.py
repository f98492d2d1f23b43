"""The segments that `axis=` and `offsets=` give: along an axis, in columns, or ragged."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from upsweep.call.call import Call
from upsweep.call.indexing import previous
from upsweep.call.operand import Operand, state_of
from upsweep.call.positions import divided, quotient
from upsweep.compose.axes import Segmentation, along, check_size
from upsweep.compose.indices import read_indices
from upsweep.compose.rows import PIECE, are_few, at, ends_of, in_row, regular, sizes_of, spread_over
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import bitwise_or, maximum
from upsweep.expr.templates import check
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.buffer import HOST
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT64, UINT64, narrow_unsigned
from upsweep.ir.segments import Segments

# Up to this length, visiting every position is quicker than a launch that counts the rest.
_VISIT_ALL_UP_TO = 1 << 14

_NONE = "`offsets` is empty, but needs at least its leading 0"
_NOT_ZERO = "`offsets` must start at 0, not at {value}"
_FALLS = "`offsets` must not fall, but {value} follows {bound}"
_TOO_FAR = "`offsets` holds {unsigned}, which is out of bounds for length {bound}"


def segmentation_of(
    call: Call, x: Operand, axis: object, offsets: object, name: str = "x"
) -> Segmentation:
    """Segments that `of` lays end to end, as a sort needs them."""
    if offsets is None:
        return along(call, x, axis)
    if len(x.shape) != 1:
        raise ValueError(f"with `offsets`, `{name}` must be 1-d, but has shape {x.shape}")
    return Ragged(call, x, axis, offsets)


def segmentation_for_scan(call: Call, x: Operand, axis: object, offsets: object) -> Segmentation:
    """Segments for `reduce` and `scan`, in whichever order reads memory best."""
    if offsets is not None:
        return Ragged(call, x, axis, offsets)
    segmentation = Segmentation(call, x, axis)
    if segmentation.single or segmentation.axis is None or x.live or not x.size:
        return segmentation
    first = x.columns and x.columns[0]
    is_adjacent = first and abs(first.strides[segmentation.axis]) == first.dtype.itemsize
    is_last = math.prod(x.shape[segmentation.axis + 1 :]) == 1
    return segmentation if is_adjacent or is_last else Columns(call, x, segmentation.axis)


class Columns(Segmentation):
    """Segments along an axis that is not the last, left side by side in row-major order."""

    def __init__(self, call: Call, x: Operand, axis: int) -> None:
        super().__init__(call, x, axis)
        self.columns = math.prod(x.shape[axis + 1 :])

    @property
    def segments(self) -> Segments:
        return regular(self.count // self.columns, self.capacity)

    @property
    def ids(self) -> View:
        outer = fused(quotient, POSITIONS, self.capacity * self.columns)
        return fused(in_row, outer, POSITIONS, self.columns)

    @property
    def ranks(self) -> View:
        return fused(_rank_in_column, POSITIONS, self.capacity, self.columns)

    def of(self, x: Operand) -> View:
        return x.view

    def ranking(self, out: View) -> View:
        return lambdas.writer(_rank_in_column, out, (INT64,), self.capacity, self.columns)

    def at_ranks(self, view: View, ranks: View, numbers: View = POSITIONS) -> View:
        return access.gathered(view, fused(_in_column, numbers, ranks, self.capacity, self.columns))


class Ragged(Segmentation):
    """The ranges of the first axis that `offsets` give. Each column of a range is a segment.

    Ranks count from the start of the sequence. Items after the last offset are in no segment.
    """

    def __init__(self, call: Call, x: Operand, axis: object, offsets: object) -> None:
        if not x.shape:
            raise ValueError("a 0-d sequence cannot be divided by `offsets`")
        super().__init__(call, x, axis)
        if self.axis:
            raise ValueError(f"`offsets` divide the first axis, so `axis` cannot be {axis}")
        given = read_indices(call, offsets, "offsets")
        if len(given.shape) != 1:
            raise ValueError(f"`offsets` must be 1-d, but has shape {given.shape}")
        if not given.size:
            raise ValueError(_NONE)
        count, rows = given.size - 1, x.shape[0]
        self._given = Segments(_checked_offsets(call, given, x), count, rows, rows)
        self._rising: Segments | None = None
        self._is_checked, self._may_be_empty = False, True
        self.axis, self.single, self.capacity = 0, False, rows
        self.shape, self.columns = (count, *x.shape[1:]), math.prod(x.shape[1:])
        self.count = count * self.columns
        live = given.live and call.size_from(fused(_one_fewer, state_of(given.live)))
        self.live = call.downstream(live, x)
        if call.device == HOST:
            self._rising = self.segments
        else:
            call.last_steps += (self._check,)

    @property
    def segments(self) -> Segments:
        """A running maximum of the offsets, which is safe to use even if they fall."""
        if self._rising is None:
            call, given, length = self.call, self._given, Length(self._given.count + 1)
            bounds = call.temporary(INT64, (length.capacity,)).view
            call.backend.scan(given.bounds, maximum.function(INT64), None, False, bounds, length)
            call.raise_host_errors()
            self._rising, self._is_checked = replace(given, bounds=bounds), True
            if call.device == HOST and self.columns > 1 and given.count and given.longest > PIECE:
                self._measure(self._rising)
        return self._rising

    def _measure(self, segments: Segments) -> None:
        """It costs the host little to learn that no segment is long, or that none is empty."""
        backend, flags = self.call.backend, self.call.scratch(INT64)
        kinds, either = fused(_empty_or_long, sizes_of(segments), PIECE), bitwise_or.function(INT64)
        backend.reduce(kinds, either, None, access.stored(flags), Length(segments.count))
        found = backend.read(flags)
        self._may_be_empty = bool(found & 1)
        if not found & 2:
            segments.longest = PIECE

    def _check(self) -> None:
        """Bad offsets are reported even by a call that had no use for them."""
        if not self._is_checked:
            self.call.verify(self._given.bounds, Length(self._given.count + 1))

    def reduce(
        self, source: View, op: Function, init: View | None, empty: View | None, out: View
    ) -> None:
        gpu, columns = self.call.backend.gpu, self.columns
        is_few = gpu and are_few(gpu, self.capacity, columns)
        if not (gpu and self.count and self.capacity and (is_few or columns > 1)):
            super().reduce(source, op, init, empty if self._may_be_empty else None, out)
            return
        reduce = gpu.reduce_few_segments if is_few else gpu.reduce_segments
        segments = self._given if is_few else self.segments
        totals = Length(self.count, self._live_count())
        reduce(source, op, init, empty, out, segments, columns, totals)
        self._is_checked = True

    @property
    def width_is_live(self) -> bool:
        return False

    @property
    def most_ids(self) -> int:
        return self.count + self.capacity

    @cached_property
    def ids(self) -> View:
        """For a 1-d sequence. Items in no segment get rising numbers after the last."""
        dtype = narrow_unsigned(self.most_ids)
        numbers = self.call.temporary(dtype, (self.capacity,)).view
        spread_over(self.call, fused(cast, POSITIONS, dtype), numbers, self.segments)
        self.copy_rest(fused(cast, fused(np.add, POSITIONS, self.count), dtype), numbers)
        return fused(cast, numbers, INT64)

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

    def at_ranks(self, view: View, ranks: View, numbers: View = POSITIONS) -> View:
        return access.gathered(view, fused(in_row, ranks, numbers, self.columns))

    def require_items(self, message: str) -> None:
        if self.count:
            fault = self.call.fault(ValueError, "segment {value} has no items: " + message)
            checks = fused(check_size, sizes_of(self.segments), POSITIONS, *fault)
            live = self.live.count if self.live else None
            self.call.verify(checks, Length(self.segments.count, live))

    def copy_rest(self, source: View, out: View) -> None:
        call, end = self.call, at(self.segments.bounds, self.segments.count)
        length, columns = self.length, self.columns
        if length.capacity <= _VISIT_ALL_UP_TO:
            places = fused(lambda i, end, n: np.where(i < end * n, -1, i), POSITIONS, end, columns)
        else:
            size = fused(lambda end, n, columns: (n - end) * columns, end, self.x.rows, columns)
            length = Length(length.capacity, call.computed(size))
            places = fused(lambda i, end, columns: i + end * columns, POSITIONS, end, columns)
        call.transform(access.gathered(source, places), access.gathered(out, places), length)


def _checked_offsets(call: Call, offsets: Operand, x: Operand) -> View:
    """Reads the offsets as int64, with 0 for a bad one, which it reports.

    Those past the count of a `Bounded` repeat the last, so their segments are empty.
    """
    record, none = call.fault(ValueError, _NONE)
    faults = [call.fault(ValueError, message)[1] for message in (_NOT_ZERO, _FALLS, _TOO_FAR)]
    given, count = offsets.view, offsets.rows
    if offsets.live:
        places = fused(lambda i, count: np.minimum(i, count - 1), POSITIONS, count)
        given = access.gathered(given, places)
    arguments = (given, previous(given), POSITIONS, count, x.rows, record, none, *faults)
    return fused(_checked_offset, *arguments)


def _checked_offset(
    offset: Traced, before: Traced, position: Traced, count: Traced, length: Traced, *faults: Traced
) -> object:
    record, none, not_zero, falls, too_far = faults
    value = cast(offset, INT64)
    is_first, is_within = position == 0, cast(value, UINT64) <= cast(length, UINT64)
    is_good = check(count > 0, record, none, count, 0)
    is_good &= check(~is_first | (value == 0), record, not_zero, value, 0)
    is_good &= check(offset >= before, record, falls, value, cast(before, INT64))
    is_good &= check(is_within | (offset < 0), record, too_far, value, length)
    return np.where(is_good & is_within, value, 0)


def _empty_or_long(size: Traced, piece: Traced) -> object:
    return cast(size < 1, INT64) | cast(size > piece, INT64) << 1


def _one_fewer(state: tuple[Traced, Traced]) -> object:
    return np.maximum(state[0] - 1, 0), state[1]


def _rank_in_column(position: Traced, width: Traced, columns: Traced) -> object:
    return np.where(position < 0, -1, divided(quotient(position, columns), width)[1])


def _in_column(segment: Traced, rank: Traced, width: Traced, columns: Traced) -> object:
    outer, column = divided(segment, columns)
    return np.where(rank < 0, -1, (outer * width + rank) * columns + column)
