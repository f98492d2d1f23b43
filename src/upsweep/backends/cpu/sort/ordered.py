"""Whether some segments are all in order already. Those that are not mostly show it at once."""

from array import array
from collections.abc import Callable
from functools import cache

from upsweep.backends.cpu.codegen.views import ViewEmitter
from upsweep.backends.cpu.runtime import compiler
from upsweep.backends.cpu.runtime.memory import Array, address_of
from upsweep.ir.access import View
from upsweep.ir.dtypes import BOOL, INT64
from upsweep.ir.forms import Form


def are_in_order(ranks: View, bounds: Array) -> bool:
    frame = array("q", (address_of(bounds), len(bounds) - 1, *ranks.slots))
    return not _finding_a_descent(ranks.form)(frame.buffer_info()[0])


@cache
def _finding_a_descent(ranks: Form) -> Callable[[int], int]:
    emitter = ViewEmitter(parameters=1)
    builder = emitter.builder
    bounds, count = emitter.next_array((INT64,)), emitter.next_slot()
    read = emitter.bind_reader(ranks)
    with emitter.loop(0, count) as segment:
        start, stop = (emitter.word(*bounds[segment + step]) for step in (0, 1))
        descends = emitter.variable((BOOL,))
        with emitter.loop(start + 1, stop) as position:  # with no exit, so that it vectorises
            is_lower = builder.icmp_signed("<", *read(position), *read(position - 1))
            descends.set([builder.or_(*descends.get(), is_lower)])
        with emitter.when(*descends.get()):
            emitter.returns(1)
    return compiler.finished(emitter)
