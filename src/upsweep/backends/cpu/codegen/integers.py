"""Counters and other integers in memory."""

from upsweep.backends.cpu.codegen.emitter import WORD, Emitter, Word, memory_type, raw
from upsweep.ir.dtypes import DType


class Integers:
    """An array of any integer type, read and written as words."""

    def __init__(self, emitter: Emitter, dtype: DType, address: Word) -> None:
        self._emitter, self._dtype, self.address = emitter, dtype, address
        self._cells = emitter.memory((dtype,), address)

    def __getitem__(self, index: Word | int) -> Word:
        builder = self._emitter.builder
        widen = builder.sext if self._dtype.kind == "i" else builder.zext
        return self._emitter.word(widen(*self._cells[index], WORD))

    def __setitem__(self, index: Word | int, word: Word | int) -> None:
        self._cells[index] = [self._emitter.builder.trunc(raw(word), memory_type(self._dtype))]

    def after(self, index: Word) -> "Integers":
        return Integers(self._emitter, self._dtype, self.address + index * self._dtype.itemsize)

    def advance(self, index: Word) -> Word:
        """Add one, and give what it was."""
        old = self[index]
        self[index] = old + 1
        return old
