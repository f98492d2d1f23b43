"""Search: a few needles bisect, many go down a tree, and ordered ones stay near their neighbours.

For the last, only the first needle of each batch bisects the whole haystack. Its count is a
pivot. The others search between their batch's pivot and the next, once a check confirms that range.
"""

from functools import cache

import numpy as np

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.blocks import Kernel
from upsweep.backends.cpu.codegen.emitter import BIT, WORD, Word
from upsweep.backends.cpu.codegen.views import stepped
from upsweep.backends.cpu.runtime.memory import Array, address_of, live, view_of
from upsweep.backends.cpu.search.batch import BATCH, Searcher
from upsweep.backends.cpu.search.tree import search_tree
from upsweep.backends.resources import host_scratch
from upsweep.ir.access import Length, View
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Form
from upsweep.symbolic.primitives import effect

_ITEMS_PER_NEEDLE = 64  # beyond this, building a tree costs more than it saves
_SAMPLED_RANGES, _SAMPLED_PIVOTS = 4, 12  # the sample that shows whether the needles are in order
_CHEAP_COMPARISON, _SCANNED_BELOW = 12, 28  # steps; items between two pivots
_FETCHED = 256  # items, from where the pivots seem to go next


def search(
    haystack: View,
    extent: Length,
    needles: View,
    ranges: View | None,
    before: Function,
    out: View,
    length: Length,
) -> None:
    size, count = live(extent), live(length)
    if ranges:
        _bisect(haystack, size, needles, before, out, count, ranges)
    elif count < tuning.ORDERED_NEEDLES_FROM:
        _search_in_any_order(haystack, size, needles, before, out, count)
    else:
        effect(_search_many, haystack, size, needles, before, out, count)


def _search_in_any_order(
    haystack: View, size: int, needles: View, before: Function, out: View, count: int
) -> None:
    repays_a_tree = (
        min(size, count) >= tuning.SEARCH_TREE_FROM and size <= _ITEMS_PER_NEEDLE * count
    )
    (search_tree if repays_a_tree else _bisect)(haystack, size, needles, before, out, count)


def _bisect(
    haystack: View,
    size: int,
    needles: View,
    before: Function,
    out: View,
    count: int,
    ranges: View | None = None,
) -> None:
    forms = haystack.form, needles.form, before.code, out.form, ranges and ranges.form
    slots = haystack.slots + needles.slots + before.slots + out.slots
    _bisecting(*forms).launch(count, (size, *slots, *(ranges.slots if ranges else ())))


def _search_many(
    haystack: View, size: int, needles: View, before: Function, out: View, count: int
) -> None:
    def find_pivots(pivots: Array, first: int) -> None:
        firsts = stepped(needles, first, BATCH)
        _bisect(haystack, size, firsts, before, view_of(pivots), len(pivots))

    def seem_ordered() -> bool:
        pivots = np.empty((_SAMPLED_RANGES, _SAMPLED_PIVOTS), INT64)
        for number, row in enumerate(pivots):
            find_pivots(row, count // _SAMPLED_RANGES * number)
        steps = np.diff(pivots)
        return bool(((steps >= 0).all(1) | (steps <= 0).all(1)).all())

    if count >= tuning.ORDERED_NEEDLES_FROM and seem_ordered():
        pivots = host_scratch(-(-count // BATCH) + 1, INT64)
        find_pivots(pivots[:-1], 0)
        pivots[-1] = size
        kernel = _between_pivots(haystack.form, needles.form, before.code, out.form)
        slots = haystack.slots + needles.slots + before.slots + out.slots
        kernel.launch(count, (size, *slots, address_of(pivots)))
    else:
        _search_in_any_order(haystack, size, needles, before, out, count)


@cache
def _bisecting(
    haystack: Form, needles: Form, before: Code, out: Form, ranges: Form | None
) -> Kernel:
    """Each step decides one bit of every count, from the highest."""
    emitter = Searcher(haystack, needles, before, out)
    builder, counts = emitter.builder, emitter.counts
    read_range = emitter.bind_reader(ranges) if ranges else None
    spans = emitter.array((INT64, INT64), BATCH)

    def search_batch(first: Word, number: Word) -> None:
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

    return emitter.in_batches(search_batch)


@cache
def _between_pivots(haystack: Form, needles: Form, before: Code, out: Form) -> Kernel:
    emitter = Searcher(haystack, needles, before, out)
    counts, extent = emitter.counts, emitter.extent
    pivots = emitter.next_array((INT64,))

    def passing(position: Word, number: Word) -> Word:
        """How many needles come after the item at a position."""
        item, total = emitter.read(position), emitter.counter(0)
        with emitter.loop(0, number) as i:
            (passed,) = emitter.is_before([*item, *emitter.needles[i]])
            total.become(total.now + emitter.unsigned(passed))
        return total.now

    def search_batch(first: Word, number: Word) -> None:
        own, following = (emitter.word(*pivots[first // BATCH + step]) for step in (0, 1))
        low, high = map(emitter.counter, (own.at_most(following), own.at_least(following)))
        with emitter.when(low.now >= 1), emitter.when(passing(low.now - 1, number) < number):
            low.become(0)
        with emitter.when(high.now < extent), emitter.when(passing(high.now, number) >= 1):
            high.become(extent)
        emitter.prefetch_items(following + (following - own), _FETCHED)

        with emitter.loop(0, number) as i:
            counts[i] = [low.now.value]
        candidates = emitter.counter(high.now - low.now + 1)
        if len(before.steps) <= _CHEAP_COMPARISON:  # then vectors try every item sooner
            with emitter.when(candidates.now < _SCANNED_BELOW):
                with emitter.loop(low.now, high.now) as position:
                    emitter.count_past(emitter.read(position), number)
                candidates.become(1)
        with emitter.loop_while(lambda: candidates.now >= 2):
            half = candidates.now >> 1
            with emitter.unrolled_loop(0, number) as i:
                count = emitter.word(*counts[i])
                item = emitter.read(count + half - 1)
                (passed,) = emitter.is_before([*item, *emitter.needles[i]])
                counts[i] = [emitter.unpredictable(passed, (count + half).value, count.value)]
            candidates.become(candidates.now - half)

    return emitter.in_batches(search_batch)
