"""Launches include/kernels/histogram.cuh, histogram_partitions.cuh and histogram_few.cuh."""

from functools import cache

from upsweep.backends.cuda.codegen.functions import TYPE_NAMES
from upsweep.backends.cuda.codegen.source import kernel_source
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import NO_SCRATCH, Queue, divide_up, length_slots
from upsweep.backends.cuda.transform import transform
from upsweep.backends.cuda.tuning import PartitionShape, items_within, table_for
from upsweep.ir import access
from upsweep.ir.access import Length, View
from upsweep.ir.buffer import Buffer
from upsweep.ir.dtypes import INT64, DType
from upsweep.ir.forms import Form

_MOST_SLOTS = 1 << 15  # of a partition: an entry has 16 bits, and its highest values mean none


def histogram(
    queue: Queue, indices: View, counts: Buffer, firsts: Buffer | None, bins: Length, length: Length
) -> None:
    _clear(queue, counts, firsts, bins)
    device, n = queue.device, length.capacity
    table = table_for(device.architecture)
    shape = table.partitions
    bins_each = divide_up(bins.capacity, 8 << shape.bits) * 8
    exceeds_cache = bins.capacity > 1 << table.histogram_cache_bits
    partitioned = n >= shape.shortest and exceeds_cache and bins_each <= _MOST_SLOTS
    types = device, counts.dtype, firsts is not None
    kernel, tile_size = _histogram_kernel(*types, indices.form, partitioned)

    step = min(n, shape.longest) if partitioned else n
    tiles = divide_up(step, tile_size)
    tiles_each = min(divide_up(tiles, kernel.resident_blocks), table.histogram_chunk // tile_size)
    size = (tiles * shape.depth << shape.bits) * (4 if firsts else 2)
    partitions, _owner = queue.scratch(size) if partitioned else NO_SCRATCH
    memory = counts.address, firsts.address if firsts else 0, partitions, tiles
    for turn in range(divide_up(n, step)):
        start, end = turn * step, min((turn + 1) * step, n)
        extents = start, *length_slots(Length(end, length.live)), *length_slots(bins)
        slots = (*indices.slots, *extents, tiles_each * tile_size, *memory)
        queue.launch(kernel, divide_up(end - start, tiles_each * tile_size), slots)
        if partitioned:
            blocks = divide_up(bins_each, shape.slots) << shape.bits
            queue.launch(_partitions_kernel(*types), blocks, (*extents, *memory))


def histogram_few(queue: Queue, indices: View, out: View, bins: int, length: Length) -> None:
    kernel = _few_kernel(queue.device, indices.form, out.form)
    # A block should have more items to count than counts to hand on.
    fewest = max(table_for(queue.device.architecture).histogram_block_items, bins)
    blocks = min(divide_up(length.capacity, fewest), kernel.resident_blocks)
    blocks = max(blocks, divide_up(length.capacity, 1 << 31))  # each counts in 32 bits
    table, _owner = queue.zeroed(8 * (bins + 1)) if blocks > 1 else NO_SCRATCH
    queue.launch(kernel, blocks, (*indices.slots, *out.slots, *length_slots(length), bins, table))


@cache
def _few_kernel(device: Device, indices: Form, out: Form) -> Kernel:
    table = table_for(device.architecture)
    shape = table.histogram_few
    items = items_within(shape, INT64.itemsize, most=16)
    tuning = {"threads": shape.threads, "occupancy": shape.occupancy, "items": items}
    tuning["most_bins"] = 1 << table.histogram_cache_bits
    members = "length bin_count table_address"
    return device.load(kernel_source("HistogramFew", tuning, (indices, out), members))


def _clear(queue: Queue, counts: Buffer, firsts: Buffer | None, bins: Length) -> None:
    zero = counts.dtype.type(0)
    source, out = access.constant(zero), access.stored(counts)
    if firsts:
        source = access.zipped(source, access.constant(~zero))
        out = access.zipped(out, access.stored(firsts))
    transform(queue, source, out, bins)


def _layout(shape: PartitionShape, finds_firsts: bool) -> dict[str, int]:
    """What the two kernels must agree on."""
    return {
        "finds_firsts": finds_firsts,
        "cache_bits": shape.cache_bits,
        "tile_size": shape.tile_size,
        "partition_bits": shape.bits,
        "partition_depth": shape.depth,
    }


@cache
def _histogram_kernel(
    device: Device, count: DType, finds_firsts: bool, indices: Form, partitioned: bool
) -> tuple[Kernel, int]:
    table = table_for(device.architecture)
    shape = table.partitions.partitioning if partitioned else table.histogram
    items = items_within(shape, INT64.itemsize, most=16)
    tuning = _layout(table.partitions, finds_firsts)
    tuning |= {"threads": shape.threads, "occupancy": shape.occupancy, "items": items}
    if not partitioned:
        tuning |= {"cache_bits": table.histogram_cache_bits, "partition_depth": 0}
        tuning["tile_size"] = shape.threads * items
    members = "start end bins chunk_size tables partitions"
    source = kernel_source("Histogram", tuning, (indices,), members, (TYPE_NAMES[count],))
    return device.load(source), tuning["tile_size"]


@cache
def _partitions_kernel(device: Device, count: DType, finds_firsts: bool) -> Kernel:
    shape = table_for(device.architecture).partitions
    tuning = _layout(shape, finds_firsts) | {
        "threads": shape.counting.threads,
        "occupancy": shape.counting.occupancy,
        "batch": shape.counting.bytes_each // 16,
        "slots": shape.slots,
    }
    members, leading = "start end bins tables partitions", (TYPE_NAMES[count],)
    return device.load(kernel_source("HistogramPartitions", tuning, (), members, leading))
