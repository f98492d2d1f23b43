"""The most frequent item."""

from __future__ import annotations

import numpy as np

from upsweep.algorithms.results import ValuesIndices
from upsweep.call.call import Call
from upsweep.call.operand import Operand
from upsweep.call.results import output, parts_of, zeros
from upsweep.compose.axes import Segmentation, along
from upsweep.compose.counting import CountingTable, count_or_sort
from upsweep.compose.groups import key_equality, orderable, sorted_copy
from upsweep.compose.order import narrow_unsigned, narrowed
from upsweep.compose.runs import Runs
from upsweep.expr import lambdas
from upsweep.expr.items import RecordType
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import maximum
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View, everywhere, stored
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT64, DType
from upsweep.ir.forms import Fields
from upsweep.memory.streams import StreamLike
from upsweep.typing import ArrayT, Out, SequenceLike

_TOP_FEW_WIDTHS = range(256, 1 << 14)  # one launch finds the longest runs, a block for each row


def mode(
    x: ArrayT,
    *,
    axis: int = -1,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ValuesIndices[ArrayT]:
    """The smallest of the most frequent items along an axis, and its last position.

    Each NaN counts once.

    >>> up.mode(np.array([9, 4, 9, 4, 7]))
    ValuesIndices(values=array(4), indices=array(3))
    """
    call = Call("mode", x, out=out, like=like, stream=stream)
    items = orderable(call.read(x, "x"), "x")
    segmentation = along(call, items, axis)
    segmentation.require_items("`x` is empty along the axis, so it has no mode")
    out_values, out_indices = parts_of(out, ValuesIndices._fields)
    shape, live = segmentation.shape, segmentation.live
    values, found = output(call, out_values, items.item, shape, live, name="out[0]")
    indices, places = output(call, out_indices, INT64, shape, live, name="out[1]")
    if items.size:
        writer = access.zipped(values.view, indices.view)
        table, to_sort = count_or_sort(call, items) if len(items.shape) == 1 else (None, items)
        if to_sort:
            rows = segmentation if to_sort is items else Segmentation(call, to_sort, 0)
            _longest_run(rows, writer, values)
        if table:
            _fullest_bin(call, table, writer)
    return call.finish(ValuesIndices(found, places))


def _longest_run(segmentation: Segmentation, out: View, results: Operand) -> None:
    """Sort each segment, scan for where each run starts, and reduce to the end of the longest."""
    call, size = segmentation.call, segmentation.length.capacity
    dtype = narrow_unsigned(size)
    order, starts = (call.temporary(dtype, (size,)).view for _ in range(2))
    ordered = sorted_copy(segmentation, narrowed(segmentation.ranks, size), order)
    heads = Runs(ordered, key_equality(ordered.item, False)).heads
    at_heads = fused(_position_if, heads, POSITIONS, dtype)
    call.backend.scan(at_heads, maximum.function(dtype), None, False, starts, segmentation.length)

    runs = fused(_run_so_far, starts, POSITIONS, segmentation.ranks)
    gpu, width = call.backend.gpu, segmentation.capacity
    if gpu and width in _TOP_FEW_WIDTHS and segmentation.length.live is None:
        found = _value_and_index(ordered, order, runs)
        writer = lambdas.writer(lambda found: found[:-1], out, (*found.form.fields, INT64))
        gpu.top_few(fused(lambda run: run[0], runs), found, segmentation.count, width, 1, writer)
        return
    pair = RecordType((dtype, dtype), None)
    best = call.temporary(pair, segmentation.shape).view
    segmentation.reduce(runs, _max_count(best.form.fields), None, zeros(pair), best)
    call.transform(_value_and_index(ordered, order, best), out, call.length(results))


def _value_and_index(ordered: Operand, order: View, runs: View) -> View:
    """The value and the last position of each run."""
    value = access.gathered(ordered.view, fused(_first_of, runs))
    return access.zipped(value, fused(cast, access.gathered(order, fused(_last_of, runs)), INT64))


def _fullest_bin(call: Call, table: CountingTable, out: View) -> None:
    bins = access.zipped(stored(table.counts), narrowed(POSITIONS, table.bins.capacity))
    fields, winner, last = bins.form.fields, call.scratch(INT64), call.scratch(INT64)
    writer = lambdas.writer(_last_of, stored(winner), fields)
    call.backend.reduce(bins, _max_count(fields), None, writer, table.bins)
    matches = fused(np.equal, table.places, everywhere(winner))
    positions = fused(_position_if, matches, POSITIONS, INT64)
    call.backend.reduce(positions, maximum.function(INT64), None, stored(last), table.length)
    source = access.zipped(table.values(stored(winner)), stored(last))
    call.transform(source, out, Length(1, table.length.live))


def _max_count(fields: Fields) -> Function:
    """Of `(count, position)`, keeps the greatest count, and of those the first."""
    operator = lambdas.operator(_more_frequent, fields)
    operator.commutative = True
    return operator


def _more_frequent(left: tuple[Traced, ...], right: tuple[Traced, ...]) -> object:
    later_wins = (right[0] > left[0]) | (right[0] == left[0]) & (right[1] < left[1])
    return np.where(later_wins, right, left)


def _position_if(flag: Traced, position: Traced, dtype: DType) -> object:
    return cast(np.where(flag, position, 0), dtype)


def _run_so_far(start: Traced, position: Traced, rank: Traced) -> object:
    """The length and the end of the run up to here, within this segment."""
    last = cast(position, start.dtype)
    return np.minimum(last - start, cast(rank, start.dtype)) + 1, last


def _last_of(run: tuple[Traced, ...]) -> object:
    return np.where(run[0] == 0, -1, cast(run[1], INT64))


def _first_of(run: tuple[Traced, ...]) -> object:
    return np.where(run[0] == 0, -1, cast(run[1], INT64) + 1 - cast(run[0], INT64))
