"""Launches include/kernels/partition_few.cuh."""

from functools import cache

from upsweep.backends.cuda.codegen.source import kernel_source
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import NO_SCRATCH, Queue, divide_up
from upsweep.backends.cuda.tuning import table_for
from upsweep.ir.access import View
from upsweep.ir.forms import Form
from upsweep.ir.segments import Bins


def partition_few(
    queue: Queue, indices: View, places: View, sources: View, starts: View, count: int, bins: Bins
) -> None:
    shape = table_for(queue.device.architecture).partition_few
    needed = max(bins.number, count // shape.tiles)
    threads = next((each for each in shape.threads if each >= needed), shape.threads[-1])
    forms = indices.form, places.form, sources.form, starts.form
    kernel, tiles = _kernel(queue.device, threads, shape.items, forms), divide_up(count, threads)

    has_table, bin_bits = count > shape.counted_up_to, (bins.number - 1).bit_length()
    table, _owner = queue.scratch(4 * tiles << bin_bits) if has_table else NO_SCRATCH
    operands = indices.slots + places.slots + sources.slots + starts.slots
    slots = (*operands, count, *bins, table, bin_bits)
    if has_table:
        queue.launch(kernel, tiles, (*slots, 1))
    queue.launch(kernel, divide_up(max(count, bins.size), threads), (*slots, 0))


@cache
def _kernel(device: Device, threads: int, items: int, operands: tuple[Form, ...]) -> Kernel:
    tuning = {"threads": threads, "occupancy": 1, "items": items}
    members = "count bin_count align capacity size table_address bin_bits fills_table"
    return device.load(kernel_source("PartitionFew", tuning, operands, members))
