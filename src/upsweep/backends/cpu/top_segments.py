"""Top-k of each segment, with a heap whose root is the least of the k greatest words so far."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.emitter import Emitter, Item, Value, Word, register_type
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.tasks import TaskEmitter
from upsweep.ir.access import View
from upsweep.ir.backend import LONGEST_HEAP
from upsweep.ir.dtypes import INT64, DType
from upsweep.ir.forms import Form
from upsweep.ir.segments import Segments

_MOST_RANGES, _SHORTEST_RANGE = 256, 32
_JUMP = 157  # odd, so it reaches every range, and near their number over the golden ratio


def top_segments(words: View, items: View, segments: Segments, k: int, out: View) -> None:
    kernel = _kernel(words.form, segments.bounds.form, items.form, out.form)
    slots = words.slots + segments.bounds.slots + items.slots + out.slots
    work = segments.capacity + segments.count * k
    in_task = segments.count * tuning.SEGMENT_BATCH // work + 1
    kernel(segments.count, in_task, k, *slots, threads=team.threads_for(work))


class _Heap:
    """Of `(word, position)`. Of equal words the later is the lesser."""

    def __init__(self, emitter: Emitter, word: DType) -> None:
        self._emitter = emitter
        self.entries = emitter.array((word, INT64), LONGEST_HEAP)

    def sift_down(self, entry: Item, start: Word | int, size: Word) -> None:
        """Put the entry at `start`, or as far below it as it belongs."""
        emitter, entries = self._emitter, self.entries
        hole, end = emitter.counter(start), emitter.counter(size)
        with emitter.loop_while(lambda: hole.now * 2 + 1 < end.now):
            left = hole.now * 2 + 1
            right = (left + 1).at_most(size - 1)
            is_right = self.less(entries[right], entries[left])
            child = emitter.word(emitter.unpredictable(is_right, right.value, left.value))
            with emitter.either(self.less(entries[child], entry)) as (sinks, stays):
                with sinks:
                    entries[hole.now] = entries[child]
                    hole.become(child)
                with stays:
                    end.become(0)
        entries[hole.now] = entry

    def less(self, a: Item, b: Item) -> Value:
        builder = self._emitter.builder
        is_tie, is_later = (
            builder.icmp_unsigned("==", a[0], b[0]),
            builder.icmp_signed(">", a[1], b[1]),
        )
        return builder.or_(builder.icmp_unsigned("<", a[0], b[0]), builder.and_(is_tie, is_later))


@contextmanager
def _scrambled(emitter: Emitter, start: Word, stop: Word) -> Iterator[Word]:
    """A loop that jumps between ranges, the last first. In order, all rising words would enter."""
    bits = emitter.counter(0)
    longest = (stop - start).at_most(_MOST_RANGES * _SHORTEST_RANGE)
    with emitter.loop_while(lambda: longest >> bits.now >= 2 * _SHORTEST_RANGE):
        bits.become(bits.now + 1)
    ranges, length = emitter.word(1) << bits.now, ((stop - start) >> bits.now) + 1
    with emitter.loop(0, ranges) as turn:
        first = start + ((turn * _JUMP - 1) & (ranges - 1)) * length
        with emitter.loop(first, (first + length).at_most(stop)) as position:
            yield position


@cache
def _kernel(words: Form, bounds: Form, items: Form, out: Form) -> Launcher:
    emitter = TaskEmitter()
    count, in_task, k = (emitter.next_slot() for _ in range(3))
    read, read_bound, read_item = map(emitter.bind_reader, (words, bounds, items))
    write = emitter.bind_writer(out)
    heap = _Heap(emitter, *words.fields)
    entries = heap.entries

    with (
        emitter.tasks((count + in_task - 1) // in_task) as task,
        emitter.loop(task * in_task, (task * in_task + in_task).at_most(count)) as row,
    ):
        start, stop = emitter.word(*read_bound(row)), emitter.word(*read_bound(row + 1))
        size = (stop - start).at_most(k)
        with emitter.loop(0, size) as turn:
            position = stop - 1 - turn
            heap.sift_down([*read(position), position.value], size - 1 - turn, size)
        with _scrambled(emitter, start, stop - size) as position:
            entry = [*read(position), position.value]
            with (
                emitter.when(emitter.builder.icmp_unsigned(">=", entry[0], entries[0][0])),
                emitter.when(heap.less(entries[0], entry)),
            ):
                heap.sift_down(entry, 0, size)
        with emitter.loop(0, size) as turn:
            place, least = size - 1 - turn, emitter.word(entries[0][1])
            write(row * k + place, [*read_item(least), least.value])
            heap.sift_down(entries[place], 0, place)
        with emitter.loop(size, k) as place:
            zeros = [register_type(field)(None) for field in items.fields]
            write(row * k + place, [*zeros, emitter.word(-1).value])
    return Launcher(emitter)
