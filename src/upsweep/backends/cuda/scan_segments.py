"""Launches include/kernels/scan_segments.cuh and scan_columns.cuh."""

from functools import cache

from upsweep.backends.cuda.codegen.source import (
    flagged_size,
    kernel_source,
    on_items,
    record_size,
    segments_of,
)
from upsweep.backends.cuda.lookback import Pass, size_class_of
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import Queue, divide_up, form_of, segment_slots, slots_of
from upsweep.backends.cuda.scan import tile_of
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
    folding = _segments_kernel(queue.device, _shape_for(queue, segments), mode, *forms)
    slots = source.slots + operator.slots + slots_of(init) + out.slots + segment_slots(segments)
    if segments.uniform and folding.tile_size % segments.longest == 0:
        tiles = divide_up(segments.capacity, folding.tile_size)
        folding.kernel.launch(queue.stream, tiles, (*slots, 0))
    else:
        folding.launch(queue, segments.capacity, slots)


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
    return {"exclusive": mode is ScanMode.EXCLUSIVE, "totals": mode is ScanMode.REDUCE}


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
) -> Pass:
    table, size = table_for(device.architecture), record_size(source.fields)
    threads, items = tile_of(
        shape._replace(bytes_each=min(shape.bytes_each, _MOST_ITEMS * size)), size
    )
    tuning = _writes(mode) | {
        "threads": threads,
        "occupancy": shape.occupancy_for(size),
        "items": items,
        "level_bits": table.level_bits,
        "prefetch_bytes": table.prefetch_bytes,
    }
    operands = (source, on_items(code), init, out, segments_of(bounds))
    kernel = device.load(kernel_source("ScanSegments", tuning, operands, 1, looks_back=True))
    return Pass(kernel, threads * items, flagged_size(source.fields))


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
    return device.load(kernel_source("ScanColumns", tuning, operands, 2)), shape.threads
