"""Scan in one pass over memory.

A thread reduces its block, which brings it into the cache. It publishes the total, looks back at
earlier blocks for its prefix, and scans the block. Only a block's own thread reads its items, and
it reads each before writing that position, so a scan may be in place.
"""

from dataclasses import dataclass
from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.blocks import Block, BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import Emitter, Item, Variable, Word
from upsweep.backends.cpu.codegen.views import Operator, Reader, Writer
from upsweep.backends.cpu.reduce import bind_operands, block_total, has_floats
from upsweep.ir.access import View
from upsweep.ir.code import Code, Function
from upsweep.ir.forms import Fields, Form, Mapped


def scan(
    source: View, operator: Function, init: View | None, exclusive: bool, out: View, length: int
) -> None:
    if not length:
        return
    kernel = _kernel(
        source.form, operator.code, operator.commutative, init and init.form, exclusive, out.form
    )
    kernel.launch(length, source.slots + operator.slots + (init.slots if init else ()) + out.slots)


@cache
def _kernel(
    source: Form, code: Code, commutative: bool, init: Form | None, exclusive: bool, out: Form
) -> Kernel:
    emitter = BlockEmitter()
    fields = source.fields
    read, operator, read_init, write = bind_operands(emitter, source, code, init, out)
    status = emitter.tile_status(fields)
    zero = emitter.word(0)

    with emitter.blocks() as block:
        is_first = block.number.equals(0)
        if _is_checked(source):
            read = _read_once(emitter, block, fields, read)

        # Publish the total, unless no block follows. The first block's includes `init`.
        with emitter.when(block.number < emitter.last_block):
            total = emitter.variable(fields)
            total.set(block_total(emitter, block, fields, read, operator, commutative))
            if read_init:
                with emitter.when(is_first):
                    total.set(operator(read_init(zero), total.get()))
            status.publish(block, total.get())

        # Find what precedes the block. Without `init`, the very first item takes its place.
        carry = emitter.variable(fields)
        carry.set(status.before(block, operator))
        start = emitter.counter(block.start)
        with emitter.when(is_first):
            carry.set((read_init or read)(zero))
            if not init:
                write(zero, carry.get())
                start.become(1)

        sweep = Sweep(emitter, fields, read, operator, write, exclusive)
        (sweep.in_groups if has_floats(fields) else sweep.serially)(carry, start.now, block.stop)
    return emitter.compile()


def _is_checked(source: Form) -> bool:
    """Whether it gives offsets, counts or the like, whose totals later kernels may trust."""
    if not isinstance(source, Mapped) or len(source.fields) > 1:
        return False
    return any(step.operation == "check" for step in source.code.steps)


def _read_once(emitter: Emitter, block: Block, fields: Fields, read: Reader) -> Reader:
    """Reads a copy of the block, so that its total fits its items even if another thread writes."""
    copy = emitter.array(fields, tuning.BLOCK)
    with emitter.loop(block.start, block.stop) as position:
        copy[position - block.start] = read(position)
    return lambda position: copy[position - block.start]


@dataclass
class Sweep:
    """Ways to scan a range of positions, given the total of all that precedes it."""

    emitter: Emitter
    fields: Fields
    read: Reader
    operator: Operator
    write: Writer
    exclusive: bool

    def serially(self, carry: Variable, start: Word, stop: Word) -> None:
        with self.emitter.loop(start, stop) as position:
            self._advance(carry, position, self.operator(carry.get(), self.read(position)))

    def in_groups(self, carry: Variable, start: Word, stop: Word) -> None:
        """Reduce items within a group, and groups within the range, before adding the carry.

        Small numbers are then not lost against a large carry, and groups do not wait for each
        other's slow additions.
        """
        emitter, operator = self.emitter, self.operator
        before_range = carry.get()
        in_range, in_group = emitter.variable(self.fields), emitter.variable(self.fields)
        with emitter.loop(start, stop, tuning.GROUP) as first:
            before_group = carry.get()
            in_group.set(self.read(first))
            self._advance(carry, first, operator(before_group, in_group.get()))
            with emitter.loop(first + 1, (first + tuning.GROUP).at_most(stop)) as position:
                in_group.set(operator(in_group.get(), self.read(position)))
                self._advance(carry, position, operator(before_group, in_group.get()))
            with emitter.when(start < first):
                in_group.set(operator(in_range.get(), in_group.get()))
            in_range.set(in_group.get())
            carry.set(operator(before_range, in_range.get()))

    def _advance(self, carry: Variable, position: Word, inclusive: Item) -> None:
        self.write(position, carry.get() if self.exclusive else inclusive)
        carry.set(inclusive)
