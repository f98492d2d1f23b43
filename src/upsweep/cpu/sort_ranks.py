"""Ranks: signed integers, as wide as the keys, whose ascending order is the order wanted."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np
from llvmlite import ir

from upsweep.arrays.dtypes import BOOL, FLOATS, INT64, SIGNED, UINT32, DType
from upsweep.cpu import compiler, tuning
from upsweep.cpu.emitter import WORD, Emitter, Value, memory_type
from upsweep.cpu.memory import Array, address_of
from upsweep.cpu.views import Converted, Slots, bind_reader
from upsweep.expr.access import View
from upsweep.expr.forms import Form


@dataclass(frozen=True, eq=False)
class Ranks(Converted):
    """Reads the ranks of keys.

    If `reversible`, each bit pattern has a rank of its own; otherwise equal keys share one.
    """

    descending: bool
    reversible: bool

    def convert(self, builder: ir.IRBuilder, value: Value) -> Value:
        (key,) = self.source.fields
        integer = memory_type(self.dtype)
        rank = builder.zext(value, integer) if key == BOOL else builder.bitcast(value, integer)
        largest = integer(np.iinfo(self.dtype).max)
        if key in FLOATS and self.reversible:
            # Wrapping round takes the negative NaNs from the bottom to the top.
            rank = builder.sub(_mirror_negatives(builder, rank), integer(_nans_of_one_sign(key)))
        elif key in FLOATS:
            magnitude = builder.and_(rank, largest)
            infinity = integer(largest.constant - _nans_of_one_sign(key))
            is_negative = builder.icmp_signed("<", rank, integer(0))
            rank = builder.select(is_negative, builder.neg(magnitude), magnitude)
            is_nan = builder.icmp_signed(">", magnitude, infinity)
            rank = builder.select(is_nan, integer(infinity.constant + 1), rank)
        elif key.kind == "u":
            rank = builder.xor(rank, builder.not_(largest))
        return builder.not_(rank) if self.descending else rank


@dataclass(frozen=True, eq=False)
class Keys(Converted):
    """Reads the keys that reversible ranks stand for."""

    descending: bool

    def convert(self, builder: ir.IRBuilder, value: Value) -> Value:
        key, integer = self.dtype, value.type
        bits = builder.not_(value) if self.descending else value
        if key == BOOL:
            return builder.icmp_unsigned("!=", bits, integer(0))
        if key in FLOATS:
            bits = _mirror_negatives(builder, builder.add(bits, integer(_nans_of_one_sign(key))))
        elif key.kind == "u":
            bits = builder.xor(bits, integer(-1 << integer.width - 1))
        return builder.bitcast(bits, memory_type(key))


def _mirror_negatives(builder: ir.IRBuilder, bits: Value) -> Value:
    """Sign and magnitude to ones' complement, and back."""
    integer = bits.type
    signs = builder.ashr(bits, integer(integer.width - 1))
    return builder.xor(bits, builder.lshr(signs, integer(1)))


def _nans_of_one_sign(dtype: DType) -> int:
    return (1 << int(ml_dtypes.finfo(dtype).nmant)) - 1


@cache
def ranks_form(keys: Form, descending: bool, reversible: bool) -> Form:
    (key,) = keys.fields
    if key in SIGNED and not descending:
        return keys
    return Ranks(keys, np.dtype(f"i{key.itemsize}"), descending, reversible and key in FLOATS)


class Bins(NamedTuple):
    """Bin 0 is below `low`; then each holds `1 << shift` ranks; the last is above `high`."""

    low: int
    high: int
    shift: int


class Loader:
    """How Numba kernels read a view of ranks: a generated function, followed by its slots.

    The function takes `address`, a position, a count, and where to store that many int64 ranks.
    Given `bins` it stores a uint32 bin for each too, `tuning.BATCH` words further on.
    """

    __slots__ = ("_words", "address")

    def __init__(self, ranks: View, bins: Bins | tuple[()] = ()) -> None:
        self._words = array("q", (_loading_function(ranks.form, bool(bins)), *ranks.slots, *bins))
        self.address = self._words.buffer_info()[0]

    def load(self, start: int, count: int) -> Array:
        """The ranks that a loader without bins gives."""
        ranks = np.empty(count, INT64)
        compiler.callable_at(self._words[0], 4)(self.address, start, count, address_of(ranks))
        return ranks


@cache
def _loading_function(ranks: Form, with_bins: bool) -> int:
    emitter = Emitter(parameters=4)
    builder = emitter.builder
    loader, start, count, destination = emitter.arguments
    slots = emitter.words_from(loader + 8)
    read = bind_reader(emitter, ranks, slots)
    find_bin = _bind_bins(builder, memory_type(ranks.fields[0]), slots) if with_bins else None
    with emitter.loop(0, count) as offset:
        (rank,) = read(start + offset)
        emitter.memory((INT64,), destination)[offset] = [builder.sext(rank, WORD)]
        if find_bin:
            emitter.memory((UINT32,), destination + 8 * tuning.BATCH)[offset] = [find_bin(rank)]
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
