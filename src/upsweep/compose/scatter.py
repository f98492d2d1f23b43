"""Writes at indices that may repeat, with the result that a serial loop would give."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from upsweep.call.call import Call
from upsweep.call.indexing import rows_at
from upsweep.call.operand import Operand
from upsweep.call.positions import if_below
from upsweep.compose.accumulator import Accumulator
from upsweep.compose.axes import Segmentation
from upsweep.compose.conditions import equality
from upsweep.compose.groups import flattened, sorted_copy
from upsweep.compose.order import narrow_unsigned, narrowed
from upsweep.compose.rows import from_lasts, scan_rows
from upsweep.compose.runs import Runs
from upsweep.compose.segmented_sort import safe_indices
from upsweep.expr import lambdas
from upsweep.expr.associativity import Associativity
from upsweep.expr.items import RecordType
from upsweep.expr.lambdas import fused
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View, everywhere, stored
from upsweep.ir.buffer import HOST
from upsweep.ir.dtypes import INT32, INT64, DType
from upsweep.ir.segments import ScanMode, Segments

# With this many updates for each item of the target, a copy of it is cheaper than a first pass
# that only checks the indices.
_COPY_FROM = 4
# Up to this many rows and scalars, a GPU compares all pairs of indices faster than it sorts them.
_FEW_ROWS, _FEW_SCALARS = 1024, 1 << 20


def scatter_into(
    call: Call,
    target: Operand,
    indices: Operand,
    new: Operand,
    acc: Accumulator | None,
    old: View,
    is_scratch: bool = False,
) -> None:
    """Put the rows of `new` at `indices`, skipping negative ones.

    `old` reads `target`. On the CPU an error leaves `target` unwritten, unless it `is_scratch`.
    """
    width = new.size // indices.size if indices.size else 0
    if not width or not target.size:
        call.verify(indices.view, call.length(indices))
        return
    updates = _Updates(call, target, indices, new, target.shape[0], width)
    # Items that are rounded or mapped when stored cannot hold a running total.
    is_plain = acc is None or (
        target.columns and acc.carried == acc.item and not acc.operator.buffers
    )
    if call.backend.cpu and is_plain:
        updates.apply_serially(acc, is_scratch)
    elif acc:
        updates.combine(acc, old)
    else:
        updates.overwrite()


@dataclass(slots=True)
class _Updates:
    """The rows of `new`, which go to `indices` of a `target` of `count` rows of `width` items."""

    call: Call
    target: Operand
    indices: Operand
    new: Operand
    count: int
    width: int

    def apply_serially(self, acc: Accumulator | None, is_scratch: bool) -> None:
        call, target, indices, new = self.call, self.target, self.indices, self.new
        cpu, length = call.backend.cpu, call.length(indices)
        assert cpu
        source = acc.load(new.view, new.item) if acc else new.view
        update = partial(cpu.scatter, indices.view, source, acc.operator if acc else None)
        if is_scratch:
            update(target.view, length, self.width)
            return
        call.verify(source, call.length(new))
        if target.columns and _COPY_FROM * target.size <= new.size:
            copy = call.materialize(target)
            update(copy.view, length, self.width)
            call.raise_host_errors()
            call.transform(copy.view, target.view, call.length(target))
        else:
            call.verify(indices.view, length)
            update(target.view, length, self.width)

    def overwrite(self) -> None:
        """Sort by index, and write the last update of each run."""
        call, target, new, width = self.call, self.target, self.new, self.width
        length, size = call.length(new), self.indices.size
        runs, moved = self._sorted(new.view if width == 1 else narrowed(POSITIONS, size))
        lasts = self._last_updates(runs)
        if width == 1:
            call.transform(access.zipped(lasts, moved), access.scattered(target.view), length)
        else:
            order = fused(if_below, moved, size)
            winners = rows_at(new, fused(_unless_skipped, lasts, order), (width,))
            call.transform(winners, rows_at(target, lasts, (width,)), length)

    def combine(self, acc: Accumulator, old: View) -> None:
        """Sort by index and reduce each run, in parallel within it if `op` is associative."""
        reduce = self._reduce_serially
        if acc.associativity is Associativity.PROVEN:
            acc = acc.parallel()
            reduce = self._reduce_items if self.width == 1 else self._reduce_rows
        write = reduce(acc, acc.load(old))
        # The operator's reads may fail, and then nothing is to be written.
        if self.call.device == HOST and acc.operator.buffers:
            write(access.discarded(acc.operator.code.fields))
            self.call.raise_host_errors()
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
        call, indices, new, width = self.call, self.indices, self.new, self.width
        gpu, length, operator = call.backend.gpu, call.length(indices), acc.operator
        if gpu and indices.size <= _FEW_ROWS and new.size <= _FEW_SCALARS:
            keys, rows = indices.view, acc.load(new.view, new.item)
            return lambda out: gpu.reduce_few_rows(keys, rows, operator, old, out, length, width)

        runs, rows = self._sorted_rows(acc)
        if gpu:
            ordered = fused(if_below, runs.keys.view, self.count)
            return lambda out: gpu.reduce_rows(ordered, rows, operator, old, out, length, width)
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


def _onto_old(old: View, acc: Accumulator, out: View) -> View:
    """A writer that takes a total and stores `op(old, total)`."""
    return lambdas.writer(lambda x, old, op: op(old, x), out, old.form.fields, old, acc.operator)


def _sort_key(index: Traced, count: Traced, dtype: DType) -> object:
    return cast(np.where(index < 0, count, index), dtype)


def _unless_skipped(index: Traced, position: Traced) -> object:
    return np.where(index < 0, -1, cast(position, INT64))
