"""Launches include/kernels/group_maxima.cuh."""

from functools import cache

from upsweep.backends.cuda.codegen.source import kernel_source
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import Queue, divide_up
from upsweep.backends.cuda.tuning import table_for
from upsweep.ir.access import View
from upsweep.ir.forms import Form


def group_maxima(queue: Queue, words: View, group: int, out: View, groups: int) -> None:
    row_maxima(queue, words, 1, group * groups, group, out)


def row_maxima(queue: Queue, words: View, rows: int, width: int, group: int, out: View) -> None:
    kernel, warps = _kernel(queue.device, words.form, group, out.form)
    in_row = divide_up(width, group)
    slots = (*words.slots, *out.slots, rows * in_row, width, in_row)
    kernel.launch(queue.stream, divide_up(rows * in_row, warps), slots)


@cache
def _kernel(device: Device, words: Form, group: int, out: Form) -> tuple[Kernel, int]:
    threads = table_for(device.architecture).transform.threads
    tuning = {"threads": threads, "occupancy": 1, "group": group}
    source = kernel_source("GroupMaxima", tuning, (words, out), "groups row_size groups_in_row")
    return device.load(source), threads // 32
