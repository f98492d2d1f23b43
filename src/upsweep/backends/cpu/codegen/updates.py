"""The loop of histogram and scatter, which update a table at indices that come in any order.

With a table beyond the cache such a loop waits on memory. So each index is also read some
iterations early, to prefetch its entry. Reading it twice is cheaper than keeping it, unless it is
costly. Then a batch of them is first computed in vectors.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.emitter import Value, Word
from upsweep.backends.cpu.codegen.prefetch import Prefetch, bind_prefetching
from upsweep.backends.cpu.codegen.tasks import TaskEmitter
from upsweep.backends.cpu.codegen.views import Reader
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Form
from upsweep.ir.inspection import steps_of

Table: TypeAlias = tuple[Word, Word | int, Word]
"""An address, the bytes for each index, and the bytes in all."""

_AHEAD = 32
_STREAMED = 256  # how far ahead the indices and values themselves are fetched
_AT_ONCE = 8
_COSTLY_FROM = 48  # steps


class UpdateEmitter(TaskEmitter):
    """Builds a kernel whose first slots are the number of updates, that of parts, and the indices.

    Launch it on no more threads than there are parts.
    """

    def __init__(self, indices: Form) -> None:
        super().__init__()
        self._count, self.parts = self.next_slot(), self.next_slot()
        self._streams: list[Prefetch] = []
        self._is_costly = sum(1 for _ in steps_of(indices)) >= _COSTLY_FROM
        # A reader may remember its row, so reading early takes one of its own.
        with self.peeking():
            self._read_early = self.bind_reader(indices)
        self._read = self.bind_stream(indices)
        self.staged = self.array((INT64,), tuning.BATCH)

    def bind_stream(self, form: Form) -> Reader:
        """A reader with an item for each index, whose memory `update` prefetches."""
        read, prefetch = bind_prefetching(self, form)
        self._streams.append(prefetch)
        return read

    @contextmanager
    def rounds(self, step: Word) -> Iterator[tuple[Word, Word, Word]]:
        """A part, with the start and stop of `step` updates. Each part gets them all, in order.

        Threads take one task at a time, and then meet. So no part is in two hands at once.
        """
        rounds = (self._count.at_least(1) - 1) // step + 1
        with self.tasks(rounds * self.parts) as task:
            start = task // self.parts * step
            yield task - task // self.parts * self.parts, start, self._count.at_most(start + step)

    @contextmanager
    def batches(self, start: Word, stop: Word) -> Iterator[tuple[Word, Word]]:
        """The first position and the size of each batch, whose indices are `staged`."""
        with self.loop(start, stop, tuning.BATCH) as first:
            size = (stop - first).at_most(tuning.BATCH)
            for _ in self.attempts():
                with self.loop(0, size) as offset:
                    self.staged[offset] = self._read(first + offset)
            yield first, size

    def update(
        self,
        start: Word,
        stop: Word,
        table: Table | None,
        apply: Callable[[Word, Word], None],
        grouped: bool = True,
        limit: Word | None = None,
    ) -> None:
        """Emits `apply(position, index)` for each index that is not negative, and below `limit`.

        A short `apply` is best `grouped`.
        """

        def fetch(index: Word) -> None:
            if table:
                self.prefetch(table[0] + index * table[1], to_write=True)

        def is_wanted(index: Word) -> Value:
            if limit is None:
                return index >= 0
            return self.builder.icmp_unsigned("<", index.value, limit.value)

        def visit(first: Word, last: Word, fetching: bool, read: Reader, early: Reader) -> None:
            for positions in self.groups(last - first, _AT_ONCE if grouped else 1, first):
                for stream in self._streams:  # which must not evict a large table
                    stream(positions[0] + _STREAMED, 1, once=fetching)
                for position in positions:
                    if fetching:
                        fetch(self.word(*early(position + _AHEAD)))
                    index = self.word(*read(position))
                    with self.when(is_wanted(index)):
                        apply(position, index)

        def visit_range(start: Word, stop: Word, read: Reader, early: Reader) -> None:
            middle = start
            if table:
                is_far = table[2] >= tuning.PREFETCHED_TABLE_FROM
                fetched = start + (stop - start) * self.unsigned(is_far)
                with self.loop(start, fetched.at_most(start + _AHEAD)) as position:
                    fetch(self.word(*early(position)))  # so the first bad index is the first read
                middle = start.at_least(fetched - _AHEAD)
                visit(start, middle, True, read, early)
            visit(middle, stop, False, read, early)

        if not self._is_costly:
            visit_range(start, stop, self._read, self._read_early)
            return
        with self.batches(start, stop) as (first, size):
            visit_range(first, first + size, *[lambda position: self.staged[position - first]] * 2)
