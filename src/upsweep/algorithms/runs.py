"""Runs: stretches of neighbouring keys that are equal."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import SCALARS, as_flag, index_dtype, scalar_of
from upsweep.call.operand import (
    Operand,
    converting,
    if_next,
    one_dimensional,
    previous,
    row_shape_of,
    rows_at,
    with_previous,
)
from upsweep.call.results import KeysValues, output, parts_of
from upsweep.compose.accumulator import Accumulator, accumulator
from upsweep.compose.axes import Segmentation, scan_runs
from upsweep.compose.conditions import equality, predicate
from upsweep.compose.dynamic_output import DynamicOutput
from upsweep.compose.order import narrow_unsigned, narrowed
from upsweep.compose.rows import from_lasts, scan_rows
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import add
from upsweep.expr.values import cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.code import Function
from upsweep.ir.dtypes import BOOL, INT64, DType
from upsweep.ir.segments import ScanMode
from upsweep.memory.streams import StreamLike


class ValuesCounts(NamedTuple):
    values: Any
    counts: Any


@dataclass
class Runs:
    keys: Operand
    same: Function  # of a key and the next

    @cached_property
    def heads_and_keys(self) -> View:
        return fused(_head_and_key, with_previous(self.keys.view), POSITIONS, self.same)

    @property
    def heads(self) -> View:
        return fused(_is_head, with_previous(self.keys.view), POSITIONS, self.same)

    @cached_property
    def tails(self) -> View:
        rows = self.keys.rows
        pairs = access.with_neighbour(self.keys.view, fused(if_next, POSITIONS, rows), 1)
        return fused(_is_tail, pairs, POSITIONS, rows, self.same)

    @property
    def tails_and_positions(self) -> View:
        return access.zipped(self.tails, narrowed(POSITIONS, self.keys.size))

    def over(self, flagged: View) -> Operand:
        return Operand(flagged, BOOL, self.keys.shape, self.keys.live)

    def first_keys(self, lasts: View) -> View:
        """The first key of each run, given the position of its last."""
        return access.gathered(self.keys.view, fused(_start, previous(lasts), POSITIONS))


def _runs(call: Call, keys: Operand, name: str, equal: Any) -> Runs:
    keys = one_dimensional(keys, name)
    if equal is None:
        return Runs(keys, equality(keys.item, keys.item))
    if not callable(equal):
        raise TypeError(f"`equal` must be a function of two keys, not {type(equal).__name__}")
    return Runs(keys, predicate(call, equal, keys.item, keys.item))


def read_keyed(call: Call, keys: Any, values: Any, equal: Any) -> tuple[Runs, Operand]:
    labels, items = call.read(keys, "keys"), call.read(values, "values")
    runs = _runs(call, labels, "keys", equal)
    row_shape_of(items, "values", labels, "keys")
    items = items if items.shape else one_dimensional(items, "values")
    runs.keys.live = items.live = call.shortest(labels, items)
    return runs, items


def unique_consecutive(
    x: Any,
    *,
    equal: Any = None,
    size: int | None = None,
    fill_value: Any = 0,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Any:
    """The first item of each run. `equal(before, after)` says if neighbours are in one run.

    >>> up.unique_consecutive(np.array([1, 1, 2, 2, 2, 1]))
    array([1, 2, 1])
    """
    call = Call("unique_consecutive", x, out=out, like=like, stream=stream)
    runs = _runs(call, call.read(x, "x"), "x", equal)
    keys = runs.keys
    kept = DynamicOutput(call, runs.over(runs.heads_and_keys), size, out, fill_value)
    kept.compact(runs.heads_and_keys, kept.part(out, keys.item).target.view, call.length(keys))
    return kept.finish()[0]


def unique_by_key(
    keys: Any,
    values: Any,
    *,
    equal: Any = None,
    size: int | None = None,
    fill_value: Any = 0,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> KeysValues:
    """The first key of each run, with its value or row.

    >>> up.unique_by_key(np.array([1, 1, 2, 1]), np.array([10, 20, 30, 40]))
    KeysValues(keys=array([1, 2, 1]), values=array([10, 30, 40]))
    """
    call = Call("unique_by_key", keys, values, out=out, like=like, stream=stream)
    runs, items = read_keyed(call, keys, values, equal)
    out_keys, out_values = parts_of(out, KeysValues._fields)
    kept = DynamicOutput(call, runs.over(runs.heads_and_keys), size, out, fill_value)
    row_shape, length = items.shape[1:], call.length(runs.keys)
    firsts = kept.part(out_keys, runs.keys.item, index=0, deferred=bool(row_shape)).target.view
    if row_shape:
        rows = call.temporary(INT64, (kept.rows,)).view
        source = access.zipped(runs.heads_and_keys, POSITIONS)
        kept.compact(source, access.zipped(firsts, rows), length)
        target = kept.part(out_values, items.item, row_shape, index=1).target
        call.transform(rows_at(items, rows, row_shape), target.view, call.length(target))
    else:
        target = kept.part(out_values, items.item, index=1).target
        source = access.zipped(runs.heads_and_keys, items.view)
        kept.compact(source, access.zipped(firsts, target.view), length)
    return KeysValues(*kept.finish())


def run_length_encode(
    x: Any,
    *,
    equal: Any = None,
    dtype: Any = np.int64,
    size: int | None = None,
    fill_value: Any = 0,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> ValuesCounts:
    """The first item of each run, and the run's length.

    >>> up.run_length_encode(np.array([7, 7, 7, 2, 7]))
    ValuesCounts(values=array([7, 2, 7]), counts=array([3, 1, 1]))
    """
    call = Call("run_length_encode", x, out=out, like=like, stream=stream)
    runs = _runs(call, call.read(x, "x"), "x", equal)
    keys = runs.keys
    index = index_dtype(dtype, keys.size + 1)
    out_values, out_counts = parts_of(out, ValuesCounts._fields)
    kept = DynamicOutput(call, runs.over(runs.tails), size, out, fill_value)
    lasts = call.temporary(narrow_unsigned(keys.size), (kept.rows,)).view
    kept.compact(runs.tails_and_positions, lasts, call.length(keys))
    values = kept.part(out_values, keys.item, index=0).target.view
    padding = padding_for_counts(fill_value, index)
    counts = kept.part(out_counts, index, index=1, fill_value=padding).target.view
    lengths = fused(_run_length, previous(lasts), lasts, POSITIONS)
    source = access.zipped(runs.first_keys(lasts), lengths)
    call.transform(source, access.zipped(values, converting(counts, INT64, index)), kept.length)
    return ValuesCounts(*kept.finish())


def padding_for_counts(fill_value: Any, dtype: DType) -> Any:
    """Zero if `fill_value` suits only the values, as NaN does. None lets it stand."""
    if isinstance(fill_value, SCALARS):
        try:
            scalar_of(fill_value, dtype, "fill_value")
        except (TypeError, ValueError):
            return 0
    return None


def scan_by_key(
    keys: Any,
    values: Any,
    op: Any = add,
    *,
    init: Any = None,
    exclusive: bool = False,
    equal: Any = None,
    dtype: Any = None,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Any:
    """Running totals of the values or rows, starting again at each run of keys.

    >>> up.scan_by_key(np.array([0, 0, 1, 1, 1]), np.array([1, 2, 3, 4, 5]))
    array([ 1,  3,  3,  7, 12])
    """
    call = Call("scan_by_key", keys, values, init, out=out, like=like, stream=stream)
    runs, items = read_keyed(call, keys, values, equal)
    exclusive = as_flag(exclusive, "exclusive")
    totals = accumulator(call, items.item, op, init, dtype, items.shape[1:])
    start = totals.start("an exclusive scan") if exclusive else totals.init
    target, result = output(call, out, totals.item, items.shape, items.live)
    _scan(call, runs, items, totals, start, target, exclusive)
    return call.finish(result)


def _scan(
    call: Call,
    runs: Runs,
    items: Operand,
    totals: Accumulator,
    start: View | None,
    target: Operand,
    exclusive: bool = False,
) -> None:
    segmentation = Segmentation(call, items, 0)
    if segmentation.length.capacity:
        heads = (
            runs.heads if segmentation.single else access.gathered(runs.heads, segmentation.ranks)
        )
        source, writer = totals.load(segmentation.of(items)), totals.store(segmentation.of(target))
        start = start and segmentation.each(start)
        scan_runs(
            call, heads, source, totals.operator, start, writer, segmentation.length, exclusive
        )


def reduce_by_key(
    keys: Any,
    values: Any,
    op: Any = add,
    *,
    equal: Any = None,
    dtype: Any = None,
    size: int | None = None,
    fill_value: Any = 0,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> KeysValues:
    """The first key of each run, and the total of its values or rows.

    >>> up.reduce_by_key(np.array([0, 0, 1, 1, 1]), np.array([1, 2, 3, 4, 5]))
    KeysValues(keys=array([0, 1]), values=array([ 3, 12]))
    """
    call = Call("reduce_by_key", keys, values, out=out, like=like, stream=stream)
    runs, items = read_keyed(call, keys, values, equal)
    return total_each_run(call, runs, items, op, dtype, size, fill_value, out)


def total_each_run(
    call: Call,
    runs: Runs,
    items: Operand,
    op: Any,
    dtype: Any,
    size: Any,
    fill_value: Any,
    out: Any,
) -> KeysValues:
    """All of `reduce_by_key` that follows the reading of its arguments."""
    totals = accumulator(call, items.item, op, None, dtype)
    out_keys, out_values = parts_of(out, KeysValues._fields)
    kept = DynamicOutput(call, runs.over(runs.tails), size, out, fill_value)
    row_shape = items.shape[1:]
    if call.backend.reduce_runs and items.size and not row_shape:
        firsts = kept.part(out_keys, runs.keys.item, index=0)
        sums = kept.part(out_values, totals.item, index=1)
        count, padding = kept.ends_in_kernel() or (kept.total, None)
        call.backend.reduce_runs(
            runs.heads_and_keys,
            totals.load(items.view),
            totals.operator,
            firsts.target.view,
            totals.store(sums.target.view),
            kept.rows,
            count,
            padding,
            call.length(items),
        )
        kept.settle()
        return KeysValues(*kept.finish())

    lasts = call.temporary(narrow_unsigned(runs.keys.size), (kept.rows,)).view
    if row_shape:
        kept.compact(runs.tails_and_positions, lasts, call.length(runs.keys))
        sums = kept.part(out_values, totals.item, row_shape, index=1)
    else:
        sums = kept.part(out_values, totals.item, index=1, deferred=True)
        _total_runs(kept, runs, items, totals, sums.target.view, lasts)
    firsts = kept.part(out_keys, runs.keys.item, index=0)
    call.transform(runs.first_keys(lasts), firsts.target.view, kept.length)
    if row_shape:
        segments = from_lasts(call, lasts, sums.target.rows, kept.rows, runs.keys.size)
        source, writer = totals.load(items.view), totals.store(sums.target.view)
        columns = math.prod(row_shape)
        scan_rows(call, source, totals.operator, None, ScanMode.REDUCE, writer, segments, columns)
    kept.finish()
    return KeysValues(firsts.result, sums.result)


def _total_runs(
    kept: DynamicOutput, runs: Runs, items: Operand, totals: Accumulator, out: View, lasts: View
) -> None:
    """One scan of `(state, total)`, whose writer keeps the total and position of each tail.

    The state of a stretch is twice the number of runs that end before its last item, plus one if
    a run ends there too. So it both restarts the total and numbers the runs.
    """
    call, length = kept.call, kept.call.length(items)
    if items.live or not length.capacity:
        kept.clear_total()
    if length.capacity:
        state = fused(cast, runs.tails, narrow_unsigned(2 * length.capacity))
        source = access.zipped(state, totals.load(items.view))
        fields = source.form.fields
        target = access.zipped(
            access.scattered(access.zipped(totals.store(out), lasts)), access.scattered(kept.total)
        )
        position = lasts.form.fields[0]
        at_tail = lambdas.writer(
            _run_ends, target, fields, POSITIONS, items.rows, kept.rows, position
        )
        writer = lambdas.writer(_only_tails, access.scattered(at_tail), fields, POSITIONS)
        joined = lambdas.operator(_joined, fields, totals.operator)
        call.backend.scan(source, joined, None, False, writer, length)
    kept.settle()


def _joined(left: Any, right: Any, op: Any) -> Any:
    ended = left[0] & 1
    state = left[0] + ended + right[0]
    if (ended | right[0] >> 1) != 0:
        return state, *right[1:]
    return lambdas.flat(state, op(left[1:], right[1:]))


def _only_tails(item: Any, position: Any) -> Any:
    return np.where(item[0] & 1 == 1, position, -1), item


def _run_ends(item: Any, position: Any, length: Any, limit: Any, dtype: DType) -> Any:
    run = cast(item[0] >> 1, INT64)
    place = np.where(run < limit, run, -1)
    return place, item[1:], cast(position, dtype), np.where(position == length - 1, 0, -1), run + 1


def _is_head(pair: Any, position: Any, same: Any) -> Any:
    return np.True_ if position == 0 else ~same(pair)


def _head_and_key(pair: Any, position: Any, same: Any) -> Any:
    return _is_head(pair, position, same), pair[len(pair) // 2 :]


def _is_tail(pair: Any, position: Any, length: Any, same: Any) -> Any:
    after, key = pair[: len(pair) // 2], pair[len(pair) // 2 :]
    return np.True_ if position == length - 1 else ~same(key, after)


def _start(last_before: Any, run: Any) -> Any:
    return np.where(run == 0, 0, cast(last_before, INT64) + 1)


def _run_length(last_before: Any, last: Any, run: Any) -> Any:
    return cast(last, INT64) + 1 - _start(last_before, run)
