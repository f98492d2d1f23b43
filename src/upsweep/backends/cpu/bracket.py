"""The few words of a long row that can be its k-th greatest.

Two words of a sample lie on either side of it, as in Floyd and Rivest's selection. One pass lists
the words between them, and another counts those above.
"""

import math
from typing import NamedTuple

from upsweep.backends.cpu.compact import compact
from upsweep.backends.cpu.reduce import reduce
from upsweep.backends.cpu.runtime.memory import array_at, dense_at, int64_at, scratch
from upsweep.backends.cpu.strata import one_from_each
from upsweep.backends.cpu.transform import transform
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import add
from upsweep.expr.values import Traced, cast
from upsweep.ir.access import POSITIONS, Length, View, zipped
from upsweep.ir.dtypes import INT64, DType
from upsweep.symbolic.primitives import pure, wait

_ROOM = 6  # the row is this many times as long as the list may be


class Bracket(NamedTuple):
    positions: View
    size: int
    above: int  # the words greater than all of these
    owner: object  # of the positions' memory


def bracket(words: View, width: int, k: int) -> Bracket | None:
    """None if the sample has misled, or too many words tie."""
    (dtype,), size, room = words.form.fields, 4 * pure(math.isqrt, width), width // _ROOM
    stride = width // size
    sample, _sample_owner = scratch(size, dtype)
    transform(one_from_each(words, stride), dense_at(sample, dtype), size)
    low, high = wait(_bounds, sample, dtype, size, (width - k) // stride)

    listed, owner = scratch(room, INT64)
    counts, _counts_owner = scratch(2, INT64)
    positions, length = dense_at(listed, INT64), Length(width)
    flags = fused(_is_between, words, low, high, dtype)
    compact(zipped(flags, POSITIONS), positions, room, None, dense_at(counts, INT64), length)
    greater = fused(_is_above, words, high, dtype)
    reduce(greater, add.function(INT64), None, dense_at(counts + 8, INT64), length)
    count, above = wait(int64_at, counts), wait(int64_at, counts + 8)
    holds_the_kth = count <= room and 0 < k - above <= count
    return Bracket(positions, count, above, owner) if holds_the_kth else None


def _bounds(sample: int, dtype: DType, size: int, place: int) -> tuple[int, int]:
    """The words, as slots, over three deviations on either side of a place in the sorted sample.

    Past the sample's ends they are the least and the greatest that any word can be.
    """
    margin, words = 7 * math.isqrt(size) // 4, array_at(sample, dtype, size)
    words.sort()
    signed = words.view(f"i{dtype.itemsize}")
    low, high = min(place, size) - margin, place + margin
    return int(signed[low]) if low >= 0 else 0, int(signed[high]) if high < size else -1


def _is_between(word: Traced, low: Traced, high: Traced, dtype: DType) -> object:
    return (word >= cast(low, dtype)) & (word <= cast(high, dtype))


def _is_above(word: Traced, high: Traced, dtype: DType) -> object:
    return cast(word > cast(high, dtype), INT64)
