"""Launches include/kernels/histogram.cuh and histogram_partitions.cuh."""

from functools import cache

from upsweep.backends.cuda.codegen.functions import TYPE_NAMES
from upsweep.backends.cuda.codegen.source import kernel_source
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import NO_SCRATCH, Queue, divide_up, length_slots
from upsweep.backends.cuda.transform import transform
from upsweep.backends.cuda.tuning import PileShape, items_within, table_for
from upsweep.ir import access
from upsweep.ir.access import Length, View
from upsweep.ir.buffer import Buffer
from upsweep.ir.dtypes import INT64, DType
from upsweep.ir.forms import Form

_MOST_PLACES = 1 << 15  # of a pile: an entry has 16 bits, and its highest values mean none


def histogram(
    queue: Queue, indices: View, counts: Buffer, firsts: Buffer | None, bins: Length, length: Length
) -> None:
    _clear(queue, counts, firsts, bins)
    device, n, finds_firsts = queue.device, length.capacity, firsts is not None
    table = table_for(device.architecture)
    shape = table.piles
    places = divide_up(bins.capacity, 8 << shape.bits) * 8
    deals = n >= shape.shortest and bins.capacity > 1 << table.histogram_cache_bits
    deals = deals and places <= _MOST_PLACES
    kernel, tile_size = _histogram_kernel(device, indices.form, counts.dtype, finds_firsts, deals)

    step = min(n, shape.longest) if deals else n
    tiles = divide_up(step, tile_size)
    tiles_each = min(divide_up(tiles, kernel.resident_blocks), table.histogram_share // tile_size)
    entries = tiles * shape.depth << shape.bits
    piles, _owner = queue.scratch(entries * (4 if firsts else 2)) if deals else NO_SCRATCH
    memory = counts.address, firsts.address if firsts else 0, piles, tiles
    for start in range(0, n, step):
        end = min(start + step, n)
        extents = start, *length_slots(Length(end, length.live)), *length_slots(bins)
        slots = (*indices.slots, *extents, tiles_each * tile_size, *memory)
        kernel.launch(queue.stream, divide_up(end - start, tiles_each * tile_size), slots)
        if deals:
            counter = _piles_kernel(device, counts.dtype, finds_firsts)
            blocks = divide_up(places, shape.places) << shape.bits
            counter.launch(queue.stream, blocks, (*extents, *memory))


def _clear(queue: Queue, counts: Buffer, firsts: Buffer | None, bins: Length) -> None:
    zero = counts.dtype.type(0)
    source, out = access.constant(zero), access.stored(counts)
    if firsts:
        source = access.zipped(source, access.constant(~zero))
        out = access.zipped(out, access.stored(firsts))
    transform(queue, source, out, bins)


def _layout(shape: PileShape, finds_firsts: bool) -> dict[str, int]:
    """What the two kernels must agree on."""
    return {
        "finds_firsts": finds_firsts,
        "cache_bits": shape.cache_bits,
        "tile_size": shape.tile_size,
        "pile_bits": shape.bits,
        "pile_depth": shape.depth,
    }


@cache
def _histogram_kernel(
    device: Device, indices: Form, count: DType, finds_firsts: bool, deals: bool
) -> tuple[Kernel, int]:
    table = table_for(device.architecture)
    shape = table.piles.dealing if deals else table.histogram
    items = items_within(shape, INT64.itemsize, most=16)
    tuning = _layout(table.piles, finds_firsts)
    tuning |= {"threads": shape.threads, "occupancy": shape.occupancy, "items": items}
    if not deals:
        tile_size = shape.threads * items
        tuning |= {
            "cache_bits": table.histogram_cache_bits,
            "tile_size": tile_size,
            "pile_depth": 0,
        }
    source = kernel_source("Histogram", tuning, (indices,), 10, leading=(TYPE_NAMES[count],))
    return device.load(source), tuning["tile_size"]


@cache
def _piles_kernel(device: Device, count: DType, finds_firsts: bool) -> Kernel:
    shape = table_for(device.architecture).piles
    tuning = _layout(shape, finds_firsts) | {
        "threads": shape.counting.threads,
        "occupancy": shape.counting.occupancy,
        "batch": shape.counting.bytes_each // 16,
        "places": shape.places,
    }
    return device.load(
        kernel_source("HistogramPartitions", tuning, (), 9, leading=(TYPE_NAMES[count],))
    )
