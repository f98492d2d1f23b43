"""Launches include/kernels/transform.cuh."""

from functools import cache

from upsweep.cuda.queue import Queue, divide_up, length_slots
from upsweep.cuda.runtime.device import Device, Kernel
from upsweep.cuda.source import kernel_source, record_size
from upsweep.cuda.tuning import items_within, table_for
from upsweep.expr.access import Length, View
from upsweep.expr.forms import Form


def transform(queue: Queue, source: View, out: View, length: Length) -> None:
    kernel, tile_size = _kernel(queue.device, source.form, out.form)
    slots = (*source.slots, *out.slots, *length_slots(length))
    kernel.launch(queue.stream, divide_up(length.capacity, tile_size), slots)


@cache
def _kernel(device: Device, source: Form, out: Form) -> tuple[Kernel, int]:
    shape = table_for(device.architecture).transform
    items = items_within(shape, record_size(source.fields), most=16)
    tuning = {"threads": shape.threads, "occupancy": shape.occupancy, "items": items}
    return device.load(kernel_source("Transform", tuning, (source, out), 2)), shape.threads * items
