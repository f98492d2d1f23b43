"""Search for many needles, through a static B+ tree.

The haystack is its level 0, and each further level holds the last item of every full node of the
one below. A needle is compared with a whole node at once, in vectors, and the node that it goes to
next is prefetched. The tree leaves out a long haystack's first few items, so that each node of
level 0 starts on a cache line.
"""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

from upsweep.backends.cpu.codegen.blocks import Kernel
from upsweep.backends.cpu.codegen.emitter import Item, Word, memory_type
from upsweep.backends.cpu.codegen.prefetch import bind_prefetching
from upsweep.backends.cpu.codegen.views import Reader, stepped
from upsweep.backends.cpu.runtime.memory import LINE, Columns
from upsweep.backends.cpu.search.batch import Searcher
from upsweep.backends.cpu.transform import transform
from upsweep.ir import forms
from upsweep.ir.access import View
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import INT32
from upsweep.ir.forms import Form, columns_form
from upsweep.symbolic.primitives import effect

_NODE_BITS = 4
_NODE = 1 << _NODE_BITS
_MOST_LEVELS = 16
_ALIGNED_FROM = 1 << 15  # items; fewer are in the cache anyway
_INT = memory_type(INT32)

_Number = TypeVar("_Number", int, Word)


def search_tree(
    haystack: View, extent: int, needles: View, before: Function, out: View, length: int
) -> None:
    """The haystack must have at least 256 items, to give two levels above it."""
    if extent < _ALIGNED_FROM:
        _search(haystack, extent, needles, before, out, length)
    else:  # a plan knows where an address lies within 16 bytes, but not within a cache line
        effect(_search, haystack, extent, needles, before, out, length)


def _search(
    haystack: View, extent: int, needles: View, before: Function, out: View, length: int
) -> None:
    aligned = extent >= _ALIGNED_FROM
    head = _items_before_a_line(haystack.form, haystack.slots) if aligned else 0
    extent -= head
    levels = (extent.bit_length() - 1) // _NODE_BITS
    room = 2 * (extent // _NODE) + _MOST_LEVELS * _NODE
    tree = Columns(haystack.form.fields, room, LINE if aligned else 1)
    lasts = stepped(haystack, head + _NODE - 1, _NODE)
    for level in range(1, levels + 1):
        above = tree.view(_level_start(extent, level))
        transform(lasts, above, extent >> level * _NODE_BITS)
        lasts = stepped(above, _NODE - 1, _NODE)
    kernel = _descending(haystack.form, needles.form, before.code, out.form)
    slots = haystack.slots + needles.slots + before.slots + out.slots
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


@cache
def _descending(haystack: Form, needles: Form, before: Code, out: Form) -> Kernel:
    emitter = Searcher(haystack, needles, before, out)
    builder, counts, extent = emitter.builder, emitter.counts, emitter.extent
    head, levels = emitter.next_slot(), emitter.next_slot()
    read_tree, prefetch_tree = bind_prefetching(emitter, columns_form(haystack.fields))

    def count_before(read: Reader, first: Word, size: Word | int, needle: Item) -> Word:
        count = emitter.variable((INT32,))
        with emitter.loop(0, size) as k:
            (passed,) = emitter.is_before([*read(first + k), *needle])
            count.set([builder.add(*count.get(), builder.zext(passed, _INT))])
        return first + emitter.unsigned(*count.get())

    def visit(number: Word, size: Word, read: Reader, go_on: Callable[[Word, Word], None]) -> None:
        """Take each needle one level down. `go_on` gets its number and its count in this level.

        The last node is made whole with some items of the one before, which the needle has passed.
        """
        with emitter.loop(0, number) as i:
            first = (emitter.word(*counts[i]) * _NODE).at_most(size - _NODE)
            go_on(i, count_before(read, first, _NODE, emitter.needles[i]))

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

    def search_batch(_: Word, number: Word) -> None:
        with emitter.loop(0, extent >> levels * _NODE_BITS) as k:  # the root is less than a node
            emitter.count_past(read_tree(_level_start(extent, levels) + k), number)
        with emitter.loop(2, levels) as done:
            below = _level_start(extent, levels - done)
            descend(number, levels - done + 1, lambda k: prefetch_tree(below + k, _NODE))
        descend(number, emitter.word(1), lambda k: emitter.prefetch_items(head + k, _NODE))
        visit(number, extent, lambda k: emitter.read(head + k), add_head)

    return emitter.in_batches(search_batch)
