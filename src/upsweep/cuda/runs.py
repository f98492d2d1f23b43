"""Launches include/kernels/scan_runs.cuh and reduce_runs.cuh."""

from functools import cache

from upsweep.cuda.lookback import is_short, look_back_state
from upsweep.cuda.queue import Queue, divide_up, form_of, length_slots, slots_of
from upsweep.cuda.runtime.device import Device, Kernel
from upsweep.cuda.scan import tile_of
from upsweep.cuda.source import kernel_source, on_items, padding_by, record_size
from upsweep.cuda.tuning import Table, TileShape, table_for
from upsweep.expr.access import Length, View
from upsweep.expr.code import Code, Function
from upsweep.expr.forms import Form

_MOST_ITEMS = 64  # for each thread: one word holds its heads


def scan_runs(
    queue: Queue, heads: View, source: View, operator: Function, out: View, length: Length
) -> None:
    forms = heads.form, source.form, operator.code, out.form
    kernel, tile_size, run_size = _scan_kernel(
        queue.device, is_short(queue, length.capacity), *forms
    )
    tiles = divide_up(length.capacity, tile_size)
    state, _keeper = look_back_state(queue, tiles, run_size)
    operands = heads.slots + source.slots + operator.slots + out.slots
    kernel.launch(queue.stream, tiles, (*operands, *length_slots(length), state))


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
    short = is_short(queue, length.capacity)
    kernel, tile_size, run_size = _reduce_kernel(queue.device, short, form_of(padding), *forms)
    tiles = divide_up(max(length.capacity, limit if padding else 0), tile_size)
    state, _keeper = look_back_state(queue, tiles, run_size)
    inputs = heads.slots + values.slots + operator.slots
    operands = inputs + out_keys.slots + out_totals.slots + count.slots + slots_of(padding)
    kernel.launch(queue.stream, tiles, (*operands, *length_slots(length), limit, state))


def _tuning(table: Table, shape: TileShape, item_size: int) -> dict[str, int]:
    threads, items = tile_of(shape, item_size, min(_MOST_ITEMS, max(16, shape.bytes_each // 4)))
    return {
        "threads": threads,
        "occupancy": shape.occupancy if item_size <= 16 else 1,
        "items": items,
        "level_bits": table.level_bits,
        "prefetch_bytes": table.prefetch_bytes,
    }


@cache
def _scan_kernel(
    device: Device, short: bool, heads: Form, source: Form, operator: Code, out: Form
) -> tuple[Kernel, int, int]:
    table, size = table_for(device.architecture), record_size(source.fields)
    tuning = _tuning(table, table.short_tile if short else table.scan_runs, size)
    text = kernel_source("ScanRuns", tuning, (heads, source, on_items(operator), out), 3)
    # A run is an item and a flag, padded to the item's alignment.
    run_size = size + max(field.itemsize for field in source.fields)
    return device.load(text), tuning["threads"] * tuning["items"], run_size


@cache
def _reduce_kernel(
    device: Device,
    short: bool,
    padding: Form | None,
    heads: Form,
    values: Form,
    operator: Code,
    *outputs: Form,
) -> tuple[Kernel, int, int]:
    table, size = table_for(device.architecture), record_size(values.fields)
    tuning = _tuning(table, table.short_tile if short else table.reduce_runs, size)
    operands = (heads, values, on_items(operator), *outputs, padding_by(padding))
    text = kernel_source("ReduceRuns", tuning, operands, 4)
    # A run is a value and a 64-bit count.
    return device.load(text), tuning["threads"] * tuning["items"], divide_up(size, 8) * 8 + 8
