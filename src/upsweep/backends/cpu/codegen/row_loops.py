"""Loops over a reader that gathers or repeats rows: a run at a time, so that they vectorise.

Within a run no view moves on to another row, so all that depends on the row is read before it.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import reduce

from upsweep.backends.cpu.codegen.emitter import Emitter, Item, Slots, Word
from upsweep.backends.cpu.codegen.views import Reader, bind_function, bind_reader, bind_width
from upsweep.ir import forms

RunReader = Callable[[Word, list[Word]], Reader]
"""Starts a run at a position, and appends the ends of its rows. The reader holds up to those."""

Loop = Callable[[Word, Word], AbstractContextManager[tuple[Word, Item]]]
"""An independent loop from one position up to another, with the item at each."""


def bind_loop(emitter: Emitter, form: forms.Form, slots: Slots) -> Loop:
    start_run = _bind_runs(emitter, form, slots)

    @contextmanager
    def loop(start: Word, stop: Word) -> Iterator[tuple[Word, Item]]:
        reached = emitter.counter(start)
        with emitter.loop_while(lambda: reached.now < stop):
            first, ends = reached.now, [stop]
            read = start_run(first, ends)
            reached.become(end := reduce(Word.at_most, ends))
            with emitter.independent_loop(first, end) as position:
                yield position, read(position)

    return loop


def _bind_runs(emitter: Emitter, form: forms.Form, slots: Slots) -> RunReader:
    match form:
        case forms.Zipped(parts):
            starters = [_bind_runs(emitter, part, slots) for part in parts]

            def zipped(first: Word, ends: list[Word]) -> Reader:
                readers = [start_run(first, ends) for start_run in starters]
                return lambda position: [value for read in readers for value in read(position)]

            return zipped
        case forms.Mapped(code, source):
            function = bind_function(emitter, code, slots)
            start_run = _bind_runs(emitter, source, slots)

            def mapped(first: Word, ends: list[Word]) -> Reader:
                read = start_run(first, ends)
                return lambda position: function(read(position))

            return mapped
        case forms.Rows() | forms.Repeated():
            return _bind_rows(emitter, form, slots)
    read = bind_reader(emitter, form, slots)
    return lambda first, ends: read


def _bind_rows(emitter: Emitter, form: forms.Rows | forms.Repeated, slots: Slots) -> RunReader:
    width, read = bind_width(slots), bind_reader(emitter, form.source, slots)
    read_index = bind_reader(emitter, form.indices, slots) if isinstance(form, forms.Rows) else None

    def start_run(first: Word, ends: list[Word]) -> Reader:
        row = first // width
        ends.append((row + 1) * width)
        if read_index is None:
            item = read(row)
            return lambda position: item
        index = emitter.word(*read_index(row))
        distance, is_there = (index - row) * width, index >= 0

        def read_if_there(position: Word) -> Item:
            item = emitter.variable(form.fields)
            with emitter.when(is_there):
                item.set(read(position + distance))
            return item.get()

        return read_if_there

    return start_run
