"""Transform: one loop from a reader to a writer."""

from functools import cache

from upsweep.cpu.blocks import BlockEmitter, Kernel
from upsweep.cpu.views import bind_reader, bind_writer
from upsweep.expr.access import View
from upsweep.expr.forms import Form


def transform(source: View, out: View, length: int) -> None:
    if length:
        transform_kernel(source.form, out.form).launch(length, source.slots + out.slots)


@cache
def transform_kernel(source: Form, out: Form) -> Kernel:
    emitter = BlockEmitter()
    read = bind_reader(emitter, source, emitter.slots)
    write = bind_writer(emitter, out, emitter.slots)
    with emitter.blocks() as block, emitter.independent_loop(block.start, block.stop) as position:
        write(position, read(position))
    return emitter.compile()
