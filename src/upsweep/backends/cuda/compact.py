"""Launches include/kernels/compact.cuh."""

from functools import cache

from upsweep.backends.cuda.codegen.source import padding_by, record_size
from upsweep.backends.cuda.lookback import LookBackKernel, SizeClass, load_look_back, size_class_of
from upsweep.backends.cuda.runtime.device import Device
from upsweep.backends.cuda.runtime.queue import Queue, form_of, length_slots, slots_of
from upsweep.backends.cuda.tuning import TileShape, table_for, threads_within
from upsweep.ir.access import Length, View
from upsweep.ir.forms import Dense, Form, Strided

_BATCH_BYTES = 96  # that a thread loads before it looks at any


def compact(
    queue: Queue,
    source: View,
    out: View,
    limit: int,
    rejects: View | None,
    count: View,
    length: Length,
    padding: View | None = None,
) -> None:
    forms = source.form, out.form, form_of(rejects), count.form, form_of(padding)
    compacting = _kernel(queue.device, size_class_of(queue, length.capacity, counts=True), *forms)
    operands = source.slots + out.slots + slots_of(rejects) + count.slots + slots_of(padding)
    slots = (*operands, *length_slots(length), limit)
    compacting.launch(queue, length.capacity, slots, limit if padding else 0)


def compact_and_pad(
    queue: Queue, source: View, out: View, limit: int, count: View, padding: View, length: Length
) -> None:
    compact(queue, source, out, limit, None, count, length, padding)


def tile_of(shape: TileShape, item_size: int, loaded_size: int = 4) -> tuple[int, int, int]:
    """The threads of a tile, the items of each, and how many of those it loads at once."""
    fitting = shape.bytes_each // max(item_size, 4)
    batch = max(4, min(fitting, _BATCH_BYTES // max(item_size, loaded_size, 4)) // 4 * 4)
    items = max(batch, fitting // batch * batch)
    return threads_within(shape, items * item_size), items, batch


def _widest_scalar(form: object) -> int:
    """The bytes of the widest array that a reader loads, however little of it is used."""
    if isinstance(form, Dense | Strided):
        return form.dtype.itemsize
    parts = (
        form if isinstance(form, tuple) else vars(form).values() if isinstance(form, Form) else ()
    )
    return max(map(_widest_scalar, parts), default=0)


@cache
def _kernel(
    device: Device,
    size_class: SizeClass,
    source: Form,
    out: Form,
    rejects: Form | None,
    count: Form,
    padding: Form | None,
) -> LookBackKernel:
    table, size = table_for(device.architecture), record_size(out.fields)
    shape, count_size = size_class.shape(table, table.compact), size_class.count_size
    threads, items, batch = tile_of(shape, size, _widest_scalar(source))
    tuning = {"threads": threads, "occupancy": shape.occupancy_for(size), "items": items}
    tuning |= {"batch": batch, "store_batch": min(batch, 8), "count_size": count_size}
    operands = (source, out, rejects, count, padding_by(padding))
    return load_look_back(device, "Compact", tuning, operands, "length limit", count_size)
