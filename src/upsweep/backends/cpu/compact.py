"""Compact in one pass over memory, with no branch on the data.

A thread stores its block's flags as bytes, and turns them into a list of the kept positions.
It publishes their number, looks back at earlier blocks to learn where they go, and copies
only those items.
"""

from functools import cache

import numpy as np

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import Word
from upsweep.backends.cpu.codegen.listing import TABLE, Listing
from upsweep.backends.cpu.codegen.row_loops import bind_sweep
from upsweep.backends.cpu.codegen.views import Writer
from upsweep.backends.cpu.runtime.memory import live, view_of
from upsweep.backends.cpu.transform import transform
from upsweep.expr.lambdas import fused
from upsweep.ir.access import POSITIONS, Length, View, gathered
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Form
from upsweep.symbolic.primitives import effect


def compact(
    source: View, out: View, limit: int, rejects: View | None, count: View, length: Length
) -> None:
    _launch(source, out, limit, rejects, count, None, live(length))


def compact_and_pad(
    source: View, out: View, limit: int, count: View, padding: View, length: Length
) -> None:
    if limit < tuning.PARALLEL_FROM:
        _launch(source, out, limit, None, count, padding, live(length))
    else:
        effect(_pad_on_threads, source, out, limit, count, padding, length)


def _pad_on_threads(
    source: View, out: View, limit: int, count: View, padding: View, length: Length
) -> None:
    total = np.empty(1, INT64)
    compact(source, out, limit, None, view_of(total), length)
    transform(view_of(total), count, 1)
    if (kept := int(total[0])) < limit:
        slots = fused(np.add, POSITIONS, kept)
        transform(slots, gathered(padding, slots), limit - kept)


def _launch(
    source: View,
    out: View,
    limit: int,
    rejects: View | None,
    count: View,
    padding: View | None,
    size: int,
) -> None:
    views = source, out, rejects, count, padding
    slots = (slot for view in views if view for slot in view.slots)
    kernel = _kernel(*(view and view.form for view in views))
    kernel.launch(size, (limit if padding else min(limit, size), TABLE, *slots))


@cache
def _kernel(
    source: Form, out: Form, rejects: Form | None, count: Form, padding: Form | None
) -> Kernel:
    emitter = BlockEmitter()
    limit, listing = emitter.next_slot(), Listing(emitter, tuning.BLOCK)
    with emitter.peeking():
        sweep = bind_sweep(emitter, source)
    read = emitter.bind_reader(source)
    write_kept = emitter.bind_writer(out)
    write_rejected = emitter.bind_writer(rejects) if rejects else None
    write_count = emitter.bind_writer(count)
    write_padding = emitter.bind_writer(padding) if padding else None
    status = emitter.tile_status((INT64,))

    with emitter.blocks() as block:
        size = block.stop - block.start

        def copy_listed(write: Writer, destination: Word, number: Word) -> None:
            with emitter.unrolled_loop(0, number) as rank:
                write(destination + rank, read(block.start + listing[rank])[1:])

        for _ in emitter.attempts():
            for position, item in sweep(block.start, block.stop):
                listing.flags[position - block.start] = item[:1]
        kept = listing.list_where(True, size)
        status.publish(block, [kept.value])
        before = emitter.word(*status.before(block, lambda a, b: [emitter.builder.add(*a, *b)]))
        copy_listed(write_kept, before, kept.at_most(limit - before))
        if write_rejected:
            rejected = listing.list_where(False, size)
            copy_listed(write_rejected, block.start - before, rejected)
        with emitter.when(block.number.equals(emitter.last_block)):
            write_count(emitter.word(0), [(before + kept).value])
            if write_padding:
                with emitter.loop(before + kept, limit) as slot:
                    write_padding(slot, [slot.value])
    return emitter.compile()
