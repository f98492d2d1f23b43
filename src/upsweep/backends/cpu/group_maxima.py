"""The greatest unsigned word of each group, in a loop that LLVM vectorises."""

import math
from functools import cache

from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.prefetch import bind_read_ahead
from upsweep.ir.access import View
from upsweep.ir.forms import Form

_LONGEST_RUN = 256  # words that are read between two bursts of prefetches


def group_maxima(words: View, group: int, out: View, groups: int) -> None:
    _kernel(words.form, int(group), out.form).launch(groups * group, words.slots + out.slots)


@cache
def _kernel(words: Form, group: int, out: Form) -> Kernel:
    emitter = BlockEmitter()
    builder, run = emitter.builder, math.gcd(group, _LONGEST_RUN)
    read_ahead, read = bind_read_ahead(emitter, words), emitter.bind_reader(words)
    write = emitter.bind_writer(out)
    with emitter.blocks() as block, emitter.loop(block.start // group, block.stop // group) as row:
        maximum = emitter.variable(words.fields)
        with emitter.loop(row * group, (row + 1) * group, run) as first:
            read_ahead(first, run)
            with emitter.loop(0, run) as offset:
                (word,), (most,) = read(first + offset), maximum.get()
                maximum.set([builder.select(builder.icmp_unsigned(">", word, most), word, most)])
        write(row, maximum.get())
    return emitter.compile()
