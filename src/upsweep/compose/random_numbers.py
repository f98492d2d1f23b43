"""Device lambdas that make random numbers from a seed and a position.

What a seed gives is part of the interface: no step here may change. Every step is one that IEEE
754 or integer arithmetic defines to the bit, so all back ends agree. That is why the logarithm
and the sine are spelled out, and not taken from a library.
"""

import math
from typing import Any

import numpy as np

from upsweep.expr.values import Traced, bitcast, cast
from upsweep.ir.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT32,
    UINT64,
    DType,
)

LONGEST_PERMUTATION = 2**62
"""Both sides of the grid then fit in 31 bits."""

TIERS = (16, 4096, LONGEST_PERMUTATION)
"""The longest permutation made by swaps, by 16 rounds of rotation, and by 10.

Two items of one row keep their distance through a pair of rounds once in about sqrt(n) times, so
a smaller grid needs more rounds, and the smallest does not mix at all.
"""

# The third word of the counter, which makes the views of one seed independent.
_UNIFORM, _NORMAL, _PERMUTATION, _SAMPLE = range(4)

_PRECISION = {BFLOAT16: 8, FLOAT16: 11, FLOAT32: 24, FLOAT64: 53}


def philox(key: Traced, counter: Traced, third: int, fourth: int = 0) -> list[Traced]:
    """Four uint32 from Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""
    (k0, k1), (a, b) = _halves(key), _halves(counter)
    c, d = cast(counter & 0 | third, UINT32), cast(counter & 0 | fourth, UINT32)
    for _ in range(10):
        a_low, a_high = _halves(cast(a, UINT64) * 0xD2511F53)
        c_low, c_high = _halves(cast(c, UINT64) * 0xCD9E8D57)
        a, b, c, d = c_high ^ b ^ k0, c_low, a_high ^ d ^ k1, a_low
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return [a, b, c, d]


def _halves(number: Traced) -> tuple[Traced, Traced]:
    return cast(number, UINT32), cast(number >> 32, UINT32)


def _joined(high: Traced, low: Traced) -> Traced:
    return high.astype(UINT64) << 32 | low.astype(UINT64)


def _below(limit: Traced, bits: Traced) -> Traced:
    return _halves(cast(bits, UINT64) * cast(limit, UINT64))[1]


def uniform(position: Traced, seed: Traced, dtype: DType) -> object:
    """As many random bits as the type holds exactly, so that none rounds up to 1."""
    high, low, _, _ = philox(seed, position, _UNIFORM)
    precision = _PRECISION[dtype]
    if dtype == FLOAT64:
        number = cast(cast(_joined(high, low) >> 64 - precision, INT64), FLOAT64)
    else:
        number = cast(cast(high >> 32 - precision, INT32), FLOAT32)
    return cast(number * 2.0**-precision, dtype)


def normal(position: Traced, seed: Traced, dtype: DType) -> object:
    """Box and Muller's transform. Half a turn gives the sine all its values."""
    a, b, c, d = philox(seed, position, _NORMAL)
    working = FLOAT64 if dtype == FLOAT64 else FLOAT32
    fraction = cast(cast(_joined(a, b) >> 1 | 1, INT64), working) * 2.0**-63
    angle = cast(cast(_joined(c, d) | 1, INT64), working) * (math.pi * 2.0**-64)
    return cast(np.sqrt(-2.0 * logarithm(fraction, working)) * _sine(angle, working), dtype)


def for_sampling(position: Traced, seed: Traced, sharing: Traced) -> tuple[Traced, Traced]:
    """Two uint64 for `row << 32 | round`, where so many adjacent rows share a seed."""
    row = cast(position >> 32, UINT32) % cast(sharing, UINT32)
    a, b, c, d = philox(seed, _joined(row, cast(position, UINT32)), _SAMPLE)
    return _joined(a, b), _joined(c, d)


def logarithm(x: Traced, dtype: DType) -> Traced:
    """With x = m 2^e and m near 1, it is e ln 2 + 2 atanh((m - 1) / (m + 1))."""
    integer, terms = (INT64, 11) if dtype == FLOAT64 else (INT32, 5)
    bits, point = x.view(integer), _PRECISION[dtype] - 1
    exponent = bits - np.array(math.sqrt(0.5), dtype).view(integer)[()] >> point
    mantissa = bitcast(bits - (exponent << point), dtype)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    near_one = _odd_series(ratio, [2 / (2 * k + 1) for k in range(terms)])
    return exponent.astype(dtype) * 0.6931471805599453 + near_one


def _sine(x: Traced, dtype: DType) -> Traced:
    """For angles within a quarter turn of zero."""
    terms = 11 if dtype == FLOAT64 else 7
    return _odd_series(x, [(-1) ** k / math.factorial(2 * k + 1) for k in range(terms)])


def _odd_series(x: Traced, coefficients: list[float]) -> Traced:
    square = x * x
    total: Traced | float = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * square + coefficient
    return total * x


def permuted(position: Traced, seed: Traced, n: Traced, tiers: range) -> object:
    """Where a permutation of `n` takes a position, given the tiers that `n` may be in."""
    keys = [key for block in range(4) for key in philox(seed, n, _PERMUTATION, block)]
    place = None
    for tier in reversed(tiers):
        method, used = ((_swapped, keys), (_rotated, keys), (_rotated, keys[:10]))[tier]
        moved = method(position, n, used)
        place = moved if place is None else np.where(n <= TIERS[tier], moved, place)
    return place


def _swapped(position: Traced, n: Traced, keys: list[Traced]) -> Any:
    """Follows one item through Fisher and Yates's shuffle."""
    place = cast(position, UINT32)
    for last in range(1, TIERS[0]):
        other = cast(cast(keys[last], UINT64) * (last + 1) >> 32, UINT32)
        moved = np.where(place == last, other, np.where(place == other, last, place))
        place = np.where(last < n, moved, place)
    return cast(place, INT64)


def _rotated(position: Traced, n: Traced, keys: list[Traced]) -> Any:
    """Lay the items in a grid that is about square, and rotate its rows and columns in turn.

    It is a Feistel network that adds modulo the length of a row or column, as in Black and
    Rogaway's ciphers for any domain. But the last row may be short, so the grid has exactly n
    cells, and no result has to be rejected. Rotating a row of even length by one is an odd
    permutation, so both parities come up.
    """
    bit_length = (bitcast(cast(n - 1, FLOAT64), INT64) >> 52) - 1022
    shift = bit_length >> 1 & 31
    mask = (1 << shift) - 1
    width, whole_rows, rest = (cast(v, UINT32) for v in (mask + 1, n >> shift, n & mask))
    row, column = cast(position >> shift, UINT32), cast(position & mask, UINT32)
    for row_key, column_key in zip(keys[::2], keys[1::2], strict=True):
        column = _turned(column, np.where(row < whole_rows, width, rest), row, row_key)
        row = _turned(row, np.where(column < rest, whole_rows + 1, whole_rows), column, column_key)
    return cast(row, INT64) << shift | cast(column, INT64)


def _turned(place: Traced, length: Traced, line: Traced, key: Traced) -> Any:
    """Every place in a line moves back by the same amount, round the end if need be."""
    bits = line * 0x9E3779B1 + key
    moved = place - _below(length, (bits ^ bits >> 16) * 0x7FEB352D)
    return np.minimum(moved, moved + length)
