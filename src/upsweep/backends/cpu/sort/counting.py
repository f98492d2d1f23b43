"""A counting sort, for keys whose ranks lie in a narrow range.

Values move straight to their places. Keys are only counted, and then written from their counts.
"""

import numpy as np

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.bounds import last_bound
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.distribute import distribute
from upsweep.backends.cpu.histogram import histogram
from upsweep.backends.cpu.key_range import measure_range
from upsweep.backends.cpu.runtime.memory import array_at, dense_at, scratch
from upsweep.backends.cpu.scan import scan
from upsweep.backends.cpu.sort.ranks import Keys, ranks_form
from upsweep.backends.cpu.spread import spread
from upsweep.backends.cpu.transform import transform
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import add
from upsweep.expr.values import Traced, cast
from upsweep.ir.access import POSITIONS, Length, View, constant, gathered, zipped
from upsweep.ir.buffer import HOST, Buffer
from upsweep.ir.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, DType, narrow_unsigned
from upsweep.ir.segments import Segments
from upsweep.symbolic.primitives import can_wait, wait

_GLANCE = 16  # ranks


def count_if_narrow(
    keys: View,
    values: View | None,
    descending: bool,
    out_keys: View | None,
    out_values: View | None,
    length: int,
) -> bool:
    """Do the work of `sort` if the range is narrow, and say whether it is done."""
    (key,) = keys.form.fields
    # Distinct floats of these widths are nearly always far apart as ranks.
    if length < tuning.COUNTED_FROM or key in (FLOAT32, FLOAT64) or not can_wait():
        return False
    ranks = View(ranks_form(keys.form, descending, reversible=not values), keys.slots)
    is_far = values and length > tuning.CACHED_ITEMS
    found = _narrow_range(ranks, length, tuning.MOST_STREAMS if is_far else tuning.COUNTED_RANKS)
    if not found:
        return False
    (low, span), dtype = found, narrow_unsigned(length)
    buckets = fused(_above, ranks, low)
    address, owner = scratch(span + 1, dtype)
    bounds = dense_at(address, dtype)
    segments = Segments(fused(cast, bounds, INT64), span, length, length)

    if values:
        assert out_values
        if out_keys and key in FLOATS:  # a rank says neither which zero a key is, nor which NaN
            values, out_values, out_keys = zipped(keys, values), zipped(out_keys, out_values), None
        distribute(buckets, span, values, out_values, address, length)
    else:
        table = Buffer(address, (span + 1,), (dtype.itemsize,), dtype, HOST, owner)
        histogram(buckets, table, None, Length(span + 1), Length(length))
        scan(bounds, add.function(dtype), constant(dtype.type(0)), True, bounds, Length(span + 1))
        if last_bound(segments) != length:  # a key has changed, and left the range
            return False
    if out_keys:
        each = fused(_rank, POSITIONS, low, ranks.form.fields[0])
        spread(View(Keys(each.form, key, descending), each.slots), out_keys, segments)
    return True


def _narrow_range(ranks: View, length: int, most: int) -> tuple[int, int] | None:
    """As `measure_range` gives it, if counting will pay. A glance spares most others the pass."""
    widest = min(most, length // (2 * team.threads_for(length)))  # each thread has a table
    address, _owner = scratch(_GLANCE, INT64)
    spaced = gathered(ranks, fused(np.multiply, POSITIONS, length // _GLANCE))
    transform(fused(cast, spaced, INT64), dense_at(address, INT64), _GLANCE)
    if wait(_is_unpromising, address, widest):
        return None
    low, span = measure_range(ranks, length)
    return (low, span) if 1 < span <= widest else None  # equal ranks are in order


def _is_unpromising(address: int, widest: int) -> bool:
    """Whether a few ranks are too far apart, or in an order that suggests only a copy is needed."""
    seen = array_at(address, INT64, _GLANCE).tolist()
    rising: list[int] = sorted(seen)
    distance = rising[-1] - rising[0]
    return distance >= widest or (distance > 0 and seen in (rising, rising[::-1]))


def _above(rank: Traced, low: Traced) -> object:
    return cast(rank, INT64) - low


def _rank(number: Traced, low: Traced, dtype: DType) -> object:
    return cast(low + number, dtype)
