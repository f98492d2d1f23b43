"""Writes each segment's item at all its positions, with no branch on a short segment's length.

A segment stages a whole vector of copies, and the next overwrites those that were too many.
"""

from functools import cache

from llvmlite import ir

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel, segment_of
from upsweep.backends.cpu.codegen.emitter import BIT, Word, memory_type
from upsweep.ir.access import View
from upsweep.ir.forms import Form
from upsweep.ir.segments import Segments

_COPIES = 8


def spread(items: View, out: View, segments: Segments) -> None:
    bounds = segments.bounds
    slots = (*items.slots, *out.slots, *bounds.slots, segments.count)
    _kernel(items.form, out.form, bounds.form).launch(segments.capacity, slots)


@cache
def _kernel(items: Form, out: Form, bounds: Form) -> Kernel:
    emitter = BlockEmitter()
    read, write = emitter.bind_reader(items), emitter.bind_writer(out)
    read_bound, count = emitter.bind_reader(bounds), emitter.next_slot()
    builder, staged = emitter.builder, emitter.array(items.fields, tuning.BATCH + _COPIES)
    vectors = [ir.VectorType(memory_type(dtype), _COPIES) for dtype in items.fields]

    def stage(segment: Word, start: Word, stop: Word) -> None:
        copies = [
            emitter.splat(builder.zext(value, v.element) if value.type == BIT else value, _COPIES)
            for value, v in zip(read(segment), vectors, strict=True)
        ]

        def store(offset: Word) -> None:
            for vector, pointer in zip(copies, staged.pointers(offset), strict=True):
                builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)

        store(start)
        with emitter.loop(start + _COPIES, stop, _COPIES) as offset:
            store(offset)

    with emitter.blocks() as block:
        end = block.stop.at_most(emitter.word(*read_bound(count)))
        segment = emitter.counter(segment_of(emitter, read_bound, count, block.start))
        filled = emitter.counter(segment.now)  # the item of an empty segment is not to be read
        with emitter.loop(block.start, end, tuning.BATCH) as first:
            size, done = (end - first).at_most(tuning.BATCH), emitter.counter(0)
            with emitter.loop_while(lambda: done.now < size):
                stop = emitter.word(*read_bound(segment.now + 1)) - first
                filled.set([emitter.unpredictable(done.now < stop, *segment.get(), *filled.get())])
                stage(filled.now, done.now, stop.at_most(size))
                done.become(stop)
                segment.become(segment.now + 1)
            segment.become(segment.now - 1)
            with emitter.independent_loop(0, size) as offset:
                write(first + offset, staged[offset])
    return emitter.compile()
