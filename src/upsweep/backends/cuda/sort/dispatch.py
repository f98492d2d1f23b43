"""Launches a sort: one kernel for a few thousand keys, else the steps of include/sort/plan.cuh."""

from functools import cache

from upsweep.backends.cuda.runtime.queue import Queue, divide_up, form_of, length_slots, slots_of
from upsweep.backends.cuda.sort.kernels import PLAN_BYTES, RADIX, SortKernels
from upsweep.backends.cuda.sort.rank import ONE_SEGMENT, rank_sort
from upsweep.backends.cuda.tuning import table_for
from upsweep.ir.access import Length, View

# One block sorts 1/256 of the keys in about the time that all blocks take to start again.
_ONE_BLOCKS_SHARE = 256

_kernels = cache(SortKernels)


def sort(
    queue: Queue,
    keys: View,
    values: View | None,
    descending: bool,
    out_keys: View | None,
    out_values: View | None,
    length: Length,
) -> None:
    device, capacity = queue.device, length.capacity
    table = table_for(device.architecture)
    key_size = keys.form.fields[0].itemsize
    forms = keys.form, form_of(values), form_of(out_keys), form_of(out_values)
    if capacity <= table.rank_sort_per_key_byte * key_size:
        operands = keys.slots + slots_of(values) + slots_of(out_keys) + slots_of(out_values)
        rank_sort(queue, descending, forms, ONE_SEGMENT, operands + length_slots(length), capacity)
        return

    is_short = capacity < (table.short_wide_sort_below if key_size > 4 else table.short_sort_below)
    is_wide = capacity >= table.wide_offsets_from
    are_computed = values is not None and not values.buffers
    kernels = _kernels(is_short, device, forms, descending, are_computed, is_wide)
    source, sink = kernels.input_and_output((keys, values, out_keys, out_values))
    if one_block := kernels.one_block(capacity):
        queue.launch(one_block, 1, (*source, *sink, *length_slots(length)))
    else:
        _sort_large(queue, kernels, keys.slots, source, sink, [out_keys, out_values], length)


def _sort_large(
    queue: Queue,
    kernels: SortKernels,
    keys: tuple[int, ...],
    source: tuple[int, ...],
    sink: tuple[int, ...],
    outputs: list[View | None],
    length: Length,
) -> None:
    steps, capacity = kernels.large, length.capacity
    tiles = divide_up(capacity, kernels.tile_size)
    chunks = divide_up(capacity, kernels.chunk_stride)
    status_size = tiles * RADIX * kernels.offset_size
    # The list of chunks follows the status, with 8 bytes for each.
    cleared_size = status_size + 16 * divide_up(chunks, 2)
    scratch, spare, (plan, second, status), _owner = kernels.workspaces(
        queue, capacity, outputs, PLAN_BYTES, PLAN_BYTES, cleared_size
    )

    def count_and_partition(plan: int) -> None:
        blocks = divide_up(capacity, kernels.histogram_tile_size)
        blocks = min(steps.histogram.resident_blocks, blocks)
        queue.launch(steps.histogram, blocks, (*keys, plan, second, status, cleared_size))
        blocks = min(steps.radix_pass.resident_blocks, tiles)
        queue.launch(steps.radix_pass, blocks, (*source, *sink, plan, status, *scratch, *spare))

    queue.launch(steps.sample, 1, (*keys, *length_slots(length), plan, second))
    count_and_partition(plan)
    if steps.chunks and steps.finish:
        common, listed = (*sink, plan, second, *scratch), status + status_size
        longest = 4 * kernels.chunk_stride + capacity // _ONE_BLOCKS_SHARE
        blocks = min(steps.chunks.resident_blocks, divide_up(capacity, kernels.copy_tile_size))
        queue.launch(steps.chunks, blocks, (*common, listed, longest))
        blocks = min(steps.finish.resident_blocks, chunks)
        queue.launch(steps.finish, blocks, (*common, *spare, listed))
        count_and_partition(second)
