"""Launches include/kernels/scan_runs.cuh and reduce_runs.cuh."""

from functools import cache

from upsweep.backends.cuda.codegen.source import (
    Operand,
    flagged_size,
    kernel_source,
    on_items,
    padding_by,
    record_size,
)
from upsweep.backends.cuda.lookback import Pass, SizeClass, size_class_of
from upsweep.backends.cuda.runtime.device import Device
from upsweep.backends.cuda.runtime.queue import Queue, divide_up, form_of, length_slots, slots_of
from upsweep.backends.cuda.scan import tile_of
from upsweep.backends.cuda.tuning import Table, TileShape, table_for
from upsweep.ir.access import Length, View
from upsweep.ir.code import Code, Function
from upsweep.ir.forms import Form

_MOST_ITEMS = 64  # for each thread: one word holds its heads


def scan_runs(
    queue: Queue, heads: View, source: View, operator: Function, out: View, length: Length
) -> None:
    forms = heads.form, source.form, operator.code, out.form
    scanning = _scan_kernel(queue.device, size_class_of(queue, length.capacity), *forms)
    operands = heads.slots + source.slots + operator.slots + out.slots
    scanning.launch(queue, length.capacity, operands + length_slots(length))


def reduce_runs(
    queue: Queue,
    heads: View,
    values: View,
    operator: Function,
    out_keys: View,
    out_totals: View,
    limit: int,
    count: View,
    padding: View | None,
    length: Length,
) -> None:
    forms = heads.form, values.form, operator.code, out_keys.form, out_totals.form, count.form
    reach = size_class_of(queue, length.capacity, counts=True)
    reducing = _reduce_kernel(queue.device, reach, form_of(padding), *forms)
    inputs = heads.slots + values.slots + operator.slots
    outputs = out_keys.slots + out_totals.slots + count.slots + slots_of(padding)
    slots = (*inputs, *outputs, *length_slots(length), limit)
    reducing.launch(queue, length.capacity, slots, limit if padding else 0)


def _tuning(table: Table, shape: TileShape, item_size: int) -> dict[str, int]:
    threads, items = tile_of(shape, item_size, min(_MOST_ITEMS, max(16, shape.bytes_each // 4)))
    return {
        "threads": threads,
        "occupancy": shape.occupancy_for(item_size),
        "items": items,
        "level_bits": table.level_bits,
    }


@cache
def _scan_kernel(
    device: Device, reach: SizeClass, heads: Form, source: Form, operator: Code, out: Form
) -> Pass:
    table, size = table_for(device.architecture), record_size(source.fields)
    tuning = _tuning(table, reach.shape(table, table.scan_runs), size)
    tuning["prefetch_bytes"] = table.prefetch_bytes
    text = kernel_source(
        "ScanRuns", tuning, (heads, source, on_items(operator), out), 3, looks_back=True
    )
    return Pass(device.load(text), tuning["threads"] * tuning["items"], flagged_size(source.fields))


@cache
def _reduce_kernel(
    device: Device,
    reach: SizeClass,
    padding: Form | None,
    heads: Form,
    values: Form,
    operator: Code,
    *outputs: Form,
) -> Pass:
    table, size = table_for(device.architecture), record_size(values.fields)
    tuning = _tuning(table, reach.shape(table, table.reduce_runs), size)
    tuning |= {"count_size": reach.count_size, **table.head_list._asdict()}
    operands: list[Operand] = [heads, values, on_items(operator), *outputs, padding_by(padding)]
    text = kernel_source("ReduceRuns", tuning, operands, 4, looks_back=True)
    # A run is a value and a count, padded to the alignment of both.
    alignment = max(reach.count_size, *(field.itemsize for field in values.fields))
    run_size = (divide_up(size, alignment) + 1) * alignment
    return Pass(device.load(text), tuning["threads"] * tuning["items"], run_size)
