"""Arithmetic on `(mantissa, exponent)` pairs, for traced functions whose values outgrow a float."""

from typing import Any, TypeAlias

import numpy as np

Number: TypeAlias = Any  # a traced scalar
Pair: TypeAlias = tuple[Number, Number]
"""Stands for `mantissa * 2**exponent`. A zero has exponent 0."""


def split(value: Number, exponent: Number = 0) -> Pair:
    size = np.maximum(abs(value.real), abs(value.imag)) if value.dtype.kind == "c" else value
    shift = np.frexp(size)[1].astype(np.int64)
    return join((value, -shift)), np.where(value == 0, 0, exponent + shift)


def join(pair: Pair) -> Number:
    value, shift = pair
    if value.dtype.kind == "c":
        return np.ldexp(value.real, shift) + 1j * np.ldexp(value.imag, shift)
    return np.ldexp(value, shift)


def multiply(a: Pair, b: Pair) -> Pair:
    return split(a[0] * b[0], a[1] + b[1])


def add(a: Pair, b: Pair) -> Pair:
    top = np.where(a[0] == 0, b[1], np.where(b[0] == 0, a[1], np.maximum(a[1], b[1])))
    return split(join((a[0], a[1] - top)) + join((b[0], b[1] - top)), top)
