"""Launches include/kernels/reduce_runs.cuh."""

from functools import cache

from upsweep.cuda.compact import tile_of
from upsweep.cuda.lookback import look_back_state
from upsweep.cuda.queue import Queue, divide_up, length_slots
from upsweep.cuda.runtime.device import Device, Kernel
from upsweep.cuda.source import kernel_source, on_items, record_size
from upsweep.cuda.tuning import table_for
from upsweep.expr.access import Length, View
from upsweep.expr.code import Code, Function
from upsweep.expr.forms import Form


def reduce_runs(
    queue: Queue,
    heads: View,
    values: View,
    operator: Function,
    out_keys: View,
    out_totals: View,
    limit: int,
    count: View,
    length: Length,
) -> None:
    outputs = out_keys.form, out_totals.form, count.form
    kernel, tile_size, total_size = _kernel(
        queue.device, heads.form, values.form, operator.code, *outputs
    )
    tiles = divide_up(length.capacity, tile_size)
    state, _keeper = look_back_state(queue, tiles, total_size)
    inputs = heads.slots + values.slots + operator.slots
    operands = inputs + out_keys.slots + out_totals.slots + count.slots
    kernel.launch(queue.stream, tiles, (*operands, *length_slots(length), limit, state))


@cache
def _kernel(
    device: Device, heads: Form, values: Form, operator: Code, *outputs: Form
) -> tuple[Kernel, int, int]:
    table, value_size = table_for(device.architecture), record_size(values.fields)
    size = record_size(heads.fields[1:]) + value_size
    threads, items, batch = tile_of(table.reduce_runs, size)
    tuning = {
        "threads": threads,
        "occupancy": table.reduce_runs.occupancy if size <= 16 else 1,
        "items": items,
        "batch": batch,
        "level_bits": table.level_bits,
        "prefetch_bytes": table.prefetch_bytes,
    }
    source = kernel_source("ReduceRuns", tuning, (heads, values, on_items(operator), *outputs), 4)
    # A tile posts a 64-bit count and a value.
    return device.load(source), threads * items, 8 + divide_up(value_size, 8) * 8
