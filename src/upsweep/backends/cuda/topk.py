"""Launches include/kernels/topk.cuh."""

from functools import cache

from upsweep.backends.cuda.codegen.source import kernel_source
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import Queue, divide_up
from upsweep.backends.cuda.sort.kernels import RADIX
from upsweep.backends.cuda.tuning import table_for
from upsweep.ir.access import View
from upsweep.ir.forms import Form

_WARP = 32
_LONGEST_PART = 1 << 30  # a block counts in 32 bits
_COUNT_SIZE, _PART_COUNTS_SIZE = 8, 16


def topk(
    queue: Queue, words: View, rows: int, width: int, k: int, last_only: bool, out: View
) -> None:
    device = queue.device
    shape = table_for(device.architecture).topk
    tile = shape.threads * shape.items
    tiles = divide_up(width, tile)
    parts = min(shape.blocks // rows, tiles) if tiles > shape.tiles_alone else 1
    part_size = min(divide_up(tiles, max(parts, 1)) * tile, _LONGEST_PART)
    parts = divide_up(width, part_size)

    threads = _WARP if tiles == 1 else shape.threads
    kernel = _kernel(device, words.form, out.form, threads, parts > 1, last_only)
    slots = (*words.slots, *out.slots, width, k, parts, part_size)
    if parts == 1:
        kernel.launch(queue.stream, rows, (*slots, 0, 0, 0))
        return
    digits = words.form.fields[0].itemsize
    histograms = rows * digits * RADIX * _COUNT_SIZE
    state, _owner = queue.scratch(histograms + rows * parts * _PART_COUNTS_SIZE, zeroed=histograms)
    for step in range(digits + 2):
        kernel.launch(queue.stream, rows * parts, (*slots, step, state, state + histograms))


@cache
def _kernel(
    device: Device, words: Form, out: Form, threads: int, in_parts: bool, last_only: bool
) -> Kernel:
    shape = table_for(device.architecture).topk
    tuning = shape._asdict() | {"threads": threads, "in_parts": in_parts, "last_only": last_only}
    members = "width k parts part_size step histograms_address counts_address"
    return device.load(kernel_source("Topk", tuning, (words, out), members))
