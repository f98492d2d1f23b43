"""A hash table of the numbers of integer keys, in a kernel."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.emitter import WORD, Cells, Emitter, Value, Word, memory_type
from upsweep.ir.dtypes import BOOL, DType

GOLDEN = 0x9E3779B97F4A7C15 - 2**64
"""The first multiplier of every hash table: 2^64 over the golden ratio, after Knuth."""

SECRET = int.from_bytes(os.urandom(8), signed=True) | 1
"""Each further multiplier is the last times this. No result depends on it."""


class HashIndex:
    """Linear probing in 2^bits slots, which hold the numbers of keys that are kept elsewhere.

    A slot holds a number plus one, or zero. If a key would lie too far from its home slot, the work
    starts again with a multiplier that no input can know. So colliding keys cost a bounded factor.
    """

    def __init__(
        self,
        emitter: Emitter,
        slots: Cells,
        dtype: DType,
        bits: Word,
        key_of: Callable[[Word], Word],
    ) -> None:
        self._emitter, self._slots, self._type = emitter, slots, memory_type(dtype)
        self._key_of = key_of
        self._size, self._shift = emitter.word(1) << bits, emitter.word(64) - bits
        self.multiplier = emitter.counter(GOLDEN)
        self.reach = emitter.counter(tuning.MOST_PROBES)

    def guess(self, key: Word, step: Word | None = None) -> Word:
        """What the key's home slot holds, or one so many steps on: a number, or -1."""
        home = self.home(key)
        return self._number_in(home if step is None else home + step & self._size - 1)

    def prefetch(self, key: Word) -> None:
        self._emitter.prefetch_item(self._slots, self.home(key))

    def is_right(self, number: Word, key: Word) -> Value:
        """Whether a number, or -1, is the key's."""
        is_equal = self._emitter.variable((BOOL,))
        with self._emitter.when(number >= 0):
            is_equal.set([self._key_of(number).equals(key)])
        return is_equal.get()[0]

    @contextmanager
    def building(self, secret: Word) -> Iterator[Callable[[Word, Word], Word]]:
        """Empties the table. The body may run more than once, and must set up its own state.

        It gets `add(key, number)`, which gives the key's old number, or else stores this one.
        """
        emitter, builder = self._emitter, self._emitter.builder
        attempt = builder.append_basic_block()
        builder.branch(attempt)
        builder.position_at_end(attempt)
        with emitter.loop(0, self._size) as slot:
            self._slots[slot] = [self._type(0)]

        def add(key: Word, number: Word) -> Word:
            slot, is_in_reach = self._probe(key)
            with emitter.when(builder.not_(is_in_reach)):
                self.multiplier.become(self.multiplier.now * secret)
                self.reach.become(self.reach.now * 2)
                builder.branch(attempt)
            with emitter.when(self._number_in(slot) < 0):
                self._slots[slot] = [builder.trunc((number + 1).value, self._type)]
            return self._number_in(slot)

        yield add

    def home(self, key: Word) -> Word:
        """Multiply-shift, twice: once alone leaves evenly spaced keys in clusters."""
        builder, product = self._emitter.builder, (key * self.multiplier.now).value
        mixed = builder.mul(builder.xor(product, builder.lshr(product, WORD(32))), WORD(GOLDEN))
        return self._emitter.word(builder.lshr(mixed, self._shift.value))

    def _number_in(self, slot: Word) -> Word:
        return self._emitter.unsigned(*self._slots[slot]) - 1

    def _probe(self, key: Word) -> tuple[Word, Value]:
        """The first slot that is empty or the key's, and whether there is one within reach."""
        emitter, builder = self._emitter, self._emitter.builder
        home, steps = self.home(key), emitter.counter(0)

        def slot() -> Word:
            return home + steps.now & self._size - 1

        def goes_on() -> Value:
            number = self._number_in(slot())
            is_other = builder.and_(number >= 0, builder.not_(self.is_right(number, key)))
            return builder.and_(is_other, steps.now < self.reach.now)

        with emitter.loop_while(goes_on):
            steps.become(steps.now + 1)
        return slot(), steps.now < self.reach.now
