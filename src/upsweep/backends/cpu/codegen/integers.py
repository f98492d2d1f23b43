"""Counters and other integers in memory."""

from upsweep.backends.cpu.codegen.emitter import WORD, Emitter, Value, Word, memory_type, raw
from upsweep.ir.dtypes import DType


def widened(emitter: Emitter, value: Value, dtype: DType) -> Word:
    extend = emitter.builder.sext if dtype.kind == "i" else emitter.builder.zext
    return emitter.word(extend(value, WORD))


class Integers:
    """An array of any integer type, read and written as words."""

    def __init__(self, emitter: Emitter, dtype: DType, address: Word) -> None:
        self._emitter, self._dtype, self.address = emitter, dtype, address
        self._cells = emitter.memory((dtype,), address)

    def __getitem__(self, index: Word | int) -> Word:
        return widened(self._emitter, self._cells[index][0], self._dtype)

    def __setitem__(self, index: Word | int, word: Word | int) -> None:
        self._cells[index] = [self._emitter.builder.trunc(raw(word), memory_type(self._dtype))]

    def after(self, index: Word) -> "Integers":
        return Integers(self._emitter, self._dtype, self.address + index * self._dtype.itemsize)

    def advance(self, index: Word) -> Word:
        """Add one, and give what it was."""
        old = self[index]
        self[index] = old + 1
        return old
