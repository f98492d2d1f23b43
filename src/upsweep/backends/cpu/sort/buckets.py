"""Choose buckets of about equal size for the ranks of a sort.

A sample picks the range that holds nearly all ranks, which is cut into equal bins, with one more
on each side for the rest. A table merges neighbouring bins into buckets. Outliers therefore cost
nothing, and a heavy key gets its bin's bucket to itself.
"""

from typing import NamedTuple

import numpy as np

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.runtime.memory import Array, view_of
from upsweep.backends.cpu.strata import one_from_each
from upsweep.backends.cpu.transform import transform
from upsweep.ir.access import View
from upsweep.ir.dtypes import INT64, UINT16, UINT64

_SAMPLES_PER_BUCKET = 16
_BIN_BITS_PER_BUCKET = (3, 6)  # the smaller table, if it is fine enough, stays in the L1 cache
_OUTLIERS = 4  # samples left out of the range at each end


class Bins(NamedTuple):
    """Bin 0 is below `low`; then each holds `1 << shift` ranks; the last is above `high`."""

    low: int
    high: int
    shift: int


class Packing(NamedTuple):
    """A word is a rank, clamped and without its `lost` low bits, above the item's position."""

    floor: int
    ceiling: int
    lost: int
    position_bits: int

    def first_words(self, ranks: Array) -> Array:
        """Those of some int64 ranks at position 0."""
        keys = (ranks.clip(self.floor, self.ceiling) - self.floor).view(UINT64) >> self.lost
        words: Array = keys.view(INT64) << self.position_bits
        return words


def sample(ranks: View, length: int, bucket: int = tuning.BUCKET) -> Array:
    """Ranks in order of position, one from a scrambled place in each of some equal ranges."""
    count = _SAMPLES_PER_BUCKET * min(tuning.MOST_BUCKETS, max(2, length // bucket))
    picked = np.empty(count, ranks.form.fields[0])
    transform(one_from_each(ranks, length // count), view_of(picked), count)
    return picked


class Splitter:
    """Maps ranks to buckets. Bucket b holds those from `floors[b]` to `ceilings[b]`."""

    def __init__(self, sampled: Array) -> None:
        limits = np.iinfo(sampled.dtype)
        ordered = np.sort(sampled).astype(INT64)
        self.distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        # Leaving out every copy of the extremes keeps a sentinel from widening the bins.
        least, most = ordered[_OUTLIERS], ordered[-1 - _OUTLIERS]
        inner = ordered[(least < ordered) & (ordered < most)]
        low, high = (int(inner[0]), int(inner[-1])) if len(inner) else (int(most), int(most))

        # Open a bucket at every so many samples, and after a bin that holds two such cuts.
        distances = (inner[::_SAMPLES_PER_BUCKET] - low).view(UINT64)
        for extra_bits in _BIN_BITS_PER_BUCKET:
            shift = max(0, (high - low).bit_length() - len(distances).bit_length() - extra_bits)
            cuts = (distances >> shift).view(INT64) + 1
            crowded = cuts[1:][cuts[1:] == cuts[:-1]]
            if not len(crowded):
                break
        above = ((high - low) >> shift) + 2
        opens = np.zeros(above + 1, UINT16)
        opens[cuts] = opens[crowded + 1] = opens[1] = opens[above] = 1
        self.bins = Bins(low, high, shift)
        self.table = np.cumsum(opens, dtype=UINT16)

        first_bins = np.flatnonzero(opens)[:-1]
        ends = np.array([limits.min, high, limits.max], INT64)
        self.floors = np.concatenate([ends[:1], ((first_bins - 1) << shift) + low, ends[1:2] + 1])
        self.ceilings = np.append(self.floors[1:] - 1, ends[2])

    def sole_ranks(self) -> Array | None:
        """The one rank that each bucket holds, if the sample has no bucket with two."""
        distinct = self.distinct
        if len(distinct) > len(self.floors):
            return None
        buckets = np.searchsorted(self.floors[1:-1], distinct, "right")
        buckets += distinct > self.bins.high
        sole = np.zeros_like(self.floors)
        sole[buckets] = distinct
        return sole if (sole[buckets] == distinct).all() else None
