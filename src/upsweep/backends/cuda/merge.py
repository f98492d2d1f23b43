"""Launches include/kernels/merge.cuh, after merge_splits.cuh if there are several tiles."""

from functools import cache, cached_property

from upsweep.backends.cuda.codegen.source import Wrapped, kernel_source, record_size, record_type
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import Queue, divide_up, length_slots
from upsweep.backends.cuda.tuning import MergeShape, TileShape, table_for, threads_within
from upsweep.ir.access import Length, View
from upsweep.ir.code import Code, Function
from upsweep.ir.forms import Fields, Form

_SPLITS = 32  # for a block, of which the last only checks the next block's first


def merge(
    queue: Queue,
    a: View,
    a_length: Length,
    b: View,
    b_length: Length,
    less: Function,
    out: View,
    faults: tuple[int, ...],
) -> None:
    merger = _merger(queue.device, a.form, b.form, less.code, out.form)
    tiles = divide_up(a_length.capacity + b_length.capacity, merger.tile_size)
    splits, _owner = queue.scratch(8 * tiles)
    pairs = (*a.slots, *b.slots, *length_slots(a_length), *length_slots(b_length), *faults)
    merger.launch(queue.stream, tiles, pairs + less.slots, out, splits)


def tile_of(shape: MergeShape, threads: int, fields: Fields) -> tuple[int, int]:
    """The threads of a tile, a power of two, and the items of each, an odd number."""
    in_registers = max(record_size(fields), 4 * len(fields))
    items = (max(1, shape.bytes_each // in_registers) - 1) | 1
    tuned = TileShape(threads, shape.bytes_each, shape.occupancy)
    return 1 << threads_within(tuned, items * in_registers).bit_length() - 1, items


def is_light(less: Code, fields: Fields) -> bool:
    """Whether a kernel can be held to few registers without spilling."""
    return len(less.steps) <= 16 and record_size(fields) <= 16


def by_key(less: Code) -> Wrapped:
    return Wrapped("ByKey", (record_type(less.parameters[: len(less.parameters) // 2]),), (less,))


class Merger:
    """The two kernels that merge the pairs of include/merge/pairs.cuh."""

    def __init__(
        self,
        device: Device,
        shape: MergeShape,
        pairs: Wrapped,
        less: Code,
        out: Form,
        finds_splits: bool = False,
    ) -> None:
        threads, items = tile_of(shape, shape.threads, out.fields)
        occupancy = shape.occupancy if is_light(less, out.fields) else 1
        tuning = {"threads": threads, "occupancy": occupancy, "items": items}
        tuning["finds_splits"] = finds_splits
        self._finds_splits = finds_splits
        self.tile_size, self._lanes = threads * items, shape.split_lanes
        self._device, self._operands = device, (pairs, by_key(less))
        members = "temp splits crossed backwards"
        self._merge = device.load(kernel_source("Merge", tuning, (*self._operands, out), members))

    @cached_property
    def _splits(self) -> Kernel:
        tuning = {"threads": _SPLITS * self._lanes, "occupancy": 1}
        tuning |= {"lanes": self._lanes, "tile_size": self.tile_size}
        source = kernel_source("MergeSplits", tuning, self._operands, "splits crossed")
        return self._device.load(source)

    def launch(
        self,
        stream: int,
        tiles: int,
        pairs_and_less: tuple[int, ...],
        out: View,
        splits: int,
        crossed: int = 0,
        temp: int = 0,
        backwards: bool = False,
    ) -> None:
        if tiles > 1 and not self._finds_splits:
            blocks = divide_up(tiles, _SPLITS - 1)
            self._splits.launch(stream, blocks, (*pairs_and_less, splits, crossed))
        slots = (*pairs_and_less, *out.slots, temp, splits, crossed, int(backwards))
        self._merge.launch(stream, tiles, slots)


@cache
def _merger(device: Device, a: Form, b: Form, less: Code, out: Form) -> Merger:
    pairs = Wrapped("TwoSequences", (), (a, b), "a_length b_length a_check b_check")
    return Merger(device, table_for(device.architecture).merge, pairs, less, out)
