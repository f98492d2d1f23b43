"""Launches include/kernels/total_rows.cuh: over the rows, then over loose ends until none is."""

import math
from functools import cache

from upsweep.arrays.dtypes import INT64
from upsweep.cuda.queue import Queue, divide_up, form_of, length_slots, slots_of
from upsweep.cuda.runtime.device import Device, Kernel
from upsweep.cuda.source import kernel_source, on_items, record_size
from upsweep.cuda.tuning import table_for
from upsweep.expr.access import Length, View, items_in_a_vector
from upsweep.expr.code import Code, Function
from upsweep.expr.forms import Dense, Fields, Form, Zipped

_END_PLACES = Dense(INT64, True)
_MOST_PACK_BYTES = 32  # of running totals, in each thread


def total_rows(
    queue: Queue,
    places: View,
    source: View,
    operator: Function,
    init: View | None,
    out: View,
    length: Length,
    columns: int,
) -> None:
    shape, fields = table_for(queue.device.architecture).total_rows, source.form.fields
    width = math.gcd(columns, _widest_pack(out))
    others = operator.code, form_of(init), out.form, width
    kernel = _kernel(queue.device, places.form, source.form, *others)
    reading, writing = places.slots + source.slots, operator.slots + slots_of(init) + out.slots
    extent, keepers = length_slots(length), []
    while True:
        chunks = divide_up(extent[0], shape.chunk)
        sizes = [2 * chunks * 8, *(2 * chunks * columns * field.itemsize for field in fields)]
        sizes = [divide_up(size, 256) * 256 for size in sizes]
        address, keeper = queue.scratch(sum(sizes))
        keepers.append(keeper)
        ends = tuple(address + sum(sizes[:plane]) for plane in range(len(sizes)))
        blocks = divide_up(chunks * columns // width, shape.threads)
        kernel.launch(queue.stream, blocks, (*reading, *writing, *ends, *extent, columns))
        if chunks == 1:
            return
        kernel = _kernel(queue.device, _END_PLACES, _ends_of(fields), *others, reads_ends=True)
        reading, extent = ends, (2 * chunks, 0)


def _widest_pack(out: View) -> int:
    """The columns that fill 16 bytes of the result, if a thread has room for their totals."""
    room = _MOST_PACK_BYTES // record_size(out.form.fields)
    return min(items_in_a_vector(out), 1 << max(0, room.bit_length() - 1))


@cache
def _ends_of(fields: Fields) -> Form:
    return Zipped(tuple(Dense(field, True) for field in fields))


@cache
def _kernel(
    device: Device,
    places: Form,
    source: Form,
    code: Code,
    init: Form | None,
    out: Form,
    width: int,
    reads_ends: bool = False,
) -> Kernel:
    shape = table_for(device.architecture).total_rows
    tuning = shape._asdict() | {"width": width, "reads_ends": reads_ends}
    operands = (places, source, on_items(code), init, out, _END_PLACES, _ends_of(source.fields))
    return device.load(kernel_source("TotalRows", tuning, operands, 3))
