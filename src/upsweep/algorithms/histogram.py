"""Counts, or sums of weights, in bins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from upsweep.algorithms.results import CountsEdges
from upsweep.call.bounded import shape_of
from upsweep.call.call import Call
from upsweep.call.checks import as_count, kind_of
from upsweep.call.operand import Operand, converted, converting, one_dimensional, row_shape_of
from upsweep.call.positions import if_below
from upsweep.call.readback import Readback
from upsweep.call.results import output, parts_of, zeros
from upsweep.compose.accumulator import accumulator
from upsweep.compose.bins import given_bins, uniform_bins
from upsweep.compose.groups import flattened
from upsweep.compose.scatter import dense_column, scatter_into
from upsweep.expr import lambdas
from upsweep.expr.items import COMPLEX128, ItemType, leaves_of, with_leaves
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import add, maximum
from upsweep.expr.templates import check
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, stored
from upsweep.ir.dtypes import BOOL, FLOAT64, INT64, INTEGERS, UINT64, DType, narrow_unsigned
from upsweep.memory.streams import StreamLike
from upsweep.typing import ArrayT, Out, SequenceLike

_MAX_BINS = 2**40
_CANNOT_WAIT = (
    "bincount would have to wait for the greatest item, which cannot be done while a CUDA graph "
    "is captured: pass `length=`"
)


def bincount(
    x: ArrayT,
    *,
    weights: SequenceLike | None = None,
    length: int | None = None,
    minlength: int = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """How often each of 0, 1, 2, ... occurs, or the total of its weights.

    The result has `length` bins, and any other value is an error. Without `length` or `out`, it
    ends at the greatest value, for which the call waits, and has at least `minlength` bins.

    >>> up.bincount(np.array([1, 3, 1]))
    array([0, 2, 0, 1])
    >>> up.bincount(np.array([1, 0, 1]), weights=np.array([0.5, 1.0, 2.0]), length=3)
    array([1. , 2.5, 0. ])
    """
    call = Call("bincount", x, weights, out=out, like=like, stream=stream)
    items = call.read(x, "x")
    if isinstance(x, list) and not items.size:  # an empty list arrives as floats
        items = Operand(POSITIONS, INT64, items.shape)
    if items.item != BOOL and items.item not in INTEGERS:
        raise TypeError(f"`x` must hold integers, but has dtype {items.item}")
    addends = _read_weights(call, weights, items)
    items = one_dimensional(items, "x")
    if length is None and out is not None:
        length = next(iter(shape_of(out, "out")), None)
    fewest = as_count(minlength, "minlength")
    bins = max(_bins_needed(call, items), fewest) if length is None else as_count(length, "length")
    if bins < fewest:
        raise ValueError(f"`minlength` is {fewest}, but the result has only {bins} bins")
    fault = _no_bin_error(call, items, "which has no bin among the {bound} from 0")
    indices = Operand(fused(_bin, items.view, bins, *fault), INT64, items.shape, items.live)
    if addends:
        return call.finish(_add_weights(call, indices, addends, bins, out, "out"))
    target, result = output(call, out, INT64, (bins,))
    _count(call, indices, target)
    return call.finish(result)


def histogram(
    x: ArrayT,
    bins: SequenceLike,
    *,
    range: Sequence[float] | SequenceLike | None = None,
    weights: SequenceLike | None = None,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> CountsEdges[ArrayT]:
    """How many items, or how much weight, falls in each bin; and the edges of the bins.

    `bins` is an array of rising edges, or a number of equal bins over `range`, by default from
    the least item to the greatest. A bin includes its left edge, and the last its right one too.
    Items outside the bins, and NaNs, are left out.

    >>> up.histogram(np.arange(10), 4, range=(0, 10))
    CountsEdges(counts=array([3, 2, 3, 2]), edges=array([ 0. ,  2.5,  5. ,  7.5, 10. ]))
    """
    is_number = isinstance(bins, (int, np.integer))
    call = Call(
        "histogram", x, None if is_number else bins, weights, out=out, like=like, stream=stream
    )
    items = call.read(x, "x")
    if not isinstance(items.item, np.dtype) or kind_of(items.item) not in "biuf":
        raise TypeError(f"`x` must hold real numbers, but has dtype {items.item}")
    out_counts, out_edges = parts_of(out, CountsEdges._fields)
    addends = _read_weights(call, weights, items)
    items = flattened(call, items)
    indices, edges = (uniform_bins if is_number else given_bins)(call, items, bins, range)
    target, result = output(call, out_edges, edges.item, edges.shape, name="out[1]")
    count = edges.size - 1
    if addends:
        sums = _add_weights(call, indices, addends, count, out_counts, "out[0]")
        call.transform(edges.view, target.view, Length(edges.size))
        return call.finish(CountsEdges(sums, result))
    # One more bin, which stays empty, lets each count be written together with an edge.
    bin_counts, counts = output(call, out_counts, INT64, (count,), name="out[0]")
    both = access.zipped(access.scattered(bin_counts.view), target.view)
    writer = lambdas.writer(_with_edge, both, (INT64,), POSITIONS, edges.view, count)
    _count(call, indices, Operand(writer, INT64, edges.shape))
    return call.finish(CountsEdges(counts, result))


def _read_weights(call: Call, weights: object, items: Operand) -> Operand | None:
    """One weight or row for each item, along the first axis."""
    if weights is None:
        return None
    addends = call.read(weights, "weights")
    row_shape = row_shape_of(addends, "weights", items, "x")
    items.live = addends.live = call.shortest(items, addends)
    return addends if row_shape else flattened(call, addends)


def _no_bin_error(call: Call, items: Operand, reason: str) -> tuple[int, int]:
    value = "{unsigned}" if items.item == UINT64 else "{value}"
    return call.fault(ValueError, f"`x` holds {value}, {reason}")


def _bins_needed(call: Call, items: Operand) -> int:
    if not items.size:
        return 0
    needed = Readback(call, _CANNOT_WAIT)
    fault = _no_bin_error(call, items, "but must be at least 0 and below {bound}")
    source = fused(lambda *arguments: _bin(*arguments) + 1, items.view, _MAX_BINS, *fault)
    call.backend.reduce(source, maximum.function(INT64), None, needed.writer, call.length(items))
    return needed.wait()


def _add_weights(
    call: Call, indices: Operand, addends: Operand, bins: int, out: object, name: str
) -> Any:
    acc = accumulator(call, addends.item, add, None, None)
    target, result = output(call, out, acc.item, (bins, *addends.shape[1:]), name=name)
    # As in NumPy, floats get double precision, or a GPU's fixed point: a bin may get very many.
    wide: ItemType = with_leaves(acc.item, map(_widened, leaves_of(acc.item)))
    acc = replace(acc, source=wide, carried=wide, item=wide, operator=add.function(wide))
    if call.backend.gpu:  # which writes each total once
        sums = target if wide == target.item else _rounding(target, wide)
        scatter_into(call, sums, indices, addends, acc, zeros(wide), is_fresh=True)
        return result
    table = call.temporary(wide, target.shape)
    scatter_into(call, table, indices, addends, acc, zeros(wide), is_fresh=True, is_scratch=True)
    call.transform(converted(table.view, wide, target.item), target.view, Length(target.size))
    return result


def _rounding(target: Operand, wide: ItemType) -> Operand:
    return Operand(converting(target.view, wide, target.item), wide, target.shape)


def _count(call: Call, indices: Operand, target: Operand) -> None:
    gpu, length, bins = call.backend.gpu, call.length(indices), target.size
    if not indices.size or not bins:
        call.verify(indices.view, length)
        call.transform(zeros(INT64), target.view, Length(bins))
    elif gpu and bins <= gpu.limits.few_bins:
        gpu.histogram_few(indices.view, target.view, bins, length)
    elif gpu and bins <= gpu.limits.wide_bins and (table := dense_column(target)):
        call.backend.histogram(
            indices.view, replace(table, dtype=UINT64), None, Length(bins), length
        )
    else:
        counts = call.scratch(narrow_unsigned(indices.size), (bins,))
        call.backend.histogram(indices.view, counts, None, Length(bins), length)
        call.transform(fused(cast, stored(counts), INT64), target.view, Length(bins))


def _with_edge(count: Traced, position: Traced, edge: Traced, bins: Traced) -> object:
    return if_below(position, bins), count, edge


def _widened(dtype: DType) -> DType:
    return {"f": FLOAT64, "c": COMPLEX128}.get(kind_of(dtype), dtype)


def _bin(item: Traced, bins: Traced, record: Traced, what: Traced) -> Any:
    place = cast(item, INT64)
    fits = check(cast(place, UINT64) < cast(bins, UINT64), record, what, place, bins)
    return np.where(fits, place, -1)
