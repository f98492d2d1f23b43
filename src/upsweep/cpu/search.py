"""Search: a batch of needles bisects in step, so that their cache misses overlap.

Each step settles one bit of every count, from the highest. For many needles, the items that the
higher bits look at are first copied side by side: level `k` holds every `16 ** k`-th item. Four
steps then share a cache line, and all but the last levels stay in the cache.
"""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

from upsweep.arrays.dtypes import INT64
from upsweep.cpu import tuning
from upsweep.cpu.blocks import BlockEmitter, Kernel
from upsweep.cpu.emitter import BIT, WORD, Item, Word
from upsweep.cpu.memory import Columns, columns_form
from upsweep.cpu.transform import transform
from upsweep.cpu.views import bind_function, bind_reader, bind_writer, stepped
from upsweep.expr.access import View
from upsweep.expr.code import Code, Function
from upsweep.expr.forms import Form

_NODE_BITS = 4
_NODE = 1 << _NODE_BITS
_MOST_LEVELS = 16
_BATCH = 64
_ITEMS_PER_NEEDLE = 64  # beyond this, making the levels costs more than it saves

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
    fields, levels = haystack.form.fields, 0
    tree_slots = (0,) * len(fields)
    if not ranges and tuning.SEARCH_TREE_FROM <= extent <= _ITEMS_PER_NEEDLE * length:
        levels = (extent.bit_length() - 1) // _NODE_BITS
        tree = Columns(fields, 2 * (extent // _NODE) + _MOST_LEVELS * _NODE)
        below, tree_slots = haystack, tree.view().slots
        for level in range(1, levels + 1):
            size = extent >> level * _NODE_BITS
            above = tree.view(_level_start(size, level))
            transform(stepped(below, _NODE - 1, _NODE), above, size)
            below = above
    kernel = _kernel(haystack.form, needles.form, ranges and ranges.form, before.code, out.form)
    slots = haystack.slots + needles.slots + (ranges.slots if ranges else ())
    kernel.launch(length, (extent, levels, *tree_slots, *slots, *before.slots, *out.slots))


def _level_start(size: _Number, level: _Number) -> _Number:
    """About its own size in, which leaves room for the levels above, in whole nodes."""
    return (size // _NODE - level + _MOST_LEVELS) * _NODE


@cache
def _kernel(haystack: Form, needles: Form, ranges: Form | None, before: Code, out: Form) -> Kernel:
    emitter = BlockEmitter()
    builder, slots = emitter.builder, emitter.slots
    extent, levels = next(slots), next(slots)
    read_tree = bind_reader(emitter, columns_form(haystack.fields), slots)
    read_item = bind_reader(emitter, haystack, slots)
    read_needle = bind_reader(emitter, needles, slots)
    read_range = bind_reader(emitter, ranges, slots) if ranges else None
    is_before = bind_function(emitter, before, slots)
    write = bind_writer(emitter, out, slots)
    batch, spans = emitter.array(needles.fields, _BATCH), emitter.array((INT64, INT64), _BATCH)
    counts = emitter.array((INT64,), _BATCH)

    def settle(bit: Word, number: Word, read: Callable[[Word, Word], Item]) -> None:
        """`read(begin, k)` is the k-th item from `begin`, counting from 1."""
        step = emitter.word(builder.shl(WORD(1), bit.value))
        with emitter.loop(0, number) as i:
            begin, size = map(emitter.word, spans[i]) if ranges else (emitter.word(0), extent)
            count = emitter.word(*counts[i])
            with emitter.when(size >= count + step):
                (passed,) = is_before([*read(begin, count + step), *batch[i]])
                counts[i] = [(count + step * emitter.word(builder.zext(passed, WORD))).value]

    with emitter.blocks() as block, emitter.loop(block.start, block.stop, _BATCH) as first:
        number = (block.stop - first).at_most(_BATCH)
        longest = emitter.counter(0 if ranges else extent)
        with emitter.loop(0, number) as i:
            batch[i], counts[i] = read_needle(first + i), [WORD(0)]
            if read_range:
                spans[i] = span = read_range(first + i)
                longest.set([builder.or_(longest.now.value, span[1])])
        bits = emitter.word(64) - emitter.word(builder.ctlz(longest.now.value, BIT(0)))

        with emitter.loop(0, bits) as done:
            bit = bits - done - 1
            level = (bit // _NODE_BITS).at_most(levels)
            shift = level * _NODE_BITS
            start = _level_start(extent >> shift, level)
            with emitter.either(level.equals(0)) as (in_haystack, in_tree):
                with in_haystack:
                    settle(bit, number, lambda begin, k: read_item(begin + k - 1))
                with in_tree:
                    settle(bit, number, lambda _, k: read_tree(start + (k >> shift) - 1))

        with emitter.loop(0, number) as i:
            write(first + i, counts[i])
    return emitter.compile()
