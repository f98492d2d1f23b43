"""Loops over a reader that gathers or repeats rows: a run at a time, so that they vectorise.

Within a run no view moves on to another row, so all that depends on the row is read before it.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import reduce

from upsweep.backends.cpu.codegen.emitter import Item, Word
from upsweep.backends.cpu.codegen.views import Reader, ViewEmitter
from upsweep.ir import forms

RunReader = Callable[[Word, list[Word]], Reader]
"""Starts a run at a position, and appends the ends of its rows. The reader holds up to those."""

Loop = Callable[[Word, Word], AbstractContextManager[tuple[Word, Item]]]
"""An independent loop from one position up to another, with the item at each."""


def bind_loop(emitter: ViewEmitter, form: forms.Form) -> Loop:
    start_run = _bind_runs(emitter, form)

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


def _bind_runs(emitter: ViewEmitter, form: forms.Form) -> RunReader:
    match form:
        case forms.Zipped(parts):
            starters = [_bind_runs(emitter, part) for part in parts]

            def zipped(first: Word, ends: list[Word]) -> Reader:
                readers = [start_run(first, ends) for start_run in starters]
                return lambda position: [value for read in readers for value in read(position)]

            return zipped
        case forms.Mapped(code, source):
            function = emitter.bind_function(code)
            start_run = _bind_runs(emitter, source)

            def mapped(first: Word, ends: list[Word]) -> Reader:
                read = start_run(first, ends)
                return lambda position: function(read(position))

            return mapped
        case forms.Rows() | forms.Repeated():
            return _bind_rows(emitter, form)
    read = emitter.bind_reader(form)
    return lambda first, ends: read


def _bind_rows(emitter: ViewEmitter, form: forms.Rows | forms.Repeated) -> RunReader:
    width, read = emitter.next_width(), emitter.bind_reader(form.source)
    read_index = emitter.bind_reader(form.indices) if isinstance(form, forms.Rows) else None

    def start_run(first: Word, ends: list[Word]) -> Reader:
        row = first // width
        ends.append((row + 1) * width)
        if read_index is None:
            item = read(row)
            return lambda position: item
        index = emitter.word(*read_index(row))
        distance = (index - row) * width
        return lambda at: emitter.gather(form.fields, lambda _: read(at + distance), index)

    return start_run
