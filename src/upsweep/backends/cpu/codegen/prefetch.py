"""Readers that can prefetch their memory."""

from collections.abc import Callable, Iterator

from upsweep.backends.cpu.codegen.emitter import Emitter, Slots, Word
from upsweep.backends.cpu.codegen.views import Reader, bind_function, bind_reader, bind_width
from upsweep.backends.cpu.runtime.memory import LINE
from upsweep.ir import forms
from upsweep.ir.forms import Form

ROWS_AHEAD = 8
_ROW_BYTES = 512  # after which the hardware's prefetcher takes over


def bind_prefetching(
    emitter: Emitter, form: Form, slots: Slots, once: bool = False
) -> tuple[Reader, Callable[[Word, int], None]]:
    """A reader, and a function that prefetches a number of items from a position on."""
    arrays = _arrays_under(emitter, form, slots.copy())
    read = bind_reader(emitter, form, slots)

    def prefetch(first: Word, items: int) -> None:
        for address, size in arrays:
            start = address + first * size
            for offset in sorted({*range(0, items * size, LINE), (items - 1) * size}):
                emitter.prefetch(start + offset, once=once)

    return read, prefetch


def _arrays_under(emitter: Emitter, form: Form, slots: Slots) -> list[tuple[Word, int]]:
    """The address and item size of each array that a view reads position for position."""
    arrays = []
    for leaf in _leaves(emitter, form, slots):
        if type(leaf) is forms.Dense:
            arrays.append((next(slots), leaf.dtype.itemsize))
        else:
            bind_reader(emitter, leaf, slots)
    return arrays


def bind_row_prefetch(emitter: Emitter, form: Form, slots: Slots) -> Callable[[Word], None]:
    """Prefetches the row that holds a position, in each array whose rows a view gathers."""
    tables = []
    for leaf in _leaves(emitter, form, slots):
        if type(leaf) is forms.Rows and type(leaf.source) is forms.Dense:
            width, address = bind_width(slots), next(slots)
            read_index = bind_reader(emitter, leaf.indices, slots)
            tables.append((address, width, leaf.source.dtype.itemsize, read_index))
        else:
            bind_reader(emitter, leaf, slots)

    def prefetch(position: Word) -> None:
        for address, width, itemsize, read_index in tables:
            index, size = emitter.word(*read_index(position // width)), width * itemsize
            prefetch_row(emitter, address + index * size, size)

    return prefetch


def _leaves(emitter: Emitter, form: Form, slots: Slots) -> Iterator[Form]:
    """The views under all zips and maps. The caller takes each one's slots before the next."""
    match form:
        case forms.Zipped(parts):
            for part in parts:
                yield from _leaves(emitter, part, slots)
        case forms.Mapped(code, source):
            bind_function(emitter, code, slots)
            yield from _leaves(emitter, source, slots)
        case _:
            yield form


def prefetch_row(emitter: Emitter, address: Word, size: Word) -> None:
    with emitter.loop(0, size.at_most(_ROW_BYTES), LINE) as offset:
        emitter.prefetch(address + offset)
