"""Launches include/kernels/topk.cuh, top_few.cuh and group_maxima.cuh."""

from functools import cache
from itertools import chain

from upsweep.backends.cuda.codegen.source import kernel_source
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import Queue, divide_up, form_of, slots_of
from upsweep.backends.cuda.runtime.workspaces import COUNTER_BYTES
from upsweep.backends.cuda.sort.kernels import RADIX
from upsweep.backends.cuda.tuning import FewShape, table_for
from upsweep.ir.access import View, gathered, integer
from upsweep.ir.forms import Dense, Form
from upsweep.ir.segments import Segments

_WARP = 32
_LONGEST_PART = 1 << 30  # a block counts in 32 bits
_COUNT_SIZE, _PART_COUNTS_SIZE, _QUEUE_SIZE, _DONE_SIZE = 8, 16, 8, 64
_LEAST_GROUP_BITS, _MOST_GROUP_BITS = 7, 10


def topk(
    queue: Queue, words: View, items: View | None, rows: int, width: int, k: int, out: View
) -> None:
    device = queue.device
    shape = table_for(device.architecture).topk
    tile = shape.threads * shape.items
    tiles = divide_up(width, tile)
    parts = min(shape.blocks // rows, tiles) if tiles > shape.tiles_alone else 1
    part_size = min(divide_up(tiles, max(parts, 1)) * tile, _LONGEST_PART)
    parts = divide_up(width, part_size)

    threads = _WARP if tiles == 1 else shape.threads
    kernel = _topk_kernel(device, threads, parts > 1, words.form, form_of(items), out.form)
    slots = (*words.slots, *slots_of(items), *out.slots, rows, width, k, parts, part_size)
    if parts == 1:
        queue.launch(kernel, rows, (*slots, 0, 0, 0))
        return
    digits = words.form.fields[0].itemsize
    size = _QUEUE_SIZE + rows * (digits * RADIX * _COUNT_SIZE + _DONE_SIZE)
    state, _state_owner = queue.zeroed(size)
    counts, _counts_owner = queue.scratch(rows * parts * _PART_COUNTS_SIZE)
    to_clear = size if size <= COUNTER_BYTES else 0  # more than that is never the workspace
    blocks = min(rows * parts, kernel.resident_blocks)
    queue.launch(kernel, blocks, (*slots, state, to_clear, counts))


@cache
def _topk_kernel(device: Device, threads: int, in_parts: bool, *operands: Form | None) -> Kernel:
    shape = table_for(device.architecture).topk
    tuning = shape._asdict() | {"threads": threads, "in_parts": in_parts}
    members = "rows width k parts part_size state_address bytes_to_clear counts_address"
    return device.load(kernel_source("Topk", tuning, operands, members))


def top_few(
    queue: Queue, words: View, items: View, rows: int, width: int, k: int, out: View
) -> None:
    _top_of_rows(queue, words, None, items, rows, rows * width, width, k, out)


def top_segments(
    queue: Queue, words: View, items: View, segments: Segments, k: int, out: View
) -> None:
    rows, size = segments.count, segments.capacity
    _top_of_rows(queue, words, segments.bounds, items, rows, size, segments.longest, k, out)


def _top_of_rows(
    queue: Queue,
    words: View,
    bounds: View | None,
    items: View,
    rows: int,
    size: int,
    widest: int,
    k: int,
    out: View,
) -> None:
    """If rows may be wide, the group maxima are taken first."""
    table = table_for(queue.device.architecture)
    (word,) = words.form.fields
    maxima, bits, read = None, 0, size // rows
    if widest > table.few_maxima_from and widest >> _LEAST_GROUP_BITS >= 2 * k:
        # There are then about as many groups as there are words in k of them.
        bits = min(max(((widest // k).bit_length() - 1) // 2, _LEAST_GROUP_BITS), _MOST_GROUP_BITS)
        address, _owner = queue.scratch((size >> bits) * word.itemsize)
        maxima = View(Dense(word, True), (address,), ())
        end = bounds and gathered(bounds, integer(rows))
        group_maxima(queue, words, 1 << bits, maxima, size >> bits, end)
        read = min(read, max(read >> bits, k << bits))

    shapes = table.top_few if k <= table.top_few[-1].most else table.top_many
    shape = _shape_for(shapes, k, read, rows >= table.few_rows_below)
    if maxima or word.itemsize > 4:  # these would spill with fewer than 64 registers a thread
        shape = shape._replace(occupancy=min(shape.occupancy, 1024 // shape.threads))
    views = words, bounds, maxima, items, out
    kernel = _few_kernel(queue.device, shape, *map(form_of, views))
    queue.launch(kernel, rows, (*chain(*map(slots_of, views)), widest, k, bits))


def _shape_for(shapes: tuple[FewShape, ...], k: int, read: int, has_many_rows: bool) -> FewShape:
    """The first in which a thread has few enough words to read, or else the first of the widest."""
    for shape in shapes:
        batches = shape.batches if has_many_rows else 1
        is_widest = shape.threads == shapes[-1].threads
        if k <= shape.most and (is_widest or read <= shape.threads * shape.items * batches):
            break
    return shape


@cache
def _few_kernel(device: Device, shape: FewShape, *operands: Form | None) -> Kernel:
    tuning = shape._asdict() | {"most": shape.most}
    return device.load(kernel_source("TopFew", tuning, operands, "width k group_bits"))


def group_maxima(
    queue: Queue, words: View, group: int, out: View, groups: int, end: View | None = None
) -> None:
    kernel, warps = _maxima_kernel(queue.device, int(group), words.form, form_of(end), out.form)
    slots = (*words.slots, *slots_of(end), *out.slots, groups)
    queue.launch(kernel, divide_up(groups, warps), slots)


@cache
def _maxima_kernel(device: Device, group: int, *operands: Form | None) -> tuple[Kernel, int]:
    threads = table_for(device.architecture).transform.threads
    tuning = {"threads": threads, "occupancy": 1, "group": group}
    return device.load(kernel_source("GroupMaxima", tuning, operands, "groups")), threads // _WARP
