"""Launches include/kernels/scan.cuh."""

import math
from functools import cache

from upsweep.backends.cuda.codegen.source import on_items, record_size
from upsweep.backends.cuda.lookback import LookBackKernel, SizeClass, load_look_back, size_class_of
from upsweep.backends.cuda.runtime.device import Device
from upsweep.backends.cuda.runtime.queue import Queue, form_of, length_slots, slots_of
from upsweep.backends.cuda.tuning import TileShape, table_for, threads_within
from upsweep.ir.access import Length, View
from upsweep.ir.code import Code, Function
from upsweep.ir.forms import Form

_MOST_ITEMS = 80  # for each thread; the loops over them are unrolled


def scan(
    queue: Queue,
    source: View,
    operator: Function,
    init: View | None,
    exclusive: bool,
    out: View,
    length: Length,
) -> None:
    forms = source.form, operator.code, form_of(init), out.form
    scanning = _kernel(queue.device, size_class_of(queue, length.capacity), exclusive, *forms)
    operands = source.slots + operator.slots + slots_of(init) + out.slots
    scanning.launch(queue, length.capacity, operands + length_slots(length))


def tile_of(shape: TileShape, item_size: int, most: int = _MOST_ITEMS) -> tuple[int, int]:
    """The threads of a tile, and the items of each: an odd number of 16-byte units if it can be."""
    unit = 16 // math.gcd(item_size, 16)
    units = min(shape.bytes_each // item_size, most) // unit
    items = unit * max(1, units if units % 2 else units - 1)
    return threads_within(shape, items * item_size), items


def tuning_of(shape: TileShape, item_size: int, most: int = _MOST_ITEMS) -> dict[str, int]:
    threads, items = tile_of(shape, item_size, most)
    return {"threads": threads, "occupancy": shape.occupancy_for(item_size), "items": items}


@cache
def _kernel(
    device: Device,
    size_class: SizeClass,
    exclusive: bool,
    source: Form,
    operator: Code,
    init: Form | None,
    out: Form,
) -> LookBackKernel:
    table, size = table_for(device.architecture), record_size(source.fields)
    large = table.scan if len(source.fields) == 1 else table.record_scan
    tuning = tuning_of(size_class.shape(table, large), size)
    tuning["streamed_from"] = table.streamed_from if size_class is SizeClass.LONG else 0
    tuning["exclusive"] = exclusive
    operands = (source, on_items(operator), init, out)
    return load_look_back(device, "Scan", tuning, operands, "length", size)
