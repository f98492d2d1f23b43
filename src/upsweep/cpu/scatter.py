"""Scatter: one thread updates the target item by item, as `numpy.ufunc.at` does."""

from array import array
from collections.abc import Callable
from functools import cache

from upsweep.cpu import compiler, tuning
from upsweep.cpu.emitter import Emitter
from upsweep.cpu.views import bind_operator, bind_reader, bind_writer
from upsweep.expr.access import View
from upsweep.expr.code import Code, Function
from upsweep.expr.forms import Form


def scatter(updates: View, operator: Function | None, target: View, length: int) -> None:
    kernel = _kernel(updates.form, operator and operator.code, target.form)
    reading = operator.slots + target.slots if operator else ()
    frame = array("q", updates.slots + target.slots + reading)
    step = tuning.BLOCK * tuning.TURN
    for start in range(0, length, step):
        kernel(frame.buffer_info()[0], start, min(start + step, length))


@cache
def _kernel(updates: Form, code: Code | None, target: Form) -> Callable[..., int]:
    emitter = Emitter(parameters=3)
    frame, start, stop = emitter.arguments
    slots = emitter.words_from(frame)
    read, write = bind_reader(emitter, updates, slots), bind_writer(emitter, target, slots)
    if code:
        operator, read_old = (
            bind_operator(emitter, code, slots),
            bind_reader(emitter, target, slots),
        )
    with emitter.unrolled_loop(start, stop) as position:
        place, *item = read(position)
        index = emitter.word(place)
        with emitter.when(index >= 0):
            write(index, operator(read_old(index), item) if code else item)
    emitter.returns(0)
    return compiler.callable_at(compiler.from_module(emitter.module), 3)
