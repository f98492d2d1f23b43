"""Launches include/kernels/partition_few.cuh."""

from functools import cache

from upsweep.backends.cuda.codegen.source import kernel_source
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import Queue, divide_up
from upsweep.backends.cuda.tuning import items_within, table_for
from upsweep.ir.access import View
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Form
from upsweep.ir.segments import Bins


def partition_few(
    queue: Queue, indices: View, places: View, sources: View, starts: View, count: int, bins: Bins
) -> None:
    kernel, threads = _kernel(queue.device, indices.form, places.form, sources.form, starts.form)
    slots = (*indices.slots, *places.slots, *sources.slots, *starts.slots, count, *bins)
    queue.launch(kernel, divide_up(max(count, bins.size), threads), slots)


@cache
def _kernel(device: Device, *operands: Form) -> tuple[Kernel, int]:
    shape = table_for(device.architecture).partition_few
    items = items_within(shape, INT64.itemsize, most=16)
    tuning = {"threads": shape.threads, "occupancy": shape.occupancy, "items": items}
    members = "count bin_count align capacity size"
    return device.load(kernel_source("PartitionFew", tuning, operands, members)), shape.threads
