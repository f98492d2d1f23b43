"""Work along one axis, as one flat pass that visits the lanes one after another."""

import math
import operator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.exceptions import AxisError

from upsweep.call.call import Call
from upsweep.call.operand import (
    DeviceSize,
    Operand,
    Shape,
    divided,
    everywhere,
    previous,
    quotient,
    rearranged,
    remainder,
)
from upsweep.compose.rows import at, regular, scan_rows
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.templates import check
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.code import Function
from upsweep.ir.dtypes import BOOL, INT64
from upsweep.ir.segments import ScanMode, Segments


class Segmentation:
    """The 1-d slices of a sequence along an axis; with `axis=None`, all of it as one.

    A 0-d sequence is one lane of one item.
    """

    __slots__ = (
        "axis",
        "call",
        "capacity",
        "columns",
        "count",
        "length",
        "live",
        "shape",
        "single",
        "x",
    )

    def __init__(self, call: Call, x: Operand, axis: Any) -> None:
        shape = x.shape
        self.call, self.x, self.length = call, x, call.length(x)
        self.axis = None if axis is None else checked_axis(axis, len(shape))
        self.columns = 1  # how many lanes lie side by side in the order of `of`
        self.shape: Shape = ()  # of a result with one item for each lane
        self.live: DeviceSize | None = None  # of such a result
        if self.axis is None or len(shape) <= 1:
            self.capacity, self.count, self.single = self.length.capacity, 1, True
            return
        self.shape = shape[: self.axis] + shape[self.axis + 1 :]
        self.live = x.live if self.axis else None
        self.capacity, self.count = shape[self.axis], math.prod(self.shape)
        self.single = self.count == 1 and not self.live

    @property
    def width_is_live(self) -> bool:
        return self.x.live is not None and self.live is None and self.length.capacity > 0

    @property
    def width(self) -> int | View:
        """The items in a lane, as an argument for glue."""
        if not self.width_is_live:
            return self.capacity
        return everywhere(self.length.live) if self.single and self.length.live else self.x.rows

    @property
    def ends(self) -> int | View:
        """The rank that follows each lane's last, as an argument for glue."""
        return self.width

    @property
    def segments(self) -> Segments:
        """The lanes as ranges of the positions of `of`, or of rows of `columns` positions."""
        if self.length.live is None:
            return regular(self.count, self.capacity)
        bounds = fused(_live_bound, POSITIONS, self.width, everywhere(self.length.live))
        return Segments(bounds, self.count, self.length.capacity, self.capacity)

    @property
    def most_numbers(self) -> int:
        """A bound on `numbers`."""
        return self.count

    @property
    def numbers(self) -> View:
        """The lane of each position."""
        return fused(quotient, POSITIONS, self.width)

    @property
    def ranks(self) -> View:
        """Each position within its lane."""
        return POSITIONS if self.single else fused(remainder, POSITIONS, self.width)

    def of(self, x: Operand) -> View:
        """A reader or writer of the same shape, lane by lane."""
        rank = len(x.shape)
        if self.axis is None or self.single or self.axis >= rank - 1:
            return x.view
        if self.width_is_live:
            return access.gathered(x.view, fused(_transposed, POSITIONS, self.width, self.count))
        moves = [*((axis, 1) for axis in range(rank) if axis != self.axis), (self.axis, 1)]
        return rearranged(x, (*self.shape, self.capacity), moves).view

    def ranking(self, out: View) -> View:
        """A writer that takes a position in the order of `of`, or -1, and stores its rank."""
        return out if self.single else lambdas.writer(_rank, out, (INT64,), self.width)

    def copy_rest(self, source: View, out: View) -> None:
        """Copy the items that are in no lane. Along an axis there are none."""

    def each(self, per_lane: View) -> View:
        """The item of its lane at each position."""
        return per_lane if self.single else access.gathered(per_lane, self.numbers)

    def at_ranks(self, view: View, ranks: View, lanes: View = POSITIONS) -> View:
        """Item `ranks[i]` of lane `lanes[i]` of a view made by `of`. A negative rank is none."""
        if not self.single:
            ranks = fused(_position, lanes, ranks, self.width)
        return access.gathered(view, ranks)

    def require_items(self, message: str) -> None:
        """Refuse empty segmentation, now or when the device finds one."""
        if self.count and not self.capacity:
            raise ValueError(message)
        if self.width_is_live:
            self.call.verify(fused(_check_items, self.width, *self.call.fault(ValueError, message)))

    def reduce(
        self, source: View, op: Function, init: View | None, empty: View | None, out: View
    ) -> None:
        """Write the total of each lane: after its `init`, or `empty` if it has no items."""
        call, totals = self.call, Length(self.count, self._live_lanes())
        if not self.length.capacity:
            if empty:
                call.transform(empty, out, totals)
        elif self.single:
            call.backend.reduce(source, op, empty if self.width_is_live else init, out, self.length)
        else:
            segments = self.segments
            if empty and not segments.uniform:
                call.transform(empty, out, totals)
            scan_rows(call, source, op, init, ScanMode.REDUCE, out, segments, self.columns)

    def scan(
        self,
        source: View,
        op: Function,
        init: View | None,
        mode: ScanMode,
        out: View,
        reverse: bool,
    ) -> None:
        """Write the running totals of each lane, after its `init`."""
        if not self.length.capacity:
            return
        self.copy_rest(source, out)
        if self.single and not reverse:
            self.call.backend.scan(source, op, init, mode is ScanMode.EXCLUSIVE, out, self.length)
            return
        segments = self.segments
        if reverse:  # turning all the positions round turns round each lane, and their order
            end = segments.capacity if segments.uniform else at(segments.bounds, segments.count)
            source, out = (_backwards(view, end, self.columns) for view in (source, out))
            init = init and _backwards(init, self.count, 1)
            if not segments.uniform:
                bounds = fused(np.subtract, end, _backwards(segments.bounds, segments.count + 1, 1))
                segments = replace(segments, bounds=bounds)
        if self.single:
            self.call.backend.scan(source, op, init, mode is ScanMode.EXCLUSIVE, out, self.length)
        else:
            scan_rows(self.call, source, op, init, mode, out, segments, self.columns)

    def _live_lanes(self) -> Any:
        if self.live is None:
            return None
        return self.call.length(Operand(POSITIONS, BOOL, self.shape, self.live)).live


def checked_axis(axis: Any, rank: int) -> int:
    if type(axis) is not int:
        if isinstance(axis, bool) or not hasattr(axis, "__index__") or np.ndim(axis):
            raise TypeError(f"`axis` must be an integer, not {axis!r}")
        axis = operator.index(axis)
    if not -(rank or 1) <= axis < (rank or 1):
        raise AxisError(axis, rank)
    checked: int = axis % (rank or 1)
    return checked


def required_axis(call: Call, axis: Any) -> Any:
    """A function whose result has the input's shape needs an axis."""
    if axis is None:
        raise TypeError(
            f"`axis` must be an integer: for {call.name} of all the items, flatten first"
        )
    return axis


def along(call: Call, x: Operand, axis: Any) -> Segmentation:
    return Segmentation(call, x, required_axis(call, axis))


def scan_runs(
    call: Call,
    heads: View,
    source: View,
    op: Function,
    init: View | None,
    out: View,
    length: Length,
    exclusive: bool = False,
) -> None:
    """A scan that restarts at each head flag, from the `init` there. Position 0 is a head."""
    if init and exclusive:
        source = fused(np.where, heads, init, previous(source))
    elif init:
        source = fused(
            lambda head, init, item, op: op(init, item) if head else item, heads, init, source, op
        )
    call.backend.scan_runs(heads, source, op, out, length)


def _backwards(view: View, rows: int | View, columns: int) -> View:
    return access.gathered(view, fused(_from_end, POSITIONS, rows, columns))


def _from_end(position: Any, rows: Any, columns: Any) -> Any:
    return rows * columns - 1 - position


def _live_bound(lane: Any, width: Any, length: Any) -> Any:
    return np.minimum(lane * width, length)


def _rank(position: Any, width: Any) -> Any:
    return np.where(position < 0, -1, remainder(position, width))


def _transposed(position: Any, width: Any, count: Any) -> Any:
    lane, rank = divided(position, width)
    return rank * count + lane


def _position(lane: Any, rank: Any, width: Any) -> Any:
    return np.where(rank < 0, -1, lane * width + rank)


def _check_items(width: Any, record: Any, what: Any) -> Any:
    return check(width > 0, record, what, width, 0)
