"""From counts to the items that they count."""

import math
from typing import Any, NamedTuple

import numpy as np

from upsweep.call.call import Call, state_of
from upsweep.call.checks import index_dtype
from upsweep.call.operand import (
    Operand,
    broadcast,
    converted,
    converting,
    if_below,
    one_dimensional,
    previous,
    rows_at,
)
from upsweep.call.results import output, parts_of
from upsweep.compose.dynamic_output import DynamicOutput
from upsweep.compose.indices import read_indices
from upsweep.compose.rows import at, spread_over
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.templates import check
from upsweep.expr.values import cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.dtypes import INT64, UINT64
from upsweep.ir.segments import Segments
from upsweep.memory.streams import StreamLike

_NEGATIVE = "`counts` must not be negative, but holds {value}"
_TOO_MANY = "`counts` add up to more than {bound}"
_MOST = 2**63 - 2


class Expansion(NamedTuple):
    segments: Any
    ranks: Any


def offsets_from_counts(
    counts: Any,
    *,
    dtype: Any = np.int64,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Any:
    """The m + 1 offsets of m segments with these lengths.

    >>> up.offsets_from_counts(np.array([2, 0, 3]))
    array([0, 2, 2, 5])
    """
    call = Call("offsets_from_counts", counts, out=out, like=like, stream=stream)
    sizes = one_dimensional(read_indices(call, counts, "counts"), "counts")
    index = index_dtype(dtype, 0)
    bounds = _bounds(call, sizes, min(int(np.iinfo(index).max), _MOST))
    live = sizes.live and call.live_from(fused(_one_more, state_of(sizes.live)))
    target, result = output(call, out, index, (sizes.size + 1,), live)
    call.transform(converted(bounds, INT64, index), target.view, call.length(target))
    return call.finish(result)


def expand(
    counts: Any,
    *,
    dtype: Any = np.int64,
    size: int | None = None,
    fill_value: Any = 0,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Expansion:
    """For each of the `sum(counts)` items, its segment and its rank within that segment.

    >>> up.expand(np.array([2, 0, 3]))
    Expansion(segments=array([0, 0, 2, 2, 2]), ranks=array([0, 1, 0, 1, 2]))
    """
    call = Call("expand", counts, out=out, like=like, stream=stream)
    sizes = one_dimensional(read_indices(call, counts, "counts"), "counts")
    outs = parts_of(out, Expansion._fields)
    index_dtype(dtype, sizes.size)
    kept, segments = _expansion(call, sizes, size, out, fill_value)
    index = index_dtype(dtype, kept.rows)
    targets = (kept.part(part, index, index=i).target.view for i, part in enumerate(outs))
    writer = access.zipped(*(converting(target, INT64, index) for target in targets))
    writer = lambdas.writer(_with_rank, writer, (INT64, INT64), POSITIONS)
    spread_over(call, access.zipped(POSITIONS, segments.bounds), writer, segments)
    return Expansion(*kept.finish())


def repeat(
    x: Any,
    counts: Any,
    *,
    size: int | None = None,
    fill_value: Any = 0,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Any:
    """Each item or row, as many times as its count says. One count may serve them all.

    >>> up.repeat(np.array([7, 8, 9]), np.array([2, 0, 3]))
    array([7, 7, 9, 9, 9])
    """
    call = Call("repeat", x, counts, out=out, like=like, stream=stream)
    items = call.read(x, "x")
    items = items if items.shape else one_dimensional(items, "x")
    given = read_indices(call, counts, "counts")
    if len(given.shape) > 1:
        raise ValueError(f"`counts` must be 1-d, but has shape {given.shape}")
    sizes = broadcast(given, items.shape[:1], "counts")
    if given.size > sizes.size:  # one count for no items, which nothing else would read
        call.verify(fused(_checked_count, given.view, *call.fault(ValueError, _NEGATIVE)))
    sizes = Operand(sizes.view, sizes.item, sizes.shape, call.shortest(items, sizes))
    known = counts * sizes.size if type(counts) is int and counts >= 0 else None
    kept, segments = _expansion(call, sizes, size, out, fill_value, known)
    row_shape = items.shape[1:]
    target = kept.part(out, items.item, row_shape).target
    if math.prod(row_shape) == 1:
        spread_over(call, items.view, target.view, segments)
    else:
        rows = call.temporary(INT64, (kept.rows,)).view
        spread_over(call, POSITIONS, rows, segments)
        call.transform(rows_at(items, rows, row_shape), target.view, call.length(target))
    return kept.finish()[0]


def _expansion(
    call: Call, sizes: Operand, size: Any, out: Any, fill_value: Any, known: int | None = None
) -> tuple[DynamicOutput, Segments]:
    """The results, settled, and the segments of their rows. `known` is the most there can be."""
    bounds = _bounds(call, sizes, _MOST)
    kept = DynamicOutput.counted(
        call, at(bounds, sizes.size), sizes.live, known, size, out, fill_value
    )
    return kept, Segments(fused(np.minimum, bounds, kept.rows), sizes.size, kept.rows, kept.rows)


def _bounds(call: Call, sizes: Operand, most: int) -> View:
    """Running totals from 0 that never fall. A bad count is reported, and counts as none."""
    counts = sizes.view
    if sizes.live:
        counts = access.gathered(counts, fused(if_below, POSITIONS, sizes.rows))
    counts = fused(_checked_count, previous(counts), *call.fault(ValueError, _NEGATIVE))
    bounds = call.temporary(INT64, (sizes.size + 1,)).view
    checked = lambdas.writer(
        _checked_total, bounds, (UINT64,), most, *call.fault(ValueError, _TOO_MANY)
    )
    total = lambdas.operator(_saturating_sum, (UINT64,))
    call.backend.scan(counts, total, None, False, checked, Length(sizes.size + 1))
    call.raise_host_errors()
    return bounds


def _checked_count(count: Any, record: Any, what: Any) -> Any:
    is_good = check(count >= 0, record, what, cast(count, INT64), 0)
    return np.where(is_good, np.minimum(cast(count, UINT64), np.uint64(_MOST + 1)), np.uint64(0))


def _saturating_sum(left: Any, right: Any) -> Any:
    return np.minimum(left + right, np.uint64(_MOST + 1))


def _checked_total(total: Any, most: Any, record: Any, what: Any) -> Any:
    total = cast(total, INT64)
    return np.where(check(total <= most, record, what, total, most), total, most)


def _one_more(state: Any) -> Any:
    return state[0] + 1, state[1]


def _with_rank(segment_and_start: Any, position: Any) -> Any:
    return segment_and_start[0], position - segment_and_start[1]
