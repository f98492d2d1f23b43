"""A shared scatter: each thread reads all the indices, and updates the rows that it owns, in order.

Every item of the target thus meets its updates in the order given, with any number of threads.
Rows of more than a block are also divided into strips of columns.
"""

from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.emitter import Value, Word, memory_type
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.listing import TABLE, Listing
from upsweep.backends.cpu.codegen.prefetch import ROWS_AHEAD, prefetch_row
from upsweep.backends.cpu.codegen.row_loops import bind_loop
from upsweep.backends.cpu.codegen.updates import UpdateEmitter
from upsweep.ir.access import View
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import UINT32
from upsweep.ir.forms import Dense, Form

# Adjacent rows and adjacent items that share an owner, so that few cache lines have two.
_ROW_BITS, _ITEM_BITS = 2, 6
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
    _kernel(*forms, bool(width == 1))(rows, strips * owners, *slots, threads=threads)


@cache
def _kernel(
    indices: Form, source: Form, code: Code | None, target: Form, is_single: bool
) -> Launcher:
    emitter = UpdateEmitter(indices)
    builder, listing = emitter.builder, Listing(emitter, tuning.BATCH)
    given_width, owners = emitter.next_slot(), emitter.next_slot()
    width = emitter.word(1) if is_single else given_width
    each_item, update = bind_loop(emitter, source), emitter.bind_updater(code, target)
    arrays = [
        (side, emitter.next_slot(), form.dtype.itemsize)
        for side, form in enumerate((source, target))
        if type(form) is Dense
    ]

    def narrow(word: Word) -> Value:
        return builder.trunc(word.value, _INT)

    def owner_of(index: Word) -> Value:
        """By Fibonacci hashing, so that no stride in the indices leaves a thread idle."""
        group = builder.lshr(narrow(index), _INT(_ITEM_BITS if is_single else _ROW_BITS))
        fraction = builder.lshr(builder.mul(group, _INT(0x9E3779B9)), _INT(16))
        return builder.lshr(builder.mul(fraction, narrow(owners)), _INT(16))

    step = emitter.word(tuning.UPDATES_PER_CALL) // width.at_most(tuning.BLOCK)
    with emitter.rounds(step) as (part, start, stop):
        left = emitter.word(0) if is_single else part // owners * tuning.BLOCK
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
                is_ours = builder.icmp_unsigned("==", owner_of(index), narrow(owner))
                listing.flags[offset] = [builder.and_(index >= 0, is_ours)]
            count = listing.list_where(True, size)
            ahead = count if is_single else count.at_most(ROWS_AHEAD)
            with emitter.loop(0, ahead) as rank:
                prefetch(rank)
            with emitter.loop(0, count) as rank:
                with emitter.when(rank + ahead < count):
                    prefetch(rank + ahead)
                origin, destination = starts(rank)
                with each_item(origin, origin + columns) as (position, item):
                    update(position + (destination - origin), item)
    return Launcher(emitter)
