"""The sort's inner loops, in Numba. They see keys only as ranks, so each is compiled just once.

Every parameter is a 64-bit integer, and arrays are passed by address.

A stable sort works on words: a rank, less some floor, above the item's position. A rank too wide
for the room loses its low bits, and the items that then tie have theirs loaded again.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from upsweep.cpu.intrinsics import (
    advance,
    bit_length,
    distance,
    load_ranks,
    pointer,
    prefetch_to_write,
    stack,
)
from upsweep.cpu.tuning import BATCH, INSERTION_UP_TO

_DIGIT_BITS = 11
_COUNTS = 2 << _DIGIT_BITS
_DEEPEST = 64  # each level of ties settles at least one bit of the rank
_CACHE_LINE = 64
_BATCH_WORDS = BATCH + BATCH // 2  # int64 ranks, then uint32 bins

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _helper(function: _Function) -> _Function:
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    compiled: _Function = numba.njit(error_model="numpy", **options)(function)
    return compiled


def count(loader: int, table_at: int, start: int, stop: int, counts_at: int) -> None:
    """Count the items of each bucket. The loader gives bins, and the table their buckets."""
    batch_at = stack(_BATCH_WORDS)
    bins, table = pointer(batch_at + 8 * BATCH, np.uint32), pointer(table_at, np.uint16)
    counts = pointer(counts_at, np.int64)
    while start < stop:
        size = min(BATCH, stop - start)
        load_ranks(loader, start, size, batch_at)
        for i in range(size):
            counts[table[bins[i]]] += 1
        start += size


def scatter_ranks(
    loader: int, table_at: int, start: int, stop: int, cursors_at: int, width: int
) -> None:
    """Append each rank, in `width` bytes, at the address that its bucket's cursor holds."""
    batch_at = stack(_BATCH_WORDS)
    bins, table = pointer(batch_at + 8 * BATCH, np.uint32), pointer(table_at, np.uint16)
    ranks, cursors = pointer(batch_at, np.int64), pointer(cursors_at, np.int64)
    while start < stop:
        size = min(BATCH, stop - start)
        load_ranks(loader, start, size, batch_at)
        for i in range(size):
            rank, address = ranks[i], advance(cursors, table[bins[i]], width)
            prefetch_to_write(address + _CACHE_LINE)
            if width == 8:
                pointer(address, np.int64)[0] = rank
            elif width == 4:
                pointer(address, np.int32)[0] = rank
            elif width == 2:
                pointer(address, np.int16)[0] = rank
            else:
                pointer(address, np.int8)[0] = rank
        start += size


def scatter_words(
    loader: int,
    table_at: int,
    start: int,
    stop: int,
    cursors_at: int,
    packings_at: int,
    position_bits: int,
) -> None:
    """Append each item's word. A bucket's packing is its floor and the bits its ranks lose."""
    batch_at = stack(_BATCH_WORDS)
    bins, table = pointer(batch_at + 8 * BATCH, np.uint32), pointer(table_at, np.uint16)
    ranks, cursors = pointer(batch_at, np.int64), pointer(cursors_at, np.int64)
    packings = pointer(packings_at, np.int64)
    while start < stop:
        size = min(BATCH, stop - start)
        load_ranks(loader, start, size, batch_at)
        for i in range(size):
            bucket = table[bins[i]]
            key = distance(packings[2 * bucket], ranks[i], packings[2 * bucket + 1])
            address = advance(cursors, bucket, 8)
            prefetch_to_write(address + _CACHE_LINE)
            pointer(address, np.int64)[0] = key << position_bits | (start + i)
        start += size


@_helper
def _extremes(words_at: int, size: int) -> tuple[int, int]:
    words = pointer(words_at, np.int64)
    low = high = words[0]
    for i in range(size):
        word = words[i]
        low = word if word < low else low
        high = word if word > high else high
    return low, high


@_helper
def _reload(loader: int, words_at: int, size: int, position_bits: int, spare_at: int) -> bool:
    """Give words the top bits in which their ranks differ.

    Returns whether lower bits were lost.
    """
    words, ranks = pointer(words_at, np.int64), pointer(spare_at, np.int64)
    mask = (1 << position_bits) - 1
    load_ranks(loader, words_at, size, spare_at)
    low, high = _extremes(spare_at, size)
    lost = max(0, bit_length(distance(low, high, 0)) + position_bits - 63)
    for i in range(size):
        words[i] = distance(low, ranks[i], lost) << position_bits | words[i] & mask
    return lost > 0


@_helper
def _sort_top_bits(words_at: int, size: int, position_bits: int, spare_at: int) -> int:
    """Sort words stably by `word >> shift` and give the shift. A floor may be taken off them."""
    words, spare = pointer(words_at, np.int64), pointer(spare_at, np.int64)
    if size <= INSERTION_UP_TO:
        for i in range(1, size):
            word = words[i]
            while i and words[i - 1] > word:
                words[i] = words[i - 1]
                i -= 1
            words[i] = word
        return position_bits

    low, high = _extremes(words_at, size)
    spread = (high >> position_bits) - (low >> position_bits)
    if spread == 0:
        return position_bits

    # Two digits, each with about as many values as there are words, leave few ties.
    floor, bits = low >> position_bits << position_bits, bit_length(spread)
    digit_bits = min(_DIGIT_BITS, bit_length(size) - 1, (bits + 1) >> 1)
    shift = position_bits + max(0, bits - 2 * digit_bits)
    digits, mask = 1 << digit_bits, (1 << digit_bits) - 1

    counts_at = stack(_COUNTS)
    counts = pointer(counts_at, np.int64)
    for digit in range(2 * digits):
        counts[digit] = 0
    for i in range(size):
        key = words[i] - floor >> shift
        counts[key & mask] += 1
        counts[digits + (key >> digit_bits)] += 1

    for at in (shift, shift + digit_bits):
        total = 0
        for digit in range(digits):
            counts[digit], total = total, total + counts[digit]
        # Loading four words before storing any keeps the core from guessing at their overlap.
        i = 0
        while i + 4 <= size:
            a, b = words[i] - floor, words[i + 1] - floor
            c, d = words[i + 2] - floor, words[i + 3] - floor
            p, q = advance(counts, a >> at & mask, 1), advance(counts, b >> at & mask, 1)
            r, s = advance(counts, c >> at & mask, 1), advance(counts, d >> at & mask, 1)
            spare[p], spare[q], spare[r], spare[s] = a, b, c, d
            i += 4
        while i < size:
            a = words[i] - floor
            spare[advance(counts, a >> at & mask, 1)] = a
            i += 1
        words, spare, floor, counts = spare, words, 0, pointer(counts_at + 8 * digits, np.int64)
    return shift


def order(loader: int, buckets_at: int, number: int, position_bits: int, spare_at: int) -> None:
    """Replace the words of some buckets by their positions in sorted order.

    A bucket is its address, its size and whether its ranks lost bits. The spare words are as many
    as the largest has.
    """
    buckets = pointer(buckets_at, np.int64)
    # The ranges that are sorted but for ties, each inside the one before.
    stops, shifts = pointer(stack(_DEEPEST), np.int64), pointer(stack(_DEEPEST), np.int64)
    lossy = pointer(stack(_DEEPEST), np.int64)
    for bucket in range(number):
        words_at, size = buckets[3 * bucket], buckets[3 * bucket + 1]
        words = pointer(words_at, np.int64)
        stops[0], shifts[0], lossy[0] = size, 63, buckets[3 * bucket + 2]
        start = depth = 0
        while depth >= 0:
            # Find the next run of ties in the innermost range.
            limit, shift, lost = stops[depth], shifts[depth], lossy[depth] != 0
            stop = start + 1
            while stop < limit and (words[stop - 1] ^ words[stop]) >> shift:
                stop += 1
            if stop >= limit:
                start, depth = limit, depth - 1
                continue
            start = stop - 1
            if depth == 0:
                stop = limit
            while stop < limit and not (words[start] ^ words[stop]) >> shift:
                stop += 1

            # Sort it by the next bits, and go inside it if there are more.
            run_at = words_at + 8 * start
            if shift == position_bits:
                lost = _reload(loader, run_at, stop - start, position_bits, spare_at)
            shift = _sort_top_bits(run_at, stop - start, position_bits, spare_at)
            if lost or shift > position_bits:
                depth += 1
                stops[depth], shifts[depth], lossy[depth] = stop, shift, lost
            else:
                start = stop
        for i in range(size):
            words[i] &= (1 << position_bits) - 1
