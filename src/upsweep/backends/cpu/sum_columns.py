"""Float sums down each column of each segment, in Sklansky's order.

A stack of rows holds `init`, and then the totals of the aligned blocks before the current row.
"""

from collections.abc import Iterator
from functools import cache
from typing import TypeGuard

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import BIT, WORD, Cells, Emitter, Word
from upsweep.backends.cpu.codegen.prefetch import ROWS_AHEAD, bind_row_prefetch
from upsweep.backends.cpu.codegen.row_loops import bind_loop
from upsweep.backends.cpu.codegen.sums import LANES, Adder, carry
from upsweep.backends.cpu.codegen.views import Reader
from upsweep.backends.cpu.runtime.memory import LINE
from upsweep.backends.cpu.scan_columns import Strip, strips_of
from upsweep.ir.access import View
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Dense, Form, Rows
from upsweep.ir.segments import ScanMode, Segments

_LEAF = 4  # with more rows, those read and written can overflow a set of the L1 cache
_TOTALLED = 8  # the same where only their total is wanted
_DEEPEST = 48  # more than the bits of a row's number


def sum_columns(
    source: View,
    init: View | None,
    ranks: View | None,
    blocks: View | None,
    mode: ScanMode,
    out: View,
    segments: Segments,
    columns: int,
) -> None:
    views = source, init, ranks, blocks, out, segments.bounds
    others = (view and view.form for view in (init, ranks, blocks))
    is_table = _gathers_rows(source.form) and bool(source.slots[0] == columns)
    kernel = _kernel(mode, is_table, segments.bounds.form, source.form, out.form, *others)
    slots = (slot for view in views if view for slot in view.slots)
    kernel.launch(segments.capacity * columns, (*slots, segments.count, columns))


def _gathers_rows(form: Form) -> TypeGuard[Rows]:
    return type(form) is Rows and type(form.source) is Dense


class _Summer(BlockEmitter):
    """Sums a strip by leaves: a few rows, of which a vector of each fits the registers."""

    def __init__(
        self,
        source: Form,
        is_table: bool,
        init: Form | None,
        ranks: Form | None,
        blocks: Form | None,
        out: Form,
    ) -> None:
        """If the source `is_table`, it gathers whole rows of an array."""
        super().__init__()
        self._table: tuple[Cells, Reader] | None = None
        if is_table and _gathers_rows(source):
            with self.peeking():
                self.next_width()
                self._table = self.next_array(source.fields), self.bind_reader(source.indices)
        with self.peeking():
            self._prefetch = bind_row_prefetch(self, source)
        self._source, self._each_item = self.peek_array(source), bind_loop(self, source)
        self._read_init, self._read_rank, self._read_block = (
            self.bind_reader(form) if form else None for form in (init, ranks, blocks)
        )
        self._out, self._write = self.peek_array(out), self.bind_writer(out)

        fields = source.fields
        self._item_size = fields[0].itemsize
        self.widest = max(1, 4 * tuning.STRIP // sum(f.itemsize for f in fields) // LANES) * LANES
        self._stride = self.widest + 2 * LANES  # or all rows would share their sets of the cache
        self._add, self._stage = Adder(self, fields), self.array(fields, _TOTALLED * self._stride)
        self._stack, self._height = self.array(fields, _DEEPEST * self._stride), self.counter(0)
        self._absent, self._zeros = (self.array(fields, self._stride) for _ in range(2))

    def prepare_totals(self, columns: Word) -> None:
        """Make the rows that stand for those past a segment's end, and for a negative index."""
        with self.loop(0, columns.at_most(self.widest), LANES) as column:
            self._add.store(self._absent, column, self._add.nothing)
            self._add.store(self._zeros, column, [v.type(None) for v in self._add.nothing])

    def total_strip(self, strip: Strip, columns: Word, last_row: Word) -> None:
        """A short leaf is filled with absent rows, so that no branch depends on its length."""
        self._look_back(strip, columns)
        if self._read_rank:  # any total will do for a last piece
            is_last = self.word(*self._read_rank(strip.segment + 1)).equals(0)
            bottom = self.builder.select(is_last, (strip.top + 1).value, strip.bottom.value)
            strip = strip._replace(bottom=self.word(bottom))
        add, start = self._add, strip.segment * columns + strip.left
        is_whole = (strip.width & LANES - 1).equals(0)
        with self.loop(strip.top, strip.bottom, _TOTALLED) as row:
            size, top = (strip.bottom - row).at_most(_TOTALLED), self._grow()
            rows = self._rows(strip, row, size, columns, last_row)
            rows[1:] = (rows[i].unless(size < i + 1, self._absent) for i in range(1, _TOTALLED))
            # The leaf joins the aligned blocks that it completes, and the last one joins them all.
            is_last, below = row + _TOTALLED >= strip.bottom, self.counter(top)
            carry(
                self, (row - strip.top) // _TOTALLED, lambda: below.become(below.now - self._stride)
            )
            place = self.word(self.unpredictable(is_last, WORD(0), below.now.value))
            self._height.become(place + self._stride)
            target = self._stack.after(place)
            if self._out:
                target = target.unless(self.builder.and_(is_last, is_whole), self._out.after(start))
            for column, count in self._vectors(strip.width):
                self._prefetch_leaf(self._source, row + _TOTALLED, _TOTALLED, column, columns)
                total = self.variable_of(
                    add.scan_down([add.load(r, column, count) for r in rows])[-1]
                )
                with self.loop(self._stride, top - place + 1, self._stride) as down:
                    total.set(add(add.load(self._stack, top - down + column), total.get()))
                add.store(target, column, total.get())
        with self.when(self.builder.not_(is_whole) if self._out else BIT(1)):
            self._write_row(self._stack, self.word(0), start, strip.width)

    def _rows(self, strip: Strip, row: Word, size: Word, columns: Word, last: Word) -> list[Cells]:
        """Where the strip lies in each row of a leaf. Only the first `size` may be read."""
        leaf = range(_TOTALLED)
        if self._source:
            return [self._source.after((row + i) * columns + strip.left) for i in leaf]
        if not self._table:
            self._stage_rows(strip, row, size, columns, last)
            return [self._stage.after(i * self._stride) for i in leaf]
        table, read_index = self._table
        indices = self.array((INT64,), _TOTALLED)
        with self.loop(0, _TOTALLED) as i:
            indices[i] = read_index(row + i.at_most(size - 1))
            ahead = self.word(*read_index((row + i + _TOTALLED).at_most(last)))
            self.prefetch_item(table, ahead * columns + strip.left)  # the hardware does the rest
        return [
            table.after(index * columns + strip.left).unless(index < 0, self._zeros)
            for index in (self.word(*indices[i]) for i in leaf)
        ]

    def _stage_rows(
        self, strip: Strip, row: Word, size: Word | int, columns: Word, last_row: Word
    ) -> None:
        with self.loop(0, size) as down:
            self._prefetch((row + down + ROWS_AHEAD).at_most(last_row) * columns)
            first = (row + down) * columns + strip.left
            with self._each_item(first, first + strip.width) as (position, item):
                self._stage[down * self._stride + position - first] = item

    def _prefetch_leaf(
        self, cells: Cells | None, row: Word, size: int, column: Word, columns: Word
    ) -> None:
        """A vector's share of some rows, in order: the hardware follows one stream in each page."""
        if cells:
            with self.when(columns < self.widest):
                for offset in range(0, size * LANES, LINE // self._item_size):
                    self.prefetch_item(cells, row * columns + column * size + offset)

    def _vectors(self, width: Word) -> Iterator[tuple[Word, Word | None]]:
        """Emits a loop over whole vectors, and then a last one with its count."""
        whole = width & -LANES
        with self.loop(0, whole, LANES) as column:
            yield column, None
        with self.when(whole < width):
            yield whole, width - whole

    def scan_strip(self, strip: Strip, mode: ScanMode, columns: Word, last_row: Word) -> None:
        self._look_back(strip, columns)
        row, width = self.counter(strip.top), strip.width
        # An upsweep is of totals, which are few.
        for size in (1,) if mode is ScanMode.UPSWEEP else (_LEAF, 1):
            with self.loop(row.now, strip.bottom - (size - 1), size):
                start = row.now * columns + strip.left
                if not self._source:
                    self._stage_rows(strip, row.now, size, columns, last_row)
                self._sum_leaf(mode, size, row.now, strip, columns)
                carry(self, (row.now - strip.top) // size, lambda: self._join(width))
                if mode is ScanMode.UPSWEEP:
                    self._write_row(self._stack, self._height.now - self._stride, start, width)
                row.become(row.now + size)

    def _look_back(self, strip: Strip, columns: Word) -> None:
        """Start the stack with `init`, then an earlier block for each bit of the piece's rank."""

        def push(read: Reader, row: Word) -> None:
            top = self._grow()
            with self.loop(0, strip.width) as column:
                self._stack[top + column] = read(row * columns + strip.left + column)

        self._height.become(0)
        if self._read_init:
            push(self._read_init, strip.segment)
        if self._read_rank and self._read_block:
            rank, covered = self.word(*self._read_rank(strip.segment)), self.counter(0)
            with self.loop_while(lambda: covered.now < rank):
                covered.become(covered.now + _highest_bit(self, rank - covered.now))
                push(self._read_block, strip.segment - rank + covered.now - 1)

    def _sum_leaf(
        self, mode: ScanMode, size: int, first: Word, strip: Strip, columns: Word
    ) -> None:
        """Write the running sums of `size` rows, if they are wanted, and push their total."""
        add, top = self._add, self._grow()
        start, width = first * columns + strip.left, strip.width
        scans = mode in (ScanMode.INCLUSIVE, ScanMode.EXCLUSIVE)
        prefetched = (self._source, self._out if scans else None) if size > 1 else ()

        def place(cells: Cells | None, row: int, column: Word) -> tuple[Cells, Word]:
            if cells:
                return cells, start + columns * row + column
            return self._stage, column + self._stride * row

        def sum_vectors(column: Word, count: Word | None) -> None:
            for cells in prefetched:
                self._prefetch_leaf(cells, first + 2 * size, size, column, columns)
            rows = [add.load(*place(self._source, row, column), count) for row in range(size)]
            rows = add.scan_down(rows)
            add.store(self._stack, top + column, rows[-1])
            if not scans:
                return
            rows = [add.nothing, *rows[:-1]] if mode is ScanMode.EXCLUSIVE else rows
            totals = [self.variable_of(row) for row in rows]
            with self.loop(self._stride, top + 1, self._stride) as down:
                block = add.load(self._stack, top - down + column)
                for total in totals:
                    total.set(add(block, total.get()))
            for row, total in enumerate(totals):
                add.store(*place(self._out, row, column), total.get(), count if self._out else None)

        for column, count in self._vectors(width):
            sum_vectors(column, count)
        if scans and not self._out:
            with self.loop(0, size) as row:
                self._write_row(self._stage, row * self._stride, start + row * columns, width)

    def _grow(self) -> Word:
        """Where a new top row of the stack starts."""
        top = self._height.now
        self._height.become(top + self._stride)
        return top

    def _join(self, width: Word) -> None:
        """Replace the top two rows of the stack with their sum."""
        add, top = self._add, self._height.now - self._stride
        with self.loop(top, top + width, LANES) as at:
            pair = add.load(self._stack, at - self._stride), add.load(self._stack, at)
            add.store(self._stack, at - self._stride, add(*pair))
        self._height.become(top)

    def _write_row(self, cells: Cells, row: Word, start: Word, width: Word) -> None:
        with self.loop(0, width) as column:
            self._write(start + column, cells[row + column])


@cache
def _kernel(
    mode: ScanMode, is_table: bool, bounds: Form, source: Form, out: Form, *others: Form | None
) -> Kernel:
    init, ranks, blocks = others
    emitter = _Summer(source, is_table, init, ranks, blocks, out)
    read_bound = emitter.bind_reader(bounds)
    count, columns = emitter.next_slot(), emitter.next_slot()
    last_row = emitter.word(*read_bound(count)) - 1
    if mode is ScanMode.REDUCE:
        emitter.prepare_totals(columns)
    with strips_of(emitter, read_bound, count, columns, emitter.widest) as strip:
        if mode is ScanMode.REDUCE:
            emitter.total_strip(strip, columns, last_row)
        else:
            emitter.scan_strip(strip, mode, columns, last_row)
    return emitter.compile()


def _highest_bit(emitter: Emitter, number: Word) -> Word:
    zeros = emitter.word(emitter.builder.ctlz(number.value, BIT(0)))
    return emitter.word(1) << emitter.word(63) - zeros
