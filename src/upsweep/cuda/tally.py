"""Launches include/kernels/tally.cuh."""

from functools import cache

from upsweep.arrays.buffer import Buffer
from upsweep.arrays.dtypes import INT64, DType
from upsweep.cuda.functions import TYPE_NAMES
from upsweep.cuda.queue import Queue, divide_up, length_slots
from upsweep.cuda.runtime.device import Device, Kernel
from upsweep.cuda.source import kernel_source
from upsweep.cuda.transform import transform
from upsweep.cuda.tuning import items_within, table_for
from upsweep.expr import access
from upsweep.expr.access import Length, View
from upsweep.expr.forms import Form

# Longer shares empty their cache less often; shorter ones follow the data and balance better.
_MOST_TILES_EACH = 8


def tally(
    queue: Queue, indices: View, counts: Buffer, firsts: Buffer | None, bins: Length, length: Length
) -> None:
    zero = counts.dtype.type(0)
    transform(queue, access.constant(zero), access.stored(counts), bins)
    if firsts:
        transform(queue, access.constant(~zero), access.stored(firsts), bins)
    kernel, tile_size = _kernel(queue.device, indices.form, counts.dtype, firsts is not None)
    tiles_each = divide_up(length.capacity, tile_size * kernel.resident_blocks)
    share_size = tile_size * min(tiles_each, _MOST_TILES_EACH)
    tables = counts.address, firsts.address if firsts else 0
    slots = (*indices.slots, *length_slots(length), share_size, *tables)
    kernel.launch(queue.stream, divide_up(length.capacity, share_size), slots)


@cache
def _kernel(device: Device, indices: Form, count: DType, finds_firsts: bool) -> tuple[Kernel, int]:
    table = table_for(device.architecture)
    shape = table.tally
    items = items_within(shape, INT64.itemsize, most=16)
    tuning = {
        "threads": shape.threads,
        "occupancy": shape.occupancy,
        "items": items,
        "cache_bits": table.tally_cache_bits,
        "finds_firsts": finds_firsts,
    }
    source = kernel_source("Tally", tuning, (indices,), 5, leading=(TYPE_NAMES[count],))
    return device.load(source), shape.threads * items
