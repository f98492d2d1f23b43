"""Launches include/kernels/sort_segments.cuh."""

from functools import cache

from upsweep.arrays.dtypes import DType
from upsweep.cuda.queue import Queue, divide_up, form_of, segment_slots, slots_of
from upsweep.cuda.runtime.device import Device, Kernel
from upsweep.cuda.source import kernel_source, order_of, segments_of
from upsweep.cuda.tuning import PassShape, table_for
from upsweep.expr.access import View
from upsweep.expr.forms import Form
from upsweep.expr.segments import Segments

# For each key of a tile. About here, counting takes as many instructions as the radix passes.
_COMPARISON_LIMIT = 64
# A share of ragged segments ends in a tile that is part empty, so long shares waste less.
_MOST_TILES_IN_SHARE = 4


def longest_sorted_segment(queue: Queue, key: DType) -> int:
    shape = _shape(queue.device, key)
    return shape.threads * shape.items


def sort_segments(
    queue: Queue,
    keys: View,
    values: View | None,
    descending: bool,
    out_keys: View | None,
    out_values: View | None,
    segments: Segments,
) -> None:
    views = (keys, values, out_keys, out_values)
    forms = keys.form, form_of(values), form_of(out_keys), form_of(out_values)
    kernel = _kernel(queue.device, descending, *forms, segments.bounds.form)
    tile_size = longest_sorted_segment(queue, keys.form.fields[0])
    if segments.uniform:
        if segments.longest <= _COMPARISON_LIMIT:  # counting pays only for the slots in use
            tile_size = min(
                tile_size, max(tile_size // 8, segments.capacity // kernel.resident_blocks)
            )
        share = max(1, tile_size // segments.longest) * segments.longest
    else:
        tiles_each = divide_up(segments.capacity, 4 * tile_size * kernel.resident_blocks)
        share = tile_size * min(tiles_each, _MOST_TILES_IN_SHARE) - tile_size // 8
    operands = (slot for view in views for slot in slots_of(view))
    blocks = divide_up(segments.capacity, share)
    kernel.launch(queue.stream, blocks, (*operands, *segment_slots(segments), share))


def _shape(device: Device, key: DType) -> PassShape:
    return table_for(device.architecture).segment_sorts[max(4, key.itemsize)]


@cache
def _kernel(
    device: Device,
    descending: bool,
    keys: Form,
    values: Form | None,
    out_keys: Form | None,
    out_values: Form | None,
    bounds: Form,
) -> Kernel:
    (key,) = keys.fields
    order = order_of(keys, descending, values)
    tuning = _shape(device, key)._asdict() | {"comparison_limit": _COMPARISON_LIMIT}
    operands = (keys, values, out_keys, out_values, segments_of(bounds))
    return device.load(kernel_source("SortSegments", tuning, operands, 1, order))
