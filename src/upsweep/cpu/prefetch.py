"""Readers that can ask for their memory ahead of time."""

from collections.abc import Callable
from itertools import tee

from upsweep.cpu.emitter import Emitter, Word
from upsweep.cpu.memory import LINE
from upsweep.cpu.views import Reader, Slots, bind_function, bind_reader, bind_width
from upsweep.expr import forms
from upsweep.expr.forms import Form

ROWS_AHEAD = 8
_ROW_BYTES = 512  # after which the hardware follows


def bind_prefetching(
    emitter: Emitter, form: Form, slots: Slots, once: bool = False
) -> tuple[Reader, Callable[[Word, int], None]]:
    """A reader, and what asks for the memory of so many items from a position."""
    own, again = tee(slots)
    read, arrays = bind_reader(emitter, form, own), _arrays_under(emitter, form, again)

    def prefetch(first: Word, items: int) -> None:
        for address, size in arrays:
            start = address + first * size
            for offset in sorted({*range(0, items * size, LINE), (items - 1) * size}):
                emitter.prefetch(start + offset, once=once)

    return read, prefetch


def _arrays_under(emitter: Emitter, form: Form, slots: Slots) -> list[tuple[Word, int]]:
    """The address and item size of each array that a view reads position for position."""
    match form:
        case forms.Dense(dtype):
            return [(next(slots), dtype.itemsize)]
        case forms.Zipped(parts):
            return [array for part in parts for array in _arrays_under(emitter, part, slots)]
        case forms.Mapped(code, source):
            bind_function(emitter, code, slots)
            return _arrays_under(emitter, source, slots)
    bind_reader(emitter, form, slots)
    return []


def bind_row_prefetch(emitter: Emitter, form: Form, slots: Slots) -> list[Callable[[Word], None]]:
    """For each array whose rows a view gathers: what asks for the row that holds a position."""
    match form:
        case forms.Zipped(parts):
            return [each for part in parts for each in bind_row_prefetch(emitter, part, slots)]
        case forms.Mapped(code, source):
            bind_function(emitter, code, slots)
            return bind_row_prefetch(emitter, source, slots)
        case forms.Rows(forms.Dense(dtype), indices):
            width, address = bind_width(slots), next(slots)
            read_index = bind_reader(emitter, indices, slots)

            def prefetch(position: Word) -> None:
                index, size = emitter.word(*read_index(position // width)), width * dtype.itemsize
                prefetch_row(emitter, address + index * size, size)

            return [prefetch]
    bind_reader(emitter, form, slots)
    return []


def prefetch_row(emitter: Emitter, address: Word, size: Word) -> None:
    with emitter.loop(0, size.at_most(_ROW_BYTES), LINE) as offset:
        emitter.prefetch(address + offset)
