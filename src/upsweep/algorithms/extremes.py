"""The least and the greatest items, and where they are."""

from __future__ import annotations

from typing import Any

import numpy as np

from upsweep.algorithms.results import MinMax
from upsweep.call.call import Call
from upsweep.call.checks import index_dtype
from upsweep.call.operand import converting
from upsweep.call.results import output, parts_of, zeros
from upsweep.compose.accumulator import accumulator
from upsweep.compose.comparison import comparison
from upsweep.compose.order import Keys, keys_of, precedes
from upsweep.compose.segments import segmentation_for_scan
from upsweep.expr import lambdas
from upsweep.expr.items import RecordType, leaves_of
from upsweep.expr.lambdas import DeviceLambda, flat, fused
from upsweep.expr.operators import first_least, maximum, minimum
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.dtypes import INT64, DType, narrow_unsigned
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
    return call.finish(_Ranking(call, x, key, less, axis, offsets).position(False, dtype, out))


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
    return call.finish(_Ranking(call, x, key, less, axis, offsets).position(True, dtype, out))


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
    ranking = _Ranking(call, x, key, less, axis, offsets)
    segmentation, items = ranking.segmentation, ranking.segmentation.x
    by_value = ranking.keys is items and less is None and not isinstance(items.item, RecordType)
    if not by_value:
        segmentation.require_items("`x` is empty, so it has no least or greatest item")
    least, greatest = (
        output(call, part, items.item, segmentation.shape, segmentation.live, name=f"out[{i}]")
        for i, part in enumerate(parts_of(out, MinMax._fields))
    )
    writer = access.zipped(least[0].view, greatest[0].view)
    if by_value:
        pair = RecordType((items.item, items.item), None)
        totals = accumulator(call, pair, (minimum, maximum), None, None)
        source = totals.load(fused(lambda item: (item, item), segmentation.of(items)))
        segmentation.reduce(source, totals.operator, None, totals.identity, totals.store(writer))
    else:
        ranks = [call.temporary(INT64, segmentation.shape, segmentation.live) for _ in range(2)]
        ranking.locate(False, ranks[0].view)
        ranking.locate(True, ranks[1].view)
        found = access.zipped(
            *(segmentation.at_ranks(segmentation.of(items), part.view) for part in ranks)
        )
        call.transform(found, writer, call.length(ranks[0]))
    return call.finish(MinMax(least[1], greatest[1]))


class _Ranking:
    """The segments of `x`, and the order of its items."""

    def __init__(
        self, call: Call, x: object, key: object, less: object, axis: object, offsets: object
    ) -> None:
        self.call, items = call, call.read(x, "x")
        self.segmentation = segmentation_for_scan(call, items, axis, offsets)
        self.keys = keys_of(call, items, "x", key, less)
        self.less = None if less is None else comparison(call, self.keys, less)

    def position(self, greatest: bool, dtype: object, out: object) -> Any:
        segmentation = self.segmentation
        index = index_dtype(dtype, segmentation.capacity)
        target, result = output(self.call, out, index, segmentation.shape, segmentation.live)
        self.locate(greatest, converting(target.view, INT64, index))
        return result

    def locate(self, greatest: bool, out: View) -> None:
        """Write the rank of the first extreme of each segment."""
        segmentation, keys = self.segmentation, self.keys
        if self.less:
            source = access.zipped(segmentation.ranks, segmentation.of(keys))
            fields = source.form.fields
            best = lambdas.operator(_better, fields, self.less, greatest)
            nothing = access.zipped(access.constant(np.int64(-1)), zeros(keys.item))
            writer = lambdas.writer(lambda item: item[0], out, fields)
        elif self._is_searched(words := self._ranked(greatest).words(nan_first=not greatest)):
            source, (word,) = access.zipped(words, POSITIONS), words.form.fields
            best = first_least(word)
            nothing = access.zipped(zeros(word), access.integer(-1))
            writer = lambdas.writer(lambda item: item[1], segmentation.ranking(out), (word, INT64))
        else:  # with its position in the low bits of each key, the first extreme is the least
            source = self._ranked(greatest).before(POSITIONS, keys.size).words(not greatest)
            fields, rank = source.form.fields, narrow_unsigned(keys.size)
            best = lambdas.operator(lambda a, b: np.where(precedes(b, a), b, a), fields)
            best.commutative = True
            nothing = access.zipped(*(access.constant(~field.type(0)) for field in fields))
            writer = lambdas.writer(_rank, segmentation.ranking(out), fields, rank)
        segmentation.reduce(source, best, None, nothing, writer)

    def _ranked(self, greatest: bool) -> Keys:
        leaves = leaves_of(self.keys.item)
        return Keys(self.segmentation.of(self.keys), leaves, (greatest,) * len(leaves))

    def _is_searched(self, words: View) -> bool:
        """The CPU finds the least word in vectors, and then looks for its position."""
        is_plain = self.segmentation.columns == 1 and not self.segmentation.width_is_live
        return self.call.backend.cpu is not None and is_plain and len(words.form.fields) == 1


def _better(
    left: tuple[Traced, ...], right: tuple[Traced, ...], less: DeviceLambda, greatest: bool
) -> object:
    low, high = (left, right) if greatest else (right, left)
    return right if left[0] < 0 or less(low[1:], high[1:]) else left


def _rank(words: object, dtype: DType) -> object:
    rank = cast(flat(words)[-1], dtype)
    return np.where(rank == ~dtype.type(0), -1, cast(rank, INT64))
