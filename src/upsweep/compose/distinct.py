"""Finds the distinct items of a sequence, by counting or by sorting, and numbers them."""

from typing import Any, Protocol

import numpy as np

from upsweep.call.call import Call
from upsweep.call.operand import (
    Operand,
    converting,
    divided,
    everywhere,
    if_below,
    if_next,
    record,
    stored,
)
from upsweep.compose.axes import Segmentation
from upsweep.compose.counting import CountingTable, routes
from upsweep.compose.groups import flattened, in_order, may_hold_nan, sameness, with_order
from upsweep.compose.order import narrow_unsigned, narrowed
from upsweep.compose.runs import Runs
from upsweep.expr import lambdas
from upsweep.expr.items import RecordType, fields_of
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import add, logical_or
from upsweep.expr.values import cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.buffer import HOST, Buffer
from upsweep.ir.dtypes import BOOL, FLOAT32, INT64, DType

MOST_COLUMNS = 4  # rows of up to this many scalars are sorted as records
# Beyond a GPU's cache, sorting by position is faster than writing to scattered positions.
_SORTED_BACK_FROM = 1 << 22


class Distinct(Protocol):
    """The groups that one route found, in order. Counts and positions are int64."""

    total: Buffer

    @property
    def values(self) -> View: ...

    @property
    def counts(self) -> View: ...

    @property
    def firsts(self) -> View: ...

    def write_inverse(self, out: View) -> None:
        """Write the number of each item's group."""


def distinct(
    call: Call, x: Operand, equal_nan: bool, *, firsts: bool, inverse: bool
) -> list[Distinct]:
    """The routes taken for a 1-d sequence, of which at most one finds any groups."""
    if not x.size:
        return []
    tally, rest = routes(call, x, firsts)
    found: list[Distinct] = [_Counted(call, tally, inverse)] if tally else []
    if rest:
        # Equal floats can differ in their bits, and only a sort with values keeps the first.
        stable = firsts or inverse or may_hold_nan(x.item)
        found.append(_Sorted(call, rest, equal_nan, stable))
    return found


def _listed(call: Call, flags: View, length: Length) -> tuple[View, Buffer]:
    """The positions whose flag is set, and their number."""
    size, total = length.capacity, call.scratch(INT64)
    positions = call.temporary(narrow_unsigned(size), (size,)).view
    source = access.zipped(flags, narrowed(POSITIONS, size))
    call.backend.compact(source, positions, size, None, stored(total), length)
    return fused(cast, positions, INT64), total


def _number(call: Call, flags: View, out: View, length: Length) -> None:
    """Write, as an int64, how many flags are set up to each position, less one."""
    dtype = narrow_unsigned(length.capacity)
    writer = lambdas.writer(_from_zero, out, (dtype,))
    call.backend.scan(fused(cast, flags, dtype), add.function(dtype), None, False, writer, length)


class _Counted:
    def __init__(self, call: Call, tally: CountingTable, inverse: bool) -> None:
        self._call, self._tally = call, tally
        occupied = fused(cast, stored(tally.counts), BOOL)
        self._bins, self.total = _listed(call, occupied, tally.bins)
        self._inverse: View | None = None
        if inverse:
            dtype = narrow_unsigned(tally.bins.capacity)
            numbers = call.temporary(dtype, (tally.bins.capacity,)).view
            _number(call, occupied, converting(numbers, INT64, dtype), tally.bins)
            places = fused(if_below, tally.places, tally.bins.capacity)  # items may have changed
            self._inverse = fused(cast, access.gathered(numbers, places), INT64)

    @property
    def values(self) -> View:
        return self._tally.values(self._bins)

    @property
    def counts(self) -> View:
        return self._of_groups(self._tally.counts)

    @property
    def firsts(self) -> View:
        assert self._tally.firsts
        return self._of_groups(self._tally.firsts)

    def write_inverse(self, out: View) -> None:
        assert self._inverse
        self._call.transform(self._inverse, out, self._tally.length)

    def _of_groups(self, table: Buffer) -> View:
        return fused(cast, access.gathered(stored(table), self._bins), INT64)


class _Sorted:
    def __init__(self, call: Call, x: Operand, equal_nan: bool, stable: bool) -> None:
        self._call, self._length = call, call.length(x)
        self._order: View | None = None
        if stable:
            self._keys, self._order = with_order(call, x)
        else:
            self._keys = in_order(Segmentation(call, x, 0))
        self._heads = Runs(self._keys, sameness(x.item, equal_nan)).heads
        self._starts, self.total = _listed(call, self._heads, self._length)

    @property
    def values(self) -> View:
        return access.gathered(self._keys.view, self._starts)

    @property
    def counts(self) -> View:
        following = fused(if_next, POSITIONS, everywhere(self.total))
        ends = access.gathered(self._starts, following)
        return fused(_count, self._starts, ends, following, self._keys.rows)

    @property
    def firsts(self) -> View:
        assert self._order
        return access.gathered(self._order, self._starts)

    def write_inverse(self, out: View) -> None:
        assert self._order
        call, length, size = self._call, self._length, self._length.capacity
        if call.device == HOST or size < _SORTED_BACK_FROM:
            _number(call, self._heads, access.gathered(out, self._order), length)
            return
        dtype = narrow_unsigned(size)
        numbers = call.temporary(dtype, (size,)).view
        _number(call, self._heads, converting(numbers, INT64, dtype), length)
        widened = converting(out, dtype, INT64)
        call.backend.sort(narrowed(self._order, size), numbers, False, None, widened, length)


def keys_of_rows(call: Call, x: Operand, equal_nan: bool) -> Operand:
    """A short key for each row, which sorts and compares as the row does.

    Long rows are halved again and again: the items are replaced by their ranks, and neighbouring
    ranks are paired, as in Karp, Miller and Rosenberg's doubling. All the rounds together sort
    about twice as many items as there are, however long the rows.
    """
    rows = x.shape[0]
    if not x.size:
        return Operand(access.constant(np.False_), BOOL, (rows,), x.live)
    width = x.size // rows
    x = halved = Operand(x.view, x.item, (rows, width), x.live)
    if width == 1:
        return Operand(x.view, x.item, (rows,), x.live)
    if width * len(fields_of(x.item)) <= MOST_COLUMNS:
        return record([Operand(each, x.item, (rows,)) for each in columns(x.view, width)], x.live)

    dtype = narrow_unsigned(x.size)
    while width > 1:
        ranks = call.temporary(dtype, halved.shape).view
        _Sorted(call, flattened(call, halved), True, True).write_inverse(
            converting(ranks, INT64, dtype)
        )
        half = (width + 1) // 2
        pairs = [access.gathered(ranks, fused(_in_pair, POSITIONS, half, width, i)) for i in (0, 1)]
        item, width = RecordType((dtype, dtype), None), half
        halved = Operand(access.zipped(*pairs), item, (rows, width), x.live)
    keys = Operand(halved.view, halved.item, (rows,), x.live)
    return keys if equal_nan or not may_hold_nan(x.item) else record([keys, _nans(call, x)], x.live)


def columns(rows: View, width: int) -> list[View]:
    return [access.gathered(rows, fused(_in_column, POSITIONS, width, i)) for i in range(width)]


def _nans(call: Call, x: Operand) -> Operand:
    """NaN for each row that holds one, and so equals no other, and zero for the rest."""
    flags = call.temporary(BOOL, x.shape[:1]).view
    unequal = fused(_differs_from_itself, x.view, sameness(x.item, False))
    Segmentation(call, x, 1).reduce(unequal, logical_or.function(BOOL), None, None, flags)
    return Operand(fused(_nan_if, flags, FLOAT32), FLOAT32, x.shape[:1])


def _from_zero(count: Any) -> Any:
    return cast(count, INT64) - 1


def _count(start: Any, end: Any, following: Any, length: Any) -> Any:
    return np.where(following < 0, length, end) - start


def _in_column(row: Any, width: Any, column: Any) -> Any:
    return row * width + column


def _in_pair(position: Any, pairs: Any, width: Any, side: Any) -> Any:
    row, pair = divided(position, pairs)
    column = 2 * pair + side
    return np.where(column < width, row * width + column, -1)


def _differs_from_itself(item: Any, same: Any) -> Any:
    return ~same(item, item)


def _nan_if(flag: Any, dtype: DType) -> Any:
    return np.where(flag, dtype.type(np.nan), dtype.type(0))
