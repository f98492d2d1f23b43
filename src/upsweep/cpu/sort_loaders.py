"""Loaders: how the Numba kernels read ranks from any view.

A loader is an array of words: a generated function, then its slots. The function takes that
array's address, the items wanted, their number, and where to store their ranks as int64.
"""

from array import array
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from llvmlite import ir

from upsweep.arrays.dtypes import INT64, UINT32
from upsweep.cpu import compiler, tuning
from upsweep.cpu.emitter import WORD, Emitter, Value, memory_type
from upsweep.cpu.views import Slots, bind_reader
from upsweep.expr.access import View
from upsweep.expr.forms import Form


class Bins(NamedTuple):
    """Bin 0 is below `low`; then each holds `1 << shift` ranks; the last is above `high`."""

    low: int
    high: int
    shift: int


def bin_loader(ranks: View, bins: Bins) -> "array[int]":
    """Loads from a position on, and stores each rank's uint32 bin `tuning.BATCH` words further."""
    return array("q", (_bin_loading(ranks.form), *ranks.slots, *bins))


def word_loader(ranks: View, position_bits: int) -> "array[int]":
    """Loads from the positions in the low bits of the words at an address."""
    return array("q", (_word_loading(ranks.form), *ranks.slots, (1 << position_bits) - 1))


@cache
def _bin_loading(ranks: Form) -> int:
    emitter = Emitter(parameters=4)
    loader, start, count, out = emitter.arguments
    slots = emitter.words_from(loader + 8)
    read = bind_reader(emitter, ranks, slots)
    find_bin = _bind_bins(emitter.builder, memory_type(ranks.fields[0]), slots)
    with emitter.independent_loop(0, count) as index:
        (rank,) = read(start + index)
        emitter.memory((INT64,), out)[index] = [emitter.builder.sext(rank, WORD)]
        emitter.memory((UINT32,), out + 8 * tuning.BATCH)[index] = [find_bin(rank)]
    emitter.returns(0)
    return compiler.from_module(emitter.module)


@cache
def _word_loading(ranks: Form) -> int:
    emitter = Emitter(parameters=4)
    loader, words, count, out = emitter.arguments
    slots = emitter.words_from(loader + 8)
    read = bind_reader(emitter, ranks, slots)
    mask = next(slots)
    with emitter.independent_loop(0, count) as index:
        position = emitter.builder.and_(*emitter.memory((INT64,), words)[index], mask.value)
        (rank,) = read(emitter.word(position))
        emitter.memory((INT64,), out)[index] = [emitter.builder.sext(rank, WORD)]
    emitter.returns(0)
    return compiler.from_module(emitter.module)


def _bind_bins(
    builder: ir.IRBuilder, integer: ir.IntType, slots: Slots
) -> Callable[[Value], Value]:
    low, high, shift = (builder.trunc(next(slots).value, integer) for _ in Bins._fields)
    bin_type = memory_type(UINT32)

    def steps_to(rank: Value) -> Value:
        steps = builder.lshr(builder.sub(rank, low), shift)
        return (builder.trunc if integer.width > 32 else builder.zext)(steps, bin_type)

    def find_bin(rank: Value) -> Value:
        inside = builder.add(steps_to(rank), bin_type(1))
        above = builder.add(steps_to(high), bin_type(2))
        not_below = builder.select(builder.icmp_signed(">", rank, high), above, inside)
        return builder.select(builder.icmp_signed("<", rank, low), bin_type(0), not_below)

    return find_bin
