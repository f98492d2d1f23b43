"""Runs of equal neighbouring keys: their head and tail flags, and the reduction of each."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import SCALARS, can_hold
from upsweep.call.indexing import previous, with_previous
from upsweep.call.operand import Operand, one_dimensional, row_shape_of
from upsweep.call.positions import if_next
from upsweep.call.results import parts_of
from upsweep.compose.accumulator import Accumulator
from upsweep.compose.conditions import equality, predicate
from upsweep.compose.dynamic_output import DynamicOutput
from upsweep.compose.order import narrowed
from upsweep.compose.rows import from_lasts, scan_rows
from upsweep.compose.tables import Table
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.code import Function
from upsweep.ir.dtypes import BOOL, INT64, DType, narrow_unsigned
from upsweep.ir.segments import ScanMode
from upsweep.symbolic.primitives import pure


@dataclass
class Runs:
    """A head is the first key of a run, and a tail is the last."""

    keys: Operand
    equal: Function  # of a key and the next

    @cached_property
    def heads_and_keys(self) -> View:
        return fused(_head_and_key, with_previous(self.keys.view), POSITIONS, self.equal)

    @property
    def heads(self) -> View:
        return fused(_is_head, with_previous(self.keys.view), POSITIONS, self.equal)

    @cached_property
    def tails(self) -> View:
        rows = self.keys.rows
        pairs = access.with_neighbour(self.keys.view, fused(if_next, POSITIONS, rows), 1)
        return fused(_is_tail, pairs, POSITIONS, rows, self.equal)

    @property
    def tails_and_positions(self) -> View:
        return access.zipped(self.tails, narrowed(POSITIONS, self.keys.size))

    def over(self, flagged: View) -> Operand:
        return Operand(flagged, BOOL, self.keys.shape, self.keys.live)

    def first_keys(self, lasts: View) -> View:
        """The first key of each run, given the position of its last."""
        return access.gathered(self.keys.view, fused(_start, previous(lasts), POSITIONS))

    def lengths(self, lasts: View) -> View:
        return fused(_run_length, previous(lasts), lasts, POSITIONS)


def find_runs(call: Call, keys: Operand, name: str, equal: object) -> Runs:
    keys = one_dimensional(keys, name)
    if equal is None:
        return Runs(keys, equality(keys.item, keys.item))
    if not callable(equal):
        raise TypeError(f"`equal` must be a function of two keys, not {type(equal).__name__}")
    return Runs(keys, predicate(call, equal, keys.item, keys.item))


def read_keyed(call: Call, keys: object, values: object, equal: object) -> tuple[Runs, Operand]:
    given, items = call.read(keys, "keys"), call.read(values, "values")
    runs = find_runs(call, given, "keys", equal)
    row_shape_of(items, "values", given, "keys")
    items = items if items.shape else one_dimensional(items, "values")
    runs.keys.live = items.live = call.shortest(given, items)
    return runs, items


def fill_for_counts(fill_value: object, dtype: DType) -> object:
    """Zero if the counts cannot hold `fill_value`, such as a NaN. Else None, for no override."""
    return 0 if isinstance(fill_value, SCALARS) and not pure(can_hold, dtype, fill_value) else None


def reduce_each_run(
    call: Call,
    runs: Runs,
    items: Operand,
    acc: Accumulator,
    size: object,
    fill_value: object,
    out: object,
    table: Table | None = None,
) -> list[Any]:
    """The first key and the total of each run, or of each group in a GPU's `table`."""
    out_keys, out_values = parts_of(out, ("keys", "values"))
    flagged = runs.over(runs.tails)
    if table:
        flagged.live = table.x.live
    results = DynamicOutput(call, flagged, size, out, fill_value)
    row_shape = items.shape[1:]
    if (gpu := call.backend.gpu) and items.size and not row_shape:
        keys = results.part(out_keys, runs.keys.item, index=0).target.view
        totals = acc.store(results.part(out_values, acc.item, index=1).target.view)
        count = results.total()
        if table:
            count = lambdas.writer(np.add, count, (INT64,), access.everywhere(table.total))
        reduced = runs.heads_and_keys, acc.load(items.view), acc.operator
        length = call.length(items)
        gpu.reduce_runs(*reduced, keys, totals, results.rows, count, results.padding(), length)
        if table:
            table.write(keys, totals, results.rows)
        results.resolve_length()
        return results.finish()

    lasts = call.temporary(narrow_unsigned(runs.keys.size), (results.rows,)).view
    if row_shape:
        results.compact(runs.tails_and_positions, lasts, call.length(runs.keys))
        sums = results.part(out_values, acc.item, row_shape, index=1)
    else:
        sums = results.part(out_values, acc.item, index=1, deferred=True)
        _reduce_by_scan(results, runs, items, acc, sums.target.view, lasts)
    firsts = results.part(out_keys, runs.keys.item, index=0)
    call.transform(runs.first_keys(lasts), firsts.target.view, results.length)
    if row_shape:
        segments = from_lasts(call, lasts, sums.target.rows, results.rows, runs.keys.size)
        source, writer = acc.load(items.view), acc.store(sums.target.view)
        columns = math.prod(row_shape)
        scan_rows(call, source, acc.operator, None, ScanMode.REDUCE, writer, segments, columns)
    results.finish()
    return [firsts.result, sums.result]


def _reduce_by_scan(
    results: DynamicOutput, runs: Runs, items: Operand, acc: Accumulator, out: View, lasts: View
) -> None:
    """One scan of `(state, total)`, whose writer keeps the total and position of each tail.

    The state of a range is twice the number of runs that end before its last item, plus one if
    a run ends there too. So it both restarts the total and numbers the runs.
    """
    call, length = results.call, results.call.length(items)
    if items.live or not length.capacity:
        results.clear_total()
    if length.capacity:
        state = fused(cast, runs.tails, narrow_unsigned(2 * length.capacity))
        source = access.zipped(state, acc.load(items.view))
        fields = source.form.fields
        target = access.zipped(
            access.scattered(access.zipped(acc.store(out), lasts)),
            access.scattered(results.total()),
        )
        position = lasts.form.fields[0]
        at_tail = lambdas.writer(
            _at_tail, target, fields, POSITIONS, items.rows, results.rows, position
        )
        writer = lambdas.writer(_only_tails, access.scattered(at_tail), fields, POSITIONS)
        combine = lambdas.operator(_combine_states, fields, acc.operator)
        call.backend.scan(source, combine, None, False, writer, length)
    results.resolve_length()


def _combine_states(
    left: tuple[Traced, ...], right: tuple[Traced, ...], op: Callable[..., object]
) -> object:
    ended = left[0] & 1
    state = left[0] + ended + right[0]
    if (ended | right[0] >> 1) != 0:
        return state, *right[1:]
    return lambdas.flat(state, op(left[1:], right[1:]))


def _only_tails(item: tuple[Traced, ...], position: Traced) -> object:
    return np.where(item[0] & 1 == 1, position, -1), item


def _at_tail(
    item: tuple[Traced, ...], position: Traced, length: Traced, limit: Traced, dtype: DType
) -> object:
    run = cast(item[0] >> 1, INT64)
    place = np.where(run < limit, run, -1)
    return place, item[1:], cast(position, dtype), np.where(position == length - 1, 0, -1), run + 1


def _is_head(pair: tuple[Traced, ...], position: Traced, equal: Callable[..., Traced]) -> object:
    return np.True_ if position == 0 else ~equal(pair)


def _head_and_key(
    pair: tuple[Traced, ...], position: Traced, equal: Callable[..., Traced]
) -> object:
    return _is_head(pair, position, equal), pair[len(pair) // 2 :]


def _is_tail(
    pair: tuple[Traced, ...], position: Traced, length: Traced, equal: Callable[..., Traced]
) -> object:
    after, key = pair[: len(pair) // 2], pair[len(pair) // 2 :]
    return np.True_ if position == length - 1 else ~equal(key, after)


def _start(last_before: Traced, run: Traced) -> object:
    return np.where(run == 0, 0, cast(last_before, INT64) + 1)


def _run_length(last_before: Traced, last: Traced, run: Traced) -> object:
    return cast(last, INT64) + 1 - _start(last_before, run)
