"""Runs: stretches of neighbouring keys that are equal."""

from typing import Any

import numpy as np

from upsweep.algorithms.results import KeysValues, ValuesCounts
from upsweep.call.call import Call
from upsweep.call.checks import as_flag, index_dtype
from upsweep.call.operand import (
    Operand,
    converting,
    rows_at,
)
from upsweep.call.results import output, parts_of
from upsweep.compose.accumulator import Accumulator, accumulator
from upsweep.compose.axes import Segmentation, scan_runs
from upsweep.compose.dynamic_output import DynamicOutput
from upsweep.compose.order import narrow_unsigned
from upsweep.compose.runs import (
    Runs,
    padding_for_counts,
    read_keyed,
    reduce_each_run,
    run_lengths,
    runs_of,
)
from upsweep.expr.operators import add
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.dtypes import INT64
from upsweep.memory.streams import StreamLike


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
    runs = runs_of(call, call.read(x, "x"), "x", equal)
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
    runs = runs_of(call, call.read(x, "x"), "x", equal)
    keys = runs.keys
    index = index_dtype(dtype, keys.size + 1)
    out_values, out_counts = parts_of(out, ValuesCounts._fields)
    kept = DynamicOutput(call, runs.over(runs.tails), size, out, fill_value)
    lasts = call.temporary(narrow_unsigned(keys.size), (kept.rows,)).view
    kept.compact(runs.tails_and_positions, lasts, call.length(keys))
    values = kept.part(out_values, keys.item, index=0).target.view
    padding = padding_for_counts(fill_value, index)
    counts = kept.part(out_counts, index, index=1, fill_value=padding).target.view
    source = access.zipped(runs.first_keys(lasts), run_lengths(lasts))
    call.transform(source, access.zipped(values, converting(counts, INT64, index)), kept.length)
    return ValuesCounts(*kept.finish())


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
    return KeysValues(*reduce_each_run(call, runs, items, op, dtype, size, fill_value, out))
