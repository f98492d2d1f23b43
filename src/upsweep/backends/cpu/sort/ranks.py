"""Ranks: signed integers, as wide as the keys, whose ascending order is the order wanted."""

from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np
from llvmlite import ir

from upsweep.backends.cpu.codegen.emitter import Value, memory_type
from upsweep.backends.cpu.codegen.views import Converted
from upsweep.ir.dtypes import BOOL, FLOATS, SIGNED, DType
from upsweep.ir.forms import Form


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
