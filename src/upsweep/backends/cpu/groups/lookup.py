"""Where each needle first occurs among some keys: one thread builds a table, and all read it.

The table is direct if the keys' range fits it, and else a hash table. The kernel that builds it
leaves that choice in its header, so the host need not wait to see.
"""

from collections.abc import Iterator
from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import Word, memory_type
from upsweep.backends.cpu.codegen.integers import widened
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.prefetch import bind_prefetching, bind_read_ahead
from upsweep.backends.cpu.codegen.views import ViewEmitter
from upsweep.backends.cpu.groups.keys import SECRET, HashIndex
from upsweep.backends.cpu.key_range import key_range
from upsweep.backends.cpu.runtime.memory import live, scratch
from upsweep.ir.access import Length, View
from upsweep.ir.dtypes import BOOL, INT64, UINT8, UINT16, UINT32, DType
from upsweep.ir.forms import Form

_LOW, _SPAN, _MULTIPLIER, _REACH, _HEADER = range(5)  # words; the span of a hash table is 0
_SPARSE_BITS = 20  # up to which a hash table is kept nearly empty, so that few needles probe
_CACHED_PLACES = 1 << 18  # beyond which a direct table must not be too empty
_AT_ONCE = 8
_AHEAD = 16


def lookup(keys: View, extent: Length, needles: View, out: View, length: Length) -> None:
    count, size = live(extent), live(length)
    fewest = (count - 1).bit_length() + 1
    bits = max(fewest, min(fewest + 3, _SPARSE_BITS))
    places = tuning.PLACES_FOR_EACH_KEY * (count + size) + tuning.FEW_PLACES
    widest = max(1 << bits, min(places, max(64 * count, _CACHED_PLACES), tuning.MOST_PLACES))
    slot = UINT16 if count < 1 << 16 else UINT32
    table, _owner = scratch(8 * _HEADER + (widest + 1) * slot.itemsize, UINT8)
    shared = *keys.slots, table, bits
    _building_kernel(keys.form, slot)(*shared, count, widest, SECRET)
    _reading_kernel(keys.form, slot, needles.form, out.form).launch(
        size, (*shared, *needles.slots, *out.slots)
    )


class _Table:
    """A direct table's slots are as a hash table's, and an empty one follows them."""

    def __init__(self, emitter: ViewEmitter, keys: Form, slot: DType) -> None:
        self._emitter, self.dtype = emitter, keys.fields[0]
        self.read, self.prefetch_keys = bind_prefetching(emitter, keys)
        address, self.bits = emitter.next_slot(), emitter.next_slot()
        self.header = emitter.memory((INT64,), address)
        self.slots = emitter.memory((slot,), address + 8 * _HEADER)
        self.index = HashIndex(emitter, self.slots, slot, self.bits, self.key_at)

    def key_at(self, position: Word) -> Word:
        return widened(self._emitter, self.read(position)[0], self.dtype)


@cache
def _building_kernel(keys: Form, slot: DType) -> Launcher:
    emitter = ViewEmitter(parameters=1)
    table, slot_type, zero = _Table(emitter, keys, slot), memory_type(slot), emitter.word(0)
    count, widest, secret = (emitter.next_slot() for _ in range(3))
    with emitter.when(count.equals(0)):
        table.header[_LOW], table.header[_SPAN] = [zero.value], [(zero + 1).value]
        table.slots[0] = table.slots[1] = [slot_type(0)]
        emitter.returns(0)

    low, high = key_range(emitter, table.read, table.dtype, zero, count)
    with emitter.either((high - low).is_below(widest)) as (narrow, wide):
        with narrow:
            table.header[_LOW], table.header[_SPAN] = [low.value], [(high - low + 1).value]
            with emitter.loop(0, high - low + 2) as place:
                table.slots[place] = [slot_type(0)]
            with emitter.loop(0, count) as back:  # so that the first of equal keys stays
                place = (table.key_at(count - 1 - back) - low).capped(high - low)
                table.slots[place] = [emitter.builder.trunc((count - back).value, slot_type)]
        with wide:
            with table.index.building(secret) as add, emitter.loop(0, count) as position:
                near, far = (
                    table.key_at((position + i * _AHEAD).at_most(count - 1)) for i in (1, 2)
                )
                table.index.prefetch(far)
                table.prefetch_keys(table.index.guess(near), 1)
                add(table.key_at(position), position)
            table.header[_SPAN] = [zero.value]
            table.header[_MULTIPLIER] = table.index.multiplier.get()
            table.header[_REACH] = table.index.reach.get()
    return Launcher(emitter)


@cache
def _reading_kernel(keys: Form, slot: DType, needles: Form, out: Form) -> Kernel:
    emitter = BlockEmitter(tuning.BLOCK // 2)
    builder, table = emitter.builder, _Table(emitter, keys, slot)
    read_ahead = bind_read_ahead(emitter, needles)
    read, write = emitter.bind_reader(needles), emitter.bind_writer(out)
    low, span = (emitter.word(*table.header[word]) for word in (_LOW, _SPAN))
    table.index.multiplier.set(table.header[_MULTIPLIER])
    table.index.reach.set(table.header[_REACH])
    found, still_open = (emitter.array((INT64,), tuning.BATCH) for _ in range(2))
    is_open = emitter.array((BOOL,), tuning.BATCH)

    def needle(position: Word) -> Word:
        return widened(emitter, read(position)[0], table.dtype)

    def read_directly(start: Word, stop: Word) -> None:
        for offsets in emitter.groups(stop - start, _AT_ONCE):
            read_ahead(start + offsets[0], _AT_ONCE)
            slots = [table.slots[(needle(start + offset) - low).capped(span)] for offset in offsets]
            for offset, number in zip(offsets, slots, strict=True):
                write(start + offset, [(emitter.unsigned(*number) - 1).value])

    def probe(start: Word, count: Word, step: Word | None) -> Word:
        """Try one slot for each needle that is open, and list those that still are."""

        def each_open() -> Iterator[Word]:
            with emitter.unrolled_loop(0, count) as rank:
                yield rank if step is None else emitter.word(*still_open[rank])

        for offset in each_open():
            guess = table.index.guess(needle(start + offset), step)
            found[offset] = [guess.value]
            table.prefetch_keys(guess, 1)
        for offset in each_open():
            guess = emitter.word(*found[offset])
            is_there = table.key_at(guess.at_least(0)).equals(needle(start + offset))
            is_open[offset] = [builder.and_(guess >= 0, builder.not_(is_there))]
        listed = emitter.counter(0)
        for offset in each_open():
            still_open[listed.now] = [offset.value]
            listed.become(listed.now + emitter.unsigned(*is_open[offset]))
        return listed.now

    def read_by_hashing(start: Word, size: Word) -> None:
        """Needles advance in lockstep, with no branch, so that their cache misses overlap."""
        with emitter.when(table.bits >= _SPARSE_BITS), emitter.loop(0, size) as offset:
            table.index.prefetch(needle(start + offset))
        count, step = emitter.counter(probe(start, size, None)), emitter.counter(1)
        with emitter.loop_while(
            lambda: builder.and_(count.now >= 1, step.now < table.index.reach.now)
        ):
            count.become(probe(start, count.now, step.now))
            step.become(step.now + 1)
        with emitter.loop(0, count.now) as rank:
            found[emitter.word(*still_open[rank])] = [emitter.word(-1).value]
        with emitter.loop(0, size) as offset:
            write(start + offset, found[offset])

    with emitter.blocks() as block, emitter.either(span.equals(0)) as (wide, narrow):
        with wide, emitter.loop(block.start, block.stop, tuning.BATCH) as start:
            read_by_hashing(start, (block.stop - start).at_most(tuning.BATCH))
        with narrow:
            read_directly(block.start, block.stop)
    return emitter.compile()
