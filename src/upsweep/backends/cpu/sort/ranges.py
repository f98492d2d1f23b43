"""A sort that fits the last cache: each thread takes a range of the ranks, and shares nothing.

It reads all the ranks twice, in vectors: to count those below its range, and to pick out its own.
That is quicker than a partition while threads are few or items are, and it is one launch.
"""

from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.emitter import Cells, Value, Word, memory_type
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.listing import TABLE, Listing
from upsweep.backends.cpu.codegen.tasks import TaskEmitter
from upsweep.backends.cpu.runtime.memory import dense_at, scratch
from upsweep.backends.cpu.sort.callbacks import word_loader
from upsweep.backends.cpu.sort.ties import ALL_LOST, bits_of_positions, emit_order, order_address
from upsweep.backends.cpu.transform import transform
from upsweep.ir.access import View
from upsweep.ir.dtypes import INT64, UINT32, DType

_SAMPLE = 256
_FEW_DISTINCT = 96  # of the sample
_INT = memory_type(UINT32)


def sort_in_ranges(
    ranks: View, out: int, length: int, threads: int, gives_order: bool, declined: int = 0
) -> None:
    """Write at the address `out` the sorted ranks, or else their stable order as int64.

    Given the address of an int64 `declined`, it only copies ranks that mostly repeat, and says so.
    """
    (dtype,) = ranks.form.fields
    word = INT64 if gives_order else dtype
    # Threads must agree on the ranks, even if the keys change meanwhile.
    copy, _copy_owner = scratch(length, dtype)
    transform(ranks, dense_at(copy, dtype), length)
    spare, _spare_owner = scratch(length + threads, word)
    position_bits = bits_of_positions(length) if gives_order else 0
    loader = word_loader(dense_at(copy, dtype), position_bits) if gives_order else (0, copy, 0)
    slots = order_address(word, length), position_bits, spare, out, length, threads, declined, TABLE
    _kernel(dtype, gives_order)(*loader, *slots, threads=threads)


@cache
def _kernel(dtype: DType, gives_order: bool) -> Launcher:
    """Its frame starts with a callback that loads ranks, and so can serve as one."""
    emitter, word = TaskEmitter(), INT64 if gives_order else dtype
    builder = emitter.builder
    _function, ranks, _mask = emitter.next_slot(), emitter.next_array((dtype,)), emitter.next_slot()
    sorter, position_bits, spare, out_at, length, parts = (emitter.next_slot() for _ in range(6))
    declined_at = emitter.next_slot()
    listing, out = Listing(emitter, tuning.BATCH), emitter.memory((word,), out_at)
    sample, zero = emitter.array((word,), 2 * _SAMPLE + 1), emitter.word(0)

    def word_at(position: Word) -> list[Value]:
        return [position.value] if gives_order else list(ranks[position])

    def is_less(a: Value, b: Value) -> Value:
        return builder.icmp_signed("<", a, b)

    def sort(words: Cells, size: Word, room: Word, has_positions: bool) -> None:
        shared = (emitter.arguments[0], position_bits) if has_positions else (zero, zero)
        lost = emitter.word(ALL_LOST * has_positions)
        emit_order(emitter, sorter, *shared, room, emitter.address_of(words), size, lost)

    with emitter.tasks(parts) as part:
        with emitter.loop(0, _SAMPLE) as i:
            position = (i * 0x9E3779B9 & 0xFFFFFFFF) * length >> 32
            sample[i] = [builder.sext(*ranks[position], memory_type(word))]
        sort(sample, emitter.word(_SAMPLE), emitter.address_of(sample.after(_SAMPLE)), False)
        low, high = (
            builder.trunc(
                *sample[(end * _SAMPLE // parts).at_most(_SAMPLE - 1)], memory_type(dtype)
            )
            for end in (part, part + 1)
        )

        distinct = emitter.counter(1)
        with emitter.loop(1, _SAMPLE) as i:
            distinct.become(distinct.now + emitter.unsigned(is_less(*sample[i - 1], *sample[i])))
        declines = builder.and_(declined_at >= 1, distinct.now < _FEW_DISTINCT)
        with emitter.when(builder.and_(declined_at >= 1, part < 1)):
            emitter.memory((INT64,), declined_at)[0] = [emitter.unsigned(declines).value]

        def is_below(rank: Value) -> Value:
            return builder.and_(part >= 1, is_less(rank, low))

        def is_above(rank: Value) -> Value:
            return builder.and_(part + 1 < parts, builder.not_(is_less(rank, high)))

        counts = emitter.variable_of([builder.zext(is_below(*ranks[0]), _INT), _INT(0)])
        with emitter.loop(1, length * emitter.unsigned(builder.not_(declines))) as position:
            (rank,), (before,) = ranks[position], ranks[position - 1]
            pairs = zip(counts.get(), (is_below(rank), is_less(rank, before)), strict=True)
            counts.set([builder.add(count, builder.zext(flag, _INT)) for count, flag in pairs])
        start, descents = map(emitter.unsigned, counts.get())

        is_monotonic = builder.or_(descents.equals(0), descents.equals(length - 1))
        with emitter.either(is_monotonic) as (monotonic, mixed):
            with monotonic:
                share = (end * length // parts for end in (part, part + 1))
                with emitter.loop(*share) as place:
                    origin = builder.select(descents < 1, place.value, (length - place - 1).value)
                    out[place] = word_at(emitter.word(origin))
            with mixed:
                stop = emitter.counter(start)
                with emitter.loop(0, length, tuning.BATCH) as first:
                    size = (length - first).at_most(tuning.BATCH)
                    with emitter.loop(0, size) as offset:
                        (rank,) = ranks[first + offset]
                        listing.flags[offset] = [builder.or_(is_below(rank), is_above(rank))]
                    count = listing.list_where(False, size)
                    with emitter.unrolled_loop(0, count) as number:
                        out[stop.now + number] = word_at(first + listing[number])
                    stop.become(stop.now + count)
                room = spare + (start + part) * word.itemsize
                sort(out.after(start), stop.now - start, room, gives_order)
    return Launcher(emitter)
