"""Writing at indices, in a fixed order."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from upsweep.algorithms.gather import checked, read_indices
from upsweep.algorithms.groups import flattened, in_order
from upsweep.algorithms.runs import Runs
from upsweep.call.call import Call, constant
from upsweep.call.checks import SCALARS, accepts, per_leaf
from upsweep.call.conversions import DOES_NOT_FIT, at_risk, exact_cast
from upsweep.call.operand import (
    Lazy,
    Operand,
    broadcast,
    everywhere,
    if_below,
    rows_at,
    stored,
)
from upsweep.call.results import refuse_lost_gradient
from upsweep.call.scalars import uniform
from upsweep.compose.accumulator import Accumulator, serial_accumulator
from upsweep.compose.axes import Segmentation, scan_runs
from upsweep.compose.conditions import equality, flags_of
from upsweep.compose.order import narrow_unsigned, narrowed
from upsweep.compose.rows import from_lasts, scan_rows
from upsweep.compose.segmented_sort import vetted
from upsweep.compose.segmented_sort import vetted
from upsweep.expr import lambdas
from upsweep.expr.items import ItemType, RecordType, leaves_of
from upsweep.expr.lambdas import fused
from upsweep.expr.values import cast
from upsweep.interop.exact import is_pandas_nat
from upsweep.ir import access, layout
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.buffer import HOST
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT32, INT64, DType
from upsweep.ir.segments import ScanMode, Segments
from upsweep.memory.streams import StreamLike

# With this many updates for each item of the target, a copy of it is cheaper than a first pass
# that only checks the indices.
_COPY_FROM = 4
# Up to so many rows, and scalars in all, a GPU compares every pair of places sooner than it sorts.
_FEW_ROWS, _FEW_SCALARS = 1024, 1 << 20


def scatter(
    target: Any,
    indices: Any,
    values: Any,
    *,
    op: Any = None,
    where: Any = None,
    stream: StreamLike | None = None,
) -> Any:
    """In place: `target[indices] = values`, along the first axis. Returns `target`.

    Where an index recurs, the last write wins; or `op` combines the old value and the new ones,
    from left to right. The values broadcast. `where` is a mask, or a predicate of the index.

    >>> up.scatter(np.zeros(4, int), np.array([1, -1, 1]), np.array([7, 8, 9]))
    array([0, 9, 0, 8])
    >>> up.scatter(np.ones(4), np.array([1, -1, 1]), 0.5, op=up.add)
    array([1. , 2. , 1. , 1.5])
    """
    call = Call("scatter", target, indices, values, where, stream=stream)
    call.settle()
    picks = read_indices(call, indices, "indices")
    mask = None if where is None else flags_of(call, picks, where)
    given = None if _is_scalar(values) else call.read(values, "values")
    others = len(call.inputs)
    old = given if op is None and given and _takes(target, values) else call.read(target, "target")
    del call.inputs[others:]
    slots = call.write(target, "target", old.item, "same_kind")
    totals = None if op is None else _updater(call, old.item, op)
    item = totals.carried if totals else old.item

    picks.live = mask.live if mask else picks.live
    places = checked(call, picks, slots, "target", mask.view if mask else None)
    shape = picks.shape + slots.shape[1:]
    if given:
        if not accepts(old.item, given.item, "same_kind"):
            raise TypeError(f"`target` has dtype {old.item}, but `values` has dtype {given.item}")
        new = broadcast(given, shape, "values")
        new = Operand(_stored(call, new, item), item, shape, new.live, None, new.origin)
    else:
        new = Operand(_uniform(call, values, old.item, item), item, shape)
    refuse_lost_gradient(call, item)
    if new.live and not picks.shape:
        raise TypeError("`values` is a Bounded, so `indices` must have an axis")
    places.live = new.live = call.shortest(places, new)

    def reads_target(reader: View | Function) -> bool:
        return any(layout.may_overlap(a, b) for a in reader.buffers for b in call.targets)

    places, new = (call.stash(x) if reads_target(x.view) else x for x in (places, new))
    if totals and reads_target(totals.operator):  # it must see the old items, whichever goes first
        copy = call.stash(old)
        write_at(call, copy, places, new, totals, copy.view)
        call.transform(copy.view, slots.view, call.length(slots))
    else:
        write_at(call, slots, places, new, totals, old.view)
    return call.finish(target)


def _takes(target: Any, values: Any) -> bool:
    """Whether the values can go to the target as they are. A view converts them itself."""
    if isinstance(target, Lazy | tuple):
        return True
    return getattr(target, "dtype", None) is getattr(values, "dtype", False)


def _stored(call: Call, new: Operand, item: ItemType) -> View:
    if new.item == item:
        return new.view
    convert = exact_cast(call, new.item, item, DOES_NOT_FIT % "target", rounding=True)
    view = access.mapped(convert, new.view)
    if call.device == HOST and any(at_risk(new.item, item, True)):  # before anything is written
        call.verify(view, call.length(new))
    return view


def _is_scalar(values: Any) -> bool:
    if isinstance(values, tuple):
        return all(map(_is_scalar, values))
    return isinstance(values[()] if type(values) is np.ndarray else values, SCALARS)


def _uniform(call: Call, values: Any, stored: ItemType, item: ItemType) -> View:
    for value, leaf in zip(per_leaf(values, stored, "values"), leaves_of(stored), strict=True):
        is_weak = type(value) is int or is_pandas_nat(value)
        if not is_weak and not accepts(leaf, constant(value, "values").item, "same_kind"):
            raise TypeError(f"`target` has dtype {stored}, but `values` is {values!r}")
    return uniform(call, values, item, "values")


def _updater(call: Call, item: ItemType, op: Any) -> Accumulator:
    totals = serial_accumulator(call, item, op, None, _dtypes(item))
    if totals.carried is not item and not accepts(item, totals.carried, "same_kind"):
        raise TypeError(f"`target` has dtype {item}, but `op` returns {totals.carried}")
    return totals


def _dtypes(item: ItemType) -> Any:
    """The `dtype=` that keeps every field as it is."""
    return tuple(map(_dtypes, item.parts)) if isinstance(item, RecordType) else item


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
    if totals.is_associative:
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
    """The same for an operator that cannot be regrouped: one thread applies an item's updates."""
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
