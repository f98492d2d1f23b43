"""Sorts buckets of words: a round over each, then the same again inside each run of ties.

A rank too wide for its word loses its low bits, and the items that then tie have theirs loaded
again. Keys are seen only as ranks, and through a callback, so only widths specialise the kernel.
Each level of the recursion decides at least one bit of the rank, even if keys change meanwhile.
"""

from collections.abc import Callable
from functools import cache

from llvmlite import ir

from upsweep.backends.cpu.codegen.emitter import WORD, Emitter, Word
from upsweep.backends.cpu.codegen.integers import Integers
from upsweep.backends.cpu.runtime import compiler
from upsweep.backends.cpu.sort.radix import COUNTS, Round, bit_length, distance, extremes
from upsweep.ir.dtypes import INT64, DType, narrow_unsigned

Order = Callable[[int, int, int, int, int], int]
"""Takes a callback, the address of some buckets, their number, the position bits and spare words.

A bucket is five int64: its address, its size, how many bits its ranks lost, and two bounds of its
words, or zeros. The spare words are as many as the largest has. Of words with positions only the
positions are kept, and the callback loads ranks. Otherwise it is null, or maps ranks back to keys.
"""

ALL_LOST = 64

_BUCKET_WORDS = 5
_SORT_RUN = "sort_run"


def order_kernel(dtype: DType, length: int) -> Order:
    """For the buckets of a sort of this length."""
    return compiler.callable_at(order_address(dtype, length), 5)


def order_address(dtype: DType, length: int) -> int:
    """The same, for another kernel to call."""
    return _kernel(dtype, narrow_unsigned(length))


def emit_order(
    emitter: Emitter, order: Word, callback: Word, position_bits: Word, spare: Word, *facts: Word
) -> None:
    """Emit a call of an `Order` on one bucket, given its first three facts."""
    bucket = emitter.array((INT64,), _BUCKET_WORDS)
    for place, fact in enumerate([*(fact.value for fact in facts), WORD(0), WORD(0)]):
        bucket[place] = [fact]
    emitter.call_at(
        order, callback, emitter.address_of(bucket), emitter.word(1), position_bits, spare
    )


def bits_of_positions(length: int) -> int:
    return ((length - 1) | 1).bit_length()


@cache
def _kernel(dtype: DType, count_type: DType) -> int:
    emitter = Emitter(parameters=5)
    _emit_sort_run(emitter.helper(_SORT_RUN, parameters=4 + _BUCKET_WORDS), dtype, count_type)
    callback, buckets_at, number, position_bits, spare_at = emitter.arguments
    counts = emitter.array((count_type,), COUNTS)
    shared = callback, position_bits, spare_at, emitter.address_of(counts)

    with emitter.loop(0, number) as index:
        bucket = Integers(emitter, INT64, buckets_at + index * (8 * _BUCKET_WORDS))
        words_at, size, *facts = (bucket[at] for at in range(_BUCKET_WORDS))
        _sort_run(emitter, *shared, words_at, size, *facts)
        with emitter.either(position_bits.equals(0)) as (alone, with_positions):
            with alone, emitter.when(callback >= 1):
                _call_back(emitter, callback, words_at, size, words_at)
            with with_positions, emitter.independent_loop(0, size) as place:
                words = Integers(emitter, dtype, words_at)
                words[place] = words[place] & (emitter.word(1) << position_bits) - 1
    emitter.returns(0)
    return compiler.from_module(emitter.module)


def _emit_sort_run(emitter: Emitter, dtype: DType, count_type: DType) -> None:
    *shared, words_at, size, lost, low, high = emitter.arguments
    callback, position_bits, spare_at, counts_at = shared
    words, spare = Integers(emitter, dtype, words_at), Integers(emitter, dtype, spare_at)
    counts = Integers(emitter, count_type, counts_at)
    shift = Round(emitter, words, size, position_bits, spare, counts).sort(low, high, lost)
    is_exhausted = shift.equals(position_bits)
    with emitter.when(emitter.builder.and_(is_exhausted, lost.equals(0))):
        emitter.returns(0)

    def tie(first: Word, second: Word) -> ir.Value:
        return (words[first] >> shift).equals(words[second] >> shift)

    def goes_on(first: Word, stop: Word) -> ir.Value:
        return emitter.builder.and_(stop < size, tie(first, stop.at_most(size - 1)))

    start, zero = emitter.counter(0), emitter.word(0)
    with emitter.loop_while(lambda: start.now < size - 1):
        first = start.now
        stop = emitter.counter(first + 1)
        with emitter.when(tie(first, first + 1)):
            with emitter.loop_while(lambda: goes_on(first, stop.now)):
                stop.become(stop.now + 1)
            run, length, still_lost = words.after(first), stop.now - first, emitter.counter(lost)
            if dtype == INT64:
                with emitter.when(is_exhausted):
                    _call_back(emitter, callback, run.address, length, spare_at)
                    now_lost = _repack(emitter, run, length, spare, position_bits)
                    still_lost.become(now_lost.at_most((lost + position_bits - 63).at_least(0)))
            _sort_run(emitter, *shared, run.address, length, still_lost.now, zero, zero)
        start.become(stop.now)
    emitter.returns(0)


def _repack(
    emitter: Emitter, words: Integers, size: Word, ranks: Integers, position_bits: Word
) -> Word:
    """Give words the top bits in which their ranks differ, and say how many lower ones are lost."""
    low, high = extremes(emitter, ranks, size)
    lost = (bit_length(distance(low, high)) + position_bits - 63).at_least(0)
    with emitter.independent_loop(0, size) as index:
        position = words[index] & (emitter.word(1) << position_bits) - 1
        words[index] = (distance(low, ranks[index], lost) << position_bits) + position
    return lost


def _sort_run(emitter: Emitter, *arguments: Word) -> None:
    emitter.call(_SORT_RUN, WORD, *(argument.value for argument in arguments))


def _call_back(emitter: Emitter, *arguments: Word) -> None:
    """See `callbacks.py`."""
    emitter.call_at(emitter.word(*emitter.memory((INT64,), arguments[0])[0]), *arguments)
