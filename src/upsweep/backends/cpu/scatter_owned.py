"""A shared scatter of rows: each thread reads all the indices, and updates the rows that it owns.

Every item of the target thus meets its updates in the order given, with any number of threads.
Rows of more than a block are also divided into strips of columns.
"""

from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.emitter import Emitter, Value, Word, memory_type
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.listing import TABLE, Listing
from upsweep.backends.cpu.codegen.prefetch import ROWS_AHEAD, prefetch_row
from upsweep.backends.cpu.codegen.row_loops import bind_loop
from upsweep.backends.cpu.codegen.updates import UpdateEmitter
from upsweep.ir.access import View
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import UINT32
from upsweep.ir.forms import Dense, Form

_NEIGHBOUR_BITS = 2  # rows that share an owner, so that few cache lines have two
_INT = memory_type(UINT32)


def scatter_owned(
    indices: View,
    source: View,
    operator: Function | None,
    target: View,
    rows: int,
    width: int,
    threads: int,
) -> None:
    strips = 1 if width <= tuning.BLOCK else -(-width // tuning.BLOCK)
    owners = -(-threads // strips)
    forms = indices.form, source.form, operator and operator.code, target.form
    slots = [*indices.slots, TABLE, width, owners, *source.slots]
    slots += *(operator.slots if operator else ()), *target.slots
    slots += (view.slots[0] for view in (source, target) if type(view.form) is Dense)
    _kernel(*forms)(rows, strips * owners, *slots, threads=threads)


def owner_of(emitter: Emitter, group: Word, owners: Word) -> Value:
    """By Fibonacci hashing, so that no stride in the indices leaves a thread idle. In 32 bits."""
    builder = emitter.builder
    hashed = builder.mul(builder.trunc(group.value, _INT), _INT(0x9E3779B9))
    scaled = builder.mul(builder.lshr(hashed, _INT(16)), builder.trunc(owners.value, _INT))
    return builder.lshr(scaled, _INT(16))


@cache
def _kernel(indices: Form, source: Form, code: Code | None, target: Form) -> Launcher:
    emitter = UpdateEmitter(indices)
    builder, listing = emitter.builder, Listing(emitter, tuning.BATCH)
    width, owners = emitter.next_slot(), emitter.next_slot()
    each_item, update = bind_loop(emitter, source), emitter.bind_updater(code, target)
    arrays = [
        (side, emitter.next_slot(), form.dtype.itemsize)
        for side, form in enumerate((source, target))
        if type(form) is Dense
    ]

    step = emitter.word(tuning.UPDATES_PER_CALL) // width.at_most(tuning.BLOCK)
    with emitter.rounds(step) as (part, start, stop):
        left = part // owners * tuning.BLOCK
        owner, columns = part - part // owners * owners, (width - left).at_most(tuning.BLOCK)
        with emitter.batches(start, stop) as (first, size):

            def starts(rank: Word) -> tuple[Word, Word]:
                """Where the strip of an update starts on each side."""
                index = emitter.word(*emitter.staged[listing[rank]])
                return (first + listing[rank]) * width + left, index * width + left

            def prefetch(rank: Word) -> None:
                for side, address, itemsize in arrays:
                    prefetch_row(
                        emitter, address + starts(rank)[side] * itemsize, columns * itemsize
                    )

            with emitter.loop(0, size) as offset:
                index = emitter.word(*emitter.staged[offset])
                found = owner_of(emitter, index >> _NEIGHBOUR_BITS, owners)
                is_ours = builder.icmp_unsigned("==", found, builder.trunc(owner.value, _INT))
                listing.flags[offset] = [builder.and_(index >= 0, is_ours)]
            count = listing.list_where(True, size)
            ahead = count.at_most(ROWS_AHEAD)
            with emitter.loop(0, ahead) as rank:
                prefetch(rank)
            with emitter.loop(0, count) as rank:
                with emitter.when(rank + ahead < count):
                    prefetch(rank + ahead)
                origin, destination = starts(rank)
                with each_item(origin, origin + columns) as (position, item):
                    update(position + (destination - origin), item)
    return Launcher(emitter)
