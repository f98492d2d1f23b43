"""Sort: one partition into buckets that fit the cache, then each bucket on its own.

This is a sample sort on ranks, which are keys mapped to integers of the same order. Input that fits
the last cache is not partitioned: see short.py and ranges.py.

- Keys alone: the ranks are sorted and mapped back. On one thread, NumPy sorts them if it is
  quicker. If there are few distinct keys, they are only counted.
- With values: each rank is packed with its position into a 64-bit word. Sorting the words gives
  the permutation, through which keys and values are gathered.
- Integers and 16-bit floats in a narrow range, alone or not, take a counting sort instead.

Sorted or reversed input is only copied. If keys change between the partition's two reads, they
are left in the order they came in.
"""

import operator
from array import array
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.views import stepped
from upsweep.backends.cpu.reduce import reduce
from upsweep.backends.cpu.runtime import compiler, pool
from upsweep.backends.cpu.runtime.memory import (
    Array,
    address_of,
    array_at,
    dense_at,
    int64_at,
    live,
    scratch,
    view_of,
)
from upsweep.backends.cpu.sort.buckets import Packing, Splitter, sample
from upsweep.backends.cpu.sort.callbacks import key_decoder, word_loader
from upsweep.backends.cpu.sort.counting import count_if_narrow
from upsweep.backends.cpu.sort.partition import Partition
from upsweep.backends.cpu.sort.ranges import sort_in_ranges
from upsweep.backends.cpu.sort.ranks import Keys, ranks_form
from upsweep.backends.cpu.sort.short import find_short_order
from upsweep.backends.cpu.sort.ties import ALL_LOST, bits_of_positions, order_kernel
from upsweep.backends.cpu.transform import transform, transform_kernel
from upsweep.expr.operators import logical_and
from upsweep.expr.templates import template
from upsweep.ir.access import POSITIONS, Length, View, gathered, mapped, zipped
from upsweep.ir.code import Function
from upsweep.ir.dtypes import BOOL, INT64, DType
from upsweep.ir.forms import Dense, Fields, Form, Positions
from upsweep.ir.segments import Segments
from upsweep.symbolic.primitives import effect

Moves = list[tuple[View, View]]
"""Readers, each with the writer that takes its items in the new order."""

_Relation = Callable[..., NDArray[np.bool_]]


def sort(
    keys: View,
    values: View | None,
    descending: bool,
    out_keys: View | None,
    out_values: View | None,
    length: Length,
) -> None:
    size = live(length)
    if not size or count_if_narrow(keys, values, descending, out_keys, out_values, size):
        return
    if values:
        ranks, moves = ranks_and_moves(keys, values, descending, out_keys, out_values)
        if size < tuning.RANGES_FROM:
            rank_sort(ranks, moves, size)
        elif size < tuning.PARTITION_FROM:
            order, _owner = _workspace(moves[-1][1], INT64, size)
            sort_in_ranges(ranks, order, size, _threads_for_ranges(size), gives_order=True)
            _move(moves, order, size)
        else:
            effect(_long_rank_sort, ranks, moves, size)
    elif out_keys:
        sorter = key_sort(keys.form, descending, out_keys.form)
        if size < tuning.PARTITION_FROM:
            sorter.short(keys, out_keys, size)
        else:
            effect(sorter.long, keys, out_keys, size)


@cache
def numpy_lanes() -> int:
    """The 32-bit keys that NumPy's sort handles at once. On Zen 4 its AVX-512 stores are slow."""
    name, features = compiler.processor()
    if name == "znver4" or "-avx2" in features.split(","):
        return 1
    return 16 if "+avx512dq" in features.split(",") else 8


def _threads_for_ranges(size: int) -> int:
    return min(team.threads_for(size, tuning.RANGES_FROM), tuning.MOST_RANGES)


def ranks_and_moves(
    keys: View,
    values: View | None,
    descending: bool,
    out_keys: View | None,
    out_values: View | None,
) -> tuple[View, Moves]:
    ranks = View(ranks_form(keys.form, descending, reversible=False), keys.slots)
    return ranks, [(x, out) for x, out in ((keys, out_keys), (values, out_values)) if x and out]


class _KeySort:
    """A sort without values, and all about it that depends on types alone."""

    def __init__(self, keys: Form, descending: bool, out: Form) -> None:
        self._ranks = ranks_form(keys, descending, reversible=True)
        (self._dtype,) = self._ranks.fields
        stored = Dense(self._dtype, True)
        self._in_place = _can_hold(out, self._dtype)
        self._encode = transform_kernel(self._ranks, stored)
        self._keys, self._decode = Keys(stored, keys.fields[0], descending), None
        if self._ranks is not keys or not self._in_place:
            self._decode = transform_kernel(self._keys, out)
        is_wide_integer = keys.fields[0].kind in "iu" and self._dtype.itemsize == 8
        self._lanes = 1 if is_wide_integer else numpy_lanes()  # no match for a radix sort on those
        # For these widths NumPy's stable sort is a radix sort, and its fastest.
        self._kind: Literal["stable"] | None = "stable" if self._dtype.itemsize <= 2 else None

    def short(self, keys: View, out: View, length: int) -> None:
        threads = _threads_for_ranges(length)
        fewest_threads, shortest = tuning.TO_BEAT_NUMPY[self._lanes]
        if self._kind or length < shortest or threads < fewest_threads:
            self.in_rows(keys, out, 1, length)
            return
        address, _owner = _workspace(out, self._dtype, length)
        declined, flag = scratch(1, INT64) if numpy_lanes() > 1 else (0, None)
        sort_in_ranges(View(self._ranks, keys.slots), address, length, threads, False, declined)
        if flag is not None:
            effect(self._sort_if, declined, address, length)
        if self._decode:
            self._decode.launch(length, (address, *out.slots))

    def in_rows(self, keys: View, out: View, rows: int, width: int) -> None:
        """Sort each of some rows, on this thread."""
        length = rows * width
        address, _owner = _workspace(out, self._dtype, length)
        self._encode.launch(length, (*keys.slots, address))
        effect(self._sort_at, address, (rows, width))
        if self._decode:
            self._decode.launch(length, (address, *out.slots))

    def _sort_if(self, flag: int, address: int, length: int) -> None:
        """NumPy's quicksort is done with a key's copies all at once, so it suits many repeats."""
        if int64_at(flag):
            self._sort_at(address, (1, length))

    def _sort_at(self, address: int, shape: tuple[int, int]) -> None:
        array_at(address, self._dtype, shape).sort(-1, self._kind)

    def long(self, keys: View, out: View, length: int) -> None:
        ranks = View(self._ranks, keys.slots)
        bucket = tuning.BUCKET
        if self._lanes > 8:  # NumPy will finish the buckets, and each costs a turn at the GIL
            bucket = min(max(bucket, length // (6 * pool.threads_for(length))), 8 * bucket)
        sampled = sample(ranks, length, bucket)
        if _copy_if_monotonic(ranks, sampled, operator.ge, [(keys, out)], length):
            return
        # Alone, NumPy's sort is about as fast, but Ctrl-C cannot interrupt it.
        is_alone = pool.threads_for(length) < 2 and length <= tuning.UNINTERRUPTED_UP_TO
        splitter = Splitter(sampled)
        repeats = len(splitter.distinct) < tuning.MOSTLY_DISTINCT * len(sampled)
        suits_numpy = bool(self._kind) or (repeats and numpy_lanes() > 1)
        if not (is_alone and (suits_numpy or self._lanes > 1)):
            self._in_buckets(keys, ranks, splitter, suits_numpy or self._lanes > 8, out, length)
        else:
            self.in_rows(keys, out, 1, length)

    def _in_buckets(
        self, keys: View, ranks: View, splitter: Splitter, by_numpy: bool, out: View, length: int
    ) -> None:
        address, _owner = _workspace(out, self._dtype, length)
        work = array_at(address, self._dtype, length)
        sole_ranks = splitter.sole_ranks()
        partition = Partition(ranks, splitter, work, sole_ranks)
        if not partition.as_guessed:  # otherwise the counts say everything
            sole_ranks = None
            if not partition.scatter():
                transform(keys, out, length)
                return
        if by_numpy or sole_ranks is not None:
            self._finish_with_numpy(work, partition.offsets.tolist(), splitter, sole_ranks)
        else:
            decoder = key_decoder(self._keys) if self._decode and self._in_place else ()
            lossy = np.zeros_like(splitter.floors)
            facts = lossy, splitter.floors, splitter.ceilings
            _order_on_all_threads(work, partition.offsets, facts, decoder, 0)
        if self._decode and not self._in_place:
            self._decode.launch(length, (address, *out.slots))

    def _finish_with_numpy(
        self, work: Array, offsets: list[int], splitter: Splitter, sole_ranks: Array | None
    ) -> None:
        buckets = [work[start:stop] for start, stop in pairwise(offsets)]
        varies = splitter.floors != splitter.ceilings

        def finish(number: int) -> None:
            bucket = buckets[number]
            if sole_ranks is not None:
                bucket.fill(sole_ranks[number])
            elif varies[number]:
                bucket.sort(kind=self._kind)
            if self._decode and self._in_place:  # while the bucket is in the cache
                self._decode.launch(len(bucket), (address_of(bucket),) * 2)

        filled = (number for number, bucket in enumerate(buckets) if len(bucket))
        largest_first = sorted(filled, key=lambda number: -len(buckets[number]))
        pool.each(finish, largest_first, pool.threads_for(len(work)))


key_sort = cache(_KeySort)


def rank_sort(ranks: View, moves: Moves, length: int, segments: Segments | None = None) -> None:
    """Of a short sequence or short segments, on this thread."""
    order, _owner = _workspace(moves[-1][1], INT64, length)
    if find_short_order(ranks, order, length, segments):
        _move(moves, order, length)
    else:
        for source, out in moves:
            transform(source, out, length)


def _long_rank_sort(ranks: View, moves: Moves, length: int) -> None:
    sampled = sample(ranks, length)
    # Only strictly descending keys may be turned round: ties would be too.
    if _copy_if_monotonic(ranks, sampled, operator.gt, moves, length):
        return
    order, _owner = _workspace(moves[-1][1], INT64, length)
    _find_order(ranks, Splitter(sampled), array_at(order, INT64, length))
    _move(moves, order, length)


def _move(moves: Moves, order: int, length: int) -> None:
    """The last writer may hold the order, which is then all that an argsort needs."""
    source, out = moves[-1]
    is_done = type(source.form) is Positions and _can_hold(out.form, INT64)
    for source, out in moves[:-1] if is_done else moves:
        transform(gathered(source, dense_at(order, INT64)), out, length)


def _find_order(ranks: View, splitter: Splitter, words: Array) -> None:
    """Fill `words` with the positions of the ranks in stable order."""
    length = len(words)
    position_bits, limits = bits_of_positions(length), np.iinfo(ranks.form.fields[0])
    lossy = np.zeros(len(splitter.floors), INT64)
    if limits.bits + position_bits <= 63:
        packing = Packing(limits.min, limits.max, 0, position_bits)
    else:
        low, high, _ = splitter.bins
        lost = max(0, (high - low).bit_length() + position_bits - 63)
        packing = Packing(low, high, lost, position_bits)
        lossy[:], lossy[[0, -1]] = lost, ALL_LOST  # the outliers' ranks are clamped
    partition = Partition(ranks, splitter, words)
    if not partition.scatter(packing):
        transform(POSITIONS, view_of(words), length)
        return
    lows = packing.first_words(splitter.floors)
    highs = packing.first_words(splitter.ceilings) + (length - 1)
    loader = word_loader(ranks, position_bits)
    _order_on_all_threads(words, partition.offsets, (lossy, lows, highs), loader, position_bits)


def _order_on_all_threads(
    words: Array,
    offsets: Array,
    facts: tuple[Array, Array, Array],
    callback: tuple[int, ...],
    position_bits: int,
) -> None:
    """`facts` are the last three columns of the buckets that the kernel takes."""
    order = order_kernel(words.dtype, len(words))
    stored = array("q", callback)
    callback_at = stored.buffer_info()[0] if callback else 0
    addresses = address_of(words) + words.itemsize * offsets[:-1]
    buckets = np.column_stack([addresses, np.diff(offsets), *facts])
    buckets = buckets[np.argsort(-buckets[:, 1], kind="stable")]

    # Each task needs the GIL, so they are few: each is a share of the items that are left.
    length, threads = len(words), pool.threads_for(len(words))
    done = buckets[:, 1].cumsum() - buckets[:, 1]
    shares = np.log1p(-done / (length + 1)) // np.log1p(-0.5 / threads)
    shares += done // tuning.UNINTERRUPTED_UP_TO

    def finish(task: Array) -> None:
        spare = np.empty(task[0, 1] + 1, words.dtype)
        order(callback_at, address_of(task), len(task), position_bits, address_of(spare))

    pool.each(finish, np.split(buckets, np.flatnonzero(np.diff(shares)) + 1), threads)


def _can_hold(out: Form, dtype: DType) -> bool:
    """Whether an output's memory can serve as an array of another type."""
    return type(out) is Dense and out.dtype.itemsize == dtype.itemsize


def _workspace(out: View, dtype: DType, length: int) -> tuple[int, object]:
    """The memory of `out` if it can hold these items, or else `scratch`."""
    return (out.slots[0], None) if _can_hold(out.form, dtype) else scratch(length, dtype)


def _copy_if_monotonic(
    ranks: View, sampled: Array, descends: _Relation, moves: Moves, length: int
) -> bool:
    for relation in (operator.le, descends):
        if relation(sampled[:-1], sampled[1:]).all() and _holds_throughout(relation, ranks, length):
            for source, out in moves:
                in_order = stepped(source, length - 1, -1) if relation is descends else source
                transform(in_order, out, length)
            return True
    return False


def _holds_throughout(relation: _Relation, ranks: View, length: int) -> bool:
    """Whether each rank stands in this relation to the next."""
    neighbours = zipped(ranks, stepped(ranks, 1, 1))
    flags = mapped(_traced(relation, neighbours.form.fields), neighbours)
    answer = np.empty(1, BOOL)
    reduce(flags, logical_and.function(BOOL), None, view_of(answer), Length(length - 1))
    return bool(answer[0])


@cache
def _traced(relation: _Relation, fields: Fields) -> Function:
    return template(relation, fields).bind()
