"""Writes at indices that may repeat, with the result that a serial loop would give."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from upsweep.call.call import Call
from upsweep.call.operand import (
    Operand,
    everywhere,
    if_below,
    rows_at,
    stored,
)
from upsweep.compose.accumulator import Accumulator
from upsweep.compose.axes import Segmentation, scan_runs
from upsweep.compose.conditions import equality
from upsweep.compose.groups import flattened, in_order
from upsweep.compose.order import narrow_unsigned, narrowed
from upsweep.compose.rows import from_lasts, scan_rows
from upsweep.compose.runs import Runs
from upsweep.compose.segmented_sort import vetted
from upsweep.expr import lambdas
from upsweep.expr.associativity import Associativity
from upsweep.expr.items import RecordType
from upsweep.expr.lambdas import fused
from upsweep.expr.values import cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.buffer import HOST
from upsweep.ir.dtypes import INT32, INT64, DType
from upsweep.ir.segments import ScanMode, Segments

# With this many updates for each item of the target, a copy of it is cheaper than a first pass
# that only checks the indices.
_COPY_FROM = 4
# Up to so many rows, and scalars in all, a GPU compares every pair of places sooner than it sorts.
_FEW_ROWS, _FEW_SCALARS = 1024, 1 << 20


def write_at(
    call: Call,
    target: Operand,
    places: Operand,
    new: Operand,
    totals: Accumulator | None,
    old: View,
    is_scratch: bool = False,
) -> None:
    """Put the rows of `new` at `places`, of which a negative one is none.

    `old` reads `target`, which an error on the CPU leaves unwritten unless it `is_scratch`.
    """
    width = new.size // places.size if places.size else 0
    if not width or not target.size:
        call.verify(places.view, call.length(places))
        return
    # Items that are rounded or mapped when stored cannot hold a running total.
    is_plain = totals is None or (
        target.columns and totals.carried == totals.item and not totals.operator.buffers
    )
    if call.backend.scatter and is_plain:
        _one_by_one(call, target, places, new, totals, is_scratch)
    elif totals:
        _combine_sorted(call, target, places, new, totals, old)
    else:
        _overwrite_sorted(call, target, places, new, width)


def _one_by_one(
    call: Call,
    target: Operand,
    places: Operand,
    new: Operand,
    totals: Accumulator | None,
    is_scratch: bool,
) -> None:
    backend, length, width = call.backend, call.length(places), new.size // places.size
    assert backend.scatter
    source = totals.load(new.view, new.item) if totals else new.view
    update = partial(backend.scatter, places.view, source, totals.operator if totals else None)
    if is_scratch:
        update(target.view, length, width)
        return
    call.verify(source, call.length(new))
    if target.columns and _COPY_FROM * target.size <= new.size:
        copy = call.stash(target)
        update(copy.view, length, width)
        call.raise_host_errors()
        call.transform(copy.view, target.view, call.length(target))
    else:
        call.verify(places.view, length)
        update(target.view, length, width)


def _sorted(call: Call, places: Operand, count: int, payload: View) -> tuple[Runs, View]:
    """The places in order, with `count` for none, and the payload that went with them."""
    places, dtype = flattened(call, places), narrow_unsigned(count + 1)
    keys = Operand(fused(_key, places.view, count, dtype), dtype, places.shape, places.live)
    moved = call.temporary(RecordType(payload.form.fields, None), places.shape).view
    runs = Runs(in_order(Segmentation(call, keys, 0), payload, moved), equality(dtype, dtype))
    call.raise_host_errors()
    return runs, moved


def _lasts(runs: Runs, count: int) -> View:
    """The place of the last update of each place, and -1 for the others."""
    return fused(_if_last, runs.keys.view, runs.tails, count)


def _overwrite_sorted(
    call: Call, target: Operand, places: Operand, new: Operand, width: int
) -> None:
    count, length = target.shape[0], call.length(new)
    payload = new.view if width == 1 else narrowed(POSITIONS, places.size)
    runs, moved = _sorted(call, places, count, payload)
    lasts = _lasts(runs, count)
    if width == 1:
        call.transform(access.zipped(lasts, moved), access.scattered(target.view), length)
    else:
        order = fused(if_below, moved, places.size)
        winners = rows_at(new, fused(_if_wanted, lasts, order), (width,))
        call.transform(winners, rows_at(target, lasts, (width,)), length)


def _combine_sorted(
    call: Call, target: Operand, places: Operand, new: Operand, totals: Accumulator, old: View
) -> None:
    """An associative operator totals each place's updates in parallel, however they are spread."""
    total = _total_in_order
    if totals.associativity is Associativity.PROVEN:
        totals, total = totals.parallel(), _total_items if new.size == places.size else _reduce_rows
    combine = total(call, places, target.shape[0], new, totals, totals.load(old))
    operator = totals.operator
    if call.device == HOST and operator.buffers:  # its reads may fail, and then nothing is written
        combine(access.discarded(operator.code.fields))
        call.raise_host_errors()
    combine(totals.store(target.view))


def _after_old(old: View, totals: Accumulator, out: View) -> View:
    """A writer that puts the old item before what it takes."""
    return lambdas.writer(_after, out, old.form.fields, old, totals.operator)


def _total_items(
    call: Call, places: Operand, count: int, new: Operand, totals: Accumulator, old: View
) -> Callable[[View], None]:
    """What writes the old item and its total for each of `count` places that has any updates."""
    length = call.length(places)
    runs, moved = _sorted(call, places, count, new.view)
    moved = totals.load(moved, new.item)

    def write(out: View) -> None:
        target = access.scattered(_after_old(old, totals, out))
        writer = lambdas.writer(_placed, target, moved.form.fields, _lasts(runs, count))
        scan_runs(call, runs.heads, moved, totals.operator, None, writer, length)

    return write


def _reduce_rows(
    call: Call, places: Operand, count: int, new: Operand, totals: Accumulator, old: View
) -> Callable[[View], None]:
    """The same for rows, which stay where they are and are read once."""
    length, width, operator = call.length(places), new.size // places.size, totals.operator
    total_few = call.backend.reduce_few_rows
    if total_few and places.size <= _FEW_ROWS and new.size <= _FEW_SCALARS:
        given = totals.load(new.view, new.item)
        return lambda out: total_few(places.view, given, operator, old, out, length, width)

    runs, rows = _sorted_rows(call, places, count, new, totals)
    if reduce_rows := call.backend.reduce_rows:
        ordered = fused(if_below, runs.keys.view, count)
        return lambda out: reduce_rows(ordered, rows, operator, old, out, length, width)
    hit, segments = _segments(call, runs, count)

    def write(out: View) -> None:
        writer = access.rows(_after_old(old, totals, out), hit, width)
        scan_rows(call, rows, operator, None, ScanMode.REDUCE, writer, segments, width)

    return write


def _total_in_order(
    call: Call, places: Operand, count: int, new: Operand, totals: Accumulator, old: View
) -> Callable[[View], None]:
    """The same for one not known to be associative: one thread applies an item's updates."""
    runs, rows = _sorted_rows(call, places, count, new, totals)
    (hit, segments), width = _segments(call, runs, count), new.size // places.size
    seeds = access.zipped(access.constant(np.True_), access.rows(old, hit, width))
    return lambda out: call.backend.scan_columns(
        rows, totals.operator, seeds, ScanMode.REDUCE, access.rows(out, hit, width), segments, width
    )


def _sorted_rows(
    call: Call, places: Operand, count: int, new: Operand, totals: Accumulator
) -> tuple[Runs, View]:
    """The places in order, and a reader of their rows."""
    source, numbers, width = new, narrowed(POSITIONS, places.size), new.size // places.size
    if new.origin and math.prod(new.origin[0].shape[1:]) == width:
        source, picks = new.origin  # sorted with the places, they spare each row a look-up
        picks = access.gathered(picks, fused(_if_wanted, places.view, POSITIONS))
        numbers = fused(cast, picks, INT32 if source.shape[0] <= 2**31 else INT64)
    runs, order = _sorted(call, places, count, numbers)
    order = vetted(call, order, source.size // width)
    return runs, totals.load(rows_at(source, order, (width,)), source.item)


def _segments(call: Call, runs: Runs, count: int) -> tuple[View, Segments]:
    """The places that have updates, and the segment of the sorted updates for each."""
    size, length, lasts = runs.keys.size, call.length(runs.keys), _lasts(runs, count)
    most, used = min(count, size), call.scratch(INT64)
    hit, ends = (call.temporary(INT64, (most,)).view for _ in range(2))
    listed = access.zipped(fused(np.greater_equal, lasts, 0), lasts, POSITIONS)
    call.backend.compact(listed, access.zipped(hit, ends), most, None, stored(used), length)
    return hit, from_lasts(call, ends, everywhere(used), most, size)


def _key(place: Any, count: Any, dtype: DType) -> Any:
    return cast(np.where(place < 0, count, place), dtype)


def _if_last(key: Any, is_tail: Any, count: Any) -> Any:
    return np.where(is_tail, if_below(key, count), -1)


def _if_wanted(place: Any, position: Any) -> Any:
    return np.where(place < 0, -1, cast(position, INT64))


def _after(total: Any, old: Any, op: Any) -> Any:
    return op(old, total)


def _placed(total: Any, place: Any) -> Any:
    return place, total
