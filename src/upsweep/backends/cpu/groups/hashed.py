"""Totals by key in hash tables that fit the cache.

If there are few keys, each chunk of the input fills a table of its own, and one more table joins
their totals from left to right. Otherwise the items are first partitioned by a hash of their keys,
so that no key is in two tables. Only the distinct keys are sorted.
"""

import ctypes
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.emitter import WORD, Item, Value, Word
from upsweep.backends.cpu.codegen.integers import widened
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.tasks import TaskEmitter
from upsweep.backends.cpu.distribute import distribute
from upsweep.backends.cpu.groups.direct import chunks_for
from upsweep.backends.cpu.groups.keys import GOLDEN, SECRET, HashIndex
from upsweep.backends.cpu.groups.records import records
from upsweep.backends.cpu.runtime.memory import Array, address_of, int64_at, scratch, view_of
from upsweep.backends.cpu.sort.dispatch import sort
from upsweep.backends.cpu.strata import one_from_each
from upsweep.backends.cpu.transform import transform
from upsweep.backends.resources import host_scratch
from upsweep.expr.lambdas import fused
from upsweep.expr.values import Traced, cast
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import INT64, UINT8, UINT16, UINT64, narrow_unsigned
from upsweep.ir.forms import Constant, Form, Zipped
from upsweep.symbolic.primitives import effect, wait

MOST_KEYS = 2**16 - 2
"""In one table, whose slots have 16 bits, and must also number the first key that does not fit."""

_MOST_BITS = 17
_BATCH = 32
_TELLING_PAIRS = 10


def reduce_if_repeated(
    source: View, operator: Function, out: View, count: int, length: int
) -> bool:
    """Do the work of `reduce_groups` unless most keys are distinct, and say whether it is done."""
    most = length // tuning.ITEMS_FOR_EACH_KEY
    if length > tuning.ONE_TABLE_UP_TO:
        effect(_reduce_long, source, operator, out, count, most, length)
        return wait(int64_at, count) >= 0
    entries, _owner = scratch((most + 1) * records(source.form.fields).size, UINT8)
    _launch(source, operator, fused(np.multiply, POSITIONS, length), 1, 1, most, entries, count)
    if (found := wait(int64_at, count)) > 0:
        _write_in_order(source, entries, out, found)
    return found > 0


def _write_in_order(source: View, entries: int, out: View, count: int) -> None:
    layout = records(source.form.fields)
    sort(layout.columns(entries)[0], layout.view(entries), False, None, out, Length(count))


def _reduce_long(
    source: View, operator: Function, out: View, count: int, most: int, length: int
) -> None:
    """Each method is tried once at most, so a sample that misleads costs a bounded factor."""
    (low, high), entries = _distinct_keys(source, length), None
    if low <= min(most, tuning.FEW_KEYS):
        entries = _by_chunks(source, operator, high, length)
    if entries is None and tuning.FEW_KEYS < high <= most and not _only_counts(source.form):
        entries = _by_partitions(source, operator, high, length)
    ctypes.c_int64.from_address(count).value = -1 if entries is None else len(entries)
    if entries is not None:
        _write_in_order(source, address_of(entries), out, len(entries))


def _only_counts(source: Form) -> bool:
    """Keys with nothing beside them sort as fast as they partition."""
    return type(source) is Zipped and all(type(part) is Constant for part in source.parts[1:])


def _distinct_keys(source: View, length: int) -> tuple[int, int]:
    """A low and a high estimate, from how many keys a sample has once, twice and three times.

    Chao's is right if the keys are equally common, and else too low. At worst, after Good and
    Turing, all the items that are as rare as those seen once have keys of their own.
    """
    size = min(length, 4 * math.isqrt(length))
    stride, keys = length // size, np.empty(size, source.form.fields[0])
    transform(fused(lambda item: item[0], one_from_each(source, stride)), view_of(keys), size)
    keys.sort()
    ends = np.flatnonzero(keys[1:] != keys[:-1])
    once, twice, thrice = np.bincount(ends[1:] - ends[:-1], minlength=4)[1:4].tolist()
    seen, worst = len(ends) + 1, once * stride
    unseen = min(once * (once - 1) // (2 * twice + 2), worst)
    is_even = twice >= _TELLING_PAIRS and 3 * once * (thrice - 3) <= 4 * twice * twice
    return seen + unseen, seen + (unseen if is_even else worst)


def _by_chunks(source: View, operator: Function, expected: int, length: int) -> Array | None:
    chunks, most = chunks_for(length, min(expected, tuning.FEW_KEYS)), _room_for(expected)
    totals = _reduce_pieces(source, operator, np.arange(chunks + 1) * length // chunks, most)
    if totals is None or chunks == 1:
        return totals
    joined = records(source.form.fields).view(address_of(totals))
    return _reduce_pieces(joined, operator, np.array([0, len(totals)]), most)


def _by_partitions(source: View, operator: Function, expected: int, length: int) -> Array | None:
    wanted = max(expected // tuning.KEYS_IN_A_PARTITION, length // tuning.LONGEST_PARTITION)
    bits = max(wanted, tuning.FEWEST_PARTITIONS - 1).bit_length()
    layout = records(source.form.fields)
    items = host_scratch(length * layout.size, UINT8)
    moved, partitions = layout.view(address_of(items)), fused(_partition, source, SECRET, 64 - bits)
    bounds = np.empty(1 + (1 << bits), narrow_unsigned(length))
    distribute(partitions, 1 << bits, source, moved, address_of(bounds), length)
    return _reduce_pieces(moved, operator, bounds.astype(INT64), _room_for(expected >> bits))


def _partition(item: tuple[Traced, ...], multiplier: Traced, shift: Traced) -> object:
    """The hash of `HashIndex`, but with a multiplier that no table starts with."""
    product = cast(cast(item[0], INT64) * multiplier, UINT64)
    mixed = (product ^ product >> 32) * np.uint64(GOLDEN % 2**64)
    return cast(mixed >> cast(shift, UINT64), INT64)


def _room_for(expected: int) -> int:
    return min(3 * expected + tuning.BATCH, MOST_KEYS)


def _reduce_pieces(source: View, operator: Function, bounds: Array, most: int) -> Array | None:
    """Each piece's keys and totals, as rows of bytes. None if some piece has too many."""
    pieces, size = len(bounds) - 1, records(source.form.fields).size
    entries, counts = host_scratch(pieces * most * size, UINT8), np.empty(pieces, INT64)
    start, threads = address_of(entries), min(pieces, team.threads_for(int(bounds[-1])))
    _launch(source, operator, view_of(bounds), pieces, threads, most, start, address_of(counts))
    found, total = counts.tolist(), 0
    if min(found) < 0:
        return None
    for address, count in zip(itertools.count(start, most * size), found):
        ctypes.memmove(start + total * size, address, count * size)
        total += count
    return entries.reshape(-1, size)[:total]


def _launch(
    source: View,
    operator: Function,
    bounds: View,
    pieces: int,
    threads: int,
    most: int,
    entries: int,
    counts: int,
) -> None:
    kernel = _kernel(source.form, operator.code, bounds.form)
    slots = *source.slots, *operator.slots, *bounds.slots
    bits = min(most.bit_length() + 3, _MOST_BITS)
    indexes, _owner = scratch(threads << bits, UINT16)
    words = pieces, most, bits, SECRET, entries, indexes, threads, counts
    kernel(*slots, *words, threads=threads, zeros=threads)


@cache
def _kernel(source: Form, code: Code, bounds: Form) -> Launcher:
    """Each piece lists its keys and totals in its own `most` entries, or else counts -1."""
    emitter, layout = TaskEmitter(), records(source.fields)
    read, operator = emitter.bind_reader(source), emitter.bind_operator(code)
    read_bound = emitter.bind_reader(bounds)
    pieces, most, bits, secret, address, indexes, seats = (emitter.next_slot() for _ in range(7))
    counts, guesses = emitter.next_array((INT64,)), emitter.array((INT64,), _BATCH)

    def key_of(item: Item) -> Word:
        return widened(emitter, item[0], source.fields[0])

    with (
        emitter.pieces(emitter.word(*read_bound(pieces)), pieces) as piece,
        _own_seat(emitter, seats) as seat,
    ):
        slots = emitter.memory((UINT16,), indexes + (seat << bits + 1))
        entries = layout.cells(emitter, address + piece * most * layout.size)
        start, stop = (emitter.word(*read_bound(piece + step)) for step in (0, 1))
        index = HashIndex(emitter, slots, UINT16, bits, lambda number: key_of(entries[number]))
        count, end = emitter.counter(0), emitter.builder.append_basic_block()

        def update(number: Word, item: Item) -> None:
            key, *total = entries[number]
            entries[number] = [key, *operator(total, item[1:])]

        def insert(item: Item) -> None:
            number = add(key_of(item), count.now)
            with emitter.either(number < count.now) as (old, new):
                with old:
                    update(number, item)
                with new:
                    with emitter.when(number >= most):
                        count.become(-1)
                        emitter.builder.branch(end)
                    entries[number] = item
                    count.become(number + 1)

        with index.building(secret) as add:
            count.become(0)
            with emitter.loop(start, stop, _BATCH) as first:
                size = (stop - first).at_most(_BATCH)
                with emitter.unrolled_loop(0, size) as offset:
                    guess = index.guess(key_of(read(first + offset)))
                    guesses[offset] = [guess.value]
                    emitter.prefetch_item(entries, guess)
                with emitter.loop(0, size) as offset:
                    item, guess = read(first + offset), emitter.word(*guesses[offset])
                    with emitter.either(index.is_right(guess, key_of(item))) as (right, wrong):
                        with right:
                            update(guess, item)
                        with wrong:
                            insert(item)
        emitter.builder.branch(end)
        emitter.builder.position_at_end(end)
        counts[piece] = count.get()
    return Launcher(emitter)


@contextmanager
def _own_seat(emitter: TaskEmitter, seats: Word) -> Iterator[Word]:
    """A number that no other thread holds meanwhile. The frame ends with a zero for each thread."""
    builder, seat = emitter.builder, emitter.counter(0)

    def flag() -> Value:
        return emitter.frame.pointers(seat.now + emitter.words_taken)[0]

    def is_taken() -> Value:
        return emitter.word(builder.atomic_rmw("xchg", flag(), WORD(1), "acquire")).equals(1)

    with emitter.loop_while(is_taken):
        seat.become(emitter.word(builder.urem((seat.now + 1).value, seats.value)))
    yield seat.now
    builder.store_atomic(WORD(0), flag(), "release", 8)
