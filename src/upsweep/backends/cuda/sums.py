"""Launches the kernels of float sums: include/kernels/sum_*.cuh."""

import math
from functools import cache
from typing import NamedTuple

from upsweep.backends.cuda.codegen.source import Operand, kernel_source, record_size, segments_of
from upsweep.backends.cuda.lookback import (
    NO_STATUSES,
    LookBackKernel,
    SizeClass,
    load_look_back,
    size_class_of,
    status_size,
    statuses,
)
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import (
    Queue,
    divide_up,
    form_of,
    length_slots,
    segment_slots,
    slots_of,
)
from upsweep.backends.cuda.tuning import TileShape, items_within, table_for, threads_within
from upsweep.ir.access import Length, View
from upsweep.ir.forms import Form
from upsweep.ir.segments import ScanMode, Segments

_WARP = 32
_WIDEST_PACK = 4  # items that one instruction moves
_WIDE_OCCUPANCY = 3  # leaves a scan the registers for the lefts of items of over 8 bytes
_FEW_ROW_BITS, _MOST_ROW_BITS = 7, 20  # of the rows of a segment, each of which costs a register


class _Layout(NamedTuple):
    """What a kernel may assume of its rows: see include/sum/tile.cuh."""

    one_row: bool
    aligned: bool
    packed: bool


def _layout_of(width: int, count: int) -> _Layout:
    if count == 1:
        return _Layout(True, True, False)
    packed = bool(width % _WIDEST_PACK == 0)
    return _Layout(False, packed or bool(width <= 2), packed)


def _padded(width: int) -> int:
    return 1 << (width - 1).bit_length()


def sum_scan(
    queue: Queue,
    source: View,
    init: View | None,
    exclusive: bool,
    out: View,
    length: Length,
    count: int = 1,
) -> None:
    """Of `count` rows of that length, which only one row may leave to the device."""
    table, width = table_for(queue.device.architecture), length.capacity
    if size_class_of(queue, count * width) is SizeClass.LONG:
        shape = table.sum_scan if count == 1 else table.sum_scan_rows
        streamed_from = table.streamed_from
    else:
        is_tiny = count > 1 and count * width <= table.tiny_tiles_up_to
        fits = is_tiny and width <= table.tiny_tile.threads
        shape, streamed_from = table.tiny_tile if fits else table.short_sum_scan, 0
    options = shape, streamed_from, _layout_of(width, count), exclusive
    scanning = _scan_kernel(queue.device, *options, source.form, form_of(init), out.form)
    slots = (*source.slots, *slots_of(init), *out.slots, *length_slots(length), count)
    size = scanning.tile_size
    if width > size:
        scanning.launch(queue, count * divide_up(width, size) * size, slots)
    else:
        blocks = 1 if count == 1 else divide_up(count * _padded(width), size)
        queue.launch(scanning.kernel, blocks, (*slots, 0, 0))


@cache
def _scan_kernel(
    device: Device,
    shape: TileShape,
    streamed_from: int,
    layout: _Layout,
    exclusive: bool,
    source: Form,
    *rest: Operand,
) -> LookBackKernel:
    size = record_size(source.fields)
    unit = 16 // math.gcd(size, 16)
    items = max(unit, items_within(shape, size, most=128))
    threads = 1 << threads_within(shape, items * size).bit_length() - 1
    batch = min(items, max(unit, _batch_of(device, size)))
    occupancy = min(shape.occupancy_for(size), _WIDE_OCCUPANCY) if size > 8 else shape.occupancy
    tuning = {"threads": threads, "occupancy": occupancy, "items": items}
    tuning |= {"batch": batch, "streamed_from": streamed_from, "exclusive": exclusive}
    tuning |= layout._asdict()
    return load_look_back(device, "SumScan", tuning, (source, *rest), "length count", size)


def _batch_of(device: Device, item_size: int) -> int:
    fitting = table_for(device.architecture).sum_batch_bytes // item_size
    return 1 << max(0, fitting.bit_length() - 1)


def sum_reduce(
    queue: Queue, source: View, init: View | None, out: View, length: Length, count: int = 1
) -> None:
    """Of rows as in `sum_scan`."""
    table, width = table_for(queue.device.architecture), length.capacity
    is_long = size_class_of(queue, count * width) is SizeClass.LONG
    shape = table.sum_reduce if is_long else table.short_sum_reduce
    size, warps = record_size(source.form.fields), shape.threads // _WARP
    items = items_within(shape, size, most=32)
    window = _WARP * items
    windows, turns = divide_up(width, window), 1
    short_rows = count > 1 and bool(windows == 1)
    if short_rows:
        pack = min(items, 1 << max(0, (16 // size).bit_length() - 1))
        warps_each, blocks = 0, divide_up(count * max(_padded(width), pack), warps * window)
    elif windows <= warps:
        warps_each = _padded(windows) if count > 1 else warps
        # Padding leaves warps idle, so each takes more of a row if there are rows enough.
        if 4 * width <= 3 * warps_each * window:
            while warps_each > 1 and count * warps_each >= 2 * table.sum_warps:
                warps_each, turns = warps_each // 2, 2 * turns
        blocks = divide_up(count * warps_each, warps)
    else:
        while windows > turns * warps * shape.threads * table.sum_totals_each:
            turns *= 2
        warps_each = divide_up(windows, turns * warps) * warps
        blocks = count * warps_each // warps
    options = shape, items, _layout_of(width, count), short_rows
    kernel = _reduce_kernel(queue.device, *options, source.form, form_of(init), out.form)
    waits = warps_each > warps
    state, _owner = statuses(queue, blocks * status_size(size)) if waits else NO_STATUSES
    if waits and count > 1:
        blocks = min(blocks, kernel.resident_blocks)
    operands = source.slots + slots_of(init) + out.slots + length_slots(length)
    queue.launch(kernel, blocks, (*operands, count, turns, warps_each, *state))


@cache
def _reduce_kernel(
    device: Device,
    shape: TileShape,
    items: int,
    layout: _Layout,
    short_rows: bool,
    source: Form,
    *rest: Operand,
) -> Kernel:
    table, size = table_for(device.architecture), record_size(source.fields)
    tuning = {"threads": shape.threads, "occupancy": shape.occupancy_for(size), "items": items}
    tuning |= {"short_rows": short_rows, "totals_each": table.sum_totals_each, **layout._asdict()}
    members = "length count turns warps_each statuses"
    return device.load(kernel_source("SumReduce", tuning, (source, *rest), members))


def sum_segments(
    queue: Queue, source: View, init: View | None, mode: ScanMode, out: View, segments: Segments
) -> None:
    rows = Length(segments.longest), segments.count
    if not segments.uniform:
        _sum_ragged(queue, source, init, mode, out, segments)
    elif mode is ScanMode.REDUCE:
        sum_reduce(queue, source, init, out, *rows)
    else:
        sum_scan(queue, source, init, mode is ScanMode.EXCLUSIVE, out, *rows)


def _sum_ragged(
    queue: Queue, source: View, init: View | None, mode: ScanMode, out: View, segments: Segments
) -> None:
    table = table_for(queue.device.architecture)
    is_short = size_class_of(queue, segments.capacity) is SizeClass.SHORT
    shape = table.short_sum_segments if is_short else table.sum_segments
    forms = source.form, form_of(init), out.form, segments_of(segments.bounds.form)
    slots = source.slots + slots_of(init) + out.slots + segment_slots(segments)
    _ragged_kernel(queue.device, shape, mode, *forms).launch(queue, segments.capacity, slots)


@cache
def _ragged_kernel(
    device: Device, shape: TileShape, mode: ScanMode, source: Form, *rest: Operand
) -> LookBackKernel:
    size = record_size(source.fields)
    items = items_within(shape, size, most=64)
    threads = threads_within(shape, items * size)
    tuning = {"threads": threads, "occupancy": shape.occupancy_for(size), "items": items}
    tuning["leaf"] = min(items, _batch_of(device, size))
    tuning |= {"exclusive": mode is ScanMode.EXCLUSIVE, "reduces": mode is ScanMode.REDUCE}
    loaded = load_look_back(device, "SumSegments", tuning, (source, *rest), "", size)
    return loaded._replace(tile_size=1 << loaded.tile_size.bit_length() - 1)


def sum_columns(
    queue: Queue,
    source: View,
    init: View | None,
    ranks: View | None,
    blocks: View | None,
    mode: ScanMode,
    out: View,
    segments: Segments,
    columns: int,
) -> None:
    rest = init, ranks, blocks, out, segments.bounds
    row_bits = _FEW_ROW_BITS if segments.longest <= 1 << _FEW_ROW_BITS else _MOST_ROW_BITS
    kernel, threads = _columns_kernel(
        queue.device, mode, row_bits, source.form, *map(form_of, rest)
    )
    slots = (slot for view in (source, *rest) for slot in slots_of(view))
    queue.launch(
        kernel, divide_up(segments.count * columns, threads), (*slots, segments.count, columns)
    )


@cache
def _columns_kernel(
    device: Device, mode: ScanMode, row_bits: int, source: Form, *rest: Operand
) -> tuple[Kernel, int]:
    shape = table_for(device.architecture).sum_columns
    size = record_size(source.fields)
    items = items_within(shape, size, most=16)
    occupancy = shape.occupancy_for(size) if row_bits == _FEW_ROW_BITS else 1
    tuning = {"threads": shape.threads, "occupancy": occupancy, "items": items}
    tuning["levels"] = row_bits + 2 - items.bit_length()
    tuning["scans"] = mode in (ScanMode.INCLUSIVE, ScanMode.EXCLUSIVE)
    tuning |= {"exclusive": mode is ScanMode.EXCLUSIVE, "reduces": mode is ScanMode.REDUCE}
    kernel = device.load(kernel_source("SumColumns", tuning, (source, *rest), "count columns"))
    return kernel, shape.threads
