"""Merge sort, bottom up. Threads share each pass by blocks of its output, however long the runs.

A pass in which an inconsistent comparison would lose items is dropped.
"""

from array import array
from functools import cache

from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import WORD
from upsweep.backends.cpu.codegen.views import bind_reader, bind_writer
from upsweep.backends.cpu.merge import MergePath, Side, bind_less
from upsweep.backends.cpu.runtime.memory import Columns
from upsweep.backends.cpu.transform import transform
from upsweep.ir.access import View
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Fields, columns_form


def merge_sort(source: View, less: Function, out: View, length: int) -> None:
    if not length:
        return
    fields = source.form.fields
    buffers = [Columns(fields, length) for _ in range(2)]
    runs, merged = (buffer.view() for buffer in buffers)
    transform(source, runs, length)
    for doublings in range((length - 1).bit_length()):
        mismatch = array("q", [False])
        slots = (length, 1 << doublings, mismatch.buffer_info()[0], *runs.slots, *less.slots)
        _pass(fields, less.code).launch(length, slots + merged.slots)
        if not mismatch[0]:
            runs, merged = merged, runs
    transform(runs, out, length)


@cache
def _pass(fields: Fields, code: Code) -> Kernel:
    emitter = BlockEmitter()
    length, run = next(emitter.slots), next(emitter.slots)
    mismatch = emitter.memory((INT64,), next(emitter.slots))
    read = bind_reader(emitter, columns_form(fields), emitter.slots)
    less = bind_less(emitter, code, emitter.slots)
    write = bind_writer(emitter, columns_form(fields), emitter.slots)

    def on_mismatch() -> None:
        mismatch[0] = [WORD(1)]

    with emitter.blocks() as block:
        first = block.start // (run * 2) * (run * 2)
        with emitter.loop(first, block.stop, run * 2) as begin:
            size = (length - begin).at_most(run * 2)
            a = Side(lambda i: read(begin + i), size.at_most(run))
            b = Side(lambda i: read(begin + a.size + i), size - a.size)
            start = block.start - begin.at_most(block.start)
            MergePath(emitter, a, b, less, on_mismatch).merge(
                start, size.at_most(block.stop - begin), lambda i, item: write(begin + i, item)
            )
    return emitter.compile()
