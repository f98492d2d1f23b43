"""Sampling, a row at a time. backends/sampling.py defines the draw.

One pass takes the maximum and the weight of each group. Later ones skip the groups whose maxima are
below the cut. Top-k is a quickselect, among the tokens that reach the k-th greatest maximum.
"""

from contextlib import AbstractContextManager
from functools import cache

from llvmlite import ir

from upsweep.backends import sampling
from upsweep.backends.cpu.codegen.emitter import WORD, Cells, Counter, Value, Word
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.rows import RowEmitter, in_batches
from upsweep.backends.cpu.runtime.memory import scratch
from upsweep.backends.sampling import GROUP
from upsweep.ir.access import View
from upsweep.ir.backend import NOT_FINITE, NOTHING_TO_DRAW
from upsweep.ir.dtypes import INT32, INT64, UINT32
from upsweep.ir.forms import Form

_HALF_WORD, _FLOAT = ir.IntType(32), ir.FloatType()
_MAGNITUDE, _INFINITY, _LAST_RANK = 0x7FFFFFFF, 0x7F800000, 0xFFFFFFFF
_LEAST_FINITE_KEY = (1 - _INFINITY) << 32


def sample(
    logits: View,
    scales: View,
    filters: View,
    randoms: View,
    out: View,
    rows: int,
    width: int,
    stride: int,
) -> None:
    views = logits, scales, filters, randoms, out
    kernel = _kernel(*(view.form for view in views))
    slots = tuple(slot for view in views for slot in view.slots)
    in_batches(_sample_rows, rows, width, kernel, width, stride, slots)


def _sample_rows(
    first: int, stop: int, kernel: Launcher, width: int, stride: int, slots: tuple[int, ...]
) -> None:
    groups = -(-width // GROUP)
    address, _owner = scratch(2 * groups + width, INT64)
    maxima, masses, keys = address, address + 8 * groups, address + 16 * groups
    kernel(first, stop, width, stride, groups, maxima, masses, keys, *slots)


@cache
def _kernel(*views: Form) -> Launcher:
    return _Sampler(*views).compile()


class _Sampler(RowEmitter):
    """A logit's *level* is an int32 that compares as it does, and its key adds the rank to that."""

    def __init__(self, logits: Form, scales: Form, filters: Form, randoms: Form, out: Form) -> None:
        super().__init__()
        self._width, stride, self._groups = (self.next_slot() for _ in range(3))
        self._maxima = self.next_array((INT32,))
        self._masses, self._keys = self.next_array((INT64,)), self.next_array((INT64,))
        self._read, read_scale, read_filters, self._read_random = (
            self.bind_reader(form) for form in (logits, scales, filters, randoms)
        )
        write = self.bind_writer(out)
        self._weight, self._mass = map(self.bind_function, (sampling.weight(), sampling.mass()))
        self._weights = self.array((UINT32,), GROUP)  # of the group that was weighed last

        with self.rows() as row:
            self._start, (self._scale,) = row * stride, read_scale(row)
            k, share, margin = read_filters(row)
            top = self._find_maxima()
            self._maximum = self._logit_of(self.builder.trunc(top.value, _HALF_WORD))
            is_empty = top.equals(-_INFINITY)
            errors = WORD(NOTHING_TO_DRAW), WORD(NOT_FINITE)
            token = self.counter(self.word(self.builder.select(is_empty, *errors)))
            with self.when(self.builder.and_(top < _INFINITY, self.builder.not_(is_empty))):
                cut = self.counter(_LEAST_FINITE_KEY)
                with self.when(self.word(k) < self._width):
                    self._top_k(cut, self.word(k))
                token.become(self._accepted(row, cut, self.word(share), margin))
            write(row, token.get())

    def _find_maxima(self) -> Word:
        """Returns the row's greatest level. A NaN's is above infinity's."""
        builder, top = self.builder, self.counter(-_INFINITY)
        with self.loop(0, self._groups) as group:
            maximum = self.variable_of([_HALF_WORD(-_INFINITY)])
            with self._ranks(group) as rank:
                level = self._level_of(self._logit_at(rank))
                maximum.set([self.call("llvm.smax.i32", _HALF_WORD, level, *maximum.get())])
            self._maxima[group] = maximum.get()
            top.become(top.now.at_least(self.word(builder.sext(*maximum.get(), WORD))))
        return top.now

    def _top_k(self, cut: Counter, k: Word) -> None:
        count = self.counter(0)

        def keep(key: Word) -> None:
            self._keys[count.now] = [key.value]
            count.become(count.now + self.unsigned(key >= cut.now))

        with self.loop(0, self._groups) as group:
            keep(self._key(self._maxima[group][0], group * GROUP + (GROUP - 1)))
        self._raise_to_kth(cut, count.now, k)
        count.become(0)
        with (
            self.loop(0, self._groups) as group,
            self.when(self._reaches(group, cut.now)),
            self._ranks(group) as rank,
        ):
            keep(self._key(self._level_of(self._logit_at(rank)), rank))
        self._raise_to_kth(cut, count.now, k)

    def _raise_to_kth(self, cut: Counter, count: Word, k: Word) -> None:
        """Quickselect among the listed keys, if there are k."""
        builder, left, wanted = self.builder, self.counter(count), self.counter(k)
        with self.loop_while(lambda: builder.and_(left.now >= wanted.now, wanted.now >= 1)):
            place = ((left.now * 0x9E3779B1 & _LAST_RANK) * left.now) >> 32
            pivot, reaching = self.word(*self._keys[place]), self.counter(0)
            with self.loop(0, left.now) as at:
                reaching.become(reaching.now + self.unsigned(self.word(*self._keys[at]) >= pivot))
            is_above, kept = wanted.now < reaching.now, self.counter(0)
            with self.loop(0, left.now) as at:
                key = self.word(*self._keys[at])
                self._keys[kept.now] = [key.value]
                is_kept = builder.select(is_above, pivot < key, key < pivot)
                kept.become(kept.now + self.unsigned(is_kept))
            left.become(kept.now)
            with self.when(builder.not_(is_above)):
                cut.become(pivot)
                wanted.become(wanted.now - reaching.now)

    def _accepted(self, row: Word, cut: Counter, share: Word, margin: Value) -> Word:
        """Draws until a token passes top-p and min-p, each time among likelier ones."""
        builder = self.builder
        rounds, quota, token = self.counter(0), self.counter(0), self.counter(0)
        passes_min_p, is_done = self.counter(0), self.counter(0)
        with self.loop_while(lambda: is_done.now.equals(0)):
            total = self._weigh_row(cut.now)
            with self.when(rounds.now.equals(0)):
                quota.become(self._part_of(total, share))
            is_done.become(passes_min_p.now & self.unsigned(quota.now >= total))
            with self.when(is_done.now.equals(0)):
                token.become(self._draw(cut.now, total, (row << 32) + rounds.now))
                logit = self._logit_at(token.now)
                key = self._key(self._level_of(logit), token.now)
                # Both hold only if the logits have changed during the call.
                is_lost = builder.or_(key < cut.now, total.equals(0))
                cut.become(key + 1)
                passes = builder.fcmp_ordered(">=", builder.fsub(logit, self._maximum), margin)
                passes_top_p = builder.or_(share.equals(-1), quota.now >= self._bound(cut.now))
                passes_min_p.become(self.unsigned(passes))
                is_done.become(
                    self.unsigned(builder.or_(is_lost, builder.and_(passes, passes_top_p)))
                )
            rounds.become(rounds.now + 1)
        return token.now

    def _weigh_row(self, cut: Word) -> Word:
        total = self.counter(0)
        with self.loop(0, self._groups) as group:
            self._masses[group] = [WORD(0)]
            with self.when(self._reaches(group, cut)):
                gap = self.builder.fsub(self._logit_of(*self._maxima[group]), self._maximum)
                self._masses[group] = self._mass([self._weigh(group, cut), gap, self._scale])
                total.become(total.now + self.word(*self._masses[group]))
        return total.now

    def _weigh(self, group: Word, cut: Word) -> Value:
        """The weight of a group's tokens from the cut upwards, in a loop that LLVM vectorises."""
        builder, total = self.builder, self.variable((UINT32,))
        maximum = self._logit_of(*self._maxima[group])
        least = self._logit_of(builder.trunc((cut >> 32).value, _HALF_WORD))
        last = builder.not_(builder.trunc(cut.value, _HALF_WORD))
        with self._ranks(group) as rank:
            logit = self._logit_at(rank)
            is_early = builder.icmp_unsigned("<=", builder.trunc(rank.value, _HALF_WORD), last)
            is_tie = builder.and_(builder.fcmp_ordered("==", logit, least), is_early)
            is_kept = builder.or_(builder.fcmp_ordered(">", logit, least), is_tie)
            (weight,) = self._weight([builder.fsub(logit, maximum), self._scale])
            weight = builder.select(is_kept, weight, _HALF_WORD(0))
            self._weights[rank - group * GROUP] = [weight]
            total.set([builder.add(*total.get(), weight)])
        return total.get()[0]

    def _bound(self, cut: Word) -> Word:
        """No less than the mass from the cut upwards."""
        total = self.counter(0)
        with self.loop(0, self._groups) as group:
            is_counted = self.unsigned(self._reaches(group, cut))
            total.become(total.now + is_counted * self.word(*self._masses[group]))
        return total.now

    def _draw(self, cut: Word, total: Word, position: Word) -> Word:
        for_group, for_token = map(self.word, self._read_random(position))
        group = self._landing(self._masses, self._groups, self._part_of(total, for_group))
        target = self._part_of(self.unsigned(self._weigh(group, cut)), for_token)
        size = (self._width - group * GROUP).at_most(GROUP)
        return group * GROUP + self._landing(self._weights, size, target)

    def _landing(self, weights: Cells, count: Word, target: Word) -> Word:
        """The first place at which the running sum exceeds the target, or else the last."""
        place, rest = self.counter(0), self.counter(target)

        def weight() -> Word:
            return self.unsigned(*weights[place.now])

        with self.loop_while(
            lambda: self.builder.and_(place.now + 1 < count, rest.now >= weight())
        ):
            rest.become(rest.now - weight())
            place.become(place.now + 1)
        return place.now

    def _part_of(self, whole: Word, fraction: Word) -> Word:
        builder, wide = self.builder, ir.IntType(128)
        product = builder.mul(builder.zext(whole.value, wide), builder.zext(fraction.value, wide))
        return self.word(builder.trunc(builder.lshr(product, wide(64)), WORD))

    def _ranks(self, group: Word) -> AbstractContextManager[Word]:
        return self.loop(group * GROUP, (group * GROUP + GROUP).at_most(self._width))

    def _logit_at(self, rank: Word) -> Value:
        return self._read(self._start + rank)[0]

    def _reaches(self, group: Word, cut: Word) -> Value:
        return self._key(self._maxima[group][0], group * GROUP) >= cut

    def _key(self, level: Value, rank: Word) -> Word:
        return (self.word(self.builder.sext(level, WORD)) << 32) + _LAST_RANK - rank

    def _level_of(self, logit: Value) -> Value:
        builder = self.builder
        magnitude = builder.and_(builder.bitcast(logit, _HALF_WORD), _HALF_WORD(_MAGNITUDE))
        is_negative = builder.fcmp_ordered("<", logit, _FLOAT(0))
        return builder.select(is_negative, builder.neg(magnitude), magnitude)

    def _logit_of(self, level: Value) -> Value:
        builder = self.builder
        negated = builder.fneg(builder.bitcast(builder.neg(level), _FLOAT))
        is_negative = builder.icmp_signed("<", level, _HALF_WORD(0))
        return builder.select(is_negative, negated, builder.bitcast(level, _FLOAT))
