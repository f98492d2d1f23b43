"""Launches include/kernels/scatter_*.cuh."""

from functools import cache

from upsweep.backends.cuda.codegen.functions import TYPE_NAMES
from upsweep.backends.cuda.codegen.source import Operand, kernel_source, on_items
from upsweep.backends.cuda.reduce_rows import teams_for
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import (
    PHASE_BYTES,
    Queue,
    divide_up,
    form_of,
    length_slots,
    slots_of,
)
from upsweep.backends.cuda.tuning import TeamsShape, items_within, table_for
from upsweep.ir.access import Length, View
from upsweep.ir.buffer import Buffer
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT64


def scatter_few(
    queue: Queue,
    places: View,
    source: View,
    operator: Function,
    init: View | None,
    out: View,
    copy: tuple[View, View] | None,
    length: Length,
    count: int,
    columns: int,
) -> None:
    table = table_for(queue.device.architecture)
    shape, width, team_bits, slabs = teams_for(table.scatter_few, source.form.fields, columns)
    row_bits = (table.limits.scattered_rows - 1).bit_length()
    # An entry's 32 bits hold a row, and which of its owner's places that goes to.
    place_bits = (count - 1).bit_length()
    wanted_bits = max(1, shape.blocks // slabs).bit_length() - 1
    owner_bits = max(min(wanted_bits, place_bits), place_bits + row_bits - 32)

    others = init, out, *(copy or (None, None))
    forms = places.form, source.form, on_items(operator.code), *map(form_of, others)
    operands = places.slots + source.slots + operator.slots + sum(map(slots_of, others), ())
    slots = (*operands, *length_slots(length), count, columns, owner_bits, team_bits)
    kernel = _few_kernel(queue.device, shape, width, row_bits, forms)
    queue.launch(kernel, slabs << owner_bits, slots)


def scatter_groups(
    queue: Queue,
    places: View,
    source: View,
    operator: Function,
    init: View,
    out: View,
    groups: int,
    updates: int,
    width: int,
) -> None:
    table = table_for(queue.device.architecture)
    fitting = table.limits.grouped_items // max(updates, width)
    each = min(fitting, divide_up(groups, table.scatter_groups.blocks))
    forms = places.form, source.form, on_items(operator.code), init.form, out.form
    operands = places.slots + source.slots + operator.slots + init.slots + out.slots
    kernel = _groups_kernel(queue.device, table.limits.grouped_items, forms)
    queue.launch(kernel, divide_up(groups, each), (*operands, groups, updates, width, each))


def scatter_atomic(
    queue: Queue, places: View, source: View, operator: str, table: Buffer, length: Length
) -> None:
    atomic = f"Atomic{operator.title()}<{TYPE_NAMES[table.dtype]}>"
    forms, members = (places.form, source.form), "table_address"
    kernel, tile_size = _cached_kernel(queue.device, "ScatterAtomic", forms, members, atomic)
    chunk = _chunk_size(queue.device, kernel, tile_size, length)
    slots = (*places.slots, *source.slots, *length_slots(length), chunk, table.address)
    queue.launch(kernel, divide_up(length.capacity, chunk), slots)


def scatter_least(
    queue: Queue, places: View, words: View, out: View, count: int, length: Length
) -> None:
    word_size = words.form.fields[0].itemsize
    _through_table(queue, "ScatterLeast", (places, words, out), count, word_size, length)


def scatter_sum(
    queue: Queue,
    places: View,
    source: View,
    is_strict: View,
    out: View,
    count: int,
    length: Length,
) -> None:
    _through_table(queue, "ScatterSum", (places, source, is_strict, out), count, 20, length)


def _through_table(
    queue: Queue, name: str, views: tuple[View, ...], count: int, bytes_each: int, length: Length
) -> None:
    forms, members = tuple(view.form for view in views), "count table_address counters_address"
    kernel, tile_size = _cached_kernel(queue.device, name, forms, members)
    chunk = _chunk_size(queue.device, kernel, tile_size, length)
    chunks = divide_up(length.capacity, chunk)
    threads = table_for(queue.device.architecture).scatter_atomic.threads
    table, _owner = queue.scratch(count * bytes_each + 4 * chunks * threads)
    counters, _counters_owner = queue.zeroed(PHASE_BYTES)
    slots = (*sum(map(slots_of, views), ()), *length_slots(length), chunk, count, table, counters)
    queue.launch(kernel, min(chunks, kernel.resident_blocks), slots)


def _chunk_size(device: Device, kernel: Kernel, tile_size: int, length: Length) -> int:
    """Up to 32 tiles, or part of one, so that a short input also keeps many blocks busy."""
    threads = table_for(device.architecture).scatter_atomic.threads
    items = divide_up(length.capacity, threads * kernel.resident_blocks)
    return min(items * threads, 32 * tile_size)


@cache
def _few_kernel(
    device: Device, shape: TeamsShape, width: int, row_bits: int, operands: tuple[Operand, ...]
) -> Kernel:
    tuning = shape._asdict() | {"width": width, "row_bits": row_bits}
    members = "length count columns owner_bits team_bits"
    return device.load(kernel_source("ScatterFew", tuning, operands, members))


@cache
def _groups_kernel(device: Device, most_places: int, operands: tuple[Operand, ...]) -> Kernel:
    shape = table_for(device.architecture).scatter_groups
    tuning = shape._asdict() | {"threads": 32, "most_places": most_places}
    members = "groups updates width groups_each"
    return device.load(kernel_source("ScatterGroups", tuning, operands, members))


@cache
def _cached_kernel(
    device: Device, name: str, operands: tuple[Operand, ...], members: str, *leading: str
) -> tuple[Kernel, int]:
    """A kernel on block/scatter_cache.cuh, and the size of its tiles."""
    table = table_for(device.architecture)
    shape = table.scatter_atomic
    items = items_within(shape, INT64.itemsize, most=16)
    tuning = {"threads": shape.threads, "occupancy": shape.occupancy, "items": items}
    tuning["cache_bits"] = table.histogram_cache_bits
    text = kernel_source(name, tuning, operands, f"length chunk_size {members}", leading)
    return device.load(text), shape.threads * items
