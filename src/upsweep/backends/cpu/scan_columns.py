"""Scans or reduces each column of each segment, a row at a time, so that the loops vectorise."""

from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import Word
from upsweep.backends.cpu.codegen.prefetch import ROWS_AHEAD, bind_row_prefetch
from upsweep.backends.cpu.codegen.row_loops import bind_loop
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
    last_row = emitter.word(*read_bound(count)) - 1

    def start_of(row: Word, left: Word) -> Word:
        """Also prefetches a later row, if rows are gathered: the hardware cannot foresee which."""
        prefetch((row + ROWS_AHEAD).at_most(last_row) * columns)
        return row * columns + left

    # A task is a strip of adjacent columns of one segment, and each block takes as many.
    strips = (columns + (tuning.STRIP - 1)) // tuning.STRIP
    tasks = count * strips
    each = tasks // (emitter.last_block + 1) + 1
    with (
        emitter.blocks() as block,
        emitter.loop(block.number * each, tasks.at_most((block.number + 1) * each)) as task,
    ):
        segment = task // strips
        left = (task - segment * strips) * tuning.STRIP
        width, totals = (columns - left).at_most(tuning.STRIP), segment * columns + left
        top, bottom = (emitter.word(*read_bound(segment + step)) for step in (0, 1))
        with emitter.when(top < bottom):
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
                    running[position - start] = total = operator(earlier, item)
                    if mode is not ScanMode.REDUCE:
                        write(position, earlier if mode is ScanMode.EXCLUSIVE else total)

            if mode is ScanMode.REDUCE:
                with emitter.loop(0, width) as column:
                    write(totals + column, running[column])
    return emitter.compile()
