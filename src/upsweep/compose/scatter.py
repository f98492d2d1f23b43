"""Writes at indices that may repeat, with the result that a serial loop would give."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import kind_of
from upsweep.call.indexing import rows_at
from upsweep.call.operand import Operand
from upsweep.call.positions import if_below
from upsweep.compose.accumulator import Accumulator
from upsweep.compose.axes import Segmentation
from upsweep.compose.conditions import equality
from upsweep.compose.groups import flattened, sorted_copy
from upsweep.compose.indices import fetching
from upsweep.compose.order import narrowed
from upsweep.compose.partition import is_short, partition
from upsweep.compose.place_table import PlaceTable, place_table
from upsweep.compose.rows import from_lasts, scan_rows
from upsweep.compose.runs import Runs
from upsweep.compose.segmented_sort import safe_indices
from upsweep.expr import lambdas
from upsweep.expr.associativity import Associativity
from upsweep.expr.items import ItemType, RecordType
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import Operator, add, maximum, minimum
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View, everywhere, stored
from upsweep.ir.backend import GpuOperations
from upsweep.ir.buffer import HOST, Buffer
from upsweep.ir.dtypes import FLOAT32, FLOAT64, HALVES, INT32, INT64, DType, narrow_unsigned
from upsweep.ir.forms import Dense
from upsweep.ir.segments import Bins, ScanMode, Segments

# With this many updates for each item of the target, a copy of it is cheaper than a first pass
# that only checks the indices.
_COPY_FROM = 4


def scatter_into(
    call: Call,
    target: Operand,
    indices: Operand,
    new: Operand,
    acc: Accumulator | None,
    old: View,
    *,
    is_fresh: bool = False,
    is_scratch: bool = False,
) -> None:
    """Put the rows of `new` at `indices`, skipping negative ones.

    `old` reads `target`, or if that `is_fresh`, what it is to hold before the updates. On the CPU
    an error leaves `target` unwritten, unless it `is_scratch`.
    """
    width = new.size // indices.size if indices.size else 0
    updates = _Updates(call, target, indices, new, old, is_fresh, target.shape[0], width)
    if is_fresh and call.device == HOST:
        call.verify(old, call.length(target))
    if not width or not target.size:
        call.verify(indices.view, call.length(indices))
        updates.fill()
        return
    # Items that are rounded or mapped when stored cannot hold a running total.
    is_plain = acc is None or (
        target.columns and acc.carried == acc.item and not acc.operator.buffers
    )
    if call.backend.cpu and is_plain:
        updates.apply_serially(acc, is_scratch)
    elif (gpu := call.backend.gpu) and updates.apply_unsorted(gpu, acc):
        return
    elif acc:
        updates.combine(acc)
    else:
        updates.overwrite()


def atomic_operator(gpu: GpuOperations, acc: Accumulator, updates: int) -> Operator | None:
    """The built-in that `acc` is, if so many single items go by atomics to a target of its type."""
    op, dtype = _builtin(acc), acc.carried
    if not op or isinstance(dtype, RecordType) or updates > gpu.limits.fixed_point_items:
        return None
    return op if dtype == FLOAT32 or _has_atomic(op, dtype, dtype) else None


def dense_column(x: Operand) -> Buffer | None:
    """The memory of a sequence that is one array of adjacent scalars."""
    return x.columns[0] if x.columns and isinstance(x.view.form, Dense) else None


@dataclass(slots=True)
class _Updates:
    """The rows of `new`, which go to `indices` of a `target` of `count` rows of `width` items."""

    call: Call
    target: Operand
    indices: Operand
    new: Operand
    old: View
    is_fresh: bool
    count: int
    width: int

    def fill(self) -> None:
        """Give a fresh target its old items."""
        if self.is_fresh:
            self.call.transform(self.old, self.target.view, self.call.length(self.target))

    def apply_serially(self, acc: Accumulator | None, is_scratch: bool) -> None:
        call, target, indices, new = self.call, self.target, self.indices, self.new
        cpu, length = call.backend.cpu, call.length(indices)
        assert cpu
        source = acc.load(new.view, new.item) if acc else new.view
        update = partial(cpu.scatter, indices.view, source, acc.operator if acc else None)
        if not is_scratch:
            call.verify(source, call.length(new))
            if target.columns and _COPY_FROM * target.size <= new.size:
                copy = call.materialize(replace(target, view=self.old) if self.is_fresh else target)
                update(copy.view, length, self.count, self.width)
                call.raise_host_errors()
                call.transform(copy.view, target.view, call.length(target))
                return
            call.verify(indices.view, length)
        self.fill()
        update(target.view, length, self.count, self.width)

    def apply_unsorted(self, gpu: GpuOperations, acc: Accumulator | None) -> bool:
        """Take a GPU's route that needs no sort, and say whether there was one."""
        if acc and acc.associativity is not Associativity.PROVEN:
            return False
        limits, rows, length = gpu.limits, self.indices.size, self.call.length(self.indices)
        op = _builtin(acc) if acc and self.width == 1 else None
        column = dense_column(self.target) if self.count < 2**31 else None
        is_few = (
            rows <= min(limits.scattered_rows, limits.rows_for_each_place * self.count)
            and self.new.size <= limits.scattered_scalars
            and self.count <= limits.scattered_places
        )
        is_atomic = acc and op and column and _has_atomic(op, acc.carried, column.dtype)
        # Atomics are quicker, but a fresh target would cost them a second launch.
        if is_few and (self.is_fresh or not is_atomic):
            self._apply_few(gpu, acc, length)
            return True
        if acc is None:
            return self._overwrite_by_table(gpu)
        if not op:
            return False
        source = acc.load(self.new.view, self.new.item)
        if column and is_atomic:
            self.fill()
            gpu.scatter_atomic(self.indices.view, source, op.name, column, length)
            return True
        if op is add:
            return self._add_by_table(gpu, acc, source)
        return self._keep_extremes_by_table(gpu, acc, source, op is maximum)

    def _add_by_table(self, gpu: GpuOperations, acc: Accumulator, source: View) -> bool:
        is_single = acc.carried == FLOAT32 or self.new.item in (*HALVES, FLOAT32)
        if not is_single or acc.carried not in (FLOAT32, FLOAT64):
            return False
        if self.indices.size > gpu.limits.fixed_point_items:
            return False
        if not (table := self._table(gpu, gpu.limits.fixed_point_places)):
            return False
        if not table.is_whole:
            self.fill()
        is_plain = self.is_fresh or bool(self.target.columns)
        table.add(source, self.old, self.target.view, is_plain, self.is_fresh and table.is_whole)
        return True

    def _keep_extremes_by_table(
        self, gpu: GpuOperations, acc: Accumulator, source: View, are_maxima: bool
    ) -> bool:
        """Find the extreme update of each place, and then fetch it."""
        if source.form.fields[0].itemsize > 4:
            return False
        if not (table := self._table(gpu, gpu.limits.chosen_places)):
            return False
        self.fill()
        writer = _onto_old(acc.load(self.old), acc, acc.store(self.target.view))
        table.find_extremes(source, are_maxima, fetching(source, table.at_entries(writer)))
        return True

    def _overwrite_by_table(self, gpu: GpuOperations) -> bool:
        """Find the last update of each place, and then fetch it."""
        call, target, width = self.call, self.target, self.width
        if not (table := self._table(gpu, gpu.limits.chosen_places)):
            return False
        call.verify(self.new.view, call.length(self.new))  # the others are not read
        self.fill()
        if width == 1:
            table.find_lasts(fetching(self.new.view, table.at_entries(target.view)))
            return True
        lasts = call.temporary(INT64, (table.size,)).view
        table.find_lasts(lasts)
        updated = rows_at(target, fused(_unless_skipped, lasts, table.places), (width,))
        call.transform(rows_at(self.new, lasts, (width,)), updated, Length(table.size * width))
        return True

    def _table(self, gpu: GpuOperations, most_places: int) -> PlaceTable | None:
        return place_table(self.call, gpu, self.indices, self.count, most_places)

    def _apply_few(self, gpu: GpuOperations, acc: Accumulator | None, length: Length) -> None:
        source, init, out = self.new.view, None, self.target.view
        if acc:
            acc = acc.parallel()
            source, init, out = acc.load(source, self.new.item), acc.load(self.old), acc.store(out)
        op = acc.operator if acc else lambdas.operator(lambda _, right: right, source.form.fields)
        # A block's places are far apart, so a narrow row costs as much to copy as one of 16.
        if self.is_fresh and self.count * max(self.width, 16) <= gpu.limits.copied_scalars:
            copy = self.old, self.target.view
        else:
            copy = None
            self.fill()
        places = self.indices.view
        gpu.scatter_few(places, source, op, init, out, copy, length, self.count, self.width)

    def overwrite(self) -> None:
        """Sort by index, and write the last update of each run."""
        call, target, new, width = self.call, self.target, self.new, self.width
        length, size = call.length(new), self.indices.size
        runs, moved = self._sorted(new.view if width == 1 else narrowed(POSITIONS, size))
        lasts = self._last_updates(runs)
        if width > 1:
            call.verify(new.view, length)  # only the last rows are read
        self.fill()
        if width == 1:
            call.transform(access.zipped(lasts, moved), access.scattered(target.view), length)
        else:
            order = fused(if_below, moved, size)
            winners = rows_at(new, fused(_unless_skipped, lasts, order), (width,))
            call.transform(winners, rows_at(target, lasts, (width,)), length)

    def combine(self, acc: Accumulator) -> None:
        """Sort by index and reduce each run, in parallel within it if `op` is associative."""
        reduce = self._reduce_serially
        if acc.associativity is Associativity.PROVEN:
            acc = acc.parallel()
            reduce = self._reduce_items if self.width == 1 else self._reduce_rows
        write = reduce(acc, acc.load(self.old))
        # The operator's reads may fail, and then nothing is to be written.
        if self.call.device == HOST and acc.operator.buffers:
            write(access.discarded(acc.operator.code.fields))
            self.call.raise_host_errors()
        self.fill()
        write(acc.store(self.target.view))

    def _reduce_items(self, acc: Accumulator, old: View) -> Callable[[View], None]:
        """A function that writes `op(old, updates)` for each item that has updates."""
        backend, length = self.call.backend, self.call.length(self.indices)
        runs, moved = self._sorted(self.new.view)
        moved = acc.load(moved, self.new.item)

        def write(out: View) -> None:
            target, lasts = access.scattered(_onto_old(old, acc, out)), self._last_updates(runs)
            writer = lambdas.writer(lambda total, i: (i, total), target, moved.form.fields, lasts)
            backend.scan_runs(runs.heads, moved, acc.operator, None, False, writer, length)

        return write

    def _reduce_rows(self, acc: Accumulator, old: View) -> Callable[[View], None]:
        """The same for rows, which stay where they are and are read once."""
        call, width = self.call, self.width
        gpu, length, operator = call.backend.gpu, call.length(self.indices), acc.operator
        if gpu:
            places, rows = self._rows_by_place(gpu, acc)
            return lambda out: gpu.reduce_rows(places, rows, operator, old, out, length, width)
        runs, rows = self._sorted_rows(acc)
        updated, segments = self._segments(runs)

        def write(out: View) -> None:
            writer = access.rows(_onto_old(old, acc, out), updated, width)
            scan_rows(call, rows, operator, None, ScanMode.REDUCE, writer, segments, width)

        return write

    def _reduce_serially(self, acc: Accumulator, old: View) -> Callable[[View], None]:
        """The same for an operator that may not be associative: one thread updates each item."""
        runs, rows = self._sorted_rows(acc)
        updated, segments = self._segments(runs)
        seeds = access.zipped(access.constant(np.True_), access.rows(old, updated, self.width))
        scan = partial(self.call.backend.scan_columns, rows, acc.operator, seeds, ScanMode.REDUCE)
        return lambda out: scan(access.rows(out, updated, self.width), segments, self.width)

    def _sorted(self, payload: View) -> tuple[Runs, View]:
        """The sorted indices, with `count` for the skipped ones, and their payload."""
        call, dtype = self.call, narrow_unsigned(self.count + 1)
        indices = flattened(call, self.indices)
        view = fused(_sort_key, indices.view, self.count, dtype)
        keys = Segmentation(call, Operand(view, dtype, indices.shape, indices.live), 0)
        moved = call.temporary(RecordType(payload.form.fields, None), indices.shape).view
        runs = Runs(sorted_copy(keys, payload, moved), equality(dtype, dtype))
        call.raise_host_errors()
        return runs, moved

    def _sorted_rows(self, acc: Accumulator) -> tuple[Runs, View]:
        """The sorted indices, and a reader of their rows."""
        source, numbers = self.new, narrowed(POSITIONS, self.indices.size)
        if source.origin and math.prod(source.origin[0].shape[1:]) == self.width:
            source, rows = source.origin  # sorting these saves a lookup for each row
            rows = access.gathered(rows, fused(_unless_skipped, self.indices.view, POSITIONS))
            numbers = fused(cast, rows, INT32 if source.shape[0] <= 2**31 else INT64)
        runs, order = self._sorted(numbers)
        order = safe_indices(self.call, order, source.size // self.width)
        return runs, acc.load(rows_at(source, order, (self.width,)), source.item)

    def _rows_by_place(self, gpu: GpuOperations, acc: Accumulator) -> tuple[View, View]:
        """The rising indices, with -1 for the skipped ones, and a reader of their rows."""
        size, indices, nowhere = self.indices.size, self.indices.view, access.discarded((INT64,))
        bins = Bins(self.count, 1, size, size)
        # A partition leaves the indices to be looked up, so it gains only up to half its limit.
        if self.indices.live or not is_short(gpu, 2 * size, bins):
            runs, rows = self._sorted_rows(acc)
            return fused(if_below, runs.keys.view, self.count), rows
        order = fused(if_below, partition(self.call, indices, nowhere, nowhere, size, bins), size)
        rows = acc.load(rows_at(self.new, order, (self.width,)), self.new.item)
        return fused(_unless_skipped, order, access.gathered(indices, order)), rows

    def _last_updates(self, runs: Runs) -> View:
        """The sorted indices, with -1 for all but the last of each run."""
        keys, tails, count = runs.keys.view, runs.tails, self.count
        return fused(lambda key, tail, n: np.where(tail, if_below(key, n), -1), keys, tails, count)

    def _segments(self, runs: Runs) -> tuple[View, Segments]:
        """The indices that have updates, and the segment of the sorted updates for each."""
        call, size = self.call, runs.keys.size
        length, lasts = call.length(runs.keys), self._last_updates(runs)
        most, used = min(self.count, size), call.scratch(INT64)
        updated, ends = (call.temporary(INT64, (most,)).view for _ in range(2))
        listed = access.zipped(fused(np.greater_equal, lasts, 0), lasts, POSITIONS)
        call.backend.compact(listed, access.zipped(updated, ends), most, None, stored(used), length)
        return updated, from_lasts(call, ends, everywhere(used), most, size)


def _builtin(acc: Accumulator) -> Operator | None:
    """Which of three built-in operators on real scalars this is, if any."""
    if isinstance(acc.carried, RecordType) or kind_of(acc.carried) not in "iuf":
        return None
    known = add, minimum, maximum
    return next((op for op in known if op.function(acc.carried).code is acc.operator.code), None)


def _has_atomic(op: Operator, carried: ItemType, stored: DType) -> bool:
    sizes = (4, 8) if op is add else (4,)
    return carried == stored and stored.kind in "iu" and stored.itemsize in sizes


def _onto_old(old: View, acc: Accumulator, out: View) -> View:
    """A writer that takes a total and stores `op(old, total)`."""
    return lambdas.writer(lambda x, old, op: op(old, x), out, old.form.fields, old, acc.operator)


def _sort_key(index: Traced, count: Traced, dtype: DType) -> object:
    return cast(np.where(index < 0, count, index), dtype)


def _unless_skipped(index: Traced, position: Traced) -> object:
    return np.where(index < 0, -1, cast(position, INT64))
