"""Sorting a bucket, in Numba. The loops see keys as ranks, so only a width specialises them.

Every parameter is a 64-bit integer, and arrays are passed by address.

A stable sort works on words: a rank, less some floor, above the item's position. A rank too wide
for the room loses its low bits, and the items that then tie have theirs loaded again. A bare
rank is a word without a position.

Loops that count or scatter load four items before they store any. The core then has less to
guess about which loads depend on which stores, and runs a quarter faster.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from upsweep.cpu.intrinsics import (
    advance,
    bit_length,
    call_back,
    distance,
    pointer,
    prefetch,
    stack,
)
from upsweep.cpu.tuning import INSERTION_UP_TO

_DIGIT_BITS = 11  # or one more, where that leaves no ties to look for
_COUNTS = 2 << _DIGIT_BITS + 1
_COPIES_TO_FILL = 8  # bare ranks this common are written from their counts, not moved
_DEEPEST = 64  # each level of ties settles at least one bit of the rank
_PROBES = 16  # words that show whether a bucket's bounds are tight
_AHEAD = 256  # words: a bucket's first reading comes from memory

_Scalar = type[np.signedinteger[Any]]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _helper(function: _Function) -> _Function:
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    compiled: _Function = numba.njit(error_model="numpy", **options)(function)
    return compiled


@_helper
def _extremes(words: Any, size: int) -> tuple[int, int]:
    low = high = words[0]
    for i in range(size):
        word = words[i]
        low = word if word < low else low
        high = word if word > high else high
    return low, high


@_helper
def _are_tight(words: Any, size: int, low: int, high: int) -> bool:
    """Whether two of a few words are a fair part of the way from one bound to the other apart."""
    for probe in range(1, _PROBES):
        first, other = words[0], words[size * probe // _PROBES]
        if distance(min(first, other), max(first, other), 1) > distance(low, high, 3):
            return True
    return False


@_helper
def _reload(loader: int, words_at: int, size: int, position_bits: int, spare_at: int) -> bool:
    """Give words the top bits in which their ranks differ, and say whether lower ones are lost."""
    words, ranks = pointer(words_at, np.int64), pointer(spare_at, np.int64)
    call_back(loader, words_at, size, spare_at)
    low, high = _extremes(ranks, size)
    lost = max(0, bit_length(distance(low, high, 0)) + position_bits - 63)
    mask = (1 << position_bits) - 1
    for i in range(size):
        words[i] = distance(low, ranks[i], lost) << position_bits | words[i] & mask
    return lost > 0


@_helper
def _sort_top_bits(
    words: Any, size: int, position_bits: int, spare: Any, low: int, high: int
) -> int:
    """Sort words stably by `word >> shift`, and give the shift.

    Unless they are equal, `low` and `high` bound the words, which may save a look at them all.
    """
    if size <= INSERTION_UP_TO:
        for i in range(1, size):
            word = words[i]
            while i and words[i - 1] > word:
                words[i] = words[i - 1]
                i -= 1
            words[i] = word
        return position_bits

    if low == high or not _are_tight(words, size, low, high):
        low, high = _extremes(words, size)
    bits = bit_length(distance(low >> position_bits, high >> position_bits, 0))
    if bits == 0:
        return position_bits

    # Two digits, each with about as many values as there are words, leave few ties.
    widest = _DIGIT_BITS + 1 if bits <= 2 * _DIGIT_BITS + 2 else _DIGIT_BITS
    digit_bits = min(widest, bit_length(size) - 1)
    passes = 1 if bits <= digit_bits else 2
    digit_bits = min(digit_bits, bits if passes == 1 else bits + 1 >> 1)
    digits, mask = 1 << digit_bits, (1 << digit_bits) - 1
    shift = position_bits + max(0, bits - 2 * digit_bits)
    shift += (high >> shift) - (low >> shift) >> 2 * digit_bits  # rounding may add a value
    floor = low >> shift << shift

    counts_at = stack(_COUNTS)
    counts, high_counts = pointer(counts_at, np.int64), pointer(counts_at + 8 * digits, np.int64)
    for digit in range(2 * digits):
        counts[digit] = 0
    i = 0
    while i + 4 <= size:
        prefetch(words, i + _AHEAD)
        a, b = distance(floor, words[i], shift), distance(floor, words[i + 1], shift)
        c, d = distance(floor, words[i + 2], shift), distance(floor, words[i + 3], shift)
        for key in a, b, c, d:
            advance(counts, key & mask)
            if passes == 2:
                advance(high_counts, key >> digit_bits)
        i += 4
    while i < size:
        key = distance(floor, words[i], shift)
        advance(counts, key & mask)
        advance(high_counts, key >> digit_bits)
        i += 1

    if passes == 1 and position_bits == 0 and size >= _COPIES_TO_FILL * digits:
        start = 0
        for digit in range(digits):
            for i in range(start, start + counts[digit]):
                words[i] = floor + digit
            start += counts[digit]
        return shift

    for turn in range(passes):
        at, total = shift + turn * digit_bits, 0
        for digit in range(digits):
            counts[digit], total = total, total + counts[digit]
        i = 0
        while i + 4 <= size:
            a, b, c, d = words[i], words[i + 1], words[i + 2], words[i + 3]
            p = advance(counts, distance(floor, a, at) & mask)
            q = advance(counts, distance(floor, b, at) & mask)
            r = advance(counts, distance(floor, c, at) & mask)
            s = advance(counts, distance(floor, d, at) & mask)
            spare[p], spare[q], spare[r], spare[s] = a, b, c, d
            i += 4
        while i < size:
            spare[advance(counts, distance(floor, words[i], at) & mask)] = words[i]
            i += 1
        words, spare, counts = spare, words, high_counts
    if passes == 1:
        for i in range(size):
            spare[i] = words[i]
    return shift


def _ordering(scalar: _Scalar) -> Callable[..., None]:
    width = np.dtype(scalar).itemsize
    may_lose_bits = width == 8

    def order(
        callback: int, buckets_at: int, number: int, position_bits: int, spare_at: int
    ) -> None:
        """Sort the words of some buckets. If they have positions, keep only those.

        With positions the callback loads ranks. Without, it is null or turns ranks into keys.

        A bucket is its address, its size, whether its ranks lost bits, and two bounds of its words
        or zeros. The spare words are as many as the largest has.
        """
        spare = pointer(spare_at, scalar)
        # The ranges that are sorted but for ties, each inside the one before.
        stops, shifts = pointer(stack(_DEEPEST), np.int64), pointer(stack(_DEEPEST), np.int64)
        lossy = pointer(stack(_DEEPEST), np.int64)
        for index in range(number):
            bucket = pointer(buckets_at + 40 * index, np.int64)
            words_at, size, low, high = bucket[0], bucket[1], bucket[3], bucket[4]
            words, lost = pointer(words_at, scalar), bucket[2] != 0
            start, stop, shift, depth = 0, size, 64, 0
            while start < size:
                # Sort a run of ties by its next bits, and go inside it if there are more.
                run_at = words_at + width * start
                if may_lose_bits and shift == position_bits:
                    lost = _reload(callback, run_at, stop - start, position_bits, spare_at)
                run = pointer(run_at, scalar)
                shift = _sort_top_bits(run, stop - start, position_bits, spare, low, high)
                low = high
                if lost or shift > position_bits:
                    stops[depth], shifts[depth], lossy[depth] = stop, shift, lost
                    depth += 1
                else:
                    start = stop

                # Find the next run, leaving each range that has no more.
                while depth:
                    limit, shift, lost = stops[depth - 1], shifts[depth - 1], lossy[depth - 1] != 0
                    stop = start + 1
                    while stop < limit and (words[stop - 1] ^ words[stop]) >> shift:
                        stop += 1
                    if stop < limit:
                        start = stop - 1
                        while stop < limit and not (words[start] ^ words[stop]) >> shift:
                            stop += 1
                        break
                    start, depth = limit, depth - 1
            if position_bits:
                for i in range(size):
                    words[i] &= (1 << position_bits) - 1
            elif callback:
                call_back(callback, words_at, size, words_at)

    return order


order_64, order_32 = _ordering(np.int64), _ordering(np.int32)
