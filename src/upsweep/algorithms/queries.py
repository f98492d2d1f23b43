"""Questions about a sequence whose answer is a flag, a count or a position."""

from __future__ import annotations

from typing import Any

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import index_dtype
from upsweep.call.indexing import previous
from upsweep.call.operand import Operand, converted, converting, one_dimensional, state_of
from upsweep.call.positions import capped
from upsweep.call.results import output
from upsweep.compose.axes import Segmentation
from upsweep.compose.comparison import comparison
from upsweep.compose.conditions import equality, flags_of
from upsweep.compose.order import Keys, directions, keys_of, precedes
from upsweep.compose.segments import segmentation_for_scan
from upsweep.expr import lambdas, operators
from upsweep.expr.items import leaves_of
from upsweep.expr.lambdas import DeviceLambda, fused
from upsweep.expr.operators import add, logical_and, logical_or, minimum
from upsweep.expr.values import Traced
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.dtypes import BOOL, INT64, DType
from upsweep.memory.streams import StreamLike
from upsweep.typing import (
    ArrayT,
    Comparison,
    Condition,
    Descending,
    DTypeLike,
    Key,
    Out,
    SequenceLike,
)


def count(
    x: ArrayT,
    where: Condition | None = None,
    *,
    axis: int | None = None,
    offsets: SequenceLike | None = None,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """How many items meet a predicate or a mask; with neither, how many are non-zero.

    >>> up.count(np.array([3, 0, 8, 5]), lambda v: v > 4)
    array(2)
    """
    call = Call("count", x, where, offsets, out=out, like=like, stream=stream)
    return call.finish(_reduced(_flags(call, x, where, axis, offsets), add, INT64, out))


def all(
    x: ArrayT,
    where: Condition | None = None,
    *,
    axis: int | None = None,
    offsets: SequenceLike | None = None,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """Whether every item meets a predicate or a mask; with neither, whether each is non-zero.

    >>> up.all(np.array([[3, 0], [8, 5]]), axis=1)
    array([False,  True])
    """
    call = Call("all", x, where, offsets, out=out, like=like, stream=stream)
    return call.finish(_reduced(_flags(call, x, where, axis, offsets), logical_and, BOOL, out))


def any(
    x: ArrayT,
    where: Condition | None = None,
    *,
    axis: int | None = None,
    offsets: SequenceLike | None = None,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """Whether some item meets a predicate or a mask; with neither, whether one is non-zero.

    >>> up.any(np.array([1.0, np.nan]), np.isnan)
    array(True)
    """
    call = Call("any", x, where, offsets, out=out, like=like, stream=stream)
    return call.finish(_reduced(_flags(call, x, where, axis, offsets), logical_or, BOOL, out))


def find(
    x: ArrayT,
    where: Condition | None = None,
    *,
    axis: int | None = None,
    offsets: SequenceLike | None = None,
    dtype: DTypeLike = np.int64,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """The position of the first item that meets a predicate or a mask, or else the length.

    In a segment, it counts from the start of the sequence, and is the segment's end if none does.

    >>> up.find(np.array([3, 0, 8, 5]), lambda v: v > 4)
    array(2)
    """
    call = Call("find", x, where, offsets, out=out, like=like, stream=stream)
    return call.finish(_first(_flags(call, x, where, axis, offsets), dtype, out))


def equal(
    a: ArrayT,
    b: SequenceLike,
    *,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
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
    writer = lambdas.writer(lambda differ, m, n: ~differ & (m == n), target.view, (BOOL,), *lengths)
    _reduce(Segmentation(call, differences, None), logical_or, BOOL, writer)
    return call.finish(result)


def mismatch(
    a: ArrayT,
    b: SequenceLike,
    *,
    dtype: DTypeLike = np.int64,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """The first position at which two sequences differ, or else the length of the shorter.

    >>> up.mismatch(np.array([4, 5, 6]), np.array([4, 5, 9]))
    array(2)
    """
    call = Call("mismatch", a, b, out=out, like=like, stream=stream)
    first, second = call.read(a, "a"), call.read(b, "b")
    if len(first.shape) != len(second.shape) or first.shape[1:] != second.shape[1:]:
        raise ValueError(f"`a` has shape {first.shape}, but `b` has shape {second.shape}")
    segmentation = Segmentation(call, _differences(call, first, second), None)
    return call.finish(_first(segmentation, dtype, out))


def is_sorted(
    x: ArrayT,
    *,
    key: Key | None = None,
    less: Comparison | None = None,
    descending: Descending = False,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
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
    x: ArrayT,
    *,
    key: Key | None = None,
    less: Comparison | None = None,
    descending: Descending = False,
    dtype: DTypeLike = np.int64,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """The length of the longest sorted prefix of a 1-d sequence.

    >>> up.is_sorted_until(np.array([1, 4, 4, 2, 9]))
    array(3)
    """
    call = Call("is_sorted_until", x, out=out, like=like, stream=stream)
    segmentation = Segmentation(call, _out_of_order(call, x, key, less, descending), None)
    return call.finish(_first(segmentation, dtype, out))


def _flags(call: Call, x: object, where: object, axis: object, offsets: object) -> Segmentation:
    return segmentation_for_scan(call, flags_of(call, call.read(x, "x"), where), axis, offsets)


def _reduced(flags: Segmentation, op: operators.Operator, dtype: DType, out: object) -> Any:
    target, result = output(flags.call, out, dtype, flags.shape, flags.live)
    _reduce(flags, op, dtype, target.view)
    return result


def _reduce(flags: Segmentation, op: operators.Operator, dtype: DType, out: View) -> None:
    source = converted(flags.of(flags.x), BOOL, dtype)
    flags.reduce(source, op.function(dtype), None, access.constant(op.identity(dtype)), out)


def _first(flags: Segmentation, dtype: object, out: object) -> Any:
    index = index_dtype(dtype, flags.capacity + 1)
    target, result = output(flags.call, out, index, flags.shape, flags.live)
    never = access.constant(minimum.identity(INT64))
    source = fused(np.where, flags.of(flags.x), POSITIONS, never)
    out_index, ends = converting(target.view, INT64, index), flags.ends
    or_end = lambdas.writer(lambda i, end: np.where(i < 0, end, i), out_index, (INT64,), ends)
    rank = flags.ranking(or_end)
    writer = lambdas.writer(lambda i, never: np.where(i == never, -1, i), rank, (INT64,), never)
    flags.reduce(source, minimum.function(INT64), None, never, writer)
    return result


def _differences(call: Call, a: Operand, b: Operand) -> Operand:
    """Whether the items differ, for the rows that both sequences have."""
    same = equality(a.item, b.item)
    shape, live = min(a.shape, b.shape), call.shortest(a, b)
    if live and a.shape != b.shape:
        live = call.size_from(fused(capped, state_of(live), shape[0]))
    return Operand(fused(lambda a, b, same: ~same(a, b), a.view, b.view, same), BOOL, shape, live)


def _out_of_order(call: Call, x: object, key: object, less: object, descending: object) -> Operand:
    keys = keys_of(call, one_dimensional(call.read(x, "x"), "x"), "x", key, less)
    if less is not None:
        before = comparison(call, keys, less, descending)
        falls = fused(_falls, previous(keys.view), keys.view, POSITIONS, before)
        return Operand(falls, BOOL, keys.shape, keys.live)
    words = Keys(keys.view, leaves_of(keys.item), directions(descending, keys)).words()
    # Nothing precedes the zeros that are read before the first item.
    return Operand(fused(precedes, words, previous(words)), BOOL, keys.shape, keys.live)


def _falls(before: object, key: object, position: Traced, less: DeviceLambda) -> object:
    return less(key, before) if position > 0 else np.False_
