"""Scans or reduces each column of each segment, a row at a time, so that the loops vectorise."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import Word
from upsweep.backends.cpu.codegen.prefetch import ROWS_AHEAD, bind_row_prefetch
from upsweep.backends.cpu.codegen.row_loops import bind_loop
from upsweep.backends.cpu.codegen.views import Reader
from upsweep.ir.access import View
from upsweep.ir.code import Code, Function
from upsweep.ir.forms import Form
from upsweep.ir.segments import ScanMode, Segments


def scan_columns(
    source: View,
    operator: Function,
    seeds: View | None,
    mode: ScanMode,
    out: View,
    segments: Segments,
    columns: int,
) -> None:
    bounds = segments.bounds
    kernel = _kernel(mode, source.form, operator.code, seeds and seeds.form, out.form, bounds.form)
    slots = source.slots + operator.slots + (seeds.slots if seeds else ()) + out.slots
    kernel.launch(segments.capacity * columns, (*slots, *bounds.slots, segments.count, columns))


@cache
def _kernel(
    mode: ScanMode, source: Form, code: Code, seeds: Form | None, out: Form, bounds: Form
) -> Kernel:
    emitter = BlockEmitter()
    with emitter.peeking():
        prefetch = bind_row_prefetch(emitter, source)
    each_item = bind_loop(emitter, source)
    operator = emitter.bind_operator(code)
    read_seed = emitter.bind_reader(seeds) if seeds else None
    write = emitter.bind_writer(out)
    read_bound = emitter.bind_reader(bounds)
    count, columns = emitter.next_slot(), emitter.next_slot()
    running = emitter.array(source.fields, tuning.STRIP)
    last_row, zero = emitter.word(*read_bound(count)) - 1, emitter.hidden_zero

    def start_of(row: Word, left: Word) -> Word:
        """Also prefetches a later row, if rows are gathered: the hardware cannot foresee which."""
        prefetch((row + ROWS_AHEAD).at_most(last_row) * columns)
        return row * columns + left

    with strips_of(emitter, read_bound, count, columns, tuning.STRIP) as strip:
        segment, top, bottom, left, width = strip
        totals = segment * columns + left
        start = start_of(top, left)
        with each_item(start, start + width) as (position, item):
            column = position - start
            running[column] = item
            if read_seed:
                is_given, *seed = read_seed(totals + column)
                with emitter.when(is_given):
                    running[column] = operator(seed, item)
            if mode is not ScanMode.REDUCE:
                write(position, seed if mode is ScanMode.EXCLUSIVE else running[column])

        with emitter.loop(top + 1, bottom) as row:
            start = start_of(row, left)
            with each_item(start, start + width) as (position, item):
                earlier = running[position - start]
                running[position - start + zero] = total = operator(earlier, item)
                if mode is not ScanMode.REDUCE:
                    write(position, earlier if mode is ScanMode.EXCLUSIVE else total)

        if mode is ScanMode.REDUCE:
            with emitter.loop(0, width) as column:
                write(totals + column, running[column])
    return emitter.compile()


class Strip(NamedTuple):
    """Adjacent columns of the rows of one segment."""

    segment: Word
    top: Word
    bottom: Word
    left: Word
    width: Word


@contextmanager
def strips_of(
    emitter: BlockEmitter, read_bound: Reader, count: Word, columns: Word, widest: int
) -> Iterator[Strip]:
    """A loop over the strips that have rows. Each block takes as many."""
    strips = (columns + (widest - 1)) // widest
    tasks = count * strips
    each = tasks // (emitter.last_block + 1) + 1
    with (
        emitter.blocks() as block,
        emitter.loop(block.number * each, tasks.at_most((block.number + 1) * each)) as task,
    ):
        segment = task // strips
        left = (task - segment * strips) * widest
        top, bottom = (emitter.word(*read_bound(segment + step)) for step in (0, 1))
        with emitter.when(top < bottom):
            yield Strip(segment, top, bottom, left, (columns - left).at_most(widest))
