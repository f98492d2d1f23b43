"""Launches a sort: one kernel for a tile or less, else the steps of include/sort/plan.cuh."""

from functools import cache
from itertools import accumulate

from upsweep.cuda.queue import Queue, divide_up, form_of, length_slots, slots_of
from upsweep.cuda.sort_kernels import PLAN_BYTES, RADIX, SortKernels
from upsweep.cuda.tuning import table_for
from upsweep.expr.access import Length, View
from upsweep.expr.forms import Dense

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
    )
    if kernels.fetches_values:
        source, sink = keys.slots, slots_of(out_keys) + slots_of(values) + slots_of(out_values)
    else:
        source, sink = keys.slots + slots_of(values), slots_of(out_keys) + slots_of(out_values)

    if kernel := kernels.one_block(capacity):
        kernel.launch(queue.stream, 1, (*source, *sink, *length_slots(length)))
    else:
        _sort_large(queue, kernels, keys.slots, source, sink, [out_keys, out_values], length)


def _borrow(outputs: list[View | None], size: int) -> tuple[int, int] | None:
    """Take an output with at least `size` bytes for each position: its address and item size."""
    for index, out in enumerate(outputs):
        if out and isinstance(out.form, Dense) and out.form.dtype.itemsize >= size:
            del outputs[index]
            return out.slots[0], out.form.dtype.itemsize
    return None


def _sort_large(
    queue: Queue,
    kernels: SortKernels,
    keys: tuple[int, ...],
    source: tuple[int, ...],
    sink: tuple[int, ...],
    outputs: list[View | None],
    length: Length,
) -> None:
    steps, stream, capacity = kernels.large, queue.stream, length.capacity
    tiles = divide_up(capacity, kernels.tile_size)
    shares = divide_up(capacity, kernels.share_stride)
    status_size = tiles * RADIX * kernels.offset_size
    word_size, payload_size = kernels.plane_sizes
    lent_words, lent_payloads = _borrow(outputs, word_size), _borrow(outputs, payload_size)
    # A key of one digit goes straight to the output, and one of two digits rests only once.
    resting, resting_twice = capacity * (kernels.key_size > 1), capacity * (kernels.key_size > 2)
    sizes = (
        PLAN_BYTES,
        status_size,
        8 * (shares + 1),
        resting * word_size,
        resting * payload_size,
        0 if lent_words else resting_twice * word_size,
        0 if lent_payloads else resting_twice * payload_size,
    )
    *offsets, total = accumulate((divide_up(size, 256) * 256 for size in sizes), initial=0)
    address, _keeper = queue.scratch(total)
    plan, status, edges, words, payloads, own_words, own_payloads = (address + at for at in offsets)

    common = (*length_slots(length), plan)
    scratch = (words, word_size, payloads, payload_size)
    spare = (lent_words or (own_words, word_size)) + (lent_payloads or (own_payloads, payload_size))

    steps.sample.launch(stream, 1, keys + common)
    blocks = min(steps.survey.resident_blocks, divide_up(capacity, kernels.survey_tile_size))
    steps.survey.launch(stream, blocks, (*keys, *common, status, status_size))

    blocks = min(steps.radix_pass.resident_blocks, tiles)
    steps.radix_pass.launch(stream, blocks, (*source, *sink, *common, status, *scratch, *spare))

    if steps.edges and steps.finish:
        blocks = divide_up(shares + 1, kernels.edges_threads)
        steps.edges.launch(stream, blocks, (*common, *scratch, edges))
        blocks = min(steps.finish.resident_blocks, shares)
        steps.finish.launch(stream, blocks, (*sink, *common, *scratch, *spare, edges))
