"""Launches include/kernels/scan_runs.cuh and reduce_runs.cuh."""

from functools import cache

from upsweep.backends.base import with_head_flags
from upsweep.backends.cuda.codegen.source import (
    Operand,
    flagged_size,
    on_items,
    padding_by,
    record_size,
)
from upsweep.backends.cuda.lookback import LookBackKernel, SizeClass, load_look_back, size_class_of
from upsweep.backends.cuda.runtime.device import Device
from upsweep.backends.cuda.runtime.queue import Queue, divide_up, form_of, length_slots, slots_of
from upsweep.backends.cuda.scan import tuning_of
from upsweep.backends.cuda.tuning import TileShape, table_for
from upsweep.expr.lambdas import fused
from upsweep.ir.access import Length, View
from upsweep.ir.code import Code, Function
from upsweep.ir.forms import Form

_MOST_ITEMS = 64  # for each thread: one word holds its heads


def scan_runs(
    queue: Queue,
    heads: View,
    source: View,
    operator: Function,
    init: View | None,
    exclusive: bool,
    out: View,
    length: Length,
) -> None:
    if init:
        flagged = with_head_flags(heads, source, operator, init, exclusive)
        source = fused(lambda item: item[1:], flagged)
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
    size_class = size_class_of(queue, length.capacity, counts=True)
    reducing = _reduce_kernel(queue.device, size_class, form_of(padding), *forms)
    inputs = heads.slots + values.slots + operator.slots
    outputs = out_keys.slots + out_totals.slots + count.slots + slots_of(padding)
    slots = (*inputs, *outputs, *length_slots(length), limit)
    reducing.launch(queue, length.capacity, slots, limit if padding else 0)


def _tuning(shape: TileShape, item_size: int) -> dict[str, int]:
    return tuning_of(shape, item_size, min(_MOST_ITEMS, max(16, shape.bytes_each // 4)))


@cache
def _scan_kernel(
    device: Device, size_class: SizeClass, heads: Form, source: Form, operator: Code, out: Form
) -> LookBackKernel:
    table, size = table_for(device.architecture), record_size(source.fields)
    tuning = _tuning(size_class.shape(table, table.scan_runs), size)
    operands = (heads, source, on_items(operator), out)
    return load_look_back(
        device, "ScanRuns", tuning, operands, "length", flagged_size(source.fields)
    )


@cache
def _reduce_kernel(
    device: Device,
    size_class: SizeClass,
    padding: Form | None,
    heads: Form,
    values: Form,
    operator: Code,
    *outputs: Form,
) -> LookBackKernel:
    table, size = table_for(device.architecture), record_size(values.fields)
    tuning = _tuning(size_class.shape(table, table.reduce_runs), size)
    tuning |= {"count_size": size_class.count_size, **table.head_list._asdict()}
    operands: list[Operand] = [heads, values, on_items(operator), *outputs, padding_by(padding)]
    # A run is a value and a count, padded to the alignment of both.
    alignment = max(size_class.count_size, *(field.itemsize for field in values.fields))
    run_size = (divide_up(size, alignment) + 1) * alignment
    return load_look_back(device, "ReduceRuns", tuning, operands, "length limit", run_size)
