"""Totals by key after a sort, for keys that are mostly distinct.

A block counts the runs that start in it, looks back to number them, and totals each to its end.
"""

from functools import cache

from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import Value, Word
from upsweep.backends.cpu.runtime.memory import Columns
from upsweep.backends.cpu.sort.dispatch import sort
from upsweep.expr.lambdas import fused
from upsweep.ir.access import Length, View
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Form


def reduce_by_sorting(source: View, operator: Function, out: View, count: int, length: int) -> None:
    columns = Columns(source.form.fields, length)
    items = columns.view()
    sort(fused(lambda item: item[0], source), source, False, None, items, Length(length))
    kernel = _kernel(items.form, operator.code, out.form)
    kernel.launch(length, (*items.slots, *operator.slots, *out.slots, count))


@cache
def _kernel(items: Form, code: Code, out: Form) -> Kernel:
    emitter = BlockEmitter()
    builder, read, operator = (
        emitter.builder,
        emitter.bind_reader(items),
        emitter.bind_operator(code),
    )
    write, count = emitter.bind_writer(out), emitter.next_array((INT64,))
    status, last = emitter.tile_status((INT64,)), emitter.length - 1

    def is_tail(position: Word) -> Value:
        pair = read(position)[0], read(last.at_most(position + 1))[0]
        return builder.or_(position.equals(last), builder.icmp_unsigned("!=", *pair))

    with emitter.blocks() as block:
        at, heads = emitter.counter(block.start), emitter.counter(emitter.unsigned(block.start < 1))
        with emitter.loop(block.start.at_least(1), block.stop) as position:
            is_head = builder.icmp_unsigned("!=", read(position - 1)[0], read(position)[0])
            heads.become(heads.now + emitter.unsigned(is_head))
        status.publish(block, heads.get())
        before = emitter.word(*status.before(block, lambda a, b: [builder.add(*a, *b)]))

        with (
            emitter.when(builder.and_(at.now >= 1, heads.now >= 1)),
            emitter.loop_while(lambda: builder.not_(is_tail(at.now - 1))),
        ):
            at.become(at.now + 1)
        with emitter.loop(before, before + heads.now) as run:
            key, *first = read(at.now)
            total = emitter.variable_of(first)
            with emitter.loop_while(lambda: builder.not_(is_tail(at.now))):
                at.become(at.now + 1)
                total.set(operator(total.get(), read(at.now)[1:]))
            at.become(at.now + 1)
            write(run, [key, *total.get()])
        with emitter.when(block.number.equals(emitter.last_block)):
            count[0] = [(before + heads.now).value]
    return emitter.compile()
