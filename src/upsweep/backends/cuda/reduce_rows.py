"""Launches include/kernels/reduce_rows.cuh, reduce_segments.cuh and reduce_few_segments.cuh."""

from functools import cache
from typing import NamedTuple

from upsweep.backends.cuda.codegen.source import (
    Operand,
    kernel_source,
    on_items,
    record_size,
    segments_of,
)
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import (
    NO_SCRATCH,
    Queue,
    divide_up,
    form_of,
    length_slots,
    segment_slots,
    slots_of,
)
from upsweep.backends.cuda.tuning import Table, TeamsShape, table_for
from upsweep.ir.access import Length, View, common_unit, items_in_a_vector
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Dense, Fields, Form, columns_form
from upsweep.ir.segments import Segments

_CARRY_PLACES = Dense(INT64, True)
_MOST_PACK_BYTES = 32  # of running totals, in each thread
_MOST_BATCH_BYTES = 256  # of the rows that it loads together
_MOST_RECORD_BATCH_BYTES = 64  # whose readers and operators need registers too
_MOST_PARTS_BYTES = 1 << 14  # of those of a block, in shared memory


def reduce_rows(
    queue: Queue,
    places: View,
    source: View,
    operator: Function,
    init: View | None,
    out: View,
    length: Length,
    columns: int,
) -> None:
    """One launch over the rows, then others over the carries until none is left."""
    table, fields = table_for(queue.device.architecture), source.form.fields
    width = common_unit(columns, _widest_pack(out))
    others = width, operator.code, form_of(init), out.form
    kernel = _kernel(queue.device, places.form, source.form, *others)
    reading, writing = places.slots + source.slots, operator.slots + slots_of(init) + out.slots
    (first, *later), size = _levels(table, length.capacity, columns, width, fields)
    address, _owner = queue.scratch(size)
    carries = [address + offset for offset in first.planes]
    slots = (*reading, *writing, *carries, *length_slots(length), columns)
    queue.launch(kernel, first.blocks, slots)
    if later:
        kernel = _kernel(queue.device, None, columns_form(fields), *others)
    for level in later:
        earlier, carries = carries, [address + offset for offset in level.planes]
        slots = (*earlier, *writing, *carries, level.rows, 0, columns)
        queue.launch(kernel, level.blocks, slots)


def reduce_segments(
    queue: Queue,
    source: View,
    operator: Function,
    init: View | None,
    empty: View | None,
    out: View,
    segments: Segments,
    columns: int,
    totals: Length,
) -> None:
    """One launch for each level of blocks, then one over the segments."""
    shape, rows = table_for(queue.device.architecture).reduce_segments, segments.capacity
    width = common_unit(columns, _widest_pack(out))
    forms = form_of(init), form_of(empty), out.form, segments_of(segments.bounds.form)
    kernel = _segments_kernel(queue.device, width, source.form, operator.code, *forms)
    blocks, size = [], shape.chunk
    while size < segments.longest:
        blocks.append(rows // size + 1)
        size *= shape.chunk
    row_size = columns * record_size(source.form.fields)
    address, _owner = queue.scratch(sum(blocks) * row_size) if blocks else NO_SCRATCH
    operands = source.slots + operator.slots + slots_of(init) + slots_of(empty) + out.slots
    operands += segment_slots(segments) + length_slots(totals)
    for level, tasks in *enumerate(blocks, 1), (0, segments.count):
        slots = (*operands, rows, columns, level, address)
        queue.launch(kernel, divide_up(tasks * columns // width, shape.threads), slots)


@cache
def _segments_kernel(
    device: Device, width: int, source: Form, code: Code, *rest: Operand
) -> Kernel:
    shape = table_for(device.architecture).reduce_segments
    is_plain = code.is_float_sum or len(source.fields) == 1
    most = _MOST_BATCH_BYTES if is_plain else _MOST_RECORD_BATCH_BYTES
    fitting = _power_of_two_within(most // (width * record_size(source.fields)))
    tuning = shape._asdict() | {"width": width, "batch": min(shape.batch, fitting)}
    tuning["is_float_sum"] = code.is_float_sum
    operands, members = (source, on_items(code), *rest), "length rows columns level blocks_address"
    return device.load(kernel_source("ReduceSegments", tuning, operands, members))


def reduce_few_segments(
    queue: Queue,
    source: View,
    operator: Function,
    init: View | None,
    empty: View | None,
    out: View,
    segments: Segments,
    columns: int,
    totals: Length,
) -> None:
    table, count = table_for(queue.device.architecture), segments.count
    shape, width, team_bits, slabs = teams_for(
        table.reduce_few_segments, source.form.fields, columns
    )
    each = min(divide_up(count * slabs, shape.blocks), shape.threads - 1)
    others = init, empty, out, segments.bounds
    forms = source.form, on_items(operator.code), *map(form_of, others)
    operands = source.slots + operator.slots + sum(map(slots_of, others), ())
    slots = (*operands, *length_slots(totals), count, columns, slabs, team_bits, each)
    most_rows = table.limits.segmented_rows if operator.code.is_float_sum else 0
    kernel = _few_segments_kernel(queue.device, shape, width, most_rows, forms)
    queue.launch(kernel, divide_up(count, each) * slabs, slots)


def teams_for(shape: TeamsShape, fields: Fields, columns: int) -> tuple[TeamsShape, int, int, int]:
    """The shape of a block, the columns of a pack, the bits of a team's size, and the slabs.

    They ignore where the items come from, since the order of a float sum follows from them.
    """
    size = record_size(fields)
    widest = min(16 // min(field.itemsize for field in fields), _MOST_PACK_BYTES // size)
    width = common_unit(columns, _power_of_two_within(widest))
    threads = _power_of_two_within(_MOST_PARTS_BYTES // (width * size))
    packs = columns // width
    team = min(max(4, divide_up(packs, shape.slabs)), 32, packs)
    team_bits = (team - 1).bit_length()
    shape = shape._replace(threads=max(32, min(shape.threads, threads)))
    return shape, width, team_bits, divide_up(packs, 1 << team_bits)


def _power_of_two_within(number: int) -> int:
    return 1 << max(0, number.bit_length() - 1)


@cache
def _few_segments_kernel(
    device: Device, shape: TeamsShape, width: int, most_rows: int, operands: tuple[Operand, ...]
) -> Kernel:
    """`most_rows` is 0 for any operator but a float sum."""
    tuning = shape._asdict() | {"width": width, "is_float_sum": most_rows > 0}
    # A block has at least `threads / 32` teams, each with two leaves, rounded up.
    tuning["longest_leaf"] = _power_of_two_within(32 * most_rows // shape.threads)
    members = "total count columns slabs team_bits segments_each"
    return device.load(kernel_source("ReduceFewSegments", tuning, operands, members))


class _Level(NamedTuple):
    rows: int
    blocks: int
    planes: list[int]  # where in scratch its carries go: their places, then each field


def _levels(
    table: Table, rows: int, columns: int, width: int, fields: Fields
) -> tuple[list[_Level], int]:
    """The launches, and the bytes of scratch."""
    levels, size, shape = [], 0, table.reduce_rows
    while True:
        chunks, planes = divide_up(rows, shape.chunk), []
        for row_size in (8, *(columns * field.itemsize for field in fields)):
            planes.append(size)
            size += divide_up(2 * chunks * row_size, 256) * 256
        levels.append(_Level(rows, divide_up(chunks * columns // width, shape.threads), planes))
        if chunks == 1:
            return levels, size
        rows, shape = 2 * chunks, table.reduce_carries


def _widest_pack(out: View) -> int:
    """The columns that fill 16 bytes of the result, if a thread has registers for their totals."""
    fitting = _MOST_PACK_BYTES // record_size(out.form.fields)
    return min(items_in_a_vector(out), _power_of_two_within(fitting))


@cache
def _kernel(
    device: Device, places: Form | None, source: Form, width: int, code: Code, *rest: Operand
) -> Kernel:
    """With no `places`, it reads the carries of the launch before."""
    table = table_for(device.architecture)
    shape = table.reduce_rows if places else table.reduce_carries
    tuning = shape._asdict() | {"width": width, "reads_carries": places is None}
    carries = _CARRY_PLACES, columns_form(source.fields)
    operands = (places or _CARRY_PLACES, source, on_items(code), *rest, *carries)
    return device.load(kernel_source("ReduceRows", tuning, operands, "length columns"))
