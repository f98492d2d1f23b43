"""Split ranks into buckets of about equal size, in parallel and stably.

A sample picks the range that holds nearly all ranks, which is cut into equal bins, with one more
on each side for the rest. A table merges neighbouring bins into buckets. Outliers therefore cost
nothing, and a heavy key gets its bin's bucket to itself.
"""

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

    def sole_ranks(self, sampled: Array) -> Array | None:
        """The one rank that each bucket holds, if the sample has no bucket with two."""
        distinct = np.unique(sampled).astype(INT64)
        buckets = np.searchsorted(self.floors[1:-1], distinct, "right") + (
            distinct > self.bins.high
        )
        sole = np.zeros_like(self.floors)
        sole[buckets] = distinct
        return sole if (sole[buckets] == distinct).all() else None


class Partition:
    """Counts the items of each bucket in each chunk of the input, and can then scatter them.

    `as_guessed` says whether every rank was the one in `guesses` for its bucket.
    """

    def __init__(
        self, ranks: View, splitter: Splitter, length: int, guesses: Array | None = None
    ) -> None:
        self._loader, self._table = bin_loader(ranks, splitter.bins), splitter.table
        self._length, self._threads = length, pool.threads_for(length)
        chunks = 1 if self._threads == 1 else self._threads * _CHUNKS_PER_THREAD
        rows = np.zeros((max(chunks, length // _MOST_CHUNK), len(splitter.floors) + 1), INT64)
        self._for_each_chunk("count", rows, _address_or_null(guesses), len(splitter.floors))
        self._counts, misses = rows[:, :-1], rows[:, -1]
        self.as_guessed = guesses is not None and not misses.any()
        self.offsets = np.append(0, self._counts.sum(axis=0).cumsum())

    def scatter(self, out: Array, packings: Array | None = None, position_bits: int = 0) -> None:
        """Fill `out` bucket by bucket with ranks, or with words."""
        starts = self.offsets[:-1] + self._counts.cumsum(axis=0) - self._counts
        cursors = address_of(out) + starts * out.itemsize
        kernel = f"scatter_{8 * out.itemsize}"
        self._for_each_chunk(kernel, cursors, _address_or_null(packings), position_bits)

    def _for_each_chunk(self, name: str, rows: Array, *arguments: int) -> None:
        kernel = compiler.from_numba(name, 7)
        loader, table = self._loader.buffer_info()[0], address_of(self._table)

        def run(chunk: int) -> None:
            start, stop = (self._length * end // len(rows) for end in (chunk, chunk + 1))
            row = rows[chunk].copy()  # so that no cache line is shared between threads
            kernel(loader, table, start, stop, address_of(row), *arguments)
            rows[chunk] = row

        pool.each(run, range(len(rows)), self._threads)


def _address_or_null(array: Array | None) -> int:
    return 0 if array is None else address_of(array)
