"""Loops over a reader, arranged so that they vectorise.

Gathered or repeated rows are read a run at a time. Within a run no view moves on to another row,
so all that depends on the row is read before it. Neighbours are read with no test but at the ends.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import reduce

from upsweep.backends.cpu.codegen.emitter import Item, Word
from upsweep.backends.cpu.codegen.views import Reader, ViewEmitter
from upsweep.ir import forms

Loop = Callable[[Word, Word], AbstractContextManager[tuple[Word, Item]]]
"""An independent loop from one position up to another, with the item at each."""


def bind_loop(
    emitter: ViewEmitter,
    form: forms.Form,
    visit: Callable[[forms.Form], Reader | None] = lambda _: None,
) -> Loop:
    runs: list[_Run] = []

    def bind_run(part: forms.Form) -> Reader | None:
        if not isinstance(part, forms.Rows | forms.Repeated):
            return visit(part)
        runs.append(_Run(emitter, part))
        return runs[-1].read

    read = emitter.bind_reader(form, bind_run)

    @contextmanager
    def loop(start: Word, stop: Word) -> Iterator[tuple[Word, Item]]:
        reached = emitter.counter(start)
        with emitter.loop_while(lambda: reached.now < stop):
            first = reached.now
            end = reduce(Word.at_most, [run.start(first) for run in runs], stop)
            reached.become(end)
            with emitter.independent_loop(first, end) as position:
                yield position, read(position)

    return loop


def bind_sweep(
    emitter: ViewEmitter, form: forms.Form
) -> Callable[[Word, Word], Iterator[tuple[Word, Item]]]:
    """The same for long ranges. The body of the loop may be emitted twice."""
    indices: list[Reader] = []

    def bind_neighbour(part: forms.Form) -> Reader | None:
        if not isinstance(part, forms.Neighbouring):
            return None
        read = emitter.bind_reader(part.source)
        indices.append(emitter.bind_reader(part.indices))
        return lambda position: read(position + part.step)

    with emitter.peeking():
        read_anywhere = emitter.bind_reader(form)
    each = bind_loop(emitter, form, bind_neighbour)

    def sweep(start: Word, stop: Word) -> Iterator[tuple[Word, Item]]:
        if not indices:
            with each(start, stop) as found:
                yield found
            return
        first = (start + 1).at_most(stop)
        last = emitter.counter((stop - 1).at_least(first))
        for read_index in indices:
            with emitter.when(first < last.now):
                is_past = emitter.word(*read_index(last.now - 1)) < 0
                last.set([emitter.builder.select(is_past, first.value, last.now.value)])
        with emitter.loop(0, 2) as turn:
            is_head = turn.equals(0)
            ends = zip((start, first), (last.now, stop), strict=True)
            low, high = (emitter.builder.select(is_head, a.value, b.value) for a, b in ends)
            with emitter.loop(emitter.word(low), emitter.word(high)) as position:
                yield position, read_anywhere(position)
            with emitter.when(is_head), each(first, last.now) as (position, item):
                emitter.builder.assume(position >= 1)
                yield position, item

    return sweep


class _Run:
    """Reads a view within one row."""

    def __init__(self, emitter: ViewEmitter, form: forms.Rows | forms.Repeated) -> None:
        self._emitter, self._fields = emitter, form.fields
        self._width, self._read = emitter.next_width(), emitter.bind_reader(form.source)
        self._indices = emitter.bind_reader(form.indices) if isinstance(form, forms.Rows) else None

    def start(self, first: Word) -> Word:
        """Emit the move to the row of a position, and give where that row ends."""
        row = first // self._width
        if self._indices:
            self._index = self._emitter.word(*self._indices(row))
            self._distance = (self._index - row) * self._width
        else:
            self._item = self._read(row)
        return (row + 1) * self._width

    def read(self, position: Word) -> Item:
        if not self._indices:
            return self._item
        moved = position + self._distance
        return self._emitter.gather(self._fields, lambda _: self._read(moved), self._index)


def has_rows(form: forms.Form) -> bool:
    """Whether `bind_loop` would read it by runs."""
    match form:
        case forms.Mapped(_, source):
            return has_rows(source)
        case forms.Zipped(parts):
            return any(map(has_rows, parts))
    return isinstance(form, forms.Rows | forms.Repeated)
