"""Reduce: a total for each block, then a tree over the blocks.

The tree's shape depends on the length alone, and floats meet no serial chain longer than
BLOCK / LANES, so the result is repeatable and accurate. Float sums go to sums.py.
"""

from contextlib import AbstractContextManager
from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.blocks import Block, BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import BIT, Cells, Item, Value, Word, memory_type
from upsweep.backends.cpu.codegen.prefetch import bind_read_ahead
from upsweep.backends.cpu.codegen.row_loops import bind_sweep
from upsweep.backends.cpu.runtime.memory import live
from upsweep.backends.cpu.sums import sums
from upsweep.expr.operators import add, first_least, logical_and, logical_or
from upsweep.ir.access import Length, View
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import BOOL, FLOATS, INT64, UINT32
from upsweep.ir.forms import Form, Mapped
from upsweep.ir.segments import ScanMode

_INT = memory_type(UINT32)


def reduce(source: View, operator: Function, init: View | None, out: View, length: Length) -> None:
    if operator.code.is_float_sum:
        sums(source, init, ScanMode.REDUCE, out, live(length))
        return
    kernel = _kernel(source.form, operator.code, operator.commutative, init and init.form, out.form)
    slots = source.slots + operator.slots + (init.slots if init else ()) + out.slots
    kernel.launch(live(length), slots)


class Reducer(BlockEmitter):
    """Builds a kernel whose first slots are the operands of a reduction or a scan."""

    def __init__(
        self, source: Form, code: Code, commutative: bool, init: Form | None, out: Form
    ) -> None:
        super().__init__()
        self.fields, self.commutative = source.fields, commutative
        self._source, self._code = source, code
        self.has_floats = any(dtype in FLOATS for dtype in self.fields)
        with self.peeking():
            self.sweep_source = bind_sweep(self, source)
        self.read_ahead = bind_read_ahead(self, source)
        self.read = self.bind_reader(source)
        self.operator = self.bind_operator(code)
        self.read_init = self.bind_reader(init) if init else None
        self.write = self.bind_writer(out)

    def block_total(self, block: Block) -> Item:
        """Emit the total of a block that is not empty."""
        total = self.variable(self.fields)
        for _ in self.attempts():
            total.set(self._total(block))
        return total.get()

    def _total(self, block: Block) -> Item:
        if _tallies(self._source, self._code):
            return self._tally(block)
        if _finds_first_least(self._code):
            return self._first_least(block)
        if not self.has_floats:
            return self._serial(block.start, block.stop)  # nothing rounds, and LLVM vectorises it

        if self.commutative:
            return self._in_lanes(block)

        partials, run = self.array(self.fields, tuning.LANES), tuning.BLOCK // tuning.LANES
        used = (block.stop - block.start + (run - 1)) // run
        with self.loop(0, used) as lane:
            start = block.start + lane * run
            partials[lane] = self._serial(start, (start + run).at_most(block.stop))
        return self.pairwise(partials, used)

    def _in_lanes(self, block: Block) -> Item:
        """Item i goes to lane i mod LANES, so every inner loop is a vertical vector operation."""
        partials, zero = self.array(self.fields, tuning.LANES), self.hidden_zero
        used = self.counter((block.stop - block.start).at_most(tuning.LANES))
        with self.loop(0, used.now) as lane:
            partials[lane] = self.read(block.start + lane)
        with self.loop(block.start + tuning.LANES, block.stop, tuning.LANES) as row:
            self.read_ahead(row, tuning.LANES)
            with self.independent_loop(0, (block.stop - row).at_most(tuning.LANES)) as lane:
                # With the item first, the two halves of `minmax` share their test for a NaN.
                partials[lane + zero] = self.operator(self.read(row + lane), partials[lane])
        with self.loop_while(lambda: used.now >= 2):
            half = (used.now + 1) >> 1
            with self.independent_loop(0, used.now - half) as lane:
                partials[lane + zero] = self.operator(partials[lane], partials[lane + half])
            used.become(half)
        return partials[0]

    def _tally(self, block: Block) -> Item:
        """Flags are counted in 32 bits, which fill a vector as most items do."""
        builder, count = self.builder, self.variable((UINT32,))
        with self.loop(block.start, block.stop) as position:
            flag = builder.zext(builder.trunc(*self.read(position), BIT), _INT)
            count.set([builder.add(*count.get(), flag)])
        trues = self.unsigned(*count.get())
        if self.fields != (BOOL,):
            return [trues.value]
        is_all = self._code is logical_and.function(BOOL).code
        return [trues.equals(block.stop - block.start) if is_all else trues >= 1]

    def _first_least(self, block: Block) -> Item:
        """Find the first batch that has the least word, and then where in it that is."""
        builder, fields = self.builder, self.fields[:1]
        words, highest = self.array(fields, tuning.BATCH), memory_type(fields[0])(-1)
        record, best = self.variable(fields, [highest]), self.counter(block.start)

        def lesser(a: Value, b: Value) -> Value:
            return builder.select(builder.icmp_unsigned("<", a, b), a, b)

        def size_at(start: Word) -> Word:
            return (block.stop - start).at_most(tuning.BATCH)

        def least_at(start: Word, keep: bool) -> Value:
            least = self.variable_of([highest])
            with self.loop(0, size_at(start)) as offset:
                word = self.read(start + offset)[:1]
                least.set([lesser(*word, *least.get())])
                if keep:
                    words[offset] = word
            return least.get()[0]

        with (
            self.when(block.start + tuning.BATCH < block.stop),  # a single batch is the best
            self.loop(block.start, block.stop, tuning.BATCH) as start,
        ):
            least = least_at(start, keep=False)
            is_record = builder.icmp_unsigned("<", least, *record.get())
            best.set([self.unpredictable(is_record, start.value, *best.get())])
            record.set([lesser(least, *record.get())])

        least, first = least_at(best.now, keep=True), self.variable_of([_INT(-1)])
        with self.loop(0, size_at(best.now)) as offset:
            others = builder.sext(builder.icmp_unsigned("!=", *words[offset], least), _INT)
            place = builder.or_(others, builder.trunc(offset.value, _INT))
            first.set([lesser(place, *first.get())])
        return [least, *self.read(best.now + self.unsigned(*first.get()))[1:]]

    def pairwise(self, items: Cells, count: Word) -> Item:
        """Emit the total of `count` items by a balanced tree of neighbours, overwriting them."""
        gap = self.counter(1)
        with self.loop_while(lambda: gap.now < count):
            with self.loop(0, count - gap.now, gap.now * 2) as left:
                items[left] = self.operator(items[left], items[left + gap.now])
            gap.become(gap.now * 2)
        return items[0]

    def accumulate(self, first: Item, positions: AbstractContextManager[Word]) -> Item:
        """Emit the total of `first` and the items at the positions of a loop."""
        total = self.variable(self.fields, first)
        with positions as position:
            total.set(self.operator(total.get(), self.read(position)))
        return total.get()

    def _serial(self, start: Word, stop: Word) -> Item:
        return self.accumulate(self.read(start), self.loop(start + 1, stop))


def _tallies(source: Form, code: Code) -> bool:
    """Whether the total follows from how many items are true."""
    if source.fields == (BOOL,):
        return code in (logical_and.function(BOOL).code, logical_or.function(BOOL).code)
    if not isinstance(source, Mapped) or code is not add.function(INT64).code:
        return False
    steps = source.code.steps
    last = steps[source.code.results[0]]
    return last.operation == "cast" and steps[last.operands[0]].dtype == BOOL


def _finds_first_least(code: Code) -> bool:
    word, *others = code.fields
    return word.kind == "u" and others == [INT64] and code is first_least(word).code


@cache
def _kernel(source: Form, code: Code, commutative: bool, init: Form | None, out: Form) -> Kernel:
    emitter = Reducer(source, code, commutative, init, out)
    totals = emitter.tile_status(source.fields).totals
    zero = emitter.word(0)

    with emitter.blocks() as block:
        has_items = block.start < block.stop
        with emitter.when(has_items):
            totals[block.number] = emitter.block_total(block)

        # Whoever finishes last joins the blocks.
        with emitter.when(emitter.count_finished().equals(emitter.last_block)):
            result = emitter.variable(source.fields)
            if emitter.read_init:
                result.set(emitter.read_init(zero))
            with emitter.when(has_items):
                total = emitter.pairwise(totals, emitter.last_block + 1)
                result.set(emitter.operator(result.get(), total) if init else total)
            emitter.write(zero, result.get())
    return emitter.compile()
