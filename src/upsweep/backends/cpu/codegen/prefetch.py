"""Readers that can prefetch their memory."""

from collections.abc import Callable, Iterator

from upsweep.backends.cpu.codegen.emitter import Emitter, Word
from upsweep.backends.cpu.codegen.views import Reader, ViewEmitter
from upsweep.backends.cpu.runtime.memory import LINE
from upsweep.ir import forms
from upsweep.ir.forms import Form

ROWS_AHEAD = 8
_ROW_BYTES = 512  # after which the hardware's prefetcher takes over


def bind_prefetching(
    emitter: ViewEmitter, form: Form, once: bool = False
) -> tuple[Reader, Callable[[Word, int], None]]:
    """A reader, and a function that prefetches a number of items from a position on."""
    arrays = []  # the address and item size of each that the view reads position for position
    with emitter.peeking():
        for leaf in _leaves(emitter, form):
            if type(leaf) is forms.Dense:
                arrays.append((emitter.next_slot(), leaf.dtype.itemsize))
            else:
                emitter.bind_reader(leaf)
    read = emitter.bind_reader(form)

    def prefetch(first: Word, items: int) -> None:
        for address, size in arrays:
            start = address + first * size
            for offset in sorted({*range(0, items * size, LINE), (items - 1) * size}):
                emitter.prefetch(start + offset, once=once)

    return read, prefetch


def bind_row_prefetch(emitter: ViewEmitter, form: Form) -> Callable[[Word], None]:
    """Prefetches the row that holds a position, in each array whose rows a view gathers."""
    tables = []
    for leaf in _leaves(emitter, form):
        if type(leaf) is forms.Rows and type(leaf.source) is forms.Dense:
            width, address = emitter.next_width(), emitter.next_slot()
            read_index = emitter.bind_reader(leaf.indices)
            tables.append((address, width, leaf.source.dtype.itemsize, read_index))
        else:
            emitter.bind_reader(leaf)

    def prefetch(position: Word) -> None:
        for address, width, itemsize, read_index in tables:
            index, size = emitter.word(*read_index(position // width)), width * itemsize
            prefetch_row(emitter, address + index * size, size)

    return prefetch


def _leaves(emitter: ViewEmitter, form: Form) -> Iterator[Form]:
    """The views under all zips and maps. The caller takes each one's slots before the next."""
    match form:
        case forms.Zipped(parts):
            for part in parts:
                yield from _leaves(emitter, part)
        case forms.Mapped(code, source):
            emitter.bind_function(code)
            yield from _leaves(emitter, source)
        case _:
            yield form


def prefetch_row(emitter: Emitter, address: Word, size: Word) -> None:
    with emitter.loop(0, size.at_most(_ROW_BYTES), LINE) as offset:
        emitter.prefetch(address + offset)
