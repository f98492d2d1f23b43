"""Count the items of each bucket in each chunk of the input, then scatter them, stably.

A batch of ranks is first turned into bins and words, in vectors.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.emitter import BYTE, WORD, Value, Word, memory_type
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.tasks import TaskEmitter
from upsweep.backends.cpu.runtime.memory import LINE, Array, address_of
from upsweep.backends.cpu.sort.buckets import Bins, Packing, Splitter
from upsweep.ir.access import View
from upsweep.ir.dtypes import INT64, UINT8, UINT16, UINT32
from upsweep.ir.forms import Form

_CHUNKS_PER_THREAD = 4
_GAP = 16  # words after a chunk's row, so that no cache line is shared between threads
_AT_ONCE = 8


class Partition:
    """Counts at once, and can then fill `out` bucket by bucket.

    `as_guessed` says whether every rank was the one in `guesses` for its bucket.
    """

    def __init__(
        self, ranks: View, splitter: Splitter, out: Array, guesses: Array | None = None
    ) -> None:
        self._form, self._out, self._threads = ranks.form, out, team.threads_for(len(out))
        self._table = splitter.table  # held for as long as its address is in the slots
        self._slots = (address_of(self._table), *splitter.bins, *ranks.slots)
        chunks = 1 if self._threads == 1 else self._threads * _CHUNKS_PER_THREAD
        buckets = len(splitter.floors)
        chunks = max(chunks, len(out) // tuning.UNINTERRUPTED_UP_TO)
        self._rows = np.zeros((chunks, buckets + _GAP), INT64)
        guessing = () if guesses is None else (address_of(guesses), buckets)
        slots = (address_of(out), out.itemsize, *guessing)
        self._for_each_chunk(_counting(ranks.form, bool(guessing)), slots)
        self._counts, misses = self._rows[:, :buckets], self._rows[:, buckets]
        self.as_guessed = bool(guessing) and not misses.any()
        self.offsets = np.append(0, self._counts.sum(axis=0).cumsum())

    def scatter(self, packing: Packing | None = None) -> bool:
        """Write the ranks, or their words. False if they no longer fit the counts."""
        address, size = address_of(self._out), self._out.itemsize
        ends = address + (self.offsets[:-1] + self._counts.cumsum(axis=0)) * size
        self._counts[:] = ends - self._counts * size
        last = address + self._out.nbytes - size
        self._for_each_chunk(_scattering(self._form, bool(packing)), (last, *(packing or ())))
        return np.array_equal(self._counts, ends)

    def _for_each_chunk(self, kernel: Launcher, more_slots: tuple[int, ...]) -> None:
        chunks = len(self._out), len(self._rows), address_of(self._rows), self._rows.strides[0]
        kernel(*chunks, *self._slots, *more_slots, threads=self._threads)


class _ChunkEmitter(TaskEmitter):
    """What both kernels have. `row` holds a word for each bucket."""

    def __init__(self, ranks: Form) -> None:
        super().__init__()
        self._length, self._chunks, self._rows, self._row_bytes = (
            self.next_slot() for _ in range(4)
        )
        self.rank_type = memory_type(ranks.fields[0])
        self._table = self.next_array((UINT16,))
        self._low, self._high, self._shift = (self.next_rank() for _ in Bins._fields)
        self._read = self.bind_reader(ranks)
        self._bins = self.array((UINT32,), tuning.BATCH)

    def next_rank(self) -> Value:
        return self.builder.trunc(self.next_slot().value, self.rank_type)

    def build(
        self,
        stage: Callable[[Word, Word, Value], None],
        consume: Callable[[list[Word], list[Word]], None],
        begin: Callable[[Word], None] | None = None,
    ) -> Launcher:
        """Emit the steps of a batch.

        They are `begin(position)`, `stage(index, position, rank)` and `consume(indices, buckets)`.
        """
        at_a_time = self.word(tuning.UNINTERRUPTED_UP_TO) * self._chunks // self._length
        with self.tasks(self._chunks, at_a_time.at_least(1)) as chunk:
            start, stop = (self._length * (chunk + end) // self._chunks for end in (0, 1))
            self.row = self.memory((INT64,), self._rows + chunk * self._row_bytes)
            with self.loop(start, stop, tuning.BATCH) as first:
                size = (stop - first).at_most(tuning.BATCH)
                if begin:
                    begin(first)
                with self.independent_loop(0, size) as index:
                    (rank,) = self._read(first + index)
                    self._bins[index] = [self._bin_of(rank)]
                    stage(index, first + index, rank)
                for indices in self.groups(size, _AT_ONCE):
                    bins = [self.unsigned(*self._bins[index]) for index in indices]
                    consume(indices, [self.unsigned(*self._table[bin_]) for bin_ in bins])
        return Launcher(self)

    def advance(self, bucket: Word, step: int) -> Word:
        """Add to a bucket's word, and give what it was."""
        old = self.word(*self.row[bucket])
        self.row[bucket] = [(old + step).value]
        return old

    def _bin_of(self, rank: Value) -> Value:
        builder, bin_type = self.builder, memory_type(UINT32)
        resize = builder.trunc if self.rank_type.width > 32 else builder.zext

        def steps_to(rank: Value) -> Value:
            return resize(builder.lshr(builder.sub(rank, self._low), self._shift), bin_type)

        inside = builder.add(steps_to(rank), bin_type(1))
        above = builder.add(steps_to(self._high), bin_type(2))
        not_below = builder.select(builder.icmp_signed(">", rank, self._high), above, inside)
        return builder.select(builder.icmp_signed("<", rank, self._low), bin_type(0), not_below)


@cache
def _counting(ranks: Form, guessing: bool) -> Launcher:
    """If `guessing` each bucket's only rank, a wrong guess sets the word after the counts."""
    emitter = _ChunkEmitter(ranks)
    builder, out, itemsize = emitter.builder, emitter.next_slot(), emitter.next_slot()
    if guessing:
        guesses, last = emitter.next_array((INT64,)), emitter.next_slot()
        staged = emitter.array((INT64,), tuning.BATCH)

    def stage(index: Word, position: Word, rank: Value) -> None:
        if guessing:
            staged[index] = [builder.sext(rank, WORD)]

    def consume(indices: list[Word], buckets: list[Word]) -> None:
        if guessing:
            (misses,) = emitter.row[last]
            for index, bucket in zip(indices, buckets, strict=True):
                misses = builder.or_(misses, builder.xor(*staged[index], *guesses[bucket]))
            emitter.row[last] = [misses]
        for bucket in buckets:
            emitter.advance(bucket, 1)

    def touch_page(position: Word) -> None:
        # Or, when they scatter, all threads would fault on each new page, and each clear one.
        emitter.memory((UINT8,), out + position * itemsize)[0] = [BYTE(0)]

    return emitter.build(stage, consume, touch_page)


@cache
def _scattering(ranks: Form, packed: bool) -> Launcher:
    """It appends each item at the address that its bucket's word holds, but never past the last."""
    emitter = _ChunkEmitter(ranks)
    builder, (dtype,) = emitter.builder, (INT64,) if packed else ranks.fields
    staged, last = emitter.array((dtype,), tuning.BATCH), emitter.next_slot()
    if packed:
        floor, ceiling, lost = emitter.next_rank(), emitter.next_rank(), emitter.next_rank()
        position_bits = emitter.next_slot().value

    def word_of(rank: Value, position: Word) -> Value:
        for relation, limit in ("<", floor), (">", ceiling):
            rank = builder.select(builder.icmp_signed(relation, rank, limit), limit, rank)
        key = builder.zext(builder.lshr(builder.sub(rank, floor), lost), WORD)
        return builder.or_(builder.shl(key, position_bits), position.value)

    def stage(index: Word, position: Word, rank: Value) -> None:
        staged[index] = [word_of(rank, position) if packed else rank]

    def consume(indices: list[Word], buckets: list[Word]) -> None:
        items = [staged[index] for index in indices]
        addresses = [emitter.advance(bucket, dtype.itemsize) for bucket in buckets]
        for address, item in zip(addresses, items, strict=True):
            emitter.prefetch(address + LINE, to_write=True)  # the hardware follows few streams
            emitter.memory((dtype,), address.at_most(last))[0] = item

    return emitter.build(stage, consume)
