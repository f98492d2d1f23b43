"""Ufuncs on float32 and float64, and the two that depend on a 16-bit float's own spacing."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from upsweep.expr.builder import Scalar
from upsweep.ir.dtypes import FLOAT32, HALVES, INT32, UINT16, UNSIGNED_OF_SIZE, DType


def is_infinite(a: Scalar) -> Scalar:
    return abs(a).equals(math.inf)


def is_finite(a: Scalar) -> Scalar:
    return abs(a) < math.inf


def _divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Python's rule: take the exact remainder first, and derive the quotient from it."""
    rest = a.apply("fmod", b)
    exact = rest.equals(0)
    rounded_up = ~exact & ((b < 0) ^ (rest < 0))
    near = (a - rest) / b
    near = rounded_up.select(near - 1, near)
    whole = near.apply("floor")
    whole = (near - whole > 0.5).select(whole + 1, whole)
    whole = near.equals(0).select(a.like(0).apply("copysign", a / b), whole)
    return (
        b.equals(0).select(a / b, whole),
        exact.select(a.like(0).apply("copysign", b), rounded_up.select(rest + b, rest)),
    )


def _power(a: Scalar, b: Scalar) -> Scalar:
    """NumPy takes the same short cuts for a scalar exponent."""
    match b.known:
        case 2:
            return a * a
        case 0.5:
            return a.apply("sqrt")
        case -1:
            return a.like(1) / a
    return a.apply("pow", b)


def _logaddexp(a: Scalar, b: Scalar, exponential: str, log_of_base: float) -> Scalar:
    tail = (-abs(a - b)).apply(exponential).apply("log1p") * (1 / log_of_base)
    # Equal operands are set apart because two infinities have no difference.
    return a.equals(b).select(a + math.log(2) / log_of_base, (a > b).select(a, b) + tail)


def hypot(a: Scalar, b: Scalar) -> Scalar:
    """A side too short to count is dropped: CUDA may round the largest float up to infinity."""
    a, b = abs(a), abs(b)
    negligible = 2.0**-13 if a.dtype == FLOAT32 else 2.0**-27
    return (b <= a * negligible).select(a, (a <= b * negligible).select(b, a.apply("hypot", b)))


def power_of_two(exponent: Scalar, dtype: DType) -> Scalar:
    """For an exponent that a normal number can have."""
    info = np.finfo(dtype)
    biased = exponent.cast(UNSIGNED_OF_SIZE[dtype.itemsize]) + (info.maxexp - 1)
    return (biased << info.nmant).bitcast(dtype)


def _ldexp(a: Scalar, exponent: Scalar) -> Scalar:
    """Three factors span all floats. The largest step comes last, so only that one rounds."""
    info, steps = np.finfo(a.dtype), []
    for _ in range(3):
        steps.append(exponent.clamp(info.minexp, info.maxexp - 1))
        exponent -= steps[-1]
    for step in reversed(steps):
        a *= power_of_two(step, a.dtype)
    return a


def _frexp(a: Scalar) -> tuple[Scalar, Scalar]:
    info, word = np.finfo(a.dtype), UNSIGNED_OF_SIZE[a.dtype.itemsize]
    is_subnormal = abs(a) < float(info.smallest_normal)
    normal = is_subnormal.select(a * 2.0**info.nmant, a)
    shift = (abs(normal).bitcast(word) >> info.nmant) - (info.maxexp - 2)
    mantissa = (normal.bitcast(word) - (shift << info.nmant)).bitcast(a.dtype)
    exponent = is_subnormal.select(shift - info.nmant, shift).cast(INT32)
    is_regular = is_finite(a) & ~a.equals(0)
    return is_regular.select(mantissa, a), is_regular.select(exponent, 0)


def _modf(a: Scalar) -> tuple[Scalar, Scalar]:
    whole = a.apply("trunc")
    return is_infinite(a).select(0, a - whole).apply("copysign", a), whole


def _signbit(a: Scalar) -> Scalar:
    size = a.dtype.itemsize
    return a.bitcast(UNSIGNED_OF_SIZE[size]) >= 1 << (8 * size - 1)


def _nextafter(a: Scalar, b: Scalar) -> Scalar:
    if a.dtype not in HALVES:
        return a.apply("nextafter", b)
    x, y, bits = a.cast(FLOAT32), b.cast(FLOAT32), a.bitcast(UINT16)
    moved = ((x < y) ^ (x < 0)).select(bits + 1, bits - 1)
    moved = x.equals(0).select((b.bitcast(UINT16) & 0x8000) | 1, moved).bitcast(a.dtype)
    return x.is_nan().select(a, (x.equals(y) | y.is_nan()).select(b, moved))


def _call(name: str) -> Callable[..., Scalar]:
    return lambda a, *others: a.apply(name, *others)


OWN_WIDTH = frozenset({"nextafter", "signbit"})
"""The recipes that take a 16-bit float as it is."""

RECIPES: dict[str, Callable[..., Scalar | tuple[Scalar, Scalar]]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "negative": lambda a: -a,
    "absolute": abs,
    "sign": lambda a: (a > 0).select(1, (a < 0).select(-1, abs(a))),
    "square": lambda a: a * a,
    "reciprocal": lambda a: a.like(1) / a,
    "power": _power,
    "float_power": _call("pow"),
    "divmod": _divmod,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "minimum": lambda a, b: ((a <= b) | a.is_nan()).select(a, b),
    "maximum": lambda a, b: ((a >= b) | a.is_nan()).select(a, b),
    "fmin": lambda a, b: ((a <= b) | b.is_nan()).select(a, b),
    "fmax": lambda a, b: ((a >= b) | b.is_nan()).select(a, b),
    "equal": lambda a, b: a.equals(b),
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
    "isnan": lambda a: a.is_nan(),
    "isinf": is_infinite,
    "isfinite": is_finite,
    "signbit": _signbit,
    "heaviside": lambda a, b: a.equals(0).select(b, a.is_nan().select(a, (a > 0).cast(a.dtype))),
    "logaddexp": partial(_logaddexp, exponential="exp", log_of_base=1),
    "logaddexp2": partial(_logaddexp, exponential="exp2", log_of_base=math.log(2)),
    "hypot": hypot,
    "ldexp": _ldexp,
    "frexp": _frexp,
    "modf": _modf,
    "nextafter": _nextafter,
    **dict.fromkeys(("positive", "conjugate"), lambda a: a),
    **dict.fromkeys(("deg2rad", "radians"), lambda a: a * (a.like(math.pi) / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda a: a * (a.like(180) / math.pi)),
    **{f"arc{name}": _call(f"a{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"arc{name}": _call(f"a{name}") for name in ("sinh", "cosh", "tanh")},
    **{name: _call(name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: _call(name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: _call(name) for name in ("sqrt", "cbrt", "fabs", "copysign", "fmod")},
    **{name: _call(name) for name in ("floor", "ceil", "trunc", "rint")},
}
