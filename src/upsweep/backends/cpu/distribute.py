"""A counting sort: count each chunk's items by bucket, then move them straight to their places."""

from collections.abc import Callable
from functools import cache

import numpy as np

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.emitter import Word
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.tasks import TaskEmitter
from upsweep.backends.cpu.codegen.views import ViewEmitter
from upsweep.backends.cpu.runtime.memory import LINE, Array, address_of
from upsweep.backends.cpu.transform import transform
from upsweep.ir.access import View
from upsweep.ir.dtypes import INT64, DType
from upsweep.ir.forms import Dense, Form, Strided, Zipped

_CHUNKS_PER_THREAD = 2
_GAP = 16  # words after a chunk's row, so that no cache line is shared between threads
_AT_ONCE = 4
_ITEMS_IN_A_PAGE = 256


def distribute(buckets: View, count: int, source: View, out: View, length: int) -> Array | None:
    """Write the items stably by their int64 buckets, and give the bounds of those.

    If some bucket is not in `range(count)`, it gives None, and `out` is yet to be written.
    """
    threads = team.threads_for(length)
    chunks = 1 if threads == 1 else threads * _CHUNKS_PER_THREAD
    chunks = max(chunks, length // tuning.UNINTERRUPTED_UP_TO)
    rows = np.zeros((chunks, count + _GAP), INT64)
    slots = *buckets.slots, *source.slots, *out.slots, address_of(rows), length, chunks, count
    _kernel(buckets.form, source.form, out.form, False)(*slots, threads=threads)
    if rows[:, count].any():
        return None
    counts, bounds = rows[:, :count], np.zeros(1 + count, INT64)
    counts.sum(axis=0).cumsum(out=bounds[1:])
    ends = bounds[:-1] + counts.cumsum(axis=0)
    counts[:] = ends - counts
    _kernel(buckets.form, source.form, out.form, True)(*slots, threads=threads)
    if not np.array_equal(counts, ends):  # the buckets have changed, and left gaps
        transform(source, out, length)
    return bounds


@cache
def _kernel(buckets: Form, source: Form, out: Form, moves: bool) -> Launcher:
    """It adds one to the chunk's word for each item's bucket, which is where the item goes."""
    emitter = TaskEmitter()
    read_bucket, read = emitter.bind_reader(buckets), emitter.bind_reader(source)
    with emitter.peeking():
        arrays = _bind_arrays(emitter, out)
    write = emitter.bind_writer(out)
    rows, length, chunks, count = (emitter.next_slot() for _ in range(4))

    with emitter.chunks(length, chunks) as (chunk, start, stop):
        row = emitter.memory((INT64,), rows + chunk * (count + _GAP) * 8)
        if not moves:  # or all threads would fault on each new page, and each clear one
            with emitter.loop(start, stop, _ITEMS_IN_A_PAGE) as position:
                for dtype, locate in arrays:
                    emitter.memory((dtype,), locate(position))[0] = emitter.variable((dtype,)).get()
        for offsets in emitter.groups(stop - start, _AT_ONCE):
            positions = [start + offset for offset in offsets]
            found = [emitter.word(*read_bucket(at)).capped(count) for at in positions]
            for bucket, item in zip(found, [moves and read(at) for at in positions], strict=True):
                place = emitter.word(*row[bucket])
                row[bucket] = [(place + 1).value]
                if item:
                    for _, locate in arrays:  # the hardware follows few streams
                        emitter.prefetch(locate(place) + LINE, to_write=True)
                    write(place.at_most(length - 1), item)
    return Launcher(emitter)


def _bind_arrays(emitter: ViewEmitter, out: Form) -> list[tuple[DType, Callable[[Word], Word]]]:
    """For each 1-d array that a writer stores to as it is: its type, and a position's address."""
    match out:
        case Zipped(parts):
            return [array for part in parts for array in _bind_arrays(emitter, part)]
        case Dense(dtype) | Strided(dtype, 1):
            start = emitter.next_slot()
            stride = dtype.itemsize if type(out) is Dense else emitter.next_slot()
            return [(dtype, lambda position: start + position * stride)]
    emitter.bind_writer(out)
    return []
