"""Scan in one pass over memory.

A thread reduces its block, which brings it into the cache. It publishes the total, looks back at
earlier blocks for its prefix, and scans the block. Only a block's own thread reads its items, and
it reads each before writing that position, so a scan may be in place.
"""

from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.blocks import Block, Kernel
from upsweep.backends.cpu.codegen.emitter import Item, Variable, Word
from upsweep.backends.cpu.reduce import Reducer
from upsweep.backends.cpu.runtime.memory import live
from upsweep.backends.cpu.sums import sums
from upsweep.ir.access import Length, View
from upsweep.ir.code import Code, Function
from upsweep.ir.forms import Form, Mapped
from upsweep.ir.segments import ScanMode


def scan(
    source: View, operator: Function, init: View | None, exclusive: bool, out: View, length: Length
) -> None:
    if not (size := live(length)):
        return
    if operator.code.is_float_sum:
        sums(source, init, ScanMode.EXCLUSIVE if exclusive else ScanMode.INCLUSIVE, out, size)
        return
    kernel = _kernel(
        source.form, operator.code, operator.commutative, init and init.form, exclusive, out.form
    )
    kernel.launch(size, source.slots + operator.slots + (init.slots if init else ()) + out.slots)


class Scanner(Reducer):
    def sweep(self, carry: Variable, start: Word, stop: Word, exclusive: bool) -> None:
        """Emit the scan of a range of positions, given the total of all that precedes it.

        Floats are reduced within a group, and groups within the range, before the carry is added.
        Small numbers are then not lost against a large carry, and groups do not wait for each
        other's slow additions.
        """
        operator, read = self.operator, self.read

        def advance(position: Word, inclusive: Item) -> None:
            self.write(position, carry.get() if exclusive else inclusive)
            carry.set(inclusive)

        if not self.has_floats:
            with self.loop(start, stop) as position:
                advance(position, operator(carry.get(), read(position)))
            return

        before_range = carry.get()
        in_range, in_group = self.variable(self.fields), self.variable(self.fields)
        with self.loop(start, stop, tuning.GROUP) as first:
            before_group = carry.get()
            in_group.set(read(first))
            advance(first, operator(before_group, in_group.get()))
            with self.loop(first + 1, (first + tuning.GROUP).at_most(stop)) as position:
                in_group.set(operator(in_group.get(), read(position)))
                advance(position, operator(before_group, in_group.get()))
            with self.when(start < first):
                in_group.set(operator(in_range.get(), in_group.get()))
            in_range.set(in_group.get())
            carry.set(operator(before_range, in_range.get()))

    def read_from_copy(self, block: Block) -> None:
        """So that a block's total fits its items, even if another thread writes to them."""
        copy = self.array(self.fields, tuning.BLOCK)
        for _ in self.attempts():
            for position, item in self.sweep_source(block.start, block.stop):
                copy[position - block.start] = item
        self.read = lambda position: copy[position - block.start]


@cache
def _kernel(
    source: Form, code: Code, commutative: bool, init: Form | None, exclusive: bool, out: Form
) -> Kernel:
    emitter = Scanner(source, code, commutative, init, out)
    status = emitter.tile_status(source.fields)
    zero = emitter.word(0)

    with emitter.blocks() as block:
        is_first = block.number.equals(0)
        if _is_checked(source):
            emitter.read_from_copy(block)

        # Publish the total, unless no block follows. The first block's includes `init`.
        with emitter.when(block.number < emitter.last_block):
            total = emitter.variable(source.fields, emitter.block_total(block))
            if emitter.read_init:
                with emitter.when(is_first):
                    total.set(emitter.operator(emitter.read_init(zero), total.get()))
            status.publish(block, total.get())

        # Find what precedes the block. Without `init`, the very first item takes its place.
        carry = emitter.variable(source.fields, status.before(block, emitter.operator))
        start = emitter.counter(block.start)
        with emitter.when(is_first):
            carry.set((emitter.read_init or emitter.read)(zero))
            if not init:
                emitter.write(zero, carry.get())
                start.become(1)

        emitter.sweep(carry, start.now, block.stop, exclusive)
    return emitter.compile()


def _is_checked(source: Form) -> bool:
    """Whether it gives offsets, counts or the like, whose totals later kernels may trust."""
    if not isinstance(source, Mapped) or len(source.fields) > 1:
        return False
    return any(step.operation == "check" for step in source.code.steps)
