"""Merge by merge path: a binary search finds where each block of the result starts in both sides.

Whatever the comparison answers, it sees only real items, and only real items come out. But if it
is inconsistent, one range may not end where the next begins.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import BIT, Emitter, Item, Value, Word
from upsweep.backends.cpu.codegen.functions import emit_check
from upsweep.backends.cpu.codegen.views import Reader, ViewEmitter, Writer
from upsweep.backends.cpu.runtime.memory import live
from upsweep.ir.access import Length, View
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import BOOL
from upsweep.ir.forms import Form

Less = Callable[[Item, Item], Value]

_CHAINS = 4  # each step of a merge waits for the one before, so several are interleaved
_CHAINS_FROM = 128


class Side(NamedTuple):
    read: Reader
    size: Word


def merge(
    a: View,
    a_length: Length,
    b: View,
    b_length: Length,
    less: Function,
    out: View,
    faults: tuple[int, ...],
) -> None:
    a_size, b_size = live(a_length), live(b_length)
    slots = (a_size, b_size, *a.slots, *b.slots, *less.slots, *out.slots, *faults)
    _kernel(a.form, b.form, less.code, out.form).launch(a_size + b_size, slots)


@cache
def _kernel(a: Form, b: Form, less: Code, out: Form) -> Kernel:
    emitter = BlockEmitter()
    a_size, b_size = emitter.next_slot(), emitter.next_slot()
    first = Side(emitter.bind_reader(a), a_size)
    second = Side(emitter.bind_reader(b), b_size)
    path = MergePath(emitter, first, second, bind_less(emitter, less))
    write = emitter.bind_writer(out)
    faults = [(emitter.next_slot(), emitter.next_slot()) for _ in range(2)]
    with emitter.blocks() as block:
        path.merge(block.start, block.stop, write)
        path.check_order(block.start, block.stop, faults)
    return emitter.compile()


def bind_less(emitter: ViewEmitter, code: Code) -> Less:
    """A comparison of keys, as one of items that begin with those keys."""
    function, width = emitter.bind_function(code), len(code.parameters) // 2
    return lambda left, right: function([*left[:width], *right[:width]])[0]


class MergePath(NamedTuple):
    emitter: Emitter
    a: Side
    b: Side
    less: Less
    on_mismatch: Callable[[], None] | None = None  # emits what to do if ranges do not meet

    def merge(self, start: Word, stop: Word, write: Writer) -> None:
        """Emit the writing of these ranks of the merge."""
        emitter, a, b = self.emitter, self.a, self.b
        with emitter.either(a.size.at_most(b.size).equals(0)) as (one_side, both_sides):
            with one_side:
                for side in (a, b):
                    with emitter.loop(start, stop.at_most(side.size)) as rank:
                        write(rank, side.read(rank))
            with both_sides:
                rest = emitter.counter(start)
                with emitter.when(stop - start >= _CHAINS_FROM):
                    each = (stop - start) // _CHAINS
                    self._chains([start + each * k for k in range(_CHAINS)], each, write)
                    rest.become(start + each * _CHAINS)
                with emitter.when(rest.now < stop):
                    self._chains([rest.now], stop - rest.now, write)

    def check_order(self, start: Word, stop: Word, faults: list[tuple[Word, Word]]) -> None:
        """Emit a check of the items that make up these ranks, while they are in the cache.

        However the ranges cross, each position of a side lies between the ends of one.
        """
        begin, end = self._taken_from_a(start), self._taken_from_a(stop)
        self._check_side(self.a, begin, end, *faults[0])
        self._check_side(self.b, start - begin, stop - end, *faults[1])

    def _check_side(self, side: Side, begin: Word, end: Word, record: Word, what: Word) -> None:
        emitter, builder = self.emitter, self.emitter.builder

        def drops_at(i: Word) -> Value:
            return self.less(side.read(i), side.read(i - 1))

        first, drops = begin.at_least(1), emitter.variable((BOOL,))
        with emitter.loop(first, end) as i:  # with no exit, so that it vectorises
            drops.set([builder.or_(*drops.get(), drops_at(i))])
        with emitter.when(*drops.get()), emitter.loop(first, end) as i, emitter.when(drops_at(i)):
            emit_check(builder, BIT(0), record.value, what.value, i.value, (i - 1).value)
            emitter.returns(0)

    def _chains(self, starts: list[Word], steps: Word, write: Writer) -> None:
        emitter, builder, a, b = self.emitter, self.emitter.builder, self.a, self.b
        cursors = [emitter.counter(self._taken_from_a(start)) for start in starts]

        def advance(step: Word, may_run_out: bool) -> None:
            for start, cursor in zip(starts, cursors, strict=True):
                rank, i = start + step, cursor.now
                j = rank - i
                if may_run_out:
                    ours, theirs = a.read(i.at_most(a.size - 1)), b.read(j.at_most(b.size - 1))
                    b_leads = builder.and_(j < b.size, self.less(theirs, ours))
                    a_leads = builder.and_(i < a.size, builder.not_(b_leads))
                else:
                    ours, theirs = a.read(i), b.read(j)
                    a_leads = builder.not_(self.less(theirs, ours))
                pairs = zip(ours, theirs, strict=True)
                write(rank, [emitter.unpredictable(a_leads, *pair) for pair in pairs])
                cursor.become(i + emitter.unsigned(a_leads))

        safe_steps = emitter.word(0)
        if len(starts) > 1:  # a lone chain is too short to repay a loop without the limits
            safe_steps = steps
            for start, cursor in zip(starts, cursors, strict=True):
                left = (a.size - cursor.now).at_most(b.size - (start - cursor.now))
                safe_steps = safe_steps.at_most(left)
            with emitter.loop(0, safe_steps) as step:
                advance(step, may_run_out=False)
        with emitter.loop(safe_steps, steps) as step:
            advance(step, may_run_out=True)
        if self.on_mismatch:
            for start, cursor in zip(starts, cursors, strict=True):
                meets_next = cursor.now.equals(self._taken_from_a(start + steps))
                with emitter.when(builder.not_(meets_next)):
                    self.on_mismatch()

    def _taken_from_a(self, rank: Word) -> Word:
        emitter, a, b = self.emitter, self.a, self.b
        low = emitter.counter(rank - rank.at_most(b.size))
        high = emitter.counter(rank.at_most(a.size))
        with emitter.loop_while(lambda: low.now < high.now):
            middle = (low.now + high.now) // 2
            b_leads = self.less(b.read(rank - 1 - middle), a.read(middle))
            low.set([emitter.unpredictable(b_leads, low.now.value, (middle + 1).value)])
            high.set([emitter.unpredictable(b_leads, middle.value, high.now.value)])
        return low.now
