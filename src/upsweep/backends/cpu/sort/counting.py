"""When a counting sort suits keys with values: their ranks lie in a narrow range."""

import numpy as np

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.distribute import distribute
from upsweep.backends.cpu.reduce import reduce
from upsweep.backends.cpu.runtime.memory import Array, dense_at, int64_at, scratch
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import maximum
from upsweep.expr.values import Traced, cast
from upsweep.ir.access import POSITIONS, Length, View, gathered, integer
from upsweep.ir.dtypes import INT64
from upsweep.symbolic.primitives import can_wait, wait

_GLANCE = 16  # ranks


def seems_narrow(ranks: View, length: int) -> bool:
    """A guess that costs a microsecond, so that a short sort need not take a sample."""
    if length < tuning.COUNTED_FROM or not can_wait():
        return False
    spaced = gathered(ranks, fused(np.multiply, POSITIONS, length // _GLANCE))
    distances = fused(_distance, spaced, gathered(ranks, integer(0)))
    address, _owner = scratch(1, INT64)
    reduce(distances, maximum.function(INT64), None, dense_at(address, INT64), Length(_GLANCE))
    return 2 * wait(int64_at, address) <= _widest(length)


def count_if_narrow(ranks: View, sampled: Array, source: View, out: View, length: int) -> bool:
    """Sort the items if all ranks lie near the sample's narrow range, and say whether they do."""
    low, high = int(sampled.min()), int(sampled.max())
    if high - low > _widest(length):
        return False
    margin = (high - low) // 4 + 64
    low, end = max(low - margin, -(2**63)), min(high + margin, 2**63)
    buckets = fused(lambda rank, low: cast(rank, INT64) - low, ranks, low)
    return distribute(buckets, end - low, source, out, length) is not None


def _widest(length: int) -> int:
    """Each thread has counters of its own, which one thread then adds up."""
    return min(tuning.COUNTED_RANKS, length // (32 * team.threads_for(length)))


def _distance(a: Traced, b: Traced) -> object:
    return abs(cast(a, INT64) - cast(b, INT64))
