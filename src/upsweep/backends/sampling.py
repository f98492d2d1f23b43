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

import numpy as np

from upsweep.expr.templates import template
from upsweep.expr.values import Traced, bitcast, cast
from upsweep.ir.code import Code
from upsweep.ir.dtypes import FLOAT32, UINT32, UINT64

GROUP = 128

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float's low bits
_BITS_OF_ONE = 0x3F800000
_EXP2 = 0.693147, 0.24022242, 0.055507336, 0.009671513, 0.0013264727
"""The coefficients after 1 of a minimax polynomial for 2^x near 0, good to 1e-7 up to a half."""


@cache
def weight() -> Code:
    """From a logit less its group's maximum, and the scale: a uint32, which is 2^23 at most."""

    def in_fixed_point(gap: Traced, scale: Traced) -> Traced:
        return bitcast(_exp2(gap * scale) + 1.0, UINT32) - _BITS_OF_ONE

    return template(in_fixed_point, (FLOAT32, FLOAT32)).code


@cache
def mass() -> Code:
    """From a group's weight, its maximum less the row's, and the scale: a uint64.

    The row's likeliest token has a mass of 2^32.
    """

    def rescaled(weight: Traced, gap: Traced, scale: Traced) -> Traced:
        return cast(cast(weight, FLOAT32) * _exp2(gap * scale) * 2.0**9, UINT64)

    return template(rescaled, (UINT32, FLOAT32, FLOAT32)).code


def _exp2(x: Traced) -> Traced:
    """For x up to 0. A NaN, as in a group that is all minus infinity, gives next to nothing."""
    x = np.where(x > -100.0, x, -100.0)
    rounded = x + _ROUNDER
    fraction = x - (rounded - _ROUNDER)
    series = fraction * _EXP2[-1]
    for coefficient in _EXP2[-2::-1]:
        series = (series + coefficient) * fraction
    return bitcast(bitcast(series + 1.0, UINT32) + (bitcast(rounded, UINT32) << 23), FLOAT32)
