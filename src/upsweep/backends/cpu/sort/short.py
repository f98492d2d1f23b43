"""The order of a short sequence, or of each of some short segments, in one launch."""

from collections.abc import Callable, Iterator
from functools import cache

from llvmlite import ir

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.emitter import Cells, Emitter, Value, Word, memory_type
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.views import Reader, ViewEmitter
from upsweep.backends.cpu.runtime.memory import int64_at, scratch
from upsweep.backends.cpu.sort.callbacks import word_loader
from upsweep.backends.cpu.sort.ties import ALL_LOST, bits_of_positions, emit_order, order_address
from upsweep.ir.access import View
from upsweep.ir.dtypes import BOOL, INT32, INT64
from upsweep.ir.forms import Form
from upsweep.ir.segments import Segments
from upsweep.symbolic.primitives import is_recording

_LANES = 8  # keys that count at once
_INT = ir.IntType(32)


def find_short_order(ranks: View, order: int, length: int, segments: Segments | None) -> bool:
    """Write at the address `order` the positions of the ranks in stable order, on this thread.

    If segments prove to be in order, it may instead give False. A plan does not wait to see.
    """
    may_skip = segments is not None and not is_recording()
    spare, _owner = scratch((min(segments.longest, length) if segments else length) + 1, INT64)
    position_bits = bits_of_positions(length)
    kernel = _kernel(ranks.form, segments and segments.bounds.form)
    kernel(
        *word_loader(ranks, position_bits),
        *(order_address(INT64, length), position_bits, spare, order, length),
        *((may_skip, segments.count, *segments.bounds.slots) if segments else ()),
    )
    return not may_skip or int64_at(spare) != 0


@cache
def _kernel(ranks: Form, bounds: Form | None) -> Launcher:
    """Its frame starts with a callback that loads ranks, and so can serve as one."""
    emitter = ViewEmitter(parameters=1, first_slot=1)
    read, _mask = emitter.bind_reader(ranks), emitter.next_slot()
    sorter, position_bits, spare, order_at, length = (emitter.next_slot() for _ in range(5))
    order = emitter.memory((INT64,), order_at)

    def by_digits(start: Word, size: Word) -> None:
        # Positions alone are the words of ranks that have lost all their bits.
        bucket = order_at + start * 8, size, emitter.word(ALL_LOST)
        emit_order(emitter, sorter, emitter.arguments[0], position_bits, spare, *bucket)

    def number_positions() -> None:
        with emitter.loop(0, length) as position:
            order[position] = [position.value]

    if not bounds:
        number_positions()
        by_digits(emitter.word(0), length)
        return Launcher(emitter)

    may_skip, count = emitter.next_slot(), emitter.next_slot()
    read_bound, builder = emitter.bind_reader(bounds), emitter.builder

    def span(segment: Word) -> Iterator[Word]:
        return (emitter.word(*read_bound(segment + step)) for step in (0, 1))

    checked, descends = emitter.counter(0), emitter.variable((BOOL,))
    with emitter.loop_while(
        lambda: builder.and_(checked.now < count, builder.not_(*descends.get()))
    ):
        start, stop = span(checked.now)
        with emitter.loop(start + 1, stop) as position:  # with no exit, so that it vectorises
            is_lower = builder.icmp_signed("<", *read(position), *read(position - 1))
            descends.set([builder.or_(*descends.get(), is_lower)])
        checked.become(checked.now + 1)
    with emitter.when(builder.or_(*descends.get(), may_skip.equals(0))):
        number_positions()

    longest = tuning.COUNTING_BYTES // max(4, ranks.fields[0].itemsize)
    by_counting = _counting(emitter, ranks, read, order, longest)
    found = emitter.unsigned(*descends.get())
    with emitter.loop(checked.now - found, count) as segment:
        start, stop = span(segment)
        with emitter.either(stop - start < longest + 1) as (short, longer):
            with short:
                by_counting(start, stop - start)
            with longer:
                by_digits(start, stop - start)
    emitter.memory((INT64,), spare)[0] = [found.value]
    return Launcher(emitter)


def _counting(
    emitter: Emitter, ranks: Form, read: Reader, order: Cells, longest: int
) -> Callable[[Word, Word], None]:
    """What emits the order of one segment with no branch on the data: keys count those before."""
    builder = emitter.builder
    rank_type = memory_type(ranks.fields[0])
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

    def emit(start: Word, size: Word) -> None:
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

    return emit
