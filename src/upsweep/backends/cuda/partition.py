"""Launches include/kernels/partition_few.cuh and spread_rows.cuh."""

from functools import cache

from upsweep.backends.cuda.codegen.source import kernel_source
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import Queue, divide_up
from upsweep.backends.cuda.tuning import items_within, table_for
from upsweep.ir.access import View, common_unit
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Form
from upsweep.ir.segments import Bins


def partition_few(
    queue: Queue, indices: View, places: View, sources: View, starts: View, count: int, bins: Bins
) -> None:
    views = indices, places, sources, starts
    kernel, threads = _partition_kernel(queue.device, *(view.form for view in views))
    slots = (*sum((view.slots for view in views), ()), count, *bins)
    queue.launch(kernel, divide_up(max(count, bins.size), threads), slots)


def spread_rows(
    queue: Queue,
    source: View,
    places: View,
    gaps: View,
    out: View,
    rows: int,
    copies: int,
    size: int,
    columns: int,
) -> None:
    views = source, places, gaps, out
    width = common_unit(columns, 16 // min(field.itemsize for field in source.form.fields))
    kernel, threads = _spread_kernel(queue.device, width, *(view.form for view in views))
    slots = (*sum((view.slots for view in views), ()), rows, copies, size, columns)
    packs = max(rows, divide_up(size, copies)) * columns // width
    queue.launch(kernel, divide_up(packs, threads), slots)


@cache
def _partition_kernel(device: Device, *operands: Form) -> tuple[Kernel, int]:
    shape = table_for(device.architecture).partition_few
    items = items_within(shape, INT64.itemsize, most=16)
    tuning = {"threads": shape.threads, "occupancy": shape.occupancy, "items": items}
    members = "count bin_count align capacity size"
    return device.load(kernel_source("PartitionFew", tuning, operands, members)), shape.threads


@cache
def _spread_kernel(device: Device, width: int, *operands: Form) -> tuple[Kernel, int]:
    shape = table_for(device.architecture).spread_rows
    batch = items_within(shape, INT64.itemsize, most=16)
    tuning = {"threads": shape.threads, "occupancy": shape.occupancy}
    tuning |= {"width": width, "batch": batch}
    members = "rows copies size columns"
    return device.load(kernel_source("SpreadRows", tuning, operands, members)), shape.threads
