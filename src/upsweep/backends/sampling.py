"""What `Backend.sample` draws, to the bit. What a seed gives is part of the interface.

Tokens are ordered by logit, and equal ones by rank, so each filter keeps those from some *cut* on.
A row is divided into groups. A token's *weight* is relative to the maximum of its group, so that
one pass can sum it, and a group's *mass* is that sum relative to the maximum of the row. Both are
integers, made by steps that IEEE 754 defines, so no device and no order of addition changes them.

A draw picks a group by mass and then a token by weight, among those that top-k kept. If the token
fails top-p or min-p, so does every less likely one, and the draw is repeated among the likelier.
That is exact, and takes about 1 + ln(1 / p) rounds. FlashInfer's rejection sampler gave the idea.
"""

from functools import cache

from upsweep.expr.builder import Builder, Scalar
from upsweep.ir.code import Code
from upsweep.ir.dtypes import FLOAT32, UINT32, UINT64

GROUP = 128

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float's low bits
_BITS_OF_ONE = 0x3F800000
_EXP2 = 1, 0.693147, 0.24022242, 0.055507336, 0.009671513, 0.0013264727
"""A minimax polynomial for 2^x from -1/2 to 1/2, lowest power first. It is good to 1e-7."""


@cache
def weight() -> Code:
    """From a logit less its group's maximum, and the scale: a uint32, which is 2^23 at most."""
    builder = Builder()
    gap, scale = builder.parameters((FLOAT32, FLOAT32))
    return builder.finish([(_exp2(gap * scale) + 1).bitcast(UINT32) - _BITS_OF_ONE])


@cache
def mass() -> Code:
    """From a group's weight, its maximum less the row's, and the scale: a uint64.

    The row's likeliest token has a mass of 2^32.
    """
    builder = Builder()
    total, gap, scale = builder.parameters((UINT32, FLOAT32, FLOAT32))
    return builder.finish([(total.cast(FLOAT32) * _exp2(gap * scale) * 2**9).cast(UINT64)])


def _exp2(x: Scalar) -> Scalar:
    """For x up to 0. A NaN, as in a group that is all minus infinity, gives next to nothing."""
    x = (x > -100).select(x, -100)
    rounded = x + _ROUNDER
    fraction, series = x - (rounded - _ROUNDER), x.like(_EXP2[-1])
    for coefficient in _EXP2[-2::-1]:
        series = series.apply("fma", fraction, coefficient)
    return (series.bitcast(UINT32) + (rounded.bitcast(UINT32) << 23)).bitcast(FLOAT32)
