"""Finds the distinct items of a sequence, in a table or by sorting, and numbers them."""

import numpy as np

from upsweep.call.call import Call
from upsweep.call.operand import Operand, converting, record
from upsweep.call.positions import divided, if_below, if_next
from upsweep.compose.axes import Segmentation
from upsweep.compose.counting import CountingTable, count_or_sort
from upsweep.compose.groups import (
    flattened,
    key_equality,
    may_hold_nan,
    sorted_copy,
    sorted_with_indices,
)
from upsweep.compose.order import narrowed
from upsweep.compose.runs import Runs
from upsweep.compose.tables import Table, counts_of, in_table_if_few
from upsweep.expr import lambdas
from upsweep.expr.items import RecordType, fields_of
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import add, logical_or
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View, everywhere, stored
from upsweep.ir.buffer import HOST, Buffer
from upsweep.ir.dtypes import BOOL, FLOAT32, INT64, narrow_unsigned

MOST_COLUMNS = 4  # rows of up to this many scalars are sorted as records
# Beyond a GPU's cache, sorting by position is faster than writing to scattered positions.
_SORT_INVERSE_FROM = 1 << 22


def _positions_of(call: Call, flags: View, length: Length) -> tuple[View, Buffer]:
    """The positions whose flag is set, and their number."""
    size, total = length.capacity, call.scratch(INT64)
    positions = call.temporary(narrow_unsigned(size), (size,)).view
    source = access.zipped(flags, narrowed(POSITIONS, size))
    call.backend.compact(source, positions, size, None, stored(total), length)
    return fused(cast, positions, INT64), total


def _number_groups(call: Call, flags: View, out: View, length: Length) -> None:
    """Write, as an int64, how many flags are set up to each position, less one."""
    dtype = narrow_unsigned(length.capacity)
    writer = lambdas.writer(lambda count: cast(count, INT64) - 1, out, (dtype,))
    call.backend.scan(fused(cast, flags, dtype), add.function(dtype), None, False, writer, length)


class _Counted:
    def __init__(self, call: Call, table: CountingTable, inverse: bool) -> None:
        self._call, self._table, self.capacity = call, table, table.bins.capacity
        occupied = fused(cast, stored(table.counts), BOOL)
        self._bins, self.total = _positions_of(call, occupied, table.bins)
        self._inverse: View | None = None
        if inverse:
            dtype = narrow_unsigned(table.bins.capacity)
            numbers = call.temporary(dtype, (table.bins.capacity,)).view
            _number_groups(call, occupied, converting(numbers, INT64, dtype), table.bins)
            places = fused(if_below, table.places, table.bins.capacity)  # items may have changed
            self._inverse = fused(cast, access.gathered(numbers, places), INT64)

    @property
    def values(self) -> View:
        return self._table.values(self._bins)

    @property
    def counts(self) -> View:
        return self._of_groups(self._table.counts)

    @property
    def firsts(self) -> View:
        assert self._table.firsts
        return self._of_groups(self._table.firsts)

    def write_inverse(self, out: View) -> None:
        """Write the number of each item's group."""
        assert self._inverse
        self._call.transform(self._inverse, out, self._table.length)

    def _of_groups(self, table: Buffer) -> View:
        return fused(cast, access.gathered(stored(table), self._bins), INT64)


class _Sorted:
    def __init__(self, call: Call, x: Operand, equal_nan: bool, stable: bool) -> None:
        self._call, self._length, self.capacity = call, call.length(x), x.size
        self._order: View | None = None
        if stable:
            self._keys, self._order = sorted_with_indices(call, x)
        else:
            self._keys = sorted_copy(Segmentation(call, x, 0))
        self._heads = Runs(self._keys, key_equality(x.item, equal_nan)).heads
        self._starts, self.total = _positions_of(call, self._heads, self._length)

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
        if call.device == HOST or size < _SORT_INVERSE_FROM:
            _number_groups(call, self._heads, access.gathered(out, self._order), length)
            return
        dtype = narrow_unsigned(size)
        numbers = call.temporary(dtype, (size,)).view
        _number_groups(call, self._heads, converting(numbers, INT64, dtype), length)
        widened = converting(out, dtype, INT64)
        call.backend.sort(narrowed(self._order, size), numbers, False, None, widened, length)


Distinct = Table | _Counted | _Sorted
"""The groups that one method found, in order. Counts and positions are int64."""


def distinct(
    call: Call, x: Operand, equal_nan: bool, *, firsts: bool, inverse: bool, waits: bool
) -> list[Distinct]:
    """The groups of a 1-d sequence by each method queued. At most one method finds any."""
    if not x.size:
        return []
    table, to_sort = count_or_sort(call, x, firsts, waits)
    found: list[Distinct] = [_Counted(call, table, inverse)] if table else []
    if to_sort and (gpu := call.backend.gpu) and x.size >= gpu.limits.counted_in_groups_from:
        few, to_sort, _ = in_table_if_few(call, to_sort, equal_nan, counts_of(x), waits, firsts)
        found += [few] if few else []
    if to_sort:
        # Equal floats can differ in their bits, and only a sort with values keeps the first.
        stable = firsts or inverse or may_hold_nan(x.item)
        found.append(_Sorted(call, to_sort, equal_nan, stable))
    return found


def keys_of_rows(call: Call, x: Operand, equal_nan: bool) -> Operand:
    """A short key for each row, which sorts and compares as the row does.

    Long rows use Karp-Miller-Rosenberg doubling: each round replaces the items by their ranks and
    pairs neighbouring ranks, which halves the width. In all, each item is sorted about twice.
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
        groups = _Sorted(call, flattened(call, halved), equal_nan=True, stable=True)
        groups.write_inverse(converting(ranks, INT64, dtype))
        half = (width + 1) // 2
        pairs = [access.gathered(ranks, fused(_in_pair, POSITIONS, half, width, i)) for i in (0, 1)]
        item, width = RecordType((dtype, dtype), None), half
        halved = Operand(access.zipped(*pairs), item, (rows, width), x.live)
    keys = Operand(halved.view, halved.item, (rows,), x.live)
    return keys if equal_nan or not may_hold_nan(x.item) else record([keys, _nans(call, x)], x.live)


def columns(rows: View, width: int) -> list[View]:
    positions = (fused(lambda row, n, i: row * n + i, POSITIONS, width, i) for i in range(width))
    return [access.gathered(rows, column) for column in positions]


def _nans(call: Call, x: Operand) -> Operand:
    """NaN for each row that holds one, and so equals no other, and zero for the others."""
    flags = call.temporary(BOOL, x.shape[:1]).view
    unequal = fused(lambda item, equal: ~equal(item, item), x.view, key_equality(x.item, False))
    Segmentation(call, x, 1).reduce(unequal, logical_or.function(BOOL), None, None, flags)
    nans = fused(lambda flag: np.where(flag, FLOAT32.type(np.nan), FLOAT32.type(0)), flags)
    return Operand(nans, FLOAT32, x.shape[:1])


def _count(start: Traced, end: Traced, following: Traced, length: Traced) -> object:
    return np.where(following < 0, length, end) - start


def _in_pair(position: Traced, pairs: Traced, width: Traced, side: Traced) -> object:
    row, pair = divided(position, pairs)
    column = 2 * pair + side
    return np.where(column < width, row * width + column, -1)
