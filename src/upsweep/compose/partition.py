"""A stable multi-way partition: where each item goes, with the bins cut short and padded."""

import numpy as np

from upsweep.call.call import Call
from upsweep.call.indexing import previous
from upsweep.call.positions import if_below
from upsweep.compose.rows import sizes_of
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import add
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.backend import GpuOperations
from upsweep.ir.dtypes import INT64, narrow_unsigned
from upsweep.ir.segments import Bins, Segments


def partition(
    call: Call, indices: View, places: View, starts: View, count: int, bins: Bins
) -> View:
    """`GpuOperations.partition_few` for any sizes and devices. It returns the `sources`."""
    sources, gpu = call.temporary(INT64, (bins.size,)).view, call.backend.gpu
    if not (count and bins.size):
        call.verify(indices, Length(count))
        call.transform(access.integer(-1), places, Length(count))
        call.transform(access.integer(-1), sources, Length(bins.size))
        call.transform(access.integer(0), starts, Length(bins.number + 1))
    elif gpu and is_short(gpu, count, bins):
        gpu.partition_few(indices, places, sources, starts, count, bins)
    else:
        _by_sorting(call, indices, places, sources, starts, count, bins)
    return sources


def is_short(gpu: GpuOperations, count: int, bins: Bins) -> bool:
    """Whether a partition needs no sort."""
    limits = gpu.limits
    fits = max(count, bins.size) <= limits.partitioned_items
    return fits and bins.number <= limits.partitioned_bins


def _by_sorting(
    call: Call, indices: View, places: View, sources: View, starts: View, count: int, bins: Bins
) -> None:
    backend, ends = call.backend, Length(bins.number + 1)
    key, position = narrow_unsigned(bins.number + 1), narrow_unsigned(count)
    keys, order = (call.temporary(dtype, (count,)).view for dtype in (key, position))
    unsorted = fused(_bin_or_last, indices, bins.number, key), fused(cast, POSITIONS, position)
    backend.sort(*unsorted, False, keys, order, Length(count))

    # Where each bin starts among the sorted items, and where once it is cut short and padded.
    bounds, padded = (call.temporary(INT64, (ends.capacity,)).view for _ in range(2))
    less = lambdas.operator(lambda key, bin: key < bin, (key,))
    backend.search(keys, Length(count), fused(cast, POSITIONS, key), None, less, bounds, ends)
    found = sizes_of(Segments(bounds, bins.number, count, count))
    sizes = previous(fused(_padded, found, bins.capacity, bins.align))
    out = lambdas.writer(lambda end: (end, end), access.zipped(padded, starts), (INT64,))
    backend.scan(sizes, add.function(INT64), None, False, out, ends)

    own = fused(if_below, keys, bins.number)
    origins = access.gathered(access.zipped(bounds, padded), own)
    item, limits = fused(if_below, order, count), (bins.capacity, bins.size)
    moves = fused(_move, item, POSITIONS, own, origins, *limits)
    call.transform(access.integer(-1), sources, Length(bins.size))
    both_ways = access.zipped(access.scattered(places), access.scattered(sources))
    call.transform(moves, both_ways, Length(count))


def _bin_or_last(index: Traced, number: Traced, dtype: np.dtype[np.generic]) -> object:
    return cast(np.where(if_below(index, number) < 0, number, index), dtype)


def _padded(found: Traced, capacity: Traced, align: Traced) -> object:
    return (np.minimum(found, capacity) + align - 1) // align * align


def _move(
    item: Traced,
    position: Traced,
    bin: Traced,
    origin: tuple[Traced, Traced],
    capacity: Traced,
    size: Traced,
) -> object:
    """The item and its place, then the place and its item."""
    rank = position - origin[0]
    place = np.where((bin >= 0) & (rank < capacity), if_below(origin[1] + rank, size), -1)
    return item, place, place, item
