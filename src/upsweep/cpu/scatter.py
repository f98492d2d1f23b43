"""Scatter: one thread updates the target item by item, as `numpy.ufunc.at` does."""

from functools import cache

from upsweep.cpu import compiler
from upsweep.cpu.emitter import Emitter
from upsweep.cpu.updates import Kernel, each_update, run
from upsweep.cpu.views import bind_operator, bind_reader, bind_writer
from upsweep.expr.access import View, zipped
from upsweep.expr.code import Code, Function
from upsweep.expr.forms import Dense, Form


def scatter(
    places: View, source: View, operator: Function | None, target: View, length: int
) -> None:
    updates = zipped(places, source)
    kernel = _kernel(updates.form, operator and operator.code, target.form)
    reading = operator.slots + target.slots if operator else ()
    run(kernel, (*updates.slots, *target.slots, *reading, *target.slots[:1]), 0, length)


@cache
def _kernel(updates: Form, code: Code | None, target: Form) -> Kernel:
    emitter = Emitter(parameters=3)
    slots = emitter.words_from(emitter.arguments[0])
    read, write = bind_reader(emitter, updates, slots), bind_writer(emitter, target, slots)
    if code:
        operator = bind_operator(emitter, code, slots)
        read_old = bind_reader(emitter, target, slots)
    table = emitter.memory(target.fields, next(slots)) if type(target) is Dense else None
    with each_update(emitter, read, updates.fields, table) as (_, index, item):
        write(index, operator(read_old(index), item) if code else item)
    return compiler.finished(emitter)
