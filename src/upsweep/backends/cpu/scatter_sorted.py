"""A shared scatter of single items: sort each block's updates by owner, who then applies them.

The sort is stable, and an owner takes the blocks in order. So every item of the target meets its
updates in the order given. A few blocks for each thread are done at a time, in the cache.
"""

from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.emitter import WORD, Word, memory_type
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.prefetch import bind_prefetching
from upsweep.backends.cpu.codegen.tasks import TaskEmitter
from upsweep.backends.cpu.runtime.memory import LINE, Columns, scratch
from upsweep.backends.cpu.scatter_owned import owner_of
from upsweep.backends.cpu.transform import transform
from upsweep.expr.lambdas import fused
from upsweep.expr.values import Traced
from upsweep.ir.access import POSITIONS, View, gathered
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import INT64, UINT16
from upsweep.ir.forms import Form, columns_form

_OWNERS = 32  # and one more for the skipped updates, which has no task
_LINE_BITS = 4  # adjacent items that share an owner, so that few cache lines have two
_TILE = 1 << 2 * _LINE_BITS
_TRANSPOSED_FROM = 8  # updates for each item of the target, which repay copying it in and out
_STARTS = _OWNERS + 8  # words for each block: where each owner's updates start, and the last end
_BLOCKS_FOR_EACH_THREAD = 4
_AT_ONCE = 4
_AHEAD = 16  # updates


def scatter_sorted(
    indices: View,
    source: View,
    operator: Function | None,
    target: View,
    length: int,
    count: int,
    threads: int,
) -> None:
    if length < _TRANSPOSED_FROM * count:
        _by_owner(indices, source, operator, target, length, threads)
        return
    # Common ids are often neighbours, and one owner would have them all. A copy parts them.
    copy = Columns(target.form.fields, count + _TILE, LINE)
    in_order = gathered(copy.view(), fused(_transposed, POSITIONS))
    transform(target, in_order, count)
    _by_owner(fused(_transposed, indices), source, operator, copy.view(), length, threads)
    transform(in_order, target, count)


def _transposed(index: Traced) -> object:
    """Adjacent items go to different cache lines of their tile. A negative index stays so."""
    across = (index ^ index >> _LINE_BITS) & (1 << _LINE_BITS) - 1
    return index ^ across ^ across << _LINE_BITS


def _by_owner(
    indices: View, source: View, operator: Function | None, target: View, length: int, threads: int
) -> None:
    most = min(threads * _BLOCKS_FOR_EACH_THREAD, length // tuning.BLOCK + 1)
    columns = Columns((INT64, *source.form.fields), most * tuning.BLOCK)
    updates, (starts, _owner) = columns.view(), scratch(most * _STARTS, INT64)
    sort = _sorting(indices.form, source.form)
    apply = _applying(updates.form, operator and operator.code, target.form)
    slots = *(operator.slots if operator else ()), *target.slots
    for first in range(0, length, most * tuning.BLOCK):
        stop = min(length, first + most * tuning.BLOCK)
        shared = -((first - stop) // tuning.BLOCK), starts, *updates.slots
        sort(*shared, first, stop, *indices.slots, *source.slots, threads=threads)
        apply(*shared, *slots, threads=threads)


@cache
def _sorting(indices: Form, source: Form) -> Launcher:
    emitter = TaskEmitter()
    blocks, all_starts = emitter.next_slot(), emitter.next_array((INT64,))
    columns = columns_form((INT64, *source.fields))
    with emitter.peeking():
        _, prefetch = bind_prefetching(emitter, columns)
    write = emitter.bind_writer(columns)
    first, stop = emitter.next_slot(), emitter.next_slot()
    read_index, read = emitter.bind_reader(indices), emitter.bind_reader(source)
    staged, places = emitter.array((UINT16,), tuning.BLOCK), emitter.array((INT64,), _STARTS)

    def owners_at(offsets: list[Word]) -> list[Word]:
        return [emitter.unsigned(*staged[offset]) for offset in offsets]

    def advance(owner: Word) -> Word:
        place = emitter.word(*places[owner])
        places[owner] = [(place + 1).value]
        return place

    with emitter.tasks(blocks, blocks) as block:
        start = first + block * tuning.BLOCK
        size, starts = (stop - start).at_most(tuning.BLOCK), all_starts.after(block * _STARTS)
        for _ in emitter.attempts():
            with emitter.loop(0, size) as offset:
                index = emitter.word(*read_index(start + offset))
                owner = owner_of(emitter, index >> _LINE_BITS, emitter.word(_OWNERS))
                owner = emitter.builder.select(index < 0, owner.type(_OWNERS), owner)
                staged[offset] = [emitter.builder.trunc(owner, memory_type(UINT16))]
        with emitter.loop(0, _OWNERS + 1) as owner:
            places[owner] = [WORD(0)]
        for offsets in emitter.groups(size, _AT_ONCE):
            for owner in owners_at(offsets):
                advance(owner)
        total = emitter.counter(block * tuning.BLOCK)
        with emitter.loop(0, _OWNERS + 1) as owner:
            count = emitter.word(*places[owner])
            starts[owner] = places[owner] = total.get()
            total.become(total.now + count)
        for offsets in emitter.groups(size, _AT_ONCE):
            updates = [[*read_index(start + offset), *read(start + offset)] for offset in offsets]
            for place, update in zip(list(map(advance, owners_at(offsets))), updates, strict=True):
                prefetch(place + _AHEAD, 1)  # the hardware follows few streams
                write(place, update)
    return Launcher(emitter)


@cache
def _applying(updates: Form, code: Code | None, target: Form) -> Launcher:
    emitter = TaskEmitter()
    blocks, all_starts = emitter.next_slot(), emitter.next_array((INT64,))
    read, update = emitter.bind_reader(updates), emitter.bind_updater(code, target)
    with emitter.tasks(emitter.word(_OWNERS), _OWNERS) as owner, emitter.loop(0, blocks) as block:
        start, stop = (emitter.word(*all_starts[block * _STARTS + owner + end]) for end in (0, 1))
        for places in emitter.groups(stop - start, _AT_ONCE, start):
            for index, *item in list(map(read, places)):
                with emitter.when(emitter.word(index) >= 0):  # it may have changed between reads
                    update(emitter.word(index), item)
    return Launcher(emitter)
