"""Kernels that any number of threads can run at once: each claims numbered tasks, in order."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.emitter import WORD, Word
from upsweep.backends.cpu.codegen.launcher import COUNTERS
from upsweep.backends.cpu.codegen.views import ViewEmitter

_CLAIMED, _FINISHED = COUNTERS


class TaskEmitter(ViewEmitter):
    """Builds a kernel for a `Launcher`: bind the views, and loop over `tasks`."""

    def __init__(self) -> None:
        super().__init__(parameters=1)

    @contextmanager
    def tasks(self, count: Word, at_a_time: Word | int = 1) -> Iterator[Word]:
        """This loop ends the kernel. Ctrl-C is heard after a thread has done `at_a_time`."""
        with self.loop(0, at_a_time):
            number = self._increment(_CLAIMED)
            with self.when(number >= count):
                self.returns(0)
            yield number
        (claimed,) = self.frame.pointers(_CLAIMED)
        self.returns(
            self.unsigned(self.word(self.builder.load_atomic(claimed, "acquire", 8)) < count)
        )

    @property
    def hidden_zero(self) -> Word:
        """To add to the index of a store that may leave an item as it was.

        Or LLVM may store only what changed, under a mask, which is very slow on AMD's cores.
        """
        return self.word(*self.frame[-1])

    def count_finished(self) -> Word:
        """Count this task as finished, and give the number that finished before it."""
        return self._increment(_FINISHED)

    def pieces(self, length: Word, count: Word) -> AbstractContextManager[Word]:
        """Tasks that share so many items."""
        at_a_time = count * (tuning.BLOCK * tuning.BLOCKS_PER_CALL) // length
        return self.tasks(count, at_a_time.at_least(1))

    @contextmanager
    def chunks(self, length: Word, count: Word) -> Iterator[tuple[Word, Word, Word]]:
        """Equal pieces. It gives the number, start and stop of each."""
        with self.pieces(length, count) as chunk:
            yield chunk, length * chunk // count, length * (chunk + 1) // count

    def _increment(self, offset: int) -> Word:
        (pointer,) = self.frame.pointers(offset)
        return self.word(self.builder.atomic_rmw("add", pointer, WORD(1), "acq_rel"))
