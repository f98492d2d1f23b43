"""The loop of all searches: a batch of needles advances in lockstep, so cache misses overlap."""

from collections.abc import Callable

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import WORD, Item, Word
from upsweep.backends.cpu.codegen.prefetch import bind_prefetching
from upsweep.ir.code import Code
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Form

BATCH = 64


class Searcher(BlockEmitter):
    """The common operands, and a batch of needles with their counts so far."""

    def __init__(self, haystack: Form, needles: Form, before: Code, out: Form) -> None:
        super().__init__(tuning.COSTLY_BLOCK)
        self.extent = self.next_slot()
        self.read, self.prefetch_items = bind_prefetching(self, haystack)
        self._read_needle = self.bind_reader(needles)
        self.is_before = self.bind_function(before)
        self._write = self.bind_writer(out)
        self.needles = self.array(needles.fields, BATCH)
        self.counts = self.array((INT64,), BATCH)

    def count_past(self, item: Item, number: Word) -> None:
        """Add one to the count of each of that many needles that comes after the item."""
        with self.independent_loop(0, number) as i:
            (passed,) = self.is_before([*item, *self.needles[i]])
            self.counts[i] = [(self.word(*self.counts[i]) + self.unsigned(passed)).value]

    def in_batches(self, search_batch: Callable[[Word, Word], None]) -> Kernel:
        """`search_batch(first, number)` emits the search for that many needles."""
        with self.blocks() as block, self.loop(block.start, block.stop, BATCH) as first:
            number = (block.stop - first).at_most(BATCH)
            with self.loop(0, number) as i:
                self.needles[i], self.counts[i] = self._read_needle(first + i), [WORD(0)]
            search_batch(first, number)
            with self.loop(0, number) as i:
                self._write(first + i, self.counts[i])
        return self.compile()
