"""Readers that can ask for their memory ahead of time."""

from collections.abc import Callable
from itertools import tee

from upsweep.cpu.emitter import Emitter, Word
from upsweep.cpu.memory import LINE
from upsweep.cpu.views import Reader, Slots, bind_function, bind_reader
from upsweep.expr import forms
from upsweep.expr.forms import Form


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
