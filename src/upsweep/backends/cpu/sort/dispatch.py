"""Sort: one partition into buckets that fit the cache, then each bucket on its own.

This is a sample sort on ranks, which are keys mapped to integers of the same order.

- Keys alone: the ranks are sorted and mapped back. If one thread is enough, NumPy sorts them.
  If there are few distinct keys, they are only counted.
- With values: each rank is packed with its position into a 64-bit word. Sorting the words gives
  the permutation, through which keys and values are gathered.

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
from upsweep.backends.cpu.codegen.views import stepped
from upsweep.backends.cpu.reduce import reduce
from upsweep.backends.cpu.runtime import pool
from upsweep.backends.cpu.runtime.memory import Array, address_of, array_at, live, view_of
from upsweep.backends.cpu.sort.buckets import Packing, Splitter, sample
from upsweep.backends.cpu.sort.callbacks import key_decoder, word_loader
from upsweep.backends.cpu.sort.partition import Partition
from upsweep.backends.cpu.sort.ranks import Keys, ranks_form
from upsweep.backends.cpu.sort.ties import ALL_LOST, order_kernel
from upsweep.backends.cpu.transform import transform, transform_kernel
from upsweep.backends.resources import host_scratch
from upsweep.expr.operators import logical_and
from upsweep.expr.templates import template
from upsweep.ir.access import POSITIONS, Length, View, gathered, mapped, zipped
from upsweep.ir.code import Function
from upsweep.ir.dtypes import BOOL, INT64, DType
from upsweep.ir.forms import Dense, Fields, Form, Positions

_Moves = list[tuple[View, View]]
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
    if size and values:
        ranks = View(ranks_form(keys.form, descending, reversible=False), keys.slots)
        # The values go last, since they may overwrite the order.
        moves = [(source, out) for source, out in ((keys, out_keys), (values, out_values)) if out]
        _rank_sort(ranks, moves, values, out_values, size)
    elif size and out_keys:
        key_sort(keys.form, descending, out_keys.form).run(keys, out_keys, size)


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
        # For these widths NumPy's stable sort is a radix sort, and its fastest.
        self._kind: Literal["stable"] | None = "stable" if self._dtype.itemsize <= 2 else None

    def run(self, keys: View, out: View, length: int) -> None:
        if length >= tuning.KEY_PARTITION_FROM:
            ranks = View(self._ranks, keys.slots)
            sampled = sample(ranks, length)
            if _copy_if_monotonic(ranks, sampled, operator.ge, [(keys, out)], length):
                return
            # Alone, NumPy's sort is about as fast, but Ctrl-C cannot interrupt it.
            if pool.threads_for(length) > 1 or length > tuning.UNINTERRUPTED_UP_TO:
                self._in_buckets(keys, ranks, sampled, out, length)
                return
        self.in_rows(keys, out, length, 1)

    def in_rows(self, keys: View, out: View, length: int, rows: int) -> None:
        """Sort each of some rows of equal length, on this thread."""
        work, address = _workspace(out, self._dtype, length)
        self._encode.launch(length, (*keys.slots, address))
        work.reshape(rows, -1).sort(kind=self._kind)
        if self._decode:
            self._decode.launch(length, (address, *out.slots))

    def _in_buckets(self, keys: View, ranks: View, sampled: Array, out: View, length: int) -> None:
        work, address = _workspace(out, self._dtype, length)
        splitter = Splitter(sampled)
        sole_ranks = splitter.sole_ranks(sampled)
        partition = Partition(ranks, splitter, work, sole_ranks)
        if not partition.as_guessed:  # otherwise the counts say everything
            sole_ranks = None
            if not partition.scatter():
                transform(keys, out, length)
                return
        repeats = len(np.unique(sampled)) < tuning.MOSTLY_DISTINCT * len(sampled)
        if self._kind or repeats or sole_ranks is not None:
            self._finish_with_numpy(work, partition.offsets.tolist(), splitter, sole_ranks)
        else:
            decoder = key_decoder(self._keys) if self._decode and self._in_place else None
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


def _rank_sort(
    ranks: View, moves: _Moves, values: View, out_values: View | None, length: int
) -> None:
    sampled = None
    if length >= tuning.PARTITION_FROM:
        sampled = sample(ranks, length)
        # Only strictly descending keys may be turned round: ties would be too.
        if _copy_if_monotonic(ranks, sampled, operator.gt, moves, length):
            return

    order, address = _workspace(out_values, INT64, length)
    if sampled is None:
        spare = order[:] = np.arange(length)  # the words of ranks that have lost all their bits
        whole = array("q", (address, length, ALL_LOST, 0, 0))
        order_buckets(ranks, whole.buffer_info()[0], 1, length, spare)
    else:
        _find_order(ranks, Splitter(sampled), order)

    if type(values.form) is Positions and out_values and _can_hold(out_values.form, INT64):
        moves.pop()
    for source, out in moves:
        transform(gathered(source, view_of(order)), out, length)


def _find_order(ranks: View, splitter: Splitter, words: Array) -> None:
    """Fill `words` with the positions of the ranks in stable order."""
    length = len(words)
    position_bits, limits = _position_bits(length), np.iinfo(ranks.form.fields[0])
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
    callback: "array[int] | None",
    position_bits: int,
) -> None:
    """`facts` are the last three columns of the buckets that the kernel takes."""
    order = order_kernel(words.dtype, len(words))
    callback_at = callback.buffer_info()[0] if callback else 0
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


def order_buckets(ranks: View, buckets_at: int, number: int, length: int, spare: Array) -> None:
    """Sort buckets of positions by their ranks, on this thread. See `ties.Order`."""
    position_bits = _position_bits(length)
    loader = word_loader(ranks, position_bits)
    order = order_kernel(INT64, length)
    order(loader.buffer_info()[0], buckets_at, number, position_bits, address_of(spare))


def _can_hold(out: Form, dtype: DType) -> bool:
    """Whether an output's memory can serve as an array of another type."""
    return type(out) is Dense and out.dtype.itemsize == dtype.itemsize


def _workspace(out: View | None, dtype: DType, length: int) -> tuple[Array, int]:
    """The memory of `out` if it can hold these items, or else new memory; and its address."""
    if out and _can_hold(out.form, dtype):
        return array_at(out.slots[0], dtype, length), out.slots[0]
    work = host_scratch(length, dtype)
    return work, address_of(work)


def _position_bits(length: int) -> int:
    return max(1, (length - 1).bit_length())


def _copy_if_monotonic(
    ranks: View, sampled: Array, descends: _Relation, moves: _Moves, length: int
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
