"""Reduce: a total for each block, then a tree over the blocks.

The tree's shape depends on the length alone, and floats meet no serial chain longer than
BLOCK / LANES, so the result is repeatable and nearly as accurate as a pairwise sum.
"""

from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import views
from upsweep.backends.cpu.codegen.blocks import Block, BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import Cells, Emitter, Item, Word
from upsweep.backends.cpu.codegen.views import Operator, Reader, Writer
from upsweep.ir.access import View
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import FLOATS
from upsweep.ir.forms import Fields, Form


def reduce(source: View, operator: Function, init: View | None, out: View, length: int) -> None:
    kernel = _kernel(source.form, operator.code, operator.commutative, init and init.form, out.form)
    kernel.launch(length, source.slots + operator.slots + (init.slots if init else ()) + out.slots)


@cache
def _kernel(source: Form, code: Code, commutative: bool, init: Form | None, out: Form) -> Kernel:
    emitter = BlockEmitter()
    read, operator, read_init, write = bind_operands(emitter, source, code, init, out)
    totals = emitter.tile_status(source.fields).totals
    zero = emitter.word(0)

    with emitter.blocks() as block:
        has_items = block.start < block.stop
        with emitter.when(has_items):
            total = block_total(emitter, block, source.fields, read, operator, commutative)
            totals[block.number] = total

        # Whoever finishes last joins the blocks.
        with emitter.when(emitter.count_finished().equals(emitter.last_block)):
            result = emitter.variable(source.fields)
            if read_init:
                result.set(read_init(zero))
            with emitter.when(has_items):
                total = _pairwise(emitter, totals, emitter.last_block + 1, operator)
                result.set(operator(result.get(), total) if init else total)
            write(zero, result.get())
    return emitter.compile()


def bind_operands(
    emitter: BlockEmitter, source: Form, code: Code, init: Form | None, out: Form
) -> tuple[Reader, Operator, Reader | None, Writer]:
    """Those of a reduction or a scan, in the order of their slots."""
    return (
        views.bind_reader(emitter, source, emitter.slots),
        views.bind_operator(emitter, code, emitter.slots),
        views.bind_reader(emitter, init, emitter.slots) if init else None,
        views.bind_writer(emitter, out, emitter.slots),
    )


def has_floats(fields: Fields) -> bool:
    return any(dtype in FLOATS for dtype in fields)


def block_total(
    emitter: Emitter,
    block: Block,
    fields: Fields,
    read: Reader,
    operator: Operator,
    commutative: bool,
) -> Item:
    """Emit the total of a block that is not empty."""

    def serial(start: Word, stop: Word) -> Item:
        total = emitter.variable(fields)
        total.set(read(start))
        with emitter.loop(start + 1, stop) as position:
            total.set(operator(total.get(), read(position)))
        return total.get()

    if not has_floats(fields):
        return serial(block.start, block.stop)  # nothing rounds, and LLVM vectorises it

    partials = emitter.array(fields, tuning.LANES)
    size = block.stop - block.start
    if commutative:
        # Item i goes to lane i mod LANES, so the inner loop is a vertical vector operation.
        used = size.at_most(tuning.LANES)
        with emitter.loop(0, used) as lane:
            partials[lane] = read(block.start + lane)
        with (
            emitter.loop(block.start + tuning.LANES, block.stop, tuning.LANES) as row,
            emitter.loop(0, (block.stop - row).at_most(tuning.LANES)) as lane,
        ):
            partials[lane] = operator(partials[lane], read(row + lane))
    else:
        run = tuning.BLOCK // tuning.LANES
        used = (size + (run - 1)) // run
        with emitter.loop(0, used) as lane:
            start = block.start + lane * run
            partials[lane] = serial(start, (start + run).at_most(block.stop))
    return _pairwise(emitter, partials, used, operator)


def _pairwise(emitter: Emitter, items: Cells, count: Word, operator: Operator) -> Item:
    """Emit the total of `count` items by a balanced tree of neighbours, overwriting them."""
    gap = emitter.counter(1)
    with emitter.loop_while(lambda: gap.now < count):
        with emitter.loop(0, count - gap.now, gap.now * 2) as left:
            items[left] = operator(items[left], items[left + gap.now])
        gap.become(gap.now * 2)
    return items[0]
