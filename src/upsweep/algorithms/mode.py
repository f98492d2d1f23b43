"""The most frequent item."""

from __future__ import annotations

from typing import Any

import numpy as np

from upsweep.algorithms.results import ValuesIndices
from upsweep.call.call import Call
from upsweep.call.operand import Operand
from upsweep.call.results import output, parts_of
from upsweep.compose.axes import Segmentation, along
from upsweep.compose.counting import CountingTable, count_or_sort
from upsweep.compose.groups import key_equality, orderable, sorted_copy
from upsweep.compose.indices import fetching
from upsweep.compose.order import narrowed
from upsweep.compose.runs import Runs
from upsweep.compose.tables import Table, counts_of, in_table
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import first_least, maximum
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View, everywhere, gathered, stored
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT64, UINT16, DType, narrow_unsigned
from upsweep.ir.forms import Fields
from upsweep.memory.streams import StreamLike
from upsweep.typing import ArrayT, Out, SequenceLike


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
    both = access.zipped(values.view, indices.view)
    if len(items.shape) == 1 and (groups := in_table(call, items, False, counts_of(items))):
        _largest_group(call, items, groups, both)
    elif items.size:
        table, to_sort = count_or_sort(call, items) if len(items.shape) == 1 else (None, items)
        if to_sort:
            rows = segmentation if to_sort is items else Segmentation(call, to_sort, 0)
            _longest_run(rows, values.view, indices.view)
        if table:
            _fullest_bin(call, table, both)
    return call.finish(ValuesIndices(found, places))


def _longest_run(segmentation: Segmentation, values: View, indices: View) -> None:
    """Sort each segment, and reduce it to its longest run, whose ends the writer looks up."""
    call, size = segmentation.call, segmentation.length.capacity
    order = call.temporary(narrow_unsigned(size), (size,)).view
    ordered = sorted_copy(segmentation, narrowed(segmentation.ranks, size), order)
    heads = Runs(ordered, key_equality(ordered.item, False)).heads
    dtype = UINT16 if segmentation.capacity < 2**16 else order.form.fields[0]
    runs = fused(_one_item, heads, segmentation.ranks, dtype)

    by_last = fetching(fused(cast, order, INT64), access.zipped(indices, values))
    last_first = lambdas.writer(lambda x: (x[-1], x[:-1]), by_last, (*values.form.fields, INT64))
    by_ends, fields = fetching(ordered.view, last_first), runs.form.fields
    writer = lambdas.writer(_ends_of_longest, by_ends, fields, POSITIONS, segmentation.width)
    segmentation.reduce(runs, lambdas.operator(_joined, fields), None, None, writer)


def _one_item(is_head: Traced, rank: Traced, dtype: DType) -> object:
    """What is known of the runs in a range, in ranks that count from 1, with 0 for none.

    That is its last head; its last item before any head; and the length and the last item of the
    longest run, so far, that starts in it.
    """
    own, is_head = cast(rank + 1, dtype), is_head | (rank == 0)
    return np.where(is_head, own, 0), np.where(is_head, 0, own), cast(is_head, dtype), own


def _joined(left: tuple[Traced, ...], right: tuple[Traced, ...]) -> object:
    head, end = left[0], right[1]
    across = np.where((head > 0) & (end > 0), end - head + 1, 0), end
    longest: Any = left[2:]
    for later in across, right[2:]:
        longest = np.where(later[0] > longest[0], later, longest)
    lead = np.where(head > 0, left[1], np.maximum(left[1], end))
    return np.maximum(head, right[0]), lead, longest


def _ends_of_longest(runs: tuple[Traced, ...], segment: Traced, width: Traced) -> object:
    length, after = cast(runs[2], INT64), segment * width + cast(runs[3], INT64)
    return np.where(length > 0, after - length, -1), after - 1


def _largest_group(call: Call, x: Operand, table: Table, out: View) -> None:
    winner, dtype = stored(call.scratch(INT64)), narrow_unsigned(x.size)
    ranked = access.zipped(fused(np.invert, table.totals((dtype,))), POSITIONS)
    rank = lambdas.writer(lambda item: item[1], winner, ranked.form.fields)
    call.backend.reduce(ranked, first_least(dtype), None, rank, Length(x.size, table.total))
    word = call.backend.read(call.computed(fused(cast, gathered(table.distinct, winner), INT64)))
    writer = lambdas.writer(
        lambda last, x: (x, last), out, (INT64,), gathered(table.values, winner)
    )
    _write_last(call, fused(cast, table.words, INT64), word, writer, call.length(x))


def _fullest_bin(call: Call, table: CountingTable, out: View) -> None:
    bins = access.zipped(stored(table.counts), narrowed(POSITIONS, table.bins.capacity))
    fields, winner, last = bins.form.fields, call.scratch(INT64), call.scratch(INT64)
    writer = lambdas.writer(_last_of, stored(winner), fields)
    call.backend.reduce(bins, _max_count(fields), None, writer, table.bins)
    _write_last(call, table.places, everywhere(winner), stored(last), table.length)
    source = access.zipped(table.values(stored(winner)), stored(last))
    call.transform(source, out, Length(1, table.length.live))


def _write_last(call: Call, items: View, wanted: View | int, out: View, length: Length) -> None:
    positions = fused(_position_if, fused(np.equal, items, wanted), POSITIONS, INT64)
    call.backend.reduce(positions, maximum.function(INT64), None, out, length)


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


def _last_of(run: tuple[Traced, ...]) -> object:
    return np.where(run[0] == 0, -1, cast(run[1], INT64))
