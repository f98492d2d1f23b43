"""Arithmetic on `(mantissa, exponent)` pairs, for traced functions whose values outgrow a float."""

from typing import Any, TypeAlias

import numpy as np

Number: TypeAlias = Any  # a traced scalar
Scaled: TypeAlias = tuple[Number, Number]
"""Stands for `mantissa * 2**exponent`. A zero has exponent 0."""

_FARTHEST = 4096  # a shift by more takes every float to zero or infinity
_NEGLIGIBLE = -100  # a mantissa shifted so far adds nothing to another


def split(value: Number, exponent: Number = 0) -> Scaled:
    if value.dtype.kind == "c":
        shift = np.frexp(np.maximum(abs(value.real), abs(value.imag)))[1]
        mantissa = _shifted(value, -shift)
    else:
        mantissa, shift = np.frexp(value)
    return mantissa, np.where(value == 0, 0, exponent + shift.astype(np.int64))


def join(pair: Scaled) -> Number:
    return _shifted(pair[0], np.clip(pair[1], -_FARTHEST, _FARTHEST))


def multiply(a: Scaled, b: Scaled) -> Scaled:
    return split(a[0] * b[0], a[1] + b[1])


def multiply_add(a: Scaled, b: Scaled, c: Scaled) -> Scaled:
    terms = (a[0] * b[0], a[1] + b[1]), c
    (x, i), (y, j) = terms
    top = np.where((x == 0) | ((y != 0) & (j > i)), j, i)
    x, y = (_shifted(term, np.clip(exponent - top, _NEGLIGIBLE, 0)) for term, exponent in terms)
    return split(x + y, top)


def _shifted(value: Number, shift: Number) -> Number:
    """The narrow and clipped shifts of the callers spare most of the work of `ldexp`."""
    shift = shift.astype(np.int32)
    if value.dtype.kind == "c":
        return np.ldexp(value.real, shift) + 1j * np.ldexp(value.imag, shift)
    return np.ldexp(value, shift)
