"""The host's half of include/lookback.cuh."""

from upsweep.cuda.queue import NO_SCRATCH, Queue, divide_up
from upsweep.cuda.tuning import table_for


def is_short(queue: Queue, capacity: int) -> bool:
    """Whether a pass over so many items takes the table's `short_tile`."""
    return capacity < table_for(queue.device.architecture).short_tiles_below


def look_back_state(queue: Queue, tiles: int, total_size: int) -> tuple[int, object]:
    """Cleared state for `tiles` tiles whose totals have `total_size` bytes."""
    if tiles == 1:
        return NO_SCRATCH
    # A ticket, and all levels together have fewer than twice the entries of the lowest.
    size = 8 + 2 * tiles * 8 * divide_up(total_size, 4)
    return queue.scratch(size, zeroed=size)
