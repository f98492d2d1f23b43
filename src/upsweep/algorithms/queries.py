"""Questions about a sequence whose answer is a flag, a count or a position."""

from typing import Any

import numpy as np

from upsweep.call.call import Call, state_of
from upsweep.call.checks import index_dtype
from upsweep.call.operand import (
    Operand,
    capped,
    converted,
    converting,
    one_dimensional,
    previous,
)
from upsweep.call.results import output
from upsweep.compose.axes import Segmentation
from upsweep.compose.comparison import comparison
from upsweep.compose.conditions import equality, flags_of
from upsweep.compose.order import Keys, directions, keys_of, precedes
from upsweep.compose.segments import segmentation_for_scan
from upsweep.expr import lambdas
from upsweep.expr.items import leaves_of
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import Operator, add, logical_and, logical_or, minimum
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.dtypes import BOOL, INT64, DType
from upsweep.memory.streams import StreamLike


def count(
    x: Any,
    where: Any = None,
    *,
    axis: int | None = None,
    offsets: Any = None,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Any:
    """How many items meet a predicate or a mask; with neither, how many are non-zero.

    >>> up.count(np.array([3, 0, 8, 5]), lambda v: v > 4)
    array(2)
    """
    call = Call("count", x, where, offsets, out=out, like=like, stream=stream)
    return _total(call, x, where, axis, offsets, out, add, INT64)


def all(
    x: Any,
    where: Any = None,
    *,
    axis: int | None = None,
    offsets: Any = None,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Any:
    """Whether every item meets a predicate or a mask; with neither, whether each is non-zero.

    >>> up.all(np.array([[3, 0], [8, 5]]), axis=1)
    array([False,  True])
    """
    call = Call("all", x, where, offsets, out=out, like=like, stream=stream)
    return _total(call, x, where, axis, offsets, out, logical_and, BOOL)


def any(
    x: Any,
    where: Any = None,
    *,
    axis: int | None = None,
    offsets: Any = None,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Any:
    """Whether some item meets a predicate or a mask; with neither, whether one is non-zero.

    >>> up.any(np.array([1.0, np.nan]), np.isnan)
    array(True)
    """
    call = Call("any", x, where, offsets, out=out, like=like, stream=stream)
    return _total(call, x, where, axis, offsets, out, logical_or, BOOL)


def find(
    x: Any,
    where: Any = None,
    *,
    axis: int | None = None,
    offsets: Any = None,
    dtype: Any = np.int64,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Any:
    """The position of the first item that meets a predicate or a mask, or else the length.

    In a segment, it counts from the start of the sequence, and is the segment's end if none does.

    >>> up.find(np.array([3, 0, 8, 5]), lambda v: v > 4)
    array(2)
    """
    call = Call("find", x, where, offsets, out=out, like=like, stream=stream)
    flags = flags_of(call, call.read(x, "x"), where)
    return _first(segmentation_for_scan(call, flags, axis, offsets), dtype, out)


def equal(
    a: Any, b: Any, *, out: Any = None, like: Any = None, stream: StreamLike | None = None
) -> Any:
    """Whether two sequences have one shape and equal items. NaN equals nothing.

    >>> up.equal(np.array([0, 1, 2]), up.views.counting(3))
    array(True)
    """
    call = Call("equal", a, b, out=out, like=like, stream=stream)
    first, second = call.read(a, "a"), call.read(b, "b")
    comparable = len(first.shape) == len(second.shape) and first.shape[1:] == second.shape[1:]
    lengths = (first.rows, second.rows) if comparable and first.shape else (0, int(not comparable))
    if not comparable:
        first, second = (Operand(x.view, x.item, (0,)) for x in (first, second))
    differences = _differences(call, first, second)
    target, result = output(call, out, BOOL, ())
    writer = lambdas.writer(_no_difference, target.view, (BOOL,), *lengths)
    _reduce(Segmentation(call, differences, None), logical_or, BOOL, writer)
    return call.finish(result)


def mismatch(
    a: Any,
    b: Any,
    *,
    dtype: Any = np.int64,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Any:
    """The first position at which two sequences differ, or else the length of the shorter.

    >>> up.mismatch(np.array([4, 5, 6]), np.array([4, 5, 9]))
    array(2)
    """
    call = Call("mismatch", a, b, out=out, like=like, stream=stream)
    first, second = call.read(a, "a"), call.read(b, "b")
    if len(first.shape) != len(second.shape) or first.shape[1:] != second.shape[1:]:
        raise ValueError(f"`a` has shape {first.shape}, but `b` has shape {second.shape}")
    return _first(Segmentation(call, _differences(call, first, second), None), dtype, out)


def is_sorted(
    x: Any,
    *,
    key: Any = None,
    less: Any = None,
    descending: Any = False,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Any:
    """Whether a 1-d sequence is in the order that `sort` would give it.

    >>> up.is_sorted(np.array([1.0, 1.0, 2.0, np.nan]))
    array(True)
    """
    call = Call("is_sorted", x, out=out, like=like, stream=stream)
    segmentation = Segmentation(call, _out_of_order(call, x, key, less, descending), None)
    target, result = output(call, out, BOOL, ())
    _reduce(segmentation, logical_or, BOOL, lambdas.writer(np.logical_not, target.view, (BOOL,)))
    return call.finish(result)


def is_sorted_until(
    x: Any,
    *,
    key: Any = None,
    less: Any = None,
    descending: Any = False,
    dtype: Any = np.int64,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Any:
    """The length of the longest sorted prefix of a 1-d sequence.

    >>> up.is_sorted_until(np.array([1, 4, 4, 2, 9]))
    array(3)
    """
    call = Call("is_sorted_until", x, out=out, like=like, stream=stream)
    return _first(
        Segmentation(call, _out_of_order(call, x, key, less, descending), None), dtype, out
    )


def _total(
    call: Call, x: Any, where: Any, axis: Any, offsets: Any, out: Any, op: Operator, dtype: DType
) -> Any:
    segmentation = segmentation_for_scan(
        call, flags_of(call, call.read(x, "x"), where), axis, offsets
    )
    target, result = output(call, out, dtype, segmentation.shape, segmentation.live)
    _reduce(segmentation, op, dtype, target.view)
    return call.finish(result)


def _reduce(flags: Segmentation, op: Operator, dtype: DType, out: View) -> None:
    source = converted(flags.of(flags.x), BOOL, dtype)
    flags.reduce(source, op.function(dtype), None, access.constant(op.identity(dtype)), out)


def _first(flags: Segmentation, dtype: Any, out: Any) -> Any:
    index = index_dtype(dtype, flags.capacity + 1)
    target, result = output(flags.call, out, index, flags.shape, flags.live)
    never = access.constant(minimum.identity(INT64))
    source = fused(np.where, flags.of(flags.x), POSITIONS, never)
    writer = lambdas.writer(_or_end, converting(target.view, INT64, index), (INT64,), flags.ends)
    writer = lambdas.writer(_unless, flags.ranking(writer), (INT64,), never)
    flags.reduce(source, minimum.function(INT64), None, never, writer)
    return flags.call.finish(result)


def _differences(call: Call, a: Operand, b: Operand) -> Operand:
    """Whether the items differ, for the rows that both sequences have."""
    same = equality(a.item, b.item)
    shape, live = min(a.shape, b.shape), call.shortest(a, b)
    if live and a.shape != b.shape:
        live = call.live_from(fused(capped, state_of(live), shape[0]))
    return Operand(fused(_differ, a.view, b.view, same), BOOL, shape, live)


def _out_of_order(call: Call, x: Any, key: Any, less: Any, descending: Any) -> Operand:
    keys = keys_of(call, one_dimensional(call.read(x, "x"), "x"), "x", key, less)
    if less is not None:
        before = comparison(call, keys, less, descending)
        falls = fused(_falls, previous(keys.view), keys.view, POSITIONS, before)
        return Operand(falls, BOOL, keys.shape, keys.live)
    words = Keys(keys.view, leaves_of(keys.item), directions(descending, keys)).words()
    # Nothing precedes the zeros that stand before the first item.
    return Operand(fused(precedes, words, previous(words)), BOOL, keys.shape, keys.live)


def _unless(position: Any, never: Any) -> Any:
    return np.where(position == never, -1, position)


def _or_end(rank: Any, end: Any) -> Any:
    return np.where(rank < 0, end, rank)


def _falls(before: Any, key: Any, position: Any, less: Any) -> Any:
    return less(key, before) if position > 0 else np.False_


def _differ(a: Any, b: Any, same: Any) -> Any:
    return ~same(a, b)


def _no_difference(differ: Any, first_length: Any, second_length: Any) -> Any:
    return ~differ & (first_length == second_length)
