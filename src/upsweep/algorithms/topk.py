"""The first few items of a sort, or one of them, without the sort.

Each item is encoded as unsigned words, such that the wanted items have the greatest. These are
found by a threshold or by radix select. A `Bounded` is padded with zero words, which come last and
so lose every tie.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from upsweep.algorithms.results import ValuesIndices
from upsweep.call.call import Call
from upsweep.call.checks import as_count, as_flag, as_integer, index_dtype, per_leaf
from upsweep.call.operand import DeviceSize, Operand, Shape, converting, record, state_of
from upsweep.call.positions import capped, divided, quotient, remainder
from upsweep.call.results import output, parts_of
from upsweep.compose.axes import Segmentation, along
from upsweep.compose.conditions import only_where
from upsweep.compose.groups import orderable
from upsweep.compose.order import Keys
from upsweep.compose.rows import ends_of
from upsweep.compose.segmented_sort import sort_segmented
from upsweep.compose.segments import segmentation_of
from upsweep.compose.top_routes import filtering_pays, selecting_pays
from upsweep.expr import lambdas
from upsweep.expr.items import RecordType, leaves_of
from upsweep.expr.lambdas import fused
from upsweep.expr.templates import check
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View, everywhere
from upsweep.ir.dtypes import INT64, UINT64, DType
from upsweep.memory.streams import StreamLike
from upsweep.typing import ArrayT, Descending, DTypeLike, Out, SequenceLike

_SORT_UP_TO = 64  # sorting a shorter row is faster than clearing a histogram
_SORT_ITEMS_BELOW = 1 << 18  # a sort that moves all the items is then faster than a second launch
_GROUP_BITS = 10
_SMALLER_ON_THE_CPU = (5, 7)  # where a candidate costs as much as reading many words
_FILTER_FROM = 4  # groups for each of the k items, from which `_filtered` pays

_NO_SUCH_ITEM = "`k` is {value}, but there are only {bound} items"


def topk(
    x: ArrayT,
    k: int,
    *,
    largest: Descending = True,
    axis: int = -1,
    offsets: SequenceLike | None = None,
    dtype: DTypeLike = np.int64,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ValuesIndices[ArrayT]:
    """The first `k` items of the stable descending sort; if not `largest`, of the ascending one.

    With `offsets`, each segment gives a row, and a short one is padded with zeros of index -1.

    >>> up.topk(np.array([5, 7, 5, 7, 6]), 3)
    ValuesIndices(values=array([7, 7, 6]), indices=array([1, 3, 4]))
    """
    call = Call("topk", x, offsets, out=out, like=like, stream=stream)
    items, k = call.read(x, "x"), as_count(k, "k")
    flags = per_leaf(largest, items.item, "largest")
    inverted = tuple(not as_flag(flag, "largest") for flag in flags)
    segmentation: Segmentation = segmentation_of(call, items, axis, offsets)
    index = index_dtype(dtype, segmentation.capacity)
    if offsets is not None:
        return _segmented_topk(segmentation, k, inverted, index, out)
    if k > segmentation.capacity:
        raise ValueError(_NO_SUCH_ITEM.format(value=k, bound=segmentation.capacity))
    rows, live = _rows_of(segmentation, inverted), items.live
    if live and not segmentation.axis:
        live = call.size_from(fused(capped, state_of(live), k))
    shape = (*segmentation.shape[: segmentation.axis], k, *segmentation.shape[segmentation.axis :])
    target, result = _outputs(segmentation, out, index, shape, live)
    if target.size:
        _write_top(rows, k, Segmentation(call, target, segmentation.axis).of(target))
    return call.finish(result)


def kth(
    x: ArrayT,
    k: int,
    *,
    axis: int = -1,
    dtype: DTypeLike = np.int64,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ValuesIndices[ArrayT]:
    """The item that the stable sort puts at position `k`, counted from 0, or from -1 at the end.

    >>> up.kth(np.array([5, 7, 5, 7, 6]), 2)
    ValuesIndices(values=array(6), indices=array(4))
    """
    call = Call("kth", x, out=out, like=like, stream=stream)
    items, k = call.read(x, "x"), as_integer(k, "k")
    segmentation = along(call, items, axis)
    if not -segmentation.capacity <= k < segmentation.capacity:
        raise ValueError(_NO_SUCH_ITEM.format(value=k, bound=segmentation.capacity))
    rows = _rows_of(segmentation, (True,) * len(leaves_of(items.item)))
    if segmentation.width_is_live:
        fault = call.fault(ValueError, _NO_SUCH_ITEM)
        call.verify(fused(_check_rank, k, segmentation.width, *fault))
    elif k < 0:
        k += segmentation.capacity
    index = index_dtype(dtype, segmentation.capacity)
    target, result = _outputs(segmentation, out, index, segmentation.shape, segmentation.live)
    if target.size:
        if k < 0:  # from an end that only the device knows
            rank = fused(lambda k, width: np.maximum(width + k, 0), k, segmentation.width)
            rows.write_at(rows.at(rows.sorted_ranks(), rank, 1), 1, target.view)
        elif rows.can_select:
            rows.write_kth(k + 1, target.view)
        else:
            rows.write_sorted(k, 1, target.view)
    return call.finish(result)


@dataclass(slots=True)
class _Rows:
    """Rows of one width, end to end."""

    call: Call
    items: View
    words: View
    count: int
    width: int

    @property
    def can_select(self) -> bool:
        return len(self.words.form.fields) == 1 and self.width > _SORT_UP_TO

    def at(self, view: View, ranks: View, each: int) -> View:
        """The items at some ranks, of which there are `each` for a row."""
        if self.count > 1:
            ranks = fused(_in_row, ranks, POSITIONS, each, self.width)
        return access.gathered(view, ranks)

    def sort(self, values: View | None, out: View) -> None:
        """Write the values, or else the ranks, in descending order of the words."""
        rows = Segmentation(self.call, Operand(POSITIONS, INT64, (self.count, self.width)), -1)
        _sort_by_words(rows, self.words, values or rows.ranks, out)

    def sorted_ranks(self) -> View:
        ranks = self.call.temporary(INT64, (self.count * self.width,)).view
        self.sort(None, ranks)
        return fused(_clamped, ranks, self.width)

    def write_at(self, ranks: View, each: int, out: View) -> None:
        """Write `(item, rank)` for some ranks, of which there are `each` for a row."""
        found = access.zipped(self.at(self.items, ranks, each), ranks)
        self.call.transform(found, out, Length(self.count * each))

    def write_sorted(self, first: int, each: int, out: View) -> None:
        """The same for `each` places of the sort, from the `first`."""
        if self.call.backend.gpu and self.count * self.width < _SORT_ITEMS_BELOW:
            found = access.zipped(self.items, fused(remainder, POSITIONS, self.width))
            self.sort(found, access.gathered(out, fused(_slot, POSITIONS, self.width, first, each)))
        else:
            places = fused(lambda i, first, n: first + remainder(i, n), POSITIONS, first, each)
            self.write_at(self.at(self.sorted_ranks(), places, each), each, out)

    def write_kth(self, k: int, out: View) -> None:
        """The same for each row's k-th greatest word."""
        rows, origins = self._filtered(k)
        items = self.items
        if origins:
            items = access.zipped(self.at(items, origins, rows.width), origins)
            out = lambdas.writer(lambda found: found[:-1], out, (*items.form.fields, INT64))
        self.call.backend.topk(rows.words, items, rows.count, rows.width, k, out)

    def select(self, k: int) -> View:
        """The ranks of each row's k greatest words, rising."""
        rows, origins = self._filtered(k)
        ranks = self.call.temporary(INT64, (self.count * k,)).view
        self.call.backend.topk(rows.words, None, rows.count, rows.width, k, ranks)
        ranks = fused(_clamped, ranks, rows.width)
        return rows.at(origins, ranks, k) if origins else ranks

    def _filtered(self, k: int) -> tuple[_Rows, View | None]:
        """Shorter rows that still hold the k greatest words, and the ranks those came from.

        The top k lie in the k groups with the greatest maxima, or after the last whole group
        (Dr. Top-k, Gaihre et al., 2021). So the other groups are read only once, whatever the data.
        """
        call, count = self.call, self.count
        smaller = _SMALLER_ON_THE_CPU if call.backend.cpu else ()
        bits = next((bits for bits in smaller if self.width < k << 2 * bits + 3), _GROUP_BITS)
        groups, rest = divmod(self.width, 1 << bits)
        if groups < _FILTER_FROM * k or (rest and count > 1):
            return self, None
        maxima = call.temporary(self.words.form.fields[0], (count * groups,)).view
        call.backend.group_maxima(self.words, 1 << bits, maxima, count * groups)
        best = _Rows(call, maxima, maxima, count, groups).select(k)
        slot = fused(_slot_of_group, POSITIONS, count * k, (bits,))
        width = (k << bits) + rest
        origins = fused(_origin, access.gathered(best, slot), POSITIONS, count * k, groups, (bits,))
        words = self.at(self.words, origins, width)
        candidates = call.materialize(Operand(words, words.form.fields[0], (count * width,))).view
        return _Rows(call, candidates, candidates, count, width), origins


def _write_top(rows: _Rows, k: int, out: View) -> None:
    """Write `(item, rank)` for the first k of each row."""
    gpu = rows.call.backend.gpu
    if gpu and rows.can_select and filtering_pays(gpu, rows.count, rows.width, k):
        gpu.top_few(rows.words, rows.items, rows.count, rows.width, k, out)
    elif rows.can_select and 2 * k <= rows.width:
        ranks = rows.select(k)
        items, words = (rows.at(view, ranks, k) for view in (rows.items, rows.words))
        _Rows(rows.call, items, words, rows.count, k).sort(access.zipped(items, ranks), out)
    else:
        rows.write_sorted(0, k, out)


def _segmented_topk(
    segmentation: Segmentation, k: int, inverted: tuple[bool, ...], index: DType, out: object
) -> ValuesIndices[Any]:
    call, x, segments = segmentation.call, segmentation.x, segmentation.segments
    if index.kind == "u":
        raise TypeError(f"`dtype` is {index}, which cannot hold the -1 that pads a short segment")
    words = _words_of(x.view, x, inverted)
    target, result = _outputs(segmentation, out, index, (segments.count, k), segmentation.live)
    if target.size and len(words.form.fields) == 1 and selecting_pays(call.backend, segments, k):
        call.backend.top_segments(words, x.view, segments, k, target.view)
    elif target.size:
        order = call.temporary(INT64, x.shape).view
        _sort_by_words(segmentation, words, segmentation.ranks, order)
        limits = access.zipped(segments.bounds, ends_of(segments))
        limits = access.gathered(limits, fused(quotient, POSITIONS, k))
        places = fused(_sorted_position, limits, POSITIONS, k)
        ranks = fused(_rank_or_none, access.gathered(order, places), places, x.size)
        found = access.zipped(access.gathered(x.view, ranks), ranks)
        call.transform(found, target.view, Length(target.size))
    return call.finish(result)


def _sort_by_words(segmentation: Segmentation, words: View, values: View, out: View) -> None:
    fields = words.form.fields
    item = fields[0] if len(fields) == 1 else RecordType(fields, None)
    keys = Operand(words, item, segmentation.x.shape)
    sort_segmented(segmentation, keys, (True,) * len(fields), None, values, out)


def _words_of(view: View, x: Operand, inverted: tuple[bool, ...]) -> View:
    orderable(x, "x", "a real view of it, such as `views.map(abs, x)`")
    return Keys(view, leaves_of(x.item), inverted).words()


def _rows_of(segmentation: Segmentation, inverted: tuple[bool, ...]) -> _Rows:
    call, x, live = segmentation.call, segmentation.x, segmentation.length.live
    if live is None:
        items = segmentation.of(x)
        words = _words_of(items, x, inverted)
    else:
        is_live = fused(np.less, POSITIONS, everywhere(live))
        places = Operand(only_where(is_live, POSITIONS), INT64, x.shape)
        by_row = Segmentation(call, places, segmentation.axis).of(places)
        items = access.gathered(x.view, by_row)
        words = access.gathered(_words_of(x.view, x, inverted), by_row)
    return _Rows(call, items, words, segmentation.count, segmentation.capacity)


def _outputs(
    segmentation: Segmentation, out: object, index: DType, shape: Shape, live: DeviceSize | None
) -> tuple[Operand, ValuesIndices[Any]]:
    """A writer of `(item, int64)` over the whole capacity, and what to return."""
    call, item = segmentation.call, segmentation.x.item
    out_values, out_indices = parts_of(out, ValuesIndices._fields)
    values, found = output(call, out_values, item, shape, live, name="out[0]")
    indices, places = output(call, out_indices, index, shape, live, name="out[1]")
    both = record([values, indices], None)
    if index != INT64:
        view = access.zipped(values.view, converting(indices.view, INT64, index))
        both = Operand(view, RecordType((item, INT64), None), shape)
    return both, ValuesIndices(found, places)


def _check_rank(k: Traced, width: Traced, record: Traced, what: Traced) -> object:
    return check((-width <= k) & (k < width), record, what, k, width)


def _sorted_position(limits: tuple[Traced, ...], position: Traced, k: Traced) -> object:
    place = limits[0] + remainder(position, k)
    return np.where(place < limits[1], place, -1)


def _rank_or_none(rank: Traced, place: Traced, size: Traced) -> object:
    return np.where(place < 0, -1, _clamped(rank, size))


def _clamped(rank: Traced, width: Traced) -> Traced:
    """Items that change during the call can leave a rank unwritten."""
    return cast(np.minimum(cast(rank, UINT64), cast(width - 1, UINT64)), INT64)


def _in_row(rank: Traced, position: Traced, each: Traced, width: Traced) -> object:
    return quotient(position, each) * width + rank


def _slot(position: Traced, width: Traced, first: Traced, each: Traced) -> object:
    row, place = divided(position, width)
    return np.where((place >= first) & (place < first + each), row * each + place - first, -1)


def _slot_of_group(position: Traced, slots: Traced, fixed: tuple[int]) -> object:
    return np.minimum(position >> fixed[0], slots - 1)


def _origin(
    group: Traced, position: Traced, slots: Traced, groups: Traced, fixed: tuple[int]
) -> object:
    (bits,) = fixed
    chosen = np.where(position >> bits < slots, group, groups)
    return chosen << bits | position & (1 << bits) - 1
