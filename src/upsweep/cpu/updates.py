"""The loop of tally and scatter, which update a table at indices that come in any order.

Such a loop waits on memory. So the updates are read a batch at a time, which LLVM can vectorise,
and each one's place in the table is fetched some turns before it is needed.
"""

from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from llvmlite import ir

from upsweep.cpu import tuning
from upsweep.cpu.emitter import BYTE, Cells, Emitter, Item, Word
from upsweep.cpu.views import Reader
from upsweep.expr.forms import Fields

_AHEAD = 32
_INT = ir.IntType(32)

Kernel = Callable[..., int]
"""Takes the address of its slots, and the first and the last position plus one."""


@contextmanager
def each_update(
    emitter: Emitter, read: Reader, fields: Fields, tables: list[Cells]
) -> Iterator[tuple[Word, Word, Item]]:
    """For items `(index, *rest)` whose index is not negative: the position, index and rest."""
    _, start, stop = emitter.arguments
    batch = emitter.array(fields, tuning.BATCH)
    with emitter.loop(start, stop, tuning.BATCH) as first:
        size = (stop - first).at_most(tuning.BATCH)
        with emitter.loop(0, size) as offset:
            batch[offset] = read(first + offset)
        with emitter.loop(0, size) as offset:
            later = emitter.word(batch[(offset + _AHEAD).at_most(size - 1)][0])
            for pointer in (pointer for table in tables for pointer in table.pointers(later)):
                address = emitter.builder.bitcast(pointer, BYTE.as_pointer())
                to_write_in_l1 = _INT(1), _INT(3), _INT(1)
                emitter.call("llvm.prefetch.p0", ir.VoidType(), address, *to_write_in_l1)
            index, *rest = batch[offset]
            with emitter.when(emitter.word(index) >= 0):
                yield first + offset, emitter.word(index), rest


def run(kernel: Kernel, slots: tuple[int, ...], start: int, stop: int) -> None:
    """Return to Python now and then, so that Ctrl-C is heard."""
    frame, step = array("q", slots), tuning.BLOCK * tuning.TURN
    for first in range(start, stop, step):
        kernel(frame.buffer_info()[0], first, min(first + step, stop))
