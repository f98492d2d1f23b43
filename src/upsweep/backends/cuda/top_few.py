"""Launches include/kernels/top_few.cuh, after group_maxima.cuh if the rows are wide."""

from functools import cache

from upsweep.backends.cuda.codegen.source import kernel_source
from upsweep.backends.cuda.group_maxima import row_maxima
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import Queue, divide_up, form_of, slots_of
from upsweep.backends.cuda.tuning import FewShape, table_for
from upsweep.ir.access import View
from upsweep.ir.forms import Dense, Form

_LEAST_GROUP_BITS, _MOST_GROUP_BITS = 7, 10


def top_few(
    queue: Queue, words: View, items: View, rows: int, width: int, k: int, out: View
) -> None:
    table = table_for(queue.device.architecture)
    maxima, bits = None, 0
    if width > table.few_maxima_from and width >> _LEAST_GROUP_BITS >= 2 * k:
        # There are then about as many groups as there are words in k of them.
        bits = min(max(((width // k).bit_length() - 1) // 2, _LEAST_GROUP_BITS), _MOST_GROUP_BITS)
        (word,) = words.form.fields
        address, _owner = queue.scratch(rows * divide_up(width, 1 << bits) * word.itemsize)
        maxima = View(Dense(word, True), (address,), ())
        row_maxima(queue, words, rows, width, 1 << bits, maxima)

    read = max(width >> bits, k << bits)
    for shape in table.top_few:
        batches = shape.batches if rows >= table.few_rows_below else 1
        if 2 * k <= shape.threads and read <= shape.threads * shape.items * batches:
            break
    kernel = _kernel(queue.device, shape, words.form, form_of(maxima), items.form, out.form)
    operands = words.slots + slots_of(maxima) + items.slots + out.slots
    kernel.launch(queue.stream, rows, (*operands, width, k, bits))


@cache
def _kernel(device: Device, shape: FewShape, *operands: Form | None) -> Kernel:
    return device.load(kernel_source("TopFew", shape._asdict(), operands, "width k group_bits"))
