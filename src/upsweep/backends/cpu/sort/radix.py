"""One round of an MSD radix sort on words that are in the cache, by up to three digits.

A stable sort works on words: a rank, less some floor, above the item's position. Without values, a
word is only a rank. Two digits, each with about as many values as there are words, leave few
ties for later rounds. Ranks of 32 bits get three, since floats would crowd two.
"""

from dataclasses import dataclass
from functools import reduce

from llvmlite import ir

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.emitter import BIT, WORD, Emitter, Word, raw
from upsweep.backends.cpu.codegen.integers import Integers

_DIGIT_BITS = 11  # or one more, where that leaves no ties to look for
COUNTS = 2 * (1 << _DIGIT_BITS + 1)  # for two digits at their widest
_THREE_FROM, _THREE_FROM_BITS = 1 << 12, 29  # the fewest words and bits for three digits
_COPIES_TO_FILL = 8  # ranks without positions that repeat this often are refilled from counts
_PROBES = 16  # words that show whether given bounds are tight
_AHEAD = 2048  # bytes: a bucket's first reading comes from memory
_AT_ONCE = 4


def distance(low: Word, high: Word, shift: Word | int = 0) -> Word:
    """`(high - low) >> shift`, where the difference may need all 64 bits."""
    return Word(low.builder, low.builder.lshr((high - low).value, raw(shift)))


def bit_length(number: Word) -> Word:
    builder = number.builder
    return Word(builder, builder.sub(WORD(64), builder.ctlz(number.value, BIT(0))))


def extremes(emitter: Emitter, words: Integers, size: Word) -> tuple[Word, Word]:
    low, high = emitter.counter(words[0]), emitter.counter(words[0])
    with emitter.loop(0, size) as index:
        low.become(low.now.at_most(words[index]))
        high.become(high.now.at_least(words[index]))
    return low.now, high.now


@dataclass
class Round:
    """`spare` has room for the words, and `counts` for `COUNTS` numbers up to their size."""

    emitter: Emitter
    words: Integers
    size: Word
    position_bits: Word
    spare: Integers
    counts: Integers

    def sort(self, low: Word, high: Word, lost: Word) -> Word:
        """Emit a stable sort by `word >> shift`, and give the shift.

        Unless they are equal, `low` and `high` bound the words, which may save a look at them all.
        Their ranks have `lost` some low bits.
        """
        emitter, position_bits = self.emitter, self.position_bits
        shift = emitter.counter(position_bits)
        with emitter.either(self.size < tuning.INSERTION_UP_TO + 1) as (few, many):
            with few:
                self._by_insertion()
            with many:
                low, high = self._tightened(low, high)
                bits = bit_length(distance(low >> position_bits, high >> position_bits))
                with emitter.when(bits >= 1):
                    shift.become(self._by_digits(low, high, bits, lost))
        return shift.now

    def _by_insertion(self) -> None:
        emitter, words = self.emitter, self.words
        with emitter.loop(1, self.size) as index:
            word, place = words[index], emitter.counter(index)

            def goes_earlier() -> ir.Value:
                before = words[(place.now - 1).at_least(0)]
                return emitter.builder.and_(place.now >= 1, word < before)

            with emitter.loop_while(goes_earlier):
                words[place.now] = words[place.now - 1]
                place.become(place.now - 1)
            words[place.now] = word

    def _tightened(self, low: Word, high: Word) -> tuple[Word, Word]:
        """The given bounds if a few words span a fair part of them, or else the extremes."""
        emitter, words = self.emitter, self.words
        bounds, span = (emitter.counter(low), emitter.counter(high)), emitter.counter(0)
        with emitter.when(low < high), emitter.loop(1, _PROBES) as probe:
            first, other = words[0], words[self.size * probe // _PROBES]
            span.become(span.now.at_least(distance(first.at_most(other), first.at_least(other), 1)))
        with emitter.when(distance(low, high, 3) >= span.now):
            for bound, extreme in zip(bounds, extremes(emitter, words, self.size), strict=True):
                bound.become(extreme)
        return bounds[0].now, bounds[1].now

    def _by_digits(self, low: Word, high: Word, bits: Word, lost: Word) -> Word:
        emitter = self.emitter
        leaves_no_ties = bits < 2 * (_DIGIT_BITS + 1) + 1
        widest = emitter.unsigned(leaves_no_ties) + _DIGIT_BITS
        widest = widest.at_most(bit_length(self.size) - 1)
        shift = emitter.counter(self.position_bits)
        floor = low >> shift.now << shift.now
        is_32_bits = bits >= _THREE_FROM_BITS, bits < 3 * _DIGIT_BITS + 1, lost.equals(0)
        suits_three = reduce(emitter.builder.and_, is_32_bits, self.size >= _THREE_FROM)
        with emitter.either(widest >= bits) as (one_digit, more):
            with one_digit:
                self._by_one_digit(_Digit(floor, shift.now, bits, self.counts))
            with more, emitter.either(suits_three) as (three_digits, two_digits):
                with three_digits:
                    self._by_several(3, floor, shift.now, (bits + 2) // 3)
                with two_digits:
                    width = widest.at_most(bits + 1 >> 1)
                    at = shift.now + (bits - width * 2).at_least(0)
                    at += (high >> at) - (low >> at) >> width * 2  # rounding may add a value
                    self._by_several(2, low >> at << at, at, width)
                    shift.become(at)
        return shift.now

    def _by_several(self, number: int, floor: Word, shift: Word, width: Word) -> None:
        digits = [
            _Digit(
                floor, shift + width * i, width, self.counts.after(self.emitter.word(i) << width)
            )
            for i in range(number)
        ]
        self._count(*digits)
        arrays = self.words, self.spare
        for i, digit in enumerate(digits):
            self._move(digit, arrays[i % 2], arrays[1 - i % 2])
        if number % 2:
            self._copy_back()

    def _copy_back(self) -> None:
        with self.emitter.independent_loop(0, self.size) as index:
            self.words[index] = self.spare[index]

    def _by_one_digit(self, digit: "_Digit") -> None:
        emitter, words = self.emitter, self.words
        self._count(digit)
        are_common = self.size >= digit.values * _COPIES_TO_FILL
        are_alone = self.position_bits.equals(0)
        with emitter.either(emitter.builder.and_(are_alone, are_common)) as (fill, move):
            with fill:
                start = emitter.counter(0)
                with emitter.loop(0, digit.values) as value:
                    stop = start.now + digit.counts[value]
                    with emitter.loop(start.now, stop) as index:
                        words[index] = digit.floor + value
                    start.become(stop)
            with move:
                self._move(digit, words, self.spare)
                self._copy_back()

    def _count(self, *digits: "_Digit") -> None:
        emitter = self.emitter
        with emitter.loop(0, digits[0].values * len(digits)) as index:
            self.counts[index] = 0
        for indices in emitter.groups(self.size, _AT_ONCE):
            emitter.prefetch(self.words.after(indices[0]).address + _AHEAD)
            for word in [self.words[index] for index in indices]:
                for digit in digits:
                    digit.counts.advance(digit.of(word))

    def _move(self, digit: "_Digit", source: Integers, target: Integers) -> None:
        emitter, counts = self.emitter, digit.counts
        total = emitter.counter(0)
        with emitter.loop(0, digit.values) as value:
            count, counts[value] = counts[value], total.now
            total.become(total.now + count)
        for indices in emitter.groups(self.size, _AT_ONCE):
            loaded = [source[index] for index in indices]
            places = [counts.advance(digit.of(word)) for word in loaded]
            for place, word in zip(places, loaded, strict=True):
                target[place] = word


class _Digit:
    """`width` bits, from `shift` up, of a word's distance from a floor."""

    def __init__(self, floor: Word, shift: Word, width: Word, counts: Integers) -> None:
        self.floor, self._shift, self.counts = floor, shift, counts
        self.values = Word(floor.builder, WORD(1)) << width

    def of(self, word: Word) -> Word:
        return distance(self.floor, word, self._shift) & self.values - 1
