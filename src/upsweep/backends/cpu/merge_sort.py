"""Merge sort, bottom up. Threads share each pass by blocks of its output, however long the runs.

A pass in which an inconsistent comparison would lose items is dropped.
"""

from array import array
from functools import cache

from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import WORD
from upsweep.backends.cpu.merge import MergePath, Side, bind_less
from upsweep.backends.cpu.runtime.memory import Columns, live
from upsweep.backends.cpu.transform import transform
from upsweep.ir.access import Length, View
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Fields, columns_form


def merge_sort(source: View, less: Function, out: View, length: Length) -> None:
    if not (size := live(length)):
        return
    fields = source.form.fields
    buffers = [Columns(fields, size) for _ in range(2)]
    runs, merged = (buffer.view() for buffer in buffers)
    transform(source, runs, size)
    for doublings in range((size - 1).bit_length()):
        mismatch = array("q", [False])
        slots = (size, 1 << doublings, mismatch.buffer_info()[0], *runs.slots, *less.slots)
        _pass(fields, less.code).launch(size, slots + merged.slots)
        if not mismatch[0]:
            runs, merged = merged, runs
    transform(runs, out, size)


@cache
def _pass(fields: Fields, code: Code) -> Kernel:
    emitter = BlockEmitter()
    length, run = emitter.next_slot(), emitter.next_slot()
    mismatch = emitter.next_array((INT64,))
    read = emitter.bind_reader(columns_form(fields))
    less = bind_less(emitter, code)
    write = emitter.bind_writer(columns_form(fields))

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
