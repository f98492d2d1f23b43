"""Search: a batch of needles goes down in step, so that their cache misses overlap.

A few needles bisect. For many, a static B+ tree is built first: the haystack is its level 0, and
each further level holds the last item of every full node of the one below. A needle is compared
with a whole node at once, in vectors, and the node that it goes to next is prefetched. The tree
leaves out the haystack's first few items, so that each node of level 0 starts on a cache line.
"""

from collections.abc import Callable
from functools import cache
from itertools import tee
from typing import TypeVar

from upsweep.arrays.dtypes import INT32, INT64
from upsweep.cpu import tuning
from upsweep.cpu.blocks import BlockEmitter, Kernel
from upsweep.cpu.emitter import BIT, WORD, Emitter, Item, Word, memory_type
from upsweep.cpu.memory import LINE, Columns, columns_form
from upsweep.cpu.transform import transform
from upsweep.cpu.views import Reader, Slots, bind_function, bind_reader, bind_writer, stepped
from upsweep.expr import forms
from upsweep.expr.access import View
from upsweep.expr.code import Code, Function
from upsweep.expr.forms import Form

_NODE_BITS = 4
_NODE = 1 << _NODE_BITS
_MOST_LEVELS = 16
_BATCH = 64
_ITEMS_PER_NEEDLE = 64  # beyond this, building a tree costs more than it saves
_INT = memory_type(INT32)

_Number = TypeVar("_Number", int, Word)


def search(
    haystack: View,
    extent: int,
    needles: View,
    ranges: View | None,
    before: Function,
    out: View,
    length: int,
) -> None:
    common = needles.form, before.code, out.form
    slots = (*haystack.slots, *needles.slots, *before.slots, *out.slots)
    if ranges or not tuning.SEARCH_TREE_FROM <= extent <= _ITEMS_PER_NEEDLE * length:
        kernel = _bisecting(haystack.form, *common, ranges and ranges.form)
        kernel.launch(length, (extent, *slots, *(ranges.slots if ranges else ())))
        return
    head = _items_before_a_line(haystack.form, haystack.slots)
    extent -= head
    levels = (extent.bit_length() - 1) // _NODE_BITS
    tree = Columns(haystack.form.fields, 2 * (extent // _NODE) + _MOST_LEVELS * _NODE)
    lasts = stepped(haystack, head + _NODE - 1, _NODE)
    for level in range(1, levels + 1):
        above = tree.view(_level_start(extent, level))
        transform(lasts, above, extent >> level * _NODE_BITS)
        lasts = stepped(above, _NODE - 1, _NODE)
    kernel = _descending(haystack.form, *common)
    kernel.launch(length, (extent, *slots, head, levels, *tree.view().slots))


def _items_before_a_line(form: Form, slots: tuple[int, ...]) -> int:
    """In the first array that a view reads position for position."""
    match form:
        case forms.Dense(dtype):
            return -slots[0] % LINE // dtype.itemsize
        case forms.Zipped((first, *_)):
            return _items_before_a_line(first, slots)
        case forms.Mapped(code, source):
            return _items_before_a_line(source, slots[code.slot_count :])
    return 0


def _level_start(extent: _Number, level: _Number) -> _Number:
    """About its own size in, which leaves room for the levels above, in whole nodes."""
    return ((extent >> (level + 1) * _NODE_BITS) - level + _MOST_LEVELS) * _NODE


class _Searcher(BlockEmitter):
    """The operands that both kernels have, and a batch of needles with their counts so far."""

    def __init__(self, haystack: Form, needles: Form, before: Code, out: Form) -> None:
        super().__init__()
        self.extent = next(self.slots)
        self.read, self.prefetch_node = _bind_prefetching(self, haystack, self.slots)
        self._read_needle = bind_reader(self, needles, self.slots)
        self.is_before = bind_function(self, before, self.slots)
        self._write = bind_writer(self, out, self.slots)
        self.needles = self.array(needles.fields, _BATCH)
        self.counts = self.array((INT64,), _BATCH)

    def in_batches(self, settle: Callable[[Word, Word], None]) -> Kernel:
        """`settle(first, number)` emits the search for that many needles."""
        with self.blocks() as block, self.loop(block.start, block.stop, _BATCH) as first:
            number = (block.stop - first).at_most(_BATCH)
            with self.loop(0, number) as i:
                self.needles[i], self.counts[i] = self._read_needle(first + i), [WORD(0)]
            settle(first, number)
            with self.loop(0, number) as i:
                self._write(first + i, self.counts[i])
        return self.compile()


@cache
def _bisecting(
    haystack: Form, needles: Form, before: Code, out: Form, ranges: Form | None
) -> Kernel:
    """Each step settles one bit of every count, from the highest."""
    emitter = _Searcher(haystack, needles, before, out)
    builder, counts = emitter.builder, emitter.counts
    read_range = bind_reader(emitter, ranges, emitter.slots) if ranges else None
    spans = emitter.array((INT64, INT64), _BATCH)

    def settle(first: Word, number: Word) -> None:
        longest = emitter.counter(0 if ranges else emitter.extent)
        if read_range:
            with emitter.loop(0, number) as i:
                spans[i] = span = read_range(first + i)
                longest.set([builder.or_(longest.now.value, span[1])])
        with emitter.loop(emitter.word(builder.ctlz(longest.now.value, BIT(0))), 64) as zeros:
            step = emitter.word(builder.lshr(WORD(-(2**63)), zeros.value))
            with emitter.loop(0, number) as i:
                whole = emitter.word(0), emitter.extent
                begin, size = map(emitter.word, spans[i]) if ranges else whole
                count = emitter.word(*counts[i])
                with emitter.when(size >= count + step):
                    item = emitter.read(begin + count + step - 1)
                    (passed,) = emitter.is_before([*item, *emitter.needles[i]])
                    counts[i] = [emitter.unpredictable(passed, (count + step).value, count.value)]

    return emitter.in_batches(settle)


@cache
def _descending(haystack: Form, needles: Form, before: Code, out: Form) -> Kernel:
    emitter = _Searcher(haystack, needles, before, out)
    builder, counts, extent = emitter.builder, emitter.counts, emitter.extent
    head, levels = next(emitter.slots), next(emitter.slots)
    read_tree, prefetch_tree = _bind_prefetching(
        emitter, columns_form(haystack.fields), emitter.slots
    )

    def count_before(read: Reader, first: Word, size: Word | int, needle: Item) -> Word:
        count = emitter.variable((INT32,))
        with emitter.loop(0, size) as k:
            (passed,) = emitter.is_before([*read(first + k), *needle])
            count.set([builder.add(*count.get(), builder.zext(passed, _INT))])
        return first + emitter.word(builder.zext(*count.get(), WORD))

    def visit(number: Word, size: Word, read: Reader, go_on: Callable[[Word, Word], None]) -> None:
        """Take each needle one level down. `go_on` gets its number and its count in this level."""
        with emitter.loop(0, number) as i:
            first, needle = emitter.word(*counts[i]) * _NODE, emitter.needles[i]
            with emitter.either(size - first >= _NODE) as (full, last):
                with full:
                    go_on(i, count_before(read, first, _NODE, needle))
                with last:
                    go_on(i, count_before(read, first, size - first, needle))

    def descend(number: Word, level: Word, prefetch: Callable[[Word], None]) -> None:
        def go_on(i: Word, count: Word) -> None:
            counts[i] = [count.value]
            prefetch(count * _NODE)

        start = _level_start(extent, level)
        visit(number, extent >> level * _NODE_BITS, lambda k: read_tree(start + k), go_on)

    def add_head(i: Word, count: Word) -> None:
        counts[i] = [(count + head).value]
        with emitter.when(count.equals(0)):
            counts[i] = [count_before(emitter.read, count, head, emitter.needles[i]).value]

    def settle(_: Word, number: Word) -> None:
        with emitter.loop(1, levels) as done:
            below = _level_start(extent, levels - done)
            descend(number, levels - done + 1, lambda k: prefetch_tree(below + k))
        descend(number, emitter.word(1), lambda k: emitter.prefetch_node(head + k))
        visit(number, extent, lambda k: emitter.read(head + k), add_head)

    return emitter.in_batches(settle)


def _bind_prefetching(
    emitter: Emitter, form: Form, slots: Slots
) -> tuple[Reader, Callable[[Word], None]]:
    """A reader, and what asks for the memory of the node at a position."""
    own, again = tee(slots)
    read, arrays = bind_reader(emitter, form, own), _arrays_under(emitter, form, again)

    def prefetch(first: Word) -> None:
        for address, size in arrays:
            node = address + first * size
            for offset in (*range(0, _NODE * size, LINE), _NODE * size - 1):
                emitter.prefetch(node + offset)

    return read, prefetch


def _arrays_under(emitter: Emitter, form: Form, slots: Slots) -> list[tuple[Word, int]]:
    """The address and item size of each array that a view reads position for position."""
    match form:
        case forms.Dense(dtype):
            return [(next(slots), dtype.itemsize)]
        case forms.Zipped(parts):
            return [array for part in parts for array in _arrays_under(emitter, part, slots)]
        case forms.Mapped(code, source):
            bind_function(emitter, code, slots)
            return _arrays_under(emitter, source, slots)
    bind_reader(emitter, form, slots)
    return []
