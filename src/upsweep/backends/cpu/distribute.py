"""A counting sort: count each chunk's items by bucket, then move them straight to their places."""

from collections.abc import Callable
from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import Word
from upsweep.backends.cpu.codegen.integers import Integers
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.tasks import TaskEmitter
from upsweep.backends.cpu.codegen.views import ViewEmitter
from upsweep.backends.cpu.runtime.memory import LINE, array_at, scratch
from upsweep.backends.cpu.transform import transform
from upsweep.ir.access import View
from upsweep.ir.dtypes import INT64, DType, narrow_unsigned
from upsweep.ir.forms import Dense, Form, Strided, Zipped
from upsweep.symbolic.primitives import effect

_GAP = 32  # counters after a chunk's row, so that no cache line is shared between threads
_AT_ONCE = 4
_BATCH = 64
_ITEMS_IN_A_PAGE = 256


def distribute(
    buckets: View, count: int, source: View, out: View, bounds: int, length: int
) -> None:
    """Write the items stably by their int64 buckets, and at an address the `bounds` of those.

    Bounds are `narrow_unsigned(length)`. If buckets change meanwhile, the items keep their order.
    """
    threads, dtype = team.threads_for(length), narrow_unsigned(length)
    chunks = max(threads, length // tuning.UNINTERRUPTED_UP_TO)
    counters, _counters_owner = scratch(2 * chunks * (count + _GAP), dtype)
    changes, _changes_owner = scratch(chunks, INT64)
    tables = counters, chunks, count
    slots = *tables, length, *buckets.slots, *out.slots
    _counting(dtype, buckets.form, out.form)(*slots, threads=threads)
    _scanning(dtype).launch(count, (*tables, bounds))
    _moving(dtype, buckets.form, out.form, source.form)(
        *slots, *source.slots, changes, threads=threads
    )
    effect(_copy_if_changed, changes, chunks, source, out, length)


def _copy_if_changed(changes: int, chunks: int, source: View, out: View, length: int) -> None:
    if any(array_at(changes, INT64, chunks).tolist()):
        transform(source, out, length)


class _Tables:
    """Two rows for each chunk: where its items of each bucket start, and where they end."""

    def __init__(self, emitter: ViewEmitter, dtype: DType) -> None:
        self._counters = Integers(emitter, dtype, emitter.next_slot())
        self.chunks, self.buckets = emitter.next_slot(), emitter.next_slot()

    def starts(self, chunk: Word) -> Integers:
        return self._counters.after(chunk * (self.buckets + _GAP))

    def ends(self, chunk: Word) -> Integers:
        return self.starts(self.chunks + chunk)


@cache
def _counting(dtype: DType, buckets: Form, out: Form) -> Launcher:
    """It leaves the counts in place of the starts."""
    emitter = TaskEmitter()
    tables, length = _Tables(emitter, dtype), emitter.next_slot()
    read_bucket, arrays = emitter.bind_reader(buckets), _bind_arrays(emitter, out)
    with emitter.chunks(length, tables.chunks) as (chunk, start, stop):
        # Or, as items move, all threads would fault on each new page, and each clear one.
        with emitter.loop(start, stop, _ITEMS_IN_A_PAGE) as position:
            for field, locate in arrays:
                emitter.memory((field,), locate(position))[0] = emitter.variable((field,)).get()
        counts, last = tables.starts(chunk), tables.buckets - 1
        with emitter.loop(0, tables.buckets) as bucket:
            counts[bucket] = 0
        for positions in emitter.groups(stop - start, _AT_ONCE, start):
            for bucket in [emitter.word(*read_bucket(at)).capped(last) for at in positions]:
                counts.advance(bucket)
    return Launcher(emitter)


@cache
def _scanning(dtype: DType) -> Kernel:
    """Its length is the number of buckets."""
    emitter = BlockEmitter(tuning.BLOCK // 4)
    tables, bounds = _Tables(emitter, dtype), Integers(emitter, dtype, emitter.next_slot())
    status = emitter.tile_status((INT64,))
    with emitter.blocks() as block:
        total = emitter.counter(0)
        with emitter.loop(0, tables.chunks) as chunk, emitter.loop(block.start, block.stop) as at:
            total.become(total.now + tables.starts(chunk)[at])
        status.publish(block, total.get())
        total.set(status.before(block, lambda a, b: [emitter.builder.add(*a, *b)]))
        with emitter.loop(block.start, block.stop) as bucket:
            with emitter.loop(0, tables.chunks) as chunk:
                end = total.now + tables.starts(chunk)[bucket]
                tables.starts(chunk)[bucket], tables.ends(chunk)[bucket] = total.now, end
                total.become(end)
            bounds[bucket + 1] = total.now
        with emitter.when(block.number.equals(0)):
            bounds[0] = 0
    return emitter.compile()


@cache
def _moving(dtype: DType, buckets: Form, out: Form, source: Form) -> Launcher:
    """Each start advances to its end, unless buckets have changed. It notes if one has not."""
    emitter = TaskEmitter()
    tables, length = _Tables(emitter, dtype), emitter.next_slot()
    read_bucket = emitter.bind_reader(buckets)
    with emitter.peeking():
        arrays = _bind_arrays(emitter, out)
    write, read = emitter.bind_writer(out), emitter.bind_reader(source)
    changes, places = emitter.next_array((INT64,)), emitter.array((INT64,), _BATCH)
    # The hardware follows few streams. A long one needs its next line, and a short one its own.
    ahead = emitter.unsigned(tables.buckets < tuning.MOST_STREAMS + 1) * LINE

    with emitter.chunks(length, tables.chunks) as (chunk, start, stop):
        cursors, last = tables.starts(chunk), tables.buckets - 1
        with emitter.loop(start, stop, _BATCH) as first:
            size = (stop - first).at_most(_BATCH)
            for offsets in emitter.groups(size, _AT_ONCE):
                found = [emitter.word(*read_bucket(first + at)).capped(last) for at in offsets]
                for offset, bucket in zip(offsets, found, strict=True):
                    place = cursors.advance(bucket).at_most(length - 1)
                    places[offset] = [place.value]
                    for _, locate in arrays:
                        emitter.prefetch(locate(place) + ahead, to_write=True)
            with emitter.unrolled_loop(0, size) as offset:
                write(emitter.word(*places[offset]), read(first + offset))
        wrong = emitter.counter(0)
        with emitter.loop(0, tables.buckets) as bucket:
            is_done = cursors[bucket].equals(tables.ends(chunk)[bucket])
            wrong.become(wrong.now + emitter.unsigned(emitter.builder.not_(is_done)))
        changes[chunk] = wrong.get()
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
