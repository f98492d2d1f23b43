"""Readers that can prefetch their memory."""

from collections.abc import Callable
from typing import Protocol

from upsweep.backends.cpu.codegen.emitter import Emitter, Word
from upsweep.backends.cpu.codegen.views import Reader, ViewEmitter
from upsweep.backends.cpu.runtime.memory import LINE
from upsweep.ir import forms
from upsweep.ir.forms import Form

ROWS_AHEAD = 8
_ITEMS_AHEAD = 512
_ROW_BYTES = 512  # after which the hardware's prefetcher takes over


class Prefetch(Protocol):
    def __call__(self, first: Word, items: int, once: bool = False) -> None:
        """Emit a prefetch of as many cache lines as the items fill, from that of the first."""


def bind_prefetching(emitter: ViewEmitter, form: Form) -> tuple[Reader, Prefetch]:
    arrays = []

    def note_array(part: Form) -> None:
        if type(part) is forms.Dense:
            with emitter.peeking():
                arrays.append((emitter.next_slot(), part.dtype.itemsize))

    def prefetch(first: Word, items: int, once: bool = False) -> None:
        for address, size in arrays:
            start = address + first * size
            for offset in range(0, items * size, LINE):
                emitter.prefetch(start + offset, once=once)

    return emitter.bind_reader(form, note_array), prefetch


def bind_read_ahead(emitter: ViewEmitter, form: Form) -> Callable[[Word, int], None]:
    """For a loop about to read some items in order: prefetches as many, further on.

    The hardware's prefetcher keeps too few lines in flight, and stops at each page.
    """
    with emitter.peeking():
        _, prefetch = bind_prefetching(emitter, form)
    return lambda first, items: prefetch(first + _ITEMS_AHEAD, items)


def bind_row_prefetch(emitter: ViewEmitter, form: Form) -> Callable[[Word], None]:
    """Prefetches the row that holds a position, in each array whose rows a view gathers."""
    tables = []

    def note_table(part: Form) -> None:
        if type(part) is forms.Rows and type(part.source) is forms.Dense:
            with emitter.peeking():
                width, address = emitter.next_width(), emitter.next_slot()
                read_index = emitter.bind_reader(part.indices)
            tables.append((address, width, part.source.dtype.itemsize, read_index))

    def prefetch(position: Word) -> None:
        for address, width, itemsize, read_index in tables:
            index, size = emitter.word(*read_index(position // width)), width * itemsize
            prefetch_row(emitter, address + index * size, size)

    emitter.bind_reader(form, note_table)
    return prefetch


def prefetch_row(emitter: Emitter, address: Word, size: Word) -> None:
    with emitter.loop(0, size.at_most(_ROW_BYTES), LINE) as offset:
        emitter.prefetch(address + offset)
