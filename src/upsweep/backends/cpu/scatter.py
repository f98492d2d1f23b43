"""Scatter: a loop that updates the target item by item, as `numpy.ufunc.at` does."""

import math
from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.emitter import Word
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.updates import UpdateEmitter
from upsweep.backends.cpu.runtime.memory import live
from upsweep.backends.cpu.scatter_owned import scatter_owned
from upsweep.backends.cpu.scatter_sorted import scatter_sorted
from upsweep.ir.access import Length, View
from upsweep.ir.code import Code, Function
from upsweep.ir.forms import Dense, Form, Strided, Zipped
from upsweep.symbolic.primitives import effect


def scatter(
    places: View,
    source: View,
    operator: Function | None,
    target: View,
    length: Length,
    count: int,
    width: int,
) -> None:
    rows, is_wide = live(length), width >= tuning.WIDE_ROW
    size = sum(math.prod(buffer.shape) * buffer.dtype.itemsize for buffer in target.buffers)
    if _is_arrays(target.form):  # two rows of any other view may be the same memory
        threads = team.threads_for(rows * width)
        is_shared = threads >= tuning.FEWEST_OWNERS and size >= tuning.SHARED_TABLE_FROM
        if is_shared and width == 1:
            effect(scatter_sorted, places, source, operator, target, rows, count, threads)
            return
        if is_wide or is_shared:
            scatter_owned(places, source, operator, target, rows, width, threads)
            return
    code, known_width = operator and operator.code, None if is_wide else int(width)
    kernel = _kernel(places.form, source.form, code, target.form, known_width)
    updating = (operator.slots if operator else ()) + target.slots
    table: tuple[int, ...] = ()
    if type(target.form) is Dense:
        table = *target.slots, size
    kernel(rows, 1, *places.slots, width, *source.slots, *updating, *table)


def _is_arrays(form: Form) -> bool:
    if type(form) is Zipped:
        return all(map(_is_arrays, form.parts))
    return type(form) in (Dense, Strided)


@cache
def _kernel(
    indices: Form, source: Form, code: Code | None, target: Form, known_width: int | None
) -> Launcher:
    emitter = UpdateEmitter(indices)
    given_width = emitter.next_slot()
    width = known_width or given_width
    read = emitter.bind_stream(source) if known_width == 1 else emitter.bind_reader(source)
    update = emitter.bind_updater(code, target)
    table = None
    if type(target) is Dense:
        table = emitter.next_slot(), width * target.dtype.itemsize, emitter.next_slot()

    def update_item(row: Word, index: Word, column: Word | int) -> None:
        update(index * width + column, read(row * width + column))

    def update_row(row: Word, index: Word) -> None:
        if known_width:
            for column in range(known_width):
                update_item(row, index, column)
        else:
            with emitter.loop(0, width) as varying:
                update_item(row, index, varying)

    step = (emitter.word(tuning.UPDATES_PER_CALL) // given_width).at_least(1)
    with emitter.rounds(step) as (_, start, stop):
        emitter.update(start, stop, table, update_row, grouped=known_width == 1)
    return Launcher(emitter)
