"""Launches include/kernels/scan_segments.cuh and scan_columns.cuh."""

from functools import cache

from upsweep.backends.cuda.codegen.source import (
    flagged_size,
    kernel_source,
    on_items,
    record_size,
    segments_of,
)
from upsweep.backends.cuda.lookback import LookBackKernel, load_look_back, size_class_of
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import Queue, divide_up, form_of, segment_slots, slots_of
from upsweep.backends.cuda.scan import tuning_of
from upsweep.backends.cuda.tuning import TileShape, items_within, table_for
from upsweep.ir.access import View
from upsweep.ir.code import Code, Function
from upsweep.ir.forms import Form
from upsweep.ir.segments import ScanMode, Segments

_MOST_ITEMS = 32  # for each thread: one word holds its heads


def scan_segments(
    queue: Queue,
    source: View,
    operator: Function,
    init: View | None,
    mode: ScanMode,
    out: View,
    segments: Segments,
) -> None:
    forms = source.form, operator.code, form_of(init), out.form, segments.bounds.form
    scanning = _segments_kernel(queue.device, _shape_for(queue, segments), mode, *forms)
    slots = source.slots + operator.slots + slots_of(init) + out.slots + segment_slots(segments)
    if segments.uniform and scanning.tile_size % segments.longest == 0:
        tiles = divide_up(segments.capacity, scanning.tile_size)
        scanning.kernel.launch(queue.stream, tiles, (*slots, 0))
    else:
        scanning.launch(queue, segments.capacity, slots)


def scan_columns(
    queue: Queue,
    source: View,
    operator: Function,
    seeds: View | None,
    mode: ScanMode,
    out: View,
    segments: Segments,
    columns: int,
) -> None:
    forms = source.form, operator.code, form_of(seeds), out.form, segments.bounds.form
    kernel, threads = _columns_kernel(queue.device, mode, *forms)
    operands = source.slots + operator.slots + slots_of(seeds) + out.slots + segments.bounds.slots
    blocks = divide_up(segments.count * columns, threads)
    kernel.launch(queue.stream, blocks, (*operands, segments.count, columns))


def _shape_for(queue: Queue, segments: Segments) -> TileShape:
    table = table_for(queue.device.architecture)
    is_tiny = segments.uniform and segments.capacity <= table.tiny_tiles_up_to
    if is_tiny and table.tiny_tile.threads % segments.longest == 0:
        return table.tiny_tile
    return size_class_of(queue, segments.capacity).shape(table, table.scan_segments)


def _writes(mode: ScanMode) -> dict[str, int]:
    return {"exclusive": mode is ScanMode.EXCLUSIVE, "reduces": mode is ScanMode.REDUCE}


@cache
def _segments_kernel(
    device: Device,
    shape: TileShape,
    mode: ScanMode,
    source: Form,
    code: Code,
    init: Form | None,
    out: Form,
    bounds: Form,
) -> LookBackKernel:
    size = record_size(source.fields)
    shape = shape._replace(bytes_each=min(shape.bytes_each, _MOST_ITEMS * size))
    tuning = tuning_of(shape, size) | _writes(mode)
    operands = (source, on_items(code), init, out, segments_of(bounds))
    return load_look_back(device, "ScanSegments", tuning, operands, "", flagged_size(source.fields))


@cache
def _columns_kernel(
    device: Device,
    mode: ScanMode,
    source: Form,
    code: Code,
    init: Form | None,
    out: Form,
    bounds: Form,
) -> tuple[Kernel, int]:
    shape = table_for(device.architecture).transform
    items = items_within(shape, record_size(source.fields), most=8)
    tuning = _writes(mode) | {"threads": shape.threads, "occupancy": 1, "items": items}
    operands = (source, on_items(code), init, out, bounds)
    text = kernel_source("ScanColumns", tuning, operands, "count columns")
    return device.load(text), shape.threads
