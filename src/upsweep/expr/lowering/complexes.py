"""Ufuncs on complex numbers, held as a real and an imaginary part."""

from collections.abc import Callable

from upsweep.expr.builder import Parts, Scalar
from upsweep.expr.lowering.floats import hypot, is_finite, is_infinite

_LARGEST_UNROLLED_POWER = 100


def _multiply(z: Parts, w: Parts) -> Parts:
    (a, b), (c, d) = z, w
    return a * c - b * d, a * d + b * c


def _divide(z: Parts, w: Parts) -> Parts:
    """Smith's method: scaling by the divisor's larger part avoids a needless overflow."""
    (a, b), (c, d) = z, w
    wide = abs(c) >= abs(d)
    large, small = wide.select(c, d), wide.select(d, c)
    ratio = small / large
    scale = a.like(1) / (large + small * ratio)
    real = wide.select(a + b * ratio, a * ratio + b) * scale
    imaginary = wide.select(b - a * ratio, b * ratio - a) * scale
    zero = c.equals(0) & d.equals(0)
    return zero.select(a / abs(c), real), zero.select(b / abs(d), imaginary)


def _one(z: Parts) -> Parts:
    return z[0].like(1), z[0].like(0)


def _times(factor: Scalar, size: Scalar) -> Scalar:
    """A zero factor gives zero, even if the size has overflowed or is undefined."""
    return factor * factor.equals(0).select(size.like(1).apply("copysign", size), size)


def _exp(z: Parts) -> Parts:
    size, angle = z[0].apply("exp"), z[1]
    imaginary = angle.equals(0).select(angle, _times(size, angle.apply("sin")))
    return _times(size, angle.apply("cos")), imaginary


def _log(z: Parts) -> Parts:
    return hypot(*z).apply("log"), z[1].apply("atan2", z[0])


def _sqrt(z: Parts) -> Parts:
    a, b = z
    large = is_infinite(b).select(abs(b), (abs(a) * 0.5 + hypot(a, b) * 0.5).apply("sqrt"))
    small = (large.equals(0) | is_infinite(b)).select(large, abs(b) / (large * 2))
    return (a < 0).select(small, large), (a < 0).select(large, small).apply("copysign", b)


def _power(z: Parts, w: Parts) -> Parts:
    count = w[0].known
    if count is not None and w[1].known == 0 and count in range(1, _LARGEST_UNROLLED_POWER):
        result = z
        for bit in f"{int(count):b}"[1:]:
            result = _multiply(result, result)
            result = _multiply(result, z) if bit == "1" else result
        return result
    is_one = w[0].equals(0) & w[1].equals(0)
    is_zero = z[0].equals(0) & z[1].equals(0) & (w[0] > 0)
    general = zip(_one(z), _exp(_multiply(w, _log(z))), strict=True)
    return tuple(is_one.select(one, is_zero.select(0, part)) for one, part in general)


def _sin(z: Parts) -> Parts:
    a, b = z
    return _times(a.apply("sin"), b.apply("cosh")), a.apply("cos") * b.apply("sinh")


def _cos(z: Parts) -> Parts:
    a, b = z
    return a.apply("cos") * b.apply("cosh"), _times(-a.apply("sin"), b.apply("sinh"))


RECIPES: dict[str, Callable[..., Parts]] = {
    "add": lambda z, w: (z[0] + w[0], z[1] + w[1]),
    "subtract": lambda z, w: (z[0] - w[0], z[1] - w[1]),
    "multiply": _multiply,
    "divide": _divide,
    "negative": lambda z: (-z[0], -z[1]),
    "positive": lambda z: z,
    "conjugate": lambda z: (z[0], -z[1]),
    "absolute": lambda z: (hypot(*z),),
    "square": lambda z: _multiply(z, z),
    "reciprocal": lambda z: _divide(_one(z), z),
    "rint": lambda z: (z[0].apply("rint"), z[1].apply("rint")),
    "power": _power,
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "sin": _sin,
    "cos": _cos,
    "equal": lambda z, w: (z[0].equals(w[0]) & z[1].equals(w[1]),),
    "isnan": lambda z: (z[0].is_nan() | z[1].is_nan(),),
    "isinf": lambda z: (is_infinite(z[0]) | is_infinite(z[1]),),
    "isfinite": lambda z: (is_finite(z[0]) & is_finite(z[1]),),
}
