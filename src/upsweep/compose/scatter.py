"""Writes at indices that may repeat, with the result that a serial loop would give."""

import math
from collections.abc import Callable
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
    # Items that are rounded or mapped when stored cannot hold a running total.
    is_plain = acc is None or (
        target.columns and acc.carried == acc.item and not acc.operator.buffers
    )
    if call.backend.cpu and is_plain:
        _scatter_serially(call, target, indices, new, acc, is_scratch)
    elif acc:
        _combine_sorted(call, target, indices, new, acc, old)
    else:
        _overwrite_sorted(call, target, indices, new, width)


def _scatter_serially(
    call: Call,
    target: Operand,
    indices: Operand,
    new: Operand,
    acc: Accumulator | None,
    is_scratch: bool,
) -> None:
    backend, length, width = call.backend, call.length(indices), new.size // indices.size
    assert backend.cpu
    source = acc.load(new.view, new.item) if acc else new.view
    update = partial(backend.cpu.scatter, indices.view, source, acc.operator if acc else None)
    if is_scratch:
        update(target.view, length, width)
        return
    call.verify(source, call.length(new))
    if target.columns and _COPY_FROM * target.size <= new.size:
        copy = call.materialize(target)
        update(copy.view, length, width)
        call.raise_host_errors()
        call.transform(copy.view, target.view, call.length(target))
    else:
        call.verify(indices.view, length)
        update(target.view, length, width)


def _sorted(call: Call, indices: Operand, count: int, payload: View) -> tuple[Runs, View]:
    """The sorted indices, with `count` for the skipped ones, and their payload."""
    indices, dtype = flattened(call, indices), narrow_unsigned(count + 1)
    keys = Operand(fused(_sort_key, indices.view, count, dtype), dtype, indices.shape, indices.live)
    moved = call.temporary(RecordType(payload.form.fields, None), indices.shape).view
    runs = Runs(sorted_copy(Segmentation(call, keys, 0), payload, moved), equality(dtype, dtype))
    call.raise_host_errors()
    return runs, moved


def _last_updates(runs: Runs, count: int) -> View:
    """The sorted indices, with -1 for all but the last of each run."""
    keys, tails = runs.keys.view, runs.tails
    return fused(lambda key, tail, n: np.where(tail, if_below(key, n), -1), keys, tails, count)


def _overwrite_sorted(
    call: Call, target: Operand, indices: Operand, new: Operand, width: int
) -> None:
    count, length = target.shape[0], call.length(new)
    payload = new.view if width == 1 else narrowed(POSITIONS, indices.size)
    runs, moved = _sorted(call, indices, count, payload)
    lasts = _last_updates(runs, count)
    if width == 1:
        call.transform(access.zipped(lasts, moved), access.scattered(target.view), length)
    else:
        order = fused(if_below, moved, indices.size)
        winners = rows_at(new, fused(_unless_skipped, lasts, order), (width,))
        call.transform(winners, rows_at(target, lasts, (width,)), length)


def _combine_sorted(
    call: Call, target: Operand, indices: Operand, new: Operand, acc: Accumulator, old: View
) -> None:
    """Sort by index and reduce each run. An associative operator is parallel within a run too."""
    reduce = _reduce_serially
    if acc.associativity is Associativity.PROVEN:
        acc, reduce = acc.parallel(), _reduce_items if new.size == indices.size else _reduce_rows
    combine = reduce(call, indices, target.shape[0], new, acc, acc.load(old))
    operator = acc.operator
    if call.device == HOST and operator.buffers:  # its reads may fail, and then nothing is written
        combine(access.discarded(operator.code.fields))
        call.raise_host_errors()
    combine(acc.store(target.view))


def _onto_old(old: View, acc: Accumulator, out: View) -> View:
    """A writer that takes a total and stores `op(old, total)`."""
    return lambdas.writer(lambda x, old, op: op(old, x), out, old.form.fields, old, acc.operator)


def _reduce_items(
    call: Call, indices: Operand, count: int, new: Operand, acc: Accumulator, old: View
) -> Callable[[View], None]:
    """A function that writes `op(old, updates)` for each of the `count` items that has updates."""
    length = call.length(indices)
    runs, moved = _sorted(call, indices, count, new.view)
    moved = acc.load(moved, new.item)

    def write(out: View) -> None:
        target = access.scattered(_onto_old(old, acc, out))
        lasts = _last_updates(runs, count)
        writer = lambdas.writer(lambda total, i: (i, total), target, moved.form.fields, lasts)
        call.backend.scan_runs(runs.heads, moved, acc.operator, None, False, writer, length)

    return write


def _reduce_rows(
    call: Call, indices: Operand, count: int, new: Operand, acc: Accumulator, old: View
) -> Callable[[View], None]:
    """The same for rows, which stay where they are and are read once."""
    length, width, operator = call.length(indices), new.size // indices.size, acc.operator
    gpu = call.backend.gpu
    if gpu and indices.size <= _FEW_ROWS and new.size <= _FEW_SCALARS:
        keys, rows = indices.view, acc.load(new.view, new.item)
        return lambda out: gpu.reduce_few_rows(keys, rows, operator, old, out, length, width)

    runs, rows = _sorted_rows(call, indices, count, new, acc)
    if gpu:
        ordered = fused(if_below, runs.keys.view, count)
        return lambda out: gpu.reduce_rows(ordered, rows, operator, old, out, length, width)
    updated, segments = _segments(call, runs, count)

    def write(out: View) -> None:
        writer = access.rows(_onto_old(old, acc, out), updated, width)
        scan_rows(call, rows, operator, None, ScanMode.REDUCE, writer, segments, width)

    return write


def _reduce_serially(
    call: Call, indices: Operand, count: int, new: Operand, acc: Accumulator, old: View
) -> Callable[[View], None]:
    """The same for an operator that may not be associative: one thread updates each item."""
    runs, rows = _sorted_rows(call, indices, count, new, acc)
    (updated, segments), width = _segments(call, runs, count), new.size // indices.size
    seeds = access.zipped(access.constant(np.True_), access.rows(old, updated, width))
    scan = partial(call.backend.scan_columns, rows, acc.operator, seeds, ScanMode.REDUCE)
    return lambda out: scan(access.rows(out, updated, width), segments, width)


def _sorted_rows(
    call: Call, indices: Operand, count: int, new: Operand, acc: Accumulator
) -> tuple[Runs, View]:
    """The sorted indices, and a reader of their rows."""
    source, numbers, width = new, narrowed(POSITIONS, indices.size), new.size // indices.size
    if new.origin and math.prod(new.origin[0].shape[1:]) == width:
        source, source_rows = new.origin  # sorting these saves a lookup for each row
        source_rows = access.gathered(source_rows, fused(_unless_skipped, indices.view, POSITIONS))
        numbers = fused(cast, source_rows, INT32 if source.shape[0] <= 2**31 else INT64)
    runs, order = _sorted(call, indices, count, numbers)
    order = safe_indices(call, order, source.size // width)
    return runs, acc.load(rows_at(source, order, (width,)), source.item)


def _segments(call: Call, runs: Runs, count: int) -> tuple[View, Segments]:
    """The indices that have updates, and the segment of the sorted updates for each."""
    size, length, lasts = runs.keys.size, call.length(runs.keys), _last_updates(runs, count)
    most, used = min(count, size), call.scratch(INT64)
    updated, ends = (call.temporary(INT64, (most,)).view for _ in range(2))
    listed = access.zipped(fused(np.greater_equal, lasts, 0), lasts, POSITIONS)
    call.backend.compact(listed, access.zipped(updated, ends), most, None, stored(used), length)
    return updated, from_lasts(call, ends, everywhere(used), most, size)


def _sort_key(index: Traced, count: Traced, dtype: DType) -> object:
    return cast(np.where(index < 0, count, index), dtype)


def _unless_skipped(index: Traced, position: Traced) -> object:
    return np.where(index < 0, -1, cast(position, INT64))
