"""Functions over runs of equal keys: neighbours as they lie, or groups from anywhere."""

from __future__ import annotations

from typing import Any, Unpack, overload

import numpy as np

from upsweep.algorithms.results import KeysValues, ValuesCounts
from upsweep.call.bounded import Bounded
from upsweep.call.call import Call
from upsweep.call.checks import as_flag, index_dtype
from upsweep.call.indexing import rows_at
from upsweep.call.operand import Operand, converting
from upsweep.call.results import FEW_ITEMS, output, parts_of
from upsweep.compose.accumulator import Accumulator, accumulator
from upsweep.compose.axes import Segmentation
from upsweep.compose.dense_groups import dense_groups
from upsweep.compose.dynamic_output import DynamicOutput, will_wait
from upsweep.compose.groups import key_equality, orderable, sorted_copy, sorted_with_indices
from upsweep.compose.runs import Runs, fill_for_counts, find_runs, read_keyed, reduce_each_run
from upsweep.compose.tables import Table, Totals, in_table, in_table_if_few
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import add
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.dtypes import BOOL, INT64, narrow_unsigned
from upsweep.memory.streams import StreamLike
from upsweep.typing import ArrayT, Comparison, DTypeLike, Operator, Options, Out, SequenceLike


class _Options(Options, total=False):
    equal: Comparison | None


class _DTypeOptions(_Options, total=False):
    dtype: DTypeLike


class _GroupOptions(Options, total=False):
    equal_nan: bool
    dtype: DTypeLike


@overload
def unique_consecutive(
    x: tuple[SequenceLike, ...], *, size: int | None = None, **options: Unpack[_Options]
) -> Any: ...
@overload
def unique_consecutive(x: SequenceLike, *, size: int, **options: Unpack[_Options]) -> Bounded: ...
@overload
def unique_consecutive(x: ArrayT, *, size: None = None, **options: Unpack[_Options]) -> ArrayT: ...
def unique_consecutive(
    x: SequenceLike,
    *,
    equal: Comparison | None = None,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> object:
    """The first item of each run. `equal(before, after)` says if neighbours are in one run.

    >>> up.unique_consecutive(np.array([1, 1, 2, 2, 2, 1]))
    array([1, 2, 1])
    """
    call = Call("unique_consecutive", x, out=out, like=like, stream=stream)
    runs = find_runs(call, call.read(x, "x"), "x", equal)
    keys = runs.keys
    results = DynamicOutput(call, runs.over(runs.heads_and_keys), size, out, fill_value)
    firsts = results.part(out, keys.item).target.view
    results.compact(runs.heads_and_keys, firsts, call.length(keys))
    return results.finish()[0]


@overload
def unique_by_key(
    keys: tuple[SequenceLike, ...],
    values: SequenceLike,
    *,
    size: int | None = None,
    **options: Unpack[_Options],
) -> KeysValues[Any]: ...
@overload
def unique_by_key(
    keys: SequenceLike, values: SequenceLike, *, size: int, **options: Unpack[_Options]
) -> KeysValues[Bounded]: ...
@overload
def unique_by_key(
    keys: ArrayT, values: SequenceLike, *, size: None = None, **options: Unpack[_Options]
) -> KeysValues[ArrayT]: ...
def unique_by_key(
    keys: SequenceLike,
    values: SequenceLike,
    *,
    equal: Comparison | None = None,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> KeysValues[Any]:
    """The first key of each run, with its value or row.

    >>> up.unique_by_key(np.array([1, 1, 2, 1]), np.array([10, 20, 30, 40]))
    KeysValues(keys=array([1, 2, 1]), values=array([10, 30, 40]))
    """
    call = Call("unique_by_key", keys, values, out=out, like=like, stream=stream)
    runs, items = read_keyed(call, keys, values, equal)
    out_keys, out_values = parts_of(out, KeysValues._fields)
    results = DynamicOutput(call, runs.over(runs.heads_and_keys), size, out, fill_value)
    row_shape, length = items.shape[1:], call.length(runs.keys)
    firsts = results.part(out_keys, runs.keys.item, index=0, deferred=bool(row_shape)).target.view
    if row_shape:
        rows = call.temporary(INT64, (results.rows,)).view
        source = access.zipped(runs.heads_and_keys, POSITIONS)
        results.compact(source, access.zipped(firsts, rows), length)
        target = results.part(out_values, items.item, row_shape, index=1).target
        call.transform(rows_at(items, rows, row_shape), target.view, call.length(target))
    else:
        target = results.part(out_values, items.item, index=1).target
        source = access.zipped(runs.heads_and_keys, items.view)
        results.compact(source, access.zipped(firsts, target.view), length)
    return KeysValues(*results.finish())


@overload
def run_length_encode(
    x: tuple[SequenceLike, ...], *, size: int | None = None, **options: Unpack[_DTypeOptions]
) -> ValuesCounts[Any]: ...
@overload
def run_length_encode(
    x: SequenceLike, *, size: int, **options: Unpack[_DTypeOptions]
) -> ValuesCounts[Bounded]: ...
@overload
def run_length_encode(
    x: ArrayT, *, size: None = None, **options: Unpack[_DTypeOptions]
) -> ValuesCounts[ArrayT]: ...
def run_length_encode(
    x: SequenceLike,
    *,
    equal: Comparison | None = None,
    dtype: DTypeLike = np.int64,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ValuesCounts[Any]:
    """The first item of each run, and the run's length.

    >>> up.run_length_encode(np.array([7, 7, 7, 2, 7]))
    ValuesCounts(values=array([7, 2, 7]), counts=array([3, 1, 1]))
    """
    call = Call("run_length_encode", x, out=out, like=like, stream=stream)
    runs = find_runs(call, call.read(x, "x"), "x", equal)
    keys = runs.keys
    index = index_dtype(dtype, keys.size + 1)
    out_values, out_counts = parts_of(out, ValuesCounts._fields)
    results = DynamicOutput(call, runs.over(runs.tails), size, out, fill_value)

    def parts() -> tuple[View, View]:
        values = results.part(out_values, keys.item, index=0)
        padding = fill_for_counts(fill_value, index)
        counts = results.part(out_counts, index, index=1, fill_value=padding)
        return values.target.view, counts.target.view

    length, narrow = call.length(keys), narrow_unsigned(keys.size)
    if (gpu := call.backend.gpu) and 0 < keys.size < FEW_ITEMS:
        (values, counts), ones = parts(), access.constant(narrow.type(1))
        counting = runs.heads_and_keys, ones, add.function(narrow)
        writers = values, converting(counts, narrow, index)
        gpu.reduce_runs(
            *counting, *writers, results.rows, results.total(), results.padding(), length
        )
        results.resolve_length()
    else:
        lasts = call.temporary(narrow, (results.rows,)).view
        results.compact(runs.tails_and_positions, lasts, length)
        values, counts = parts()
        source = access.zipped(runs.first_keys(lasts), runs.lengths(lasts))
        call.transform(
            source, access.zipped(values, converting(counts, INT64, index)), results.length
        )
    return ValuesCounts(*results.finish())


def scan_by_key(
    keys: ArrayT,
    values: SequenceLike,
    op: Operator = add,
    *,
    init: SequenceLike | None = None,
    exclusive: bool = False,
    equal: Comparison | None = None,
    dtype: DTypeLike = None,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """Running totals of the values or rows, starting again at each run of keys.

    >>> up.scan_by_key(np.array([0, 0, 1, 1, 1]), np.array([1, 2, 3, 4, 5]))
    array([ 1,  3,  3,  7, 12])
    """
    call = Call("scan_by_key", keys, values, init, out=out, like=like, stream=stream)
    runs, items = read_keyed(call, keys, values, equal)
    exclusive = as_flag(exclusive, "exclusive")
    acc = accumulator(call, items.item, op, init, dtype, items.shape[1:])
    start = acc.start("an exclusive scan") if exclusive else acc.init
    target, result = output(call, out, acc.item, items.shape, items.live)
    columns = Segmentation(call, items, 0)
    if columns.length.capacity:
        heads = runs.heads if columns.single else access.gathered(runs.heads, columns.ranks)
        source, writer = acc.load(columns.of(items)), acc.store(columns.of(target))
        start = start and columns.each(start)
        call.backend.scan_runs(
            heads, source, acc.operator, start, exclusive, writer, columns.length
        )
    return call.finish(result)


@overload
def reduce_by_key(
    keys: tuple[SequenceLike, ...],
    values: SequenceLike,
    op: Operator = add,
    *,
    size: int | None = None,
    **options: Unpack[_DTypeOptions],
) -> KeysValues[Any]: ...
@overload
def reduce_by_key(
    keys: SequenceLike,
    values: SequenceLike,
    op: Operator = add,
    *,
    size: int,
    **options: Unpack[_DTypeOptions],
) -> KeysValues[Bounded]: ...
@overload
def reduce_by_key(
    keys: ArrayT,
    values: SequenceLike,
    op: Operator = add,
    *,
    size: None = None,
    **options: Unpack[_DTypeOptions],
) -> KeysValues[ArrayT]: ...
def reduce_by_key(
    keys: SequenceLike,
    values: SequenceLike,
    op: Operator = add,
    *,
    equal: Comparison | None = None,
    dtype: DTypeLike = None,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> KeysValues[Any]:
    """The first key of each run, and the total of its values or rows.

    >>> up.reduce_by_key(np.array([0, 0, 1, 1, 1]), np.array([1, 2, 3, 4, 5]))
    KeysValues(keys=array([0, 1]), values=array([ 3, 12]))
    """
    call = Call("reduce_by_key", keys, values, out=out, like=like, stream=stream)
    runs, items = read_keyed(call, keys, values, equal)
    acc = accumulator(call, items.item, op, None, dtype)
    return KeysValues(*reduce_each_run(call, runs, items, acc, size, fill_value, out))


@overload
def group_reduce(
    keys: tuple[SequenceLike, ...],
    values: SequenceLike,
    op: Operator = add,
    *,
    size: int | None = None,
    **options: Unpack[_GroupOptions],
) -> KeysValues[Any]: ...
@overload
def group_reduce(
    keys: SequenceLike,
    values: SequenceLike,
    op: Operator = add,
    *,
    size: int,
    **options: Unpack[_GroupOptions],
) -> KeysValues[Bounded]: ...
@overload
def group_reduce(
    keys: ArrayT,
    values: SequenceLike,
    op: Operator = add,
    *,
    size: None = None,
    **options: Unpack[_GroupOptions],
) -> KeysValues[ArrayT]: ...
def group_reduce(
    keys: SequenceLike,
    values: SequenceLike,
    op: Operator = add,
    *,
    equal_nan: bool = False,
    dtype: DTypeLike = None,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> KeysValues[Any]:
    """The distinct keys in order, and for each the total of its values or rows, left to right.

    >>> up.group_reduce(np.array([7, 3, 7, 3]), np.array([0.5, 1.0, 2.0, 4.0]))
    KeysValues(keys=array([3, 7]), values=array([5. , 2.5]))
    """
    call = Call("group_reduce", keys, values, out=out, like=like, stream=stream)
    given, items = read_keyed(call, keys, values, None)
    unsorted, row_shape = orderable(given.keys, "keys"), items.shape[1:]
    equal_nan = as_flag(equal_nan, "equal_nan")
    acc = accumulator(call, items.item, op, None, dtype)
    totals = Totals(acc.load(items.view), acc.operator, acc.identity)
    table: Table | None = None
    to_sort: Operand | None = unsorted
    if not row_shape and (table := in_table(call, unsorted, equal_nan, totals)):
        to_sort = None
    elif not row_shape:
        waits = will_wait(unsorted, size, out)
        table, to_sort, least_range = in_table_if_few(call, unsorted, equal_nan, totals, waits)
        if dense := dense_groups(call, unsorted, least_range, totals.values, acc):
            flagged = Operand(dense.places, BOOL, (dense.length.capacity,))
            results = DynamicOutput(call, flagged, size, out, fill_value)
            parts = _keys_and_totals(results, out, unsorted, acc)
            results.compact(dense.places, access.zipped(*parts), dense.length)
            return KeysValues(*results.finish())
    if table and not to_sort:
        is_group = fused(np.less, POSITIONS, access.everywhere(table.total))
        results = DynamicOutput(call, given.over(is_group), size, out, fill_value)
        results.take_total(table.total, table.known_total)
        table.write(*_keys_and_totals(results, out, unsorted, acc), results.rows)
        return KeysValues(*results.finish())
    assert to_sort
    if row_shape:
        ordered, order = sorted_with_indices(call, to_sort)
        moved = Operand(rows_at(items, order, row_shape), items.item, items.shape, items.live)
    else:
        moved = call.temporary(items.item, items.shape, to_sort.live)
        ordered = sorted_copy(Segmentation(call, to_sort, 0), items.view, moved.view)
    runs = Runs(ordered, key_equality(unsorted.item, equal_nan))
    return KeysValues(*reduce_each_run(call, runs, moved, acc, size, fill_value, out, table))


def _keys_and_totals(
    results: DynamicOutput, out: Out, keys: Operand, acc: Accumulator
) -> tuple[View, View]:
    out_keys, out_values = parts_of(out, KeysValues._fields)
    firsts = results.part(out_keys, keys.item, index=0).target.view
    return firsts, acc.store(results.part(out_values, acc.item, index=1).target.view)
