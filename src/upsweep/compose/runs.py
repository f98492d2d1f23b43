"""Runs of equal neighbouring keys: their head and tail flags, and the reduction of each."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import SCALARS, scalar_of
from upsweep.call.operand import (
    Operand,
    if_next,
    one_dimensional,
    previous,
    row_shape_of,
    with_previous,
)
from upsweep.call.results import parts_of
from upsweep.compose.accumulator import Accumulator, accumulator
from upsweep.compose.conditions import equality, predicate
from upsweep.compose.dynamic_output import DynamicOutput
from upsweep.compose.order import narrow_unsigned, narrowed
from upsweep.compose.rows import from_lasts, scan_rows
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.values import cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.code import Function
from upsweep.ir.dtypes import BOOL, INT64, DType
from upsweep.ir.segments import ScanMode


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


def run_lengths(lasts: View) -> View:
    return fused(
        lambda last_before, last, run: cast(last, INT64) + 1 - _start(last_before, run),
        previous(lasts),
        lasts,
        POSITIONS,
    )


def _start(last_before: Any, run: Any) -> Any:
    return np.where(run == 0, 0, cast(last_before, INT64) + 1)


def runs_of(call: Call, keys: Operand, name: str, equal: Any) -> Runs:
    keys = one_dimensional(keys, name)
    if equal is None:
        return Runs(keys, equality(keys.item, keys.item))
    if not callable(equal):
        raise TypeError(f"`equal` must be a function of two keys, not {type(equal).__name__}")
    return Runs(keys, predicate(call, equal, keys.item, keys.item))


def read_keyed(call: Call, keys: Any, values: Any, equal: Any) -> tuple[Runs, Operand]:
    labels, items = call.read(keys, "keys"), call.read(values, "values")
    runs = runs_of(call, labels, "keys", equal)
    row_shape_of(items, "values", labels, "keys")
    items = items if items.shape else one_dimensional(items, "values")
    runs.keys.live = items.live = call.shortest(labels, items)
    return runs, items


def padding_for_counts(fill_value: Any, dtype: DType) -> Any:
    """Zero if `fill_value` suits only the values, as NaN does. None lets it stand."""
    if isinstance(fill_value, SCALARS):
        try:
            scalar_of(fill_value, dtype, "fill_value")
        except (TypeError, ValueError):
            return 0
    return None


def reduce_each_run(
    call: Call,
    runs: Runs,
    items: Operand,
    op: Any,
    dtype: Any,
    size: Any,
    fill_value: Any,
    out: Any,
) -> list[Any]:
    """All of `reduce_by_key` that follows the reading of its arguments."""
    totals = accumulator(call, items.item, op, None, dtype)
    out_keys, out_values = parts_of(out, ("keys", "values"))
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
        return kept.finish()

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
    return [firsts.result, sums.result]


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
