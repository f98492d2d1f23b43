"""A shared scatter of single items: sort each block's updates by owner, who then applies them.

The sort is stable, and an owner takes the blocks in order. So every item of the target meets its
updates in the order given. A few blocks for each thread are sorted at a time, in the cache,
while the owners apply those before.
"""

from collections.abc import Callable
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
    size = most * tuning.BLOCK
    columns = Columns((INT64, *source.form.fields), 2 * size)
    starts, _owner = scratch(2 * most * _STARTS, INT64)
    halves = [
        (starts + half * most * _STARTS * INT64.itemsize, *columns.view(half * size).slots)
        for half in (0, 1)
    ]
    kernel = _kernel(indices.form, source.form, operator and operator.code, target.form)
    reading = *indices.slots, *source.slots
    updating = *(operator.slots if operator else ()), *target.slots
    waiting = 0  # blocks that the round before has sorted
    for first in range(0, length + size, size):
        stop = min(length, first + size)
        blocks = max(0, -((first - stop) // tuning.BLOCK))
        sorting = blocks, *halves[0], first, stop, *reading
        kernel(*sorting, waiting, *halves[1], *updating, threads=threads)
        waiting = blocks
        halves.reverse()


@cache
def _kernel(indices: Form, source: Form, code: Code | None, target: Form) -> Launcher:
    """The owners go first, so that a busy one runs beside the sorts of the next blocks."""
    emitter = TaskEmitter()
    blocks, sort = emitter.next_slot(), _bind_sort(emitter, indices, source)
    apply = _bind_apply(emitter, columns_form((INT64, *source.fields)), code, target)
    with emitter.tasks(blocks + _OWNERS, blocks + _OWNERS) as task:
        with emitter.when(task < _OWNERS):
            apply(task)
        with emitter.when(task >= _OWNERS):
            sort(task - _OWNERS)
    return Launcher(emitter)


def _bind_sort(emitter: TaskEmitter, indices: Form, source: Form) -> Callable[[Word], None]:
    all_starts = emitter.next_array((INT64,))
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

    def sort(block: Word) -> None:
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

    return sort


def _bind_apply(
    emitter: TaskEmitter, updates: Form, code: Code | None, target: Form
) -> Callable[[Word], None]:
    blocks, all_starts = emitter.next_slot(), emitter.next_array((INT64,))
    read, update = emitter.bind_reader(updates), emitter.bind_updater(code, target)

    def apply(owner: Word) -> None:
        with emitter.loop(0, blocks) as block:
            at = block * _STARTS + owner
            start, stop = (emitter.word(*all_starts[at + end]) for end in (0, 1))
            for places in emitter.groups(stop - start, _AT_ONCE, start):
                for index, *item in list(map(read, places)):
                    with emitter.when(emitter.word(index) >= 0):  # it may have changed since
                        update(emitter.word(index), item)

    return apply
