"""The greatest unsigned word of each group, in a loop that LLVM vectorises."""

from functools import cache

from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.ir.access import View
from upsweep.ir.forms import Form


def group_maxima(words: View, group: int, out: View, groups: int) -> None:
    _kernel(words.form, int(group), out.form).launch(groups * group, words.slots + out.slots)


@cache
def _kernel(words: Form, group: int, out: Form) -> Kernel:
    emitter = BlockEmitter()
    builder = emitter.builder
    read = emitter.bind_reader(words)
    write = emitter.bind_writer(out)
    with emitter.blocks() as block, emitter.loop(block.start // group, block.stop // group) as row:
        maximum = emitter.variable(words.fields)
        with emitter.loop(0, group) as offset:
            (word,), (so_far,) = read(row * group + offset), maximum.get()
            maximum.set([builder.select(builder.icmp_unsigned(">", word, so_far), word, so_far)])
        write(row, maximum.get())
    return emitter.compile()
