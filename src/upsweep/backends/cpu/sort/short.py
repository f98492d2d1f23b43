"""Kernels for a batch of short segments: a test of their order, and a sort of the shortest."""

from array import array
from collections.abc import Callable
from functools import cache

from llvmlite import ir

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.emitter import Value, Word, memory_type
from upsweep.backends.cpu.codegen.views import ViewEmitter
from upsweep.backends.cpu.runtime.memory import Array, address_of
from upsweep.ir.access import View
from upsweep.ir.dtypes import BOOL, INT32, INT64
from upsweep.ir.forms import Form

_LANES = 8  # keys that count at once
_INT = ir.IntType(32)


def are_in_order(ranks: View, bounds: Array) -> bool:
    """Whether all the segments are. Those that are not mostly show it at once."""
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
    return emitter.finish()


def longest_counted(ranks: Form) -> int:
    return tuning.COUNTING_BYTES // max(4, ranks.fields[0].itemsize)


def order_by_counting(ranks: View, bounds: Array, order: Array) -> None:
    """Write the positions of each segment that is short enough, in stable order.

    There is no branch on the data: each key counts those before it.
    """
    frame = array("q", (address_of(bounds), len(bounds) - 1, address_of(order), *ranks.slots))
    _counting(ranks.form)(frame.buffer_info()[0])


@cache
def _counting(ranks: Form) -> Callable[[int], int]:
    emitter = ViewEmitter(parameters=1)
    builder = emitter.builder
    bounds, count = emitter.next_array((INT64,)), emitter.next_slot()
    order = emitter.next_array((INT64,))
    read = emitter.bind_reader(ranks)
    longest, rank_type = longest_counted(ranks), memory_type(ranks.fields[0])
    held = emitter.array(ranks.fields, longest + _LANES)
    places = emitter.array((INT32,), _LANES)
    counts_type, ranks_type = ir.VectorType(_INT, _LANES), ir.VectorType(rank_type, _LANES)
    counts = builder.alloca(counts_type)  # apart from `places`, so that it can be a register
    steps = ir.Constant(counts_type, list(range(_LANES)))

    def everywhere(scalar: Value) -> Value:
        return emitter.splat(scalar, _LANES)

    def add(flags: Value) -> None:
        builder.store(builder.add(builder.load(counts), builder.zext(flags, counts_type)), counts)

    def count_in(start: Word | int, stop: Word, own: Value, relation: str) -> None:
        with emitter.unrolled_loop(start, stop) as index:
            add(builder.icmp_signed(relation, everywhere(*held[index]), own))

    # The lanes past a segment's end count too, and must hold something.
    with emitter.loop(0, longest + _LANES) as index:
        held[index] = [rank_type(0)]

    with emitter.loop(0, count) as segment:
        start = emitter.word(*bounds[segment])
        size = emitter.word(*bounds[segment + 1]) - start
        with emitter.when(size < longest + 1):
            with emitter.loop(0, size) as index:
                held[index] = read(start + index)
            with emitter.loop(0, size, _LANES) as first:
                own = builder.load(held.as_vector(first, ranks_type), align=1)
                builder.store(counts_type(None), counts)
                # An equal key counts only if it came earlier.
                stop = size.at_most(first + _LANES)
                count_in(0, first, own, "<=")
                with emitter.loop(first, stop) as index:
                    other = everywhere(*held[index])
                    lane = builder.trunc((index - first).value, _INT)
                    is_earlier = builder.icmp_signed("<", everywhere(lane), steps)
                    ties = builder.and_(builder.icmp_signed("==", other, own), is_earlier)
                    add(builder.or_(builder.icmp_signed("<", other, own), ties))
                count_in(stop, size, own, "<")
                builder.store(builder.load(counts), places.as_vector(0, counts_type), align=1)
                with emitter.loop(0, stop - first) as lane:
                    place = emitter.unsigned(*places[lane])
                    order[start + place] = [(start + first + lane).value]
    return emitter.finish()
