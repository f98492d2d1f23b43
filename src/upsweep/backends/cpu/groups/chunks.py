"""Equal chunks of an input, each of which is one task with a table of its own."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.emitter import Word
from upsweep.backends.cpu.codegen.tasks import TaskEmitter


def chunks_for(length: int, keys: int) -> int:
    """More chunks share out the items, but one thread joins their tables.

    Float sums depend on the answer, so it must not depend on the number of threads.
    """
    balanced = 1 << max(0, (length // keys).bit_length() - 1) // 2
    chunks = min(balanced, length // tuning.GROUP_CHUNK, tuning.MOST_CHUNKS)
    return max(1 << max(1, chunks).bit_length() - 1, length // tuning.UNINTERRUPTED_UP_TO)


def each_piece(emitter: TaskEmitter, length: Word, pieces: Word) -> AbstractContextManager[Word]:
    """The tasks of a kernel that returns to Python after so many of its items."""
    return emitter.tasks(pieces, pieces * tuning.UNINTERRUPTED_UP_TO // length + 1)


@contextmanager
def each_chunk(
    emitter: TaskEmitter, length: Word, chunks: Word
) -> Iterator[tuple[Word, Word, Word]]:
    """Gives its number, start and stop."""
    with each_piece(emitter, length, chunks) as chunk:
        yield chunk, length * chunk // chunks, length * (chunk + 1) // chunks
