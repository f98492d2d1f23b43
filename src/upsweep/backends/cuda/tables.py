"""Launches include/kernels/few_groups.cuh and lookup.cuh."""

import secrets
from functools import cache

from upsweep.backends.cuda.codegen.source import Operand, kernel_source, on_items, record_size
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import (
    PHASE_BYTES,
    Queue,
    divide_up,
    form_of,
    length_slots,
    slots_of,
)
from upsweep.backends.cuda.tuning import items_within, table_for
from upsweep.ir.access import Length, View
from upsweep.ir.code import Function

_SEED = secrets.randbits(63) | 1 << 32 | 1  # see hash_table.cuh
_SLOT_BYTES = 16


def reduce_few_groups(
    queue: Queue,
    keys: View,
    source: View,
    operator: Function,
    identity: View,
    out_keys: View,
    out_totals: View,
    count: View,
    length: Length,
) -> None:
    table = table_for(queue.device.architecture)
    most, item_size = table.limits.few_keys, record_size(source.form.fields)
    others = identity, out_keys, out_totals, count
    forms = keys.form, source.form, on_items(operator.code), *map(form_of, others)
    kernel, tile = _groups_kernel(queue.device, item_size, forms)
    chunks, columns = min(table.few_groups.blocks, divide_up(length.capacity, tile)), 2 * most + 1
    counters, _counters_owner = queue.zeroed(PHASE_BYTES + columns * _SLOT_BYTES)
    listed, _owner = queue.scratch(12 * most + chunks * columns * item_size)
    operands = keys.slots + source.slots + operator.slots + sum(map(slots_of, others), ())
    hash_table = counters + PHASE_BYTES, most.bit_length(), _SEED
    queue.launch(kernel, chunks, (*operands, *length_slots(length), *hash_table, counters, listed))


def lookup(
    queue: Queue, keys: View, extent: Length, needles: View, out: View, length: Length
) -> None:
    kernel, tile = _lookup_kernel(queue.device, (keys.form, needles.form, out.form))
    # A small table can be sparse and stay in the cache.
    bits = ((4 if extent.capacity <= 1 << 18 else 2) * extent.capacity - 1).bit_length()
    table, _owner = queue.scratch(_SLOT_BYTES * ((1 << bits) + 1))
    counters, _counters_owner = queue.zeroed(PHASE_BYTES)
    blocks = min(divide_up(length.capacity + extent.capacity, tile), kernel.resident_blocks)
    operands = keys.slots + needles.slots + out.slots + length_slots(extent) + length_slots(length)
    queue.launch(kernel, blocks, (*operands, table, bits, _SEED, counters))


@cache
def _groups_kernel(
    device: Device, item_size: int, operands: tuple[Operand, ...]
) -> tuple[Kernel, int]:
    table = table_for(device.architecture)
    shape, most = table.few_groups, table.limits.few_keys
    threads = 32 * max(1, min(shape.threads // 32, shape.table_bytes // (most * item_size)))
    items = shape.items if item_size <= 8 else shape.items // 2
    tuning = shape._asdict() | {"threads": threads, "items": items, "most_keys": most}
    members = "length hash_table counters_address list_address"
    return device.load(kernel_source("FewGroups", tuning, operands, members)), threads * items


@cache
def _lookup_kernel(device: Device, operands: tuple[Operand, ...]) -> tuple[Kernel, int]:
    shape = table_for(device.architecture).lookup
    items = items_within(shape, _SLOT_BYTES, most=16)
    tuning = {"threads": shape.threads, "occupancy": shape.occupancy, "items": items}
    members = "extent length hash_table counters_address"
    return device.load(kernel_source("Lookup", tuning, operands, members)), shape.threads * items
