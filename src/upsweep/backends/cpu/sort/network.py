"""Sorts rows of one length by Batcher's bitonic network, with a row in each lane of a vector.

A few rows are transposed into a vector for each column. A pass over those takes eight at a time,
and does three stages in registers. The lesser word always goes to the earlier column, so one vector
of the greatest word can stand for all the columns past the end.

A word is a rank. With values, the item's position is below it, which makes the sort stable.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from llvmlite import ir

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import WORD, Cells, Value, Word, memory_type
from upsweep.backends.cpu.sort.dispatch import ranks_and_moves
from upsweep.backends.cpu.sort.ranks import Keys, ranks_form
from upsweep.ir.access import View
from upsweep.ir.dtypes import BOOL, INT64, DType
from upsweep.ir.forms import Dense, Form
from upsweep.ir.segments import Segments

_HELD = 8
_POSITION_BITS = 32

# In a stage, vector j meets vector j ^ mask.
_SORT, _MERGE, _CLEAN = (1, 3, 1, 7, 2, 1), (7, 2, 1), (4, 2, 1)


def sort_if_short_rows(
    keys: View,
    values: View | None,
    descending: bool,
    out_keys: View | None,
    out_values: View | None,
    segments: Segments,
) -> bool:
    """Do the work of `sort_segments` if the network suits it, and say whether it is done."""
    (key,), width = keys.form.fields, segments.longest
    word = INT64 if values else key
    if not segments.uniform or (values and key.itemsize > 4):
        return False
    if segments.count < tuning.NETWORK_ROWS_FROM or not 0 < width <= _longest_row(word):
        return False
    if values:
        ranks, moves = ranks_and_moves(keys, values, descending, out_keys, out_values)
        kernel = _moving(ranks.form, tuple((source.form, out.form) for source, out in moves))
        slots = tuple(slot for move in moves for view in move for slot in view.slots)
    else:
        assert out_keys
        kernel, slots = _sorting(keys.form, descending, out_keys.form), out_keys.slots
    kernel.launch(segments.capacity, (width, *keys.slots, *slots))
    return True


def _longest_row(word: DType) -> int:
    return tuning.NETWORK_BYTES // max(4, word.itemsize)


class _Network(BlockEmitter):
    """Its first slot is the length of a row."""

    def __init__(self, word: DType) -> None:
        super().__init__(tuning.BLOCK // 4)
        self._width, self._lanes = self.next_slot(), min(8, 32 // word.itemsize)
        self._vector = ir.VectorType(memory_type(word), self._lanes)
        self._greatest = self._vector(int(np.iinfo(word).max))
        room = (_longest_row(word) + self._lanes) * self._lanes
        self.words, self._columns = self.array((word,), room), self.array((word,), room)

    def groups_of_rows(self) -> Iterator[tuple[Word, Word]]:
        """Emits a loop, with the first position and size of each group that starts in a block."""
        step = self._width * self._lanes
        with (
            self.blocks() as block,
            self.loop((block.start + step - 1) // step * step, block.stop, step) as first,
        ):
            size = (self.length - first).at_most(step)
            with self.loop(size, step + self._lanes) as offset:  # idle lanes must hold something
                self.words[offset] = [self._vector.element(0)]
            yield first, size

    def sort(self) -> None:
        """Sort each row of `words`."""
        width, lanes = self._width, self._lanes
        tiles = (width + lanes - 1) // lanes
        with self.loop(0, tiles) as tile:
            self._transpose(self.words.after(tile * lanes), width, self._tile(tile), lanes)
        self._store(self._columns, width * lanes, self._greatest)
        with self.when(self._any_row_descends()):
            self._run()
            with self.loop(0, tiles) as back:  # the last spills into the next row, so goes first
                tile = tiles - back - 1
                self._transpose(self._tile(tile), lanes, self.words.after(tile * lanes), width)

    def _run(self) -> None:
        """Merge sorted runs of 8, 16, 32 ... columns."""
        self._pass(self.word(1), _SORT)
        run = self.counter(_HELD)
        with self.loop_while(lambda: run.now < self._width):
            gap = self.counter(run.now * 2 // _HELD)
            self._pass(gap.now, _MERGE, mirrored=True)
            with self.loop_while(lambda: gap.now >= 2):
                # A gap that is raised to 1 repeats some stages, which changes nothing.
                gap.become((gap.now // _HELD).at_least(1))
                self._pass(gap.now, _CLEAN)
            run.become(run.now * 2)

    def _pass(self, gap: Word, masks: Sequence[int], mirrored: bool = False) -> None:
        """Some stages, on each eight columns that are `gap` apart."""
        step, end = gap * self._lanes, self._width * self._lanes
        with self.loop(0, end, step * _HELD) as start, self.loop(0, step, self._lanes) as offset:
            # A merge compares the first run with the second's mirror image.
            upper = step - offset - self._lanes if mirrored else offset
            places = [
                (start + step * j + (offset if 2 * j < _HELD else upper)).at_most(end)
                for j in range(_HELD)
            ]
            held = [self._load(self._columns, place) for place in places]
            for mask in masks:
                held = [
                    self._extreme("smin" if j < j ^ mask else "smax", held[j], held[j ^ mask])
                    for j in range(_HELD)
                ]
            for place, vector in zip(places, held, strict=True):
                self._store(self._columns, place, vector)

    def _extreme(self, name: str, a: Value, b: Value) -> Value:
        name = f"llvm.{name}.v{self._lanes}{self._vector.element.intrinsic_name}"
        return self.call(name, self._vector, a, b)

    def _any_row_descends(self) -> Value:
        builder, lanes, seen = self.builder, self._lanes, self.variable((BOOL,))
        column = self.counter(1)
        with self.loop_while(
            lambda: builder.and_(column.now < self._width, builder.not_(*seen.get()))
        ):
            left, right = (self._load(self._columns, (column.now - i) * lanes) for i in (1, 0))
            flags = builder.bitcast(builder.icmp_signed(">", left, right), ir.IntType(lanes))
            seen.set([builder.icmp_unsigned("!=", flags, flags.type(0))])
            column.become(column.now + 1)
        return seen.get()[0]

    def _transpose(self, source: Cells, step: Word | int, out: Cells, out_step: Word | int) -> None:
        """A square of words, by swapping its quarters, then theirs, and so on."""
        lanes = range(self._lanes)
        rows = [self._load(source, step * i) for i in lanes]
        for bit in (1 << level for level in range(self._lanes.bit_length() - 1)):
            low = [self._lanes + lane - bit if lane & bit else lane for lane in lanes]
            picks = ir.VectorType(ir.IntType(32), self._lanes)
            rows = [
                self.builder.shuffle_vector(
                    rows[i & ~bit], rows[i | bit], picks([lane + (i & bit) for lane in low])
                )
                for i in lanes
            ]
        for i in lanes:
            self._store(out, out_step * i, rows[i])

    def _tile(self, number: Word) -> Cells:
        return self._columns.after(number * self._lanes**2)

    def _load(self, cells: Cells, index: Word | int) -> Value:
        return self.builder.load(cells.as_vector(index, self._vector), align=1)

    def _store(self, cells: Cells, index: Word | int, vector: Value) -> None:
        self.builder.store(vector, cells.as_vector(index, self._vector), align=1)


@cache
def _sorting(keys: Form, descending: bool, out: Form) -> Kernel:
    ranks = ranks_form(keys, descending, reversible=True)
    (word,) = ranks.fields
    emitter, decoding = _Network(word), Keys(Dense(word, True), keys.fields[0], descending)
    read, write = emitter.bind_reader(ranks), emitter.bind_writer(out)
    for first, size in emitter.groups_of_rows():
        with emitter.independent_loop(0, size) as offset:
            emitter.words[offset] = read(first + offset)
        emitter.sort()
        with emitter.independent_loop(0, size) as offset:
            write(first + offset, [decoding.convert(emitter.builder, *emitter.words[offset])])
    return emitter.compile()


@cache
def _moving(ranks: Form, moves: tuple[tuple[Form, Form], ...]) -> Kernel:
    emitter = _Network(INT64)
    read_rank = emitter.bind_reader(ranks)
    movers = [(emitter.bind_reader(source), emitter.bind_writer(out)) for source, out in moves]
    for first, size in emitter.groups_of_rows():
        with emitter.independent_loop(0, size) as offset:
            rank = emitter.word(emitter.builder.sext(*read_rank(first + offset), WORD))
            emitter.words[offset] = [((rank << _POSITION_BITS) + offset).value]
        emitter.sort()
        for read, write in movers:
            with emitter.independent_loop(0, size) as offset:
                origin = emitter.word(*emitter.words[offset]) & (1 << _POSITION_BITS) - 1
                write(first + offset, read(first + origin))
    return emitter.compile()
