"""Launches include/kernels/merge_sort.cuh, then merges its tiles in pairs."""

import math
from functools import cache

from upsweep.backends.cuda.codegen.source import Wrapped, kernel_source, record_size, record_type
from upsweep.backends.cuda.merge import Merger, by_key, is_light, tile_of
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import Queue, divide_up, length_slots
from upsweep.backends.cuda.tuning import MergeShape, table_for
from upsweep.ir.access import Length, View
from upsweep.ir.code import Code, Function
from upsweep.ir.forms import Dense, Form

_TILES_THAT_FIND_SPLITS = 32  # the most in a pair, as `find_splits` has a lane for each


def merge_sort(queue: Queue, source: View, less: Function, out: View, length: Length) -> None:
    table = table_for(queue.device.architecture)
    short = (shape for most, shape in table.short_merges.items() if length.capacity <= most)
    shape = next(short, table.merge)
    kernel, run = _kernel(queue.device, shape, source.form, less.code, out.form)
    runs = divide_up(length.capacity, run)
    slots = (*source.slots, *less.slots, *out.slots, *length_slots(length))
    if runs == 1:
        kernel.launch(queue.stream, 1, (*slots, 0, 0, 0))
        return

    tile_size = math.prod(tile_of(shape, shape.threads, out.form.fields))
    passes = (runs - 1).bit_length()
    tiles = divide_up(length.capacity, tile_size)
    size = divide_up(length.capacity * record_size(out.form.fields), 256) * 256
    reuses_out = isinstance(out.form, Dense)
    own_size = size if reuses_out or passes == 1 else 2 * size
    own, _owner = queue.scratch(own_size + 8 * tiles + 4 * passes)
    splits, flags = own + own_size, own + own_size + 8 * tiles
    # Counting back from the last pass, which reads our own memory.
    buffers = [out.slots[0] if reuses_out else own + size, own]
    temp = [*(buffers[(passes - done) % 2] for done in range(passes)), 0]

    kernel.launch(queue.stream, runs, (*slots, temp[0], flags, passes))
    for done in range(passes):
        merged = min(2 * run << done, length.capacity)
        finds_splits = shape.finds_splits and merged <= _TILES_THAT_FIND_SPLITS * tile_size
        merger = _merger(queue.device, shape, run, less.code, out.form, finds_splits)
        pairs = (temp[done], *length_slots(length), done, *less.slots)
        crossed, backwards = flags + 4 * done, done % 2 == 0
        merger.launch(queue.stream, tiles, pairs, out, splits, crossed, temp[done + 1], backwards)


@cache
def _kernel(
    device: Device, shape: MergeShape, source: Form, less: Code, out: Form
) -> tuple[Kernel, int]:
    """Its tile is a whole number of those that merge."""
    threads, items = tile_of(shape, shape.sort_threads, out.fields)
    occupancy = shape.threads * shape.occupancy // shape.sort_threads
    occupancy = max(1, occupancy * is_light(less, out.fields))
    tuning = {"threads": threads, "occupancy": occupancy, "items": items}
    operands, members = (source, by_key(less), out), "length temp flags passes"
    return device.load(kernel_source("MergeSort", tuning, operands, members)), threads * items


@cache
def _merger(
    device: Device, shape: MergeShape, run: int, less: Code, out: Form, finds_splits: bool
) -> Merger:
    runs = Wrapped("SortedRuns", (record_type(out.fields), str(run)), (), "address total doublings")
    return Merger(device, shape, runs, less, out, finds_splits)
