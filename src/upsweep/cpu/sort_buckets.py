"""Split ranks into buckets of about equal size, in parallel and stably.

A sample picks the range that holds nearly all ranks, which is cut into equal bins, with one more
on each side for the rest. A table merges neighbouring bins into buckets. Outliers therefore cost
nothing, and a heavy key gets its bin's bucket to itself.
"""

from collections.abc import Callable

import numpy as np

from upsweep.arrays.dtypes import INT64, UINT16, UINT64
from upsweep.cpu import compiler, pool, tuning
from upsweep.cpu.memory import Array, address_of, view_of
from upsweep.cpu.sort_loaders import Bins, bin_loader
from upsweep.cpu.transform import transform
from upsweep.expr.access import View, gathered

_SAMPLES_PER_BUCKET = 16
_BIN_BITS_PER_BUCKET = (3, 6)  # the smaller table, if it is fine enough, stays in the L1 cache
_OUTLIERS = 4  # samples left out of the range at each end
_CHUNKS_PER_THREAD = 4
_MOST_CHUNK = 1 << 26  # items between chances to hear Ctrl-C


def sample(ranks: View, length: int) -> Array:
    """Ranks in order of position, one from a scrambled place in each of some equal stretches."""
    count = _SAMPLES_PER_BUCKET * min(tuning.MOST_BUCKETS, max(2, length // tuning.BUCKET))
    stretch, numbers = length // count, np.arange(count)
    positions = numbers * stretch + (numbers * numbers * 0x9E3779B1 >> 16) % stretch
    picked = np.empty(count, ranks.form.fields[0])
    transform(gathered(ranks, view_of(positions)), view_of(picked), count)
    return picked


class Splitter:
    """Maps ranks to buckets. Bucket b holds those from `floors[b]` to `floors[b] + spreads[b]`."""

    def __init__(self, sampled: Array) -> None:
        limits = np.iinfo(sampled.dtype)
        ordered = np.sort(sampled).astype(INT64)
        # Leaving out every copy of the extremes keeps a sentinel from stretching the bins.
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
        self.spreads = (np.append(self.floors[1:] - 1, ends[2]) - self.floors).view(UINT64)


def partition(
    ranks: View,
    splitter: Splitter,
    out: Array,
    packings: Array | None = None,
    position_bits: int = 0,
) -> Array:
    """Fill `out` bucket by bucket with ranks, or with words, and give the buckets' offsets."""
    length, threads = len(out), pool.threads_for(len(out))
    chunks = max(1 if threads == 1 else threads * _CHUNKS_PER_THREAD, length // _MOST_CHUNK)
    loader, table = bin_loader(ranks, splitter.bins), address_of(splitter.table)

    def for_each_chunk(kernel: Callable[..., int], rows: Array, *arguments: int) -> None:
        def run(chunk: int) -> None:
            start, stop = length * chunk // chunks, length * (chunk + 1) // chunks
            row = rows[chunk].copy()  # so that no cache line is shared between threads
            kernel(loader.buffer_info()[0], table, start, stop, address_of(row), *arguments)
            rows[chunk] = row

        pool.each(run, range(chunks), threads)

    counts = np.zeros((chunks, len(splitter.floors)), INT64)
    for_each_chunk(compiler.from_numba("count", 5), counts)
    offsets = np.append(0, counts.sum(axis=0).cumsum())
    starts = offsets[:-1] + counts.cumsum(axis=0) - counts
    packings_at = 0 if packings is None else address_of(packings)
    scatter = compiler.from_numba(f"scatter_{8 * out.itemsize}", 7)
    for_each_chunk(scatter, address_of(out) + starts * out.itemsize, packings_at, position_bits)
    return offsets
