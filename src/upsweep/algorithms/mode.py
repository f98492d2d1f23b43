"""The most frequent item."""

from typing import Any

import numpy as np

from upsweep.algorithms.results import (
    ValuesIndices,
)
from upsweep.call.call import Call
from upsweep.call.operand import Operand, everywhere, stored
from upsweep.call.results import output, parts_of, zeros
from upsweep.compose.axes import Segmentation, along
from upsweep.compose.counting import CountingTable, routes
from upsweep.compose.groups import in_order, orderable, sameness
from upsweep.compose.order import narrow_unsigned, narrowed
from upsweep.compose.runs import Runs
from upsweep.expr import lambdas
from upsweep.expr.items import RecordType
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import maximum
from upsweep.expr.values import cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT64, DType
from upsweep.ir.forms import Fields
from upsweep.memory.streams import StreamLike

_PICKED_WIDTHS = range(256, 1 << 14)  # a block a lane then finds the longest run in one launch


def mode(
    x: Any, *, axis: int = -1, out: Any = None, like: Any = None, stream: StreamLike | None = None
) -> ValuesIndices:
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
        tally, rest = routes(call, items) if len(items.shape) == 1 else (None, items)
        if rest:
            _longest_run(
                segmentation if rest is items else Segmentation(call, rest, 0), writer, values
            )
        if tally:
            _fullest_bin(call, tally, writer)
    return call.finish(ValuesIndices(found, places))


def _longest_run(segmentation: Segmentation, out: View, results: Operand) -> None:
    """Sort each lane, scan for where each run starts, and reduce to the end of the longest."""
    call, size = segmentation.call, segmentation.length.capacity
    dtype = narrow_unsigned(size)
    order, starts = (call.temporary(dtype, (size,)).view for _ in range(2))
    ordered = in_order(segmentation, narrowed(segmentation.ranks, size), order)
    heads = Runs(ordered, sameness(ordered.item, False)).heads
    marks = fused(_position_if, heads, POSITIONS, dtype)
    call.backend.scan(marks, maximum.function(dtype), None, False, starts, segmentation.length)

    runs = fused(_run_so_far, starts, POSITIONS, segmentation.ranks)
    top_few, width = call.backend.top_few, segmentation.capacity
    if top_few and width in _PICKED_WIDTHS and segmentation.length.live is None:
        found = _ending(ordered, order, runs)
        writer = lambdas.writer(_but_rank, out, (*found.form.fields, INT64))
        top_few(fused(_length_of, runs), found, segmentation.count, width, 1, writer)
        return
    pair = RecordType((dtype, dtype), None)
    best = call.temporary(pair, segmentation.shape).view
    segmentation.reduce(runs, _most(best.form.fields), None, zeros(pair), best)
    call.transform(_ending(ordered, order, best), out, call.length(results))


def _ending(ordered: Operand, order: View, runs: View) -> View:
    """The value and the last position of each run."""
    value = access.gathered(ordered.view, fused(_first_of, runs))
    return access.zipped(value, fused(cast, access.gathered(order, fused(_last_of, runs)), INT64))


def _fullest_bin(call: Call, tally: CountingTable, out: View) -> None:
    bins = access.zipped(stored(tally.counts), narrowed(POSITIONS, tally.bins.capacity))
    fields, winner, last = bins.form.fields, call.scratch(INT64), call.scratch(INT64)
    writer = lambdas.writer(_last_of, stored(winner), fields)
    call.backend.reduce(bins, _most(fields), None, writer, tally.bins)
    matches = fused(np.equal, tally.places, everywhere(winner))
    positions = fused(_position_if, matches, POSITIONS, INT64)
    call.backend.reduce(positions, maximum.function(INT64), None, stored(last), tally.length)
    source = access.zipped(tally.values(stored(winner)), stored(last))
    call.transform(source, out, Length(1, tally.length.live))


def _most(fields: Fields) -> Function:
    """Of `(count, position)`, keeps the greatest count, and of those the first."""
    operator = lambdas.operator(_more_frequent, fields)
    operator.commutative = True
    return operator


def _more_frequent(left: Any, right: Any) -> Any:
    later_wins = (right[0] > left[0]) | (right[0] == left[0]) & (right[1] < left[1])
    return np.where(later_wins, right, left)


def _position_if(flag: Any, position: Any, dtype: DType) -> Any:
    return cast(np.where(flag, position, 0), dtype)


def _run_so_far(start: Any, position: Any, rank: Any) -> Any:
    """Its length and its end. What lies in an earlier lane does not count."""
    last = cast(position, start.dtype)
    return np.minimum(last - start, cast(rank, start.dtype)) + 1, last


def _length_of(run: Any) -> Any:
    return run[0]


def _but_rank(found: Any) -> Any:
    return found[:-1]


def _last_of(run: Any) -> Any:
    return np.where(run[0] == 0, -1, cast(run[1], INT64))


def _first_of(run: Any) -> Any:
    return np.where(run[0] == 0, -1, cast(run[1], INT64) + 1 - cast(run[0], INT64))
