"""The least and the greatest items, and where they are."""

from __future__ import annotations

from typing import Any

import numpy as np

from upsweep.algorithms.results import MinMax
from upsweep.call.call import Call
from upsweep.call.checks import index_dtype
from upsweep.call.operand import Operand, converting
from upsweep.call.results import output, parts_of, zeros
from upsweep.compose.accumulator import accumulator
from upsweep.compose.axes import Segmentation
from upsweep.compose.comparison import comparison
from upsweep.compose.order import Keys, keys_of, narrow_unsigned, precedes
from upsweep.compose.segments import segmentation_for_scan
from upsweep.expr import lambdas
from upsweep.expr.items import RecordType, leaves_of
from upsweep.expr.lambdas import DeviceLambda, flat, fused
from upsweep.expr.operators import maximum, minimum
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT64, DType
from upsweep.memory.streams import StreamLike
from upsweep.typing import ArrayT, Comparison, DTypeLike, Key, Out, SequenceLike


def argmin(
    x: ArrayT,
    *,
    key: Key | None = None,
    less: Comparison | None = None,
    axis: int | None = None,
    offsets: SequenceLike | None = None,
    dtype: DTypeLike = np.int64,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """The position of the first least item, or of the first NaN; -1 if there are no items.

    >>> up.argmin(np.array([4, 1, 3, 1]))
    array(1)
    """
    call = Call("argmin", x, offsets, out=out, like=like, stream=stream)
    return call.finish(_position(call, x, key, less, axis, offsets, dtype, out, False))


def argmax(
    x: ArrayT,
    *,
    key: Key | None = None,
    less: Comparison | None = None,
    axis: int | None = None,
    offsets: SequenceLike | None = None,
    dtype: DTypeLike = np.int64,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """The position of the first greatest item, or of the first NaN; -1 if there are no items.

    >>> up.argmax(np.array([[4, -7, 3], [0, 2, -2]]), key=abs, axis=1)
    array([1, 1])
    """
    call = Call("argmax", x, offsets, out=out, like=like, stream=stream)
    return call.finish(_position(call, x, key, less, axis, offsets, dtype, out, True))


def minmax(
    x: ArrayT,
    *,
    key: Key | None = None,
    less: Comparison | None = None,
    axis: int | None = None,
    offsets: SequenceLike | None = None,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> MinMax[ArrayT]:
    """The least and the greatest item. A NaN is both.

    Of no items, they are the identities of `minimum` and `maximum`; with `key`, `less` or
    records, that is an error.

    >>> up.minmax(np.array([4, 1, 7, 3]))
    MinMax(min=array(1), max=array(7))
    """
    call = Call("minmax", x, offsets, out=out, like=like, stream=stream)
    items = call.read(x, "x")
    segmentation = segmentation_for_scan(call, items, axis, offsets)
    keys = keys_of(call, items, "x", key, less)
    before = None if less is None else comparison(call, keys, less)
    by_value = keys is items and less is None and not isinstance(items.item, RecordType)
    if not by_value:
        segmentation.require_items("`x` is empty, so it has no least or greatest item")
    least, greatest = (
        output(call, part, items.item, segmentation.shape, segmentation.live, name=f"out[{i}]")
        for i, part in enumerate(parts_of(out, MinMax._fields))
    )
    if by_value:
        pair = RecordType((items.item, items.item), None)
        totals = accumulator(call, pair, (minimum, maximum), None, None)
        source = totals.load(fused(lambda item: (item, item), segmentation.of(items)))
        writer = totals.store(access.zipped(least[0].view, greatest[0].view))
        segmentation.reduce(source, totals.operator, None, totals.identity, writer)
    else:
        ranks = [call.temporary(INT64, segmentation.shape, segmentation.live) for _ in range(2)]
        _locate(segmentation, keys, before, False, ranks[0].view)
        _locate(segmentation, keys, before, True, ranks[1].view)
        found = access.zipped(
            *(segmentation.at_ranks(segmentation.of(items), part.view) for part in ranks)
        )
        writer = access.zipped(least[0].view, greatest[0].view)
        call.transform(found, writer, call.length(ranks[0]))
    return call.finish(MinMax(least[1], greatest[1]))


def _position(
    call: Call,
    x: object,
    key: object,
    less: object,
    axis: object,
    offsets: object,
    dtype: object,
    out: object,
    greatest: bool,
) -> Any:
    items = call.read(x, "x")
    segmentation = segmentation_for_scan(call, items, axis, offsets)
    keys = keys_of(call, items, "x", key, less)
    before = None if less is None else comparison(call, keys, less)
    index = index_dtype(dtype, segmentation.capacity)
    target, result = output(call, out, index, segmentation.shape, segmentation.live)
    _locate(segmentation, keys, before, greatest, converting(target.view, INT64, index))
    return result


def _locate(
    segmentation: Segmentation, keys: Operand, less: Function | None, greatest: bool, out: View
) -> None:
    """Each key is encoded with its position in the low bits, so the first extreme is the least."""
    if less:
        _locate_by(segmentation, keys, less, greatest, out)
        return
    leaves = leaves_of(keys.item)
    ranked = Keys(segmentation.of(keys), leaves, (greatest,) * len(leaves))
    words = ranked.before(POSITIONS, keys.size).words(nan_first=not greatest)
    fields = words.form.fields
    least = lambdas.operator(_earlier, fields)
    least.commutative = True
    nothing = access.zipped(*(access.constant(~field.type(0)) for field in fields))
    writer = lambdas.writer(_rank, segmentation.ranking(out), fields, narrow_unsigned(keys.size))
    segmentation.reduce(words, least, None, nothing, writer)


def _locate_by(
    segmentation: Segmentation, keys: Operand, less: Function, greatest: bool, out: View
) -> None:
    ranked = access.zipped(segmentation.ranks, segmentation.of(keys))
    fields = ranked.form.fields
    nothing = access.zipped(access.constant(np.int64(-1)), zeros(keys.item))
    best = lambdas.operator(_better, fields, less, greatest)
    writer = lambdas.writer(lambda item: item[0], out, fields)
    segmentation.reduce(ranked, best, None, nothing, writer)


def _better(
    left: tuple[Traced, ...], right: tuple[Traced, ...], less: DeviceLambda, greatest: bool
) -> object:
    low, high = (left, right) if greatest else (right, left)
    return right if left[0] < 0 or less(low[1:], high[1:]) else left


def _earlier(left: tuple[Traced, ...], right: tuple[Traced, ...]) -> object:
    return np.where(precedes(right, left), right, left)


def _rank(words: object, dtype: DType) -> object:
    rank = cast(flat(words)[-1], dtype)
    return np.where(rank == ~dtype.type(0), -1, cast(rank, INT64))
