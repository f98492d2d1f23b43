"""Launches the steps of include/sort/long_plan.cuh."""

from functools import cache

from upsweep.backends.cuda.codegen.source import kernel_source, segments_of
from upsweep.backends.cuda.runtime.device import Device
from upsweep.backends.cuda.runtime.queue import Queue, divide_up, form_of, segment_slots
from upsweep.backends.cuda.sort.entries import SortEntries
from upsweep.backends.cuda.sort.kernels import RADIX
from upsweep.backends.cuda.tuning import items_within, table_for
from upsweep.ir.access import View
from upsweep.ir.forms import Form
from upsweep.ir.segments import Segments

_TOTALS_BYTES, _TILE_BYTES = 128, 32
_LIST_THREADS = 512


def sort_long_segments(
    queue: Queue,
    keys: View,
    values: View | None,
    descending: bool,
    out_keys: View | None,
    out_values: View | None,
    segments: Segments,
    longest_short: int,
) -> None:
    """How many segments are longer than `longest_short`, perhaps none, only the device knows."""
    device, stream, capacity = queue.device, queue.stream, segments.capacity
    table = table_for(device.architecture)
    kernels = _kernels(
        device,
        keys.form,
        form_of(values),
        values is not None and not values.buffers,
        descending,
        form_of(out_keys),
        form_of(out_values),
        4 if capacity < table.wide_offsets_from else 8,
        capacity < table.short_sort_below,
        segments.bounds.form,
    )
    most_segments = min(segments.count, capacity // (longest_short + 1))
    most_tiles = capacity // kernels.tile_size + most_segments
    counts_size = RADIX * kernels.offset_size
    scratch, spare, plan, _owner = kernels.rooms(
        queue,
        capacity,
        [out_keys, out_values],
        _TOTALS_BYTES,
        most_tiles * _TILE_BYTES,
        most_segments * kernels.key_size * counts_size,
        most_tiles * counts_size,
    )

    blocks = divide_up(segments.count, _LIST_THREADS)
    if blocks > 1:
        device.zero(stream, plan[0], _TOTALS_BYTES)
    slots = (*segment_slots(segments), *plan, longest_short, kernels.tile_size)
    kernels.listing.launch(stream, blocks, slots)
    blocks = min(kernels.survey.resident_blocks, most_tiles)
    kernels.survey.launch(stream, blocks, (*keys.slots, *plan))
    source, sink = kernels.ends(keys, values, out_keys, out_values)
    blocks = min(kernels.radix_pass.resident_blocks, most_tiles)
    kernels.radix_pass.launch(stream, blocks, (*source, *sink, *plan, *scratch, *spare))


class _Kernels(SortEntries):
    def __init__(
        self,
        device: Device,
        keys: Form,
        values: Form | None,
        values_are_computed: bool,
        descending: bool,
        out_keys: Form | None,
        out_values: Form | None,
        offset_size: int,
        is_short: bool,
        bounds: Form,
    ) -> None:
        super().__init__(
            keys, values, values_are_computed, descending, out_keys, out_values, offset_size
        )
        table = table_for(device.architecture)
        shape = table.short_pass if is_short else table.passes[self._entry_size]
        self.tile_size = shape.threads * shape.items
        plan = {
            "digits": self.key_size,
            "offset_bytes": offset_size,
            "totals_bytes": _TOTALS_BYTES,
            "tile_bytes": _TILE_BYTES,
        }

        tuning = plan | {"threads": _LIST_THREADS, "occupancy": 1}
        self.listing = device.load(kernel_source("SortLongList", tuning, (segments_of(bounds),), 6))
        survey = table.long_survey
        items = items_within(survey, max(4, self.key_size), most=32)
        tuning = plan | {"threads": survey.threads, "occupancy": survey.occupancy, "items": items}
        self.survey = device.load(kernel_source("SortLongSurvey", tuning, (keys,), 4, self._order))
        tuning = plan | shape._asdict() | {"prefetch_bytes": table.prefetch_bytes}
        self.radix_pass = device.load(
            kernel_source("SortLongPass", tuning, (self._input, self._output), 12, self._order)
        )


_kernels = cache(_Kernels)
