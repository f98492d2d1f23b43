"""A stable partition of items by a hash of their keys: count each chunk's, then scatter them."""

from functools import cache

import numpy as np

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.tasks import TaskEmitter
from upsweep.backends.cpu.groups.chunks import each_chunk
from upsweep.backends.cpu.groups.keys import SECRET, hashed, widened
from upsweep.backends.cpu.groups.records import records
from upsweep.backends.cpu.runtime.memory import LINE, Array, address_of
from upsweep.backends.cpu.transform import transform
from upsweep.backends.resources import host_scratch
from upsweep.ir.access import View
from upsweep.ir.dtypes import INT64, UINT8
from upsweep.ir.forms import Form

_CHUNKS_PER_THREAD = 2
_GAP = 16  # words after a chunk's row, so that no cache line is shared between threads
_AT_ONCE = 4
_PAGE = 4096


def partitioned(source: View, bits: int, length: int) -> tuple[Array, Array]:
    """The items as the bytes of records, and the bounds of their 2^bits partitions."""
    layout, threads = records(source.form.fields), team.threads_for(length)
    chunks = max(threads * _CHUNKS_PER_THREAD, length // tuning.UNINTERRUPTED_UP_TO)
    items = host_scratch(length * layout.size, UINT8)
    rows = np.zeros((chunks, (1 << bits) + _GAP), INT64)
    slots = *source.slots, address_of(items), address_of(rows), length, chunks, bits, SECRET
    _kernel(source.form, False)(*slots, threads=threads)
    counts = rows[:, :-_GAP]
    bounds = np.zeros(1 + (1 << bits), INT64)
    counts.sum(axis=0).cumsum(out=bounds[1:])
    ends = bounds[:-1] + counts.cumsum(axis=0)
    counts[:] = ends - counts
    _kernel(source.form, True)(*slots, threads=threads)
    if not np.array_equal(counts, ends):  # the keys have changed, and left records unwritten
        transform(source, layout.view(address_of(items)), length)
    return items, bounds


@cache
def _kernel(source: Form, scatters: bool) -> Launcher:
    """It adds one to the chunk's word for each item's partition, which is where the item goes."""
    emitter, layout = TaskEmitter(), records(source.fields)
    read = emitter.bind_reader(source)
    address, rows, length, chunks, bits, multiplier = (emitter.next_slot() for _ in range(6))
    out, shift = layout.cells(emitter, address), emitter.word(64) - bits

    with each_chunk(emitter, length, chunks) as (chunk, start, stop):
        row = emitter.memory((INT64,), rows + chunk * ((emitter.word(1) << bits) + _GAP) * 8)
        if not scatters:  # or all threads would fault on each new page, and each clear one
            with emitter.loop(start * layout.size, stop * layout.size, _PAGE) as offset:
                emitter.memory((UINT8,), address)[offset] = emitter.variable((UINT8,)).get()
        for offsets in emitter.groups(stop - start, _AT_ONCE):
            for item in [read(start + offset) for offset in offsets]:
                part = hashed(widened(emitter, item[0], source.fields[0]), multiplier, shift)
                place = emitter.word(*row[part])
                row[part] = [(place + 1).value]
                if scatters:
                    emitter.prefetch(address + place * layout.size + 2 * LINE, to_write=True)
                    out[place.at_most(length - 1)] = item
    return Launcher(emitter)
