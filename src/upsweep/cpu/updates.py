"""The loop of tally and scatter, which update a table at indices that come in any order.

Such a loop waits on memory. So each update is read some turns early, and waits in a ring while its
place in the table is fetched.
"""

from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from upsweep.cpu import tuning
from upsweep.cpu.emitter import WORD, Cells, Emitter, Item, Word
from upsweep.cpu.views import Reader
from upsweep.expr.forms import Fields

_AHEAD = 64

Kernel = Callable[..., int]
"""Takes the address of its slots, and the first and the last position plus one."""


@contextmanager
def each_update(
    emitter: Emitter, read: Reader, fields: Fields, table: Cells | None
) -> Iterator[tuple[Word, Word, Item]]:
    """For items `(index, *rest)` whose index is not negative: the position, index and rest."""
    _, start, stop = emitter.arguments
    waiting, none = emitter.array(fields, _AHEAD), emitter.variable(fields).get()
    with emitter.loop(0, _AHEAD) as seat:
        waiting[seat] = [WORD(-1), *none[1:]]
    with emitter.loop(start, stop + _AHEAD) as later:
        seat = later - later // _AHEAD * _AHEAD
        index, *rest = waiting[seat]
        with emitter.when(later < stop):
            waiting[seat] = update = read(later)
            for pointer in table.pointers(emitter.word(update[0])) if table else ():
                address = emitter.word(emitter.builder.ptrtoint(pointer, WORD))
                emitter.prefetch(address, to_write=True)
        with emitter.when(emitter.word(index) >= 0):
            yield later - _AHEAD, emitter.word(index), rest


def run(kernel: Kernel, slots: tuple[int, ...], start: int, stop: int) -> None:
    for _ in turns(kernel, slots, start, stop):
        pass


def turns(kernel: Kernel, slots: tuple[int, ...], start: int, stop: int) -> Iterator[None]:
    """Return to Python now and then, so that Ctrl-C is heard."""
    frame, step = array("q", slots), tuning.BLOCK * tuning.TURN
    for first in range(start, stop, step):
        kernel(frame.buffer_info()[0], first, min(first + step, stop))
        yield
