"""What every search kernel does: a batch of needles goes in step, so that cache misses overlap."""

from collections.abc import Callable
from itertools import tee

from upsweep.arrays.dtypes import INT64
from upsweep.cpu.blocks import BlockEmitter, Kernel
from upsweep.cpu.emitter import WORD, Emitter, Word
from upsweep.cpu.memory import LINE
from upsweep.cpu.views import Reader, Slots, bind_function, bind_reader, bind_writer
from upsweep.expr import forms
from upsweep.expr.code import Code
from upsweep.expr.forms import Form

BATCH = 64


class Searcher(BlockEmitter):
    """The common operands, and a batch of needles with their counts so far."""

    def __init__(self, haystack: Form, needles: Form, before: Code, out: Form) -> None:
        super().__init__()
        self.extent = next(self.slots)
        self.read, self.prefetch_items = bind_prefetching(self, haystack, self.slots)
        self._read_needle = bind_reader(self, needles, self.slots)
        self.is_before = bind_function(self, before, self.slots)
        self._write = bind_writer(self, out, self.slots)
        self.needles = self.array(needles.fields, BATCH)
        self.counts = self.array((INT64,), BATCH)

    def in_batches(self, settle: Callable[[Word, Word], None]) -> Kernel:
        """`settle(first, number)` emits the search for that many needles."""
        with self.blocks() as block, self.loop(block.start, block.stop, BATCH) as first:
            number = (block.stop - first).at_most(BATCH)
            with self.loop(0, number) as i:
                self.needles[i], self.counts[i] = self._read_needle(first + i), [WORD(0)]
            settle(first, number)
            with self.loop(0, number) as i:
                self._write(first + i, self.counts[i])
        return self.compile()


def bind_prefetching(
    emitter: Emitter, form: Form, slots: Slots
) -> tuple[Reader, Callable[[Word, int], None]]:
    """A reader, and what asks for the memory of so many items from a position."""
    own, again = tee(slots)
    read, arrays = bind_reader(emitter, form, own), _arrays_under(emitter, form, again)

    def prefetch(first: Word, items: int) -> None:
        for address, size in arrays:
            start = address + first * size
            for offset in (*range(0, items * size, LINE), items * size - 1):
                emitter.prefetch(start + offset)

    return read, prefetch


def _arrays_under(emitter: Emitter, form: Form, slots: Slots) -> list[tuple[Word, int]]:
    """The address and item size of each array that a view reads position for position."""
    match form:
        case forms.Dense(dtype):
            return [(next(slots), dtype.itemsize)]
        case forms.Zipped(parts):
            return [array for part in parts for array in _arrays_under(emitter, part, slots)]
        case forms.Mapped(code, source):
            bind_function(emitter, code, slots)
            return _arrays_under(emitter, source, slots)
    bind_reader(emitter, form, slots)
    return []
