"""When top-k takes the operations that select and sort at once. Measured on an H200 and an EPYC."""

from upsweep.ir.backend import LONGEST_HEAP, Backend, GpuOperations
from upsweep.ir.segments import Segments

_WIDEST = 2**31
_WARP_K, _RANKED_K = 16, 128  # the most that one warp finds, and that get a rank sort
_IDLE_PAIRS = 1 << 23  # comparing this many pairs is faster than the launches it saves
_IDLE_ITEMS = 1 << 19  # likewise, sorting this many items
_SAMPLE_FROM = 3072  # items of a row, which then pay for the ranking of a sample
_FEW_ROWS = 8  # fewer leave the GPU idle, so they get a block each only within the next two limits
_MOST_READ_ALONE, _MOST_SORTED_ALONE = 36_000, 2080
_LEAST_GROUP = 128  # of a wide row, a block reads k groups of at least this size
_SHALLOW_HEAP = 32  # as fast as a sort even if the segments are no longer than that


def filtering_pays(gpu: GpuOperations, rows: int, width: int, k: int) -> bool:
    """Whether `top_few`, with a block for each row, beats a radix select and a sort."""
    if k > gpu.limits.top_items or width > _WIDEST:
        return False
    if k <= _RANKED_K:
        return k <= _WARP_K or k * k <= 2 * width or k * k * rows <= _IDLE_PAIRS
    read = min(width, k * _LEAST_GROUP)
    if rows < _FEW_ROWS and (read > _MOST_READ_ALONE or k > _MOST_SORTED_ALONE):
        return False
    return 2 * k <= width and (width >= _SAMPLE_FROM or _RANKED_K**2 * rows <= _IDLE_PAIRS)


def selecting_pays(backend: Backend, segments: Segments, k: int) -> bool:
    """Whether `top_segments` beats a segmented sort. It does not if most segments are short."""
    count, size = segments.count, segments.capacity
    if not (gpu := backend.gpu):
        return k <= _SHALLOW_HEAP or (k <= LONGEST_HEAP and 8 * k * count <= size)
    # A block takes as long as the sort of so many items.
    cost = 24 if k <= _WARP_K else 10 * min(k, 100)
    return k <= gpu.limits.top_items and size <= _WIDEST and cost * count <= size + _IDLE_ITEMS
