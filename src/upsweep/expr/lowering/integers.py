"""Ufuncs on integers and bools."""

from collections.abc import Callable

from upsweep.expr.builder import Operand, Scalar
from upsweep.ir.dtypes import BOOL, UINT8, UINT64, UNSIGNED_OF_SIZE


def _truncating_divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """As in C, but a zero divisor gives zeros and the least integer over -1 wraps."""
    zero = b.equals(0)
    if a.dtype.kind == "u":
        safe = zero.select(1, b)
        return zero.select(0, a / safe), a.apply("remainder", safe)
    minus_one = b.equals(-1)
    safe = (zero | minus_one).select(1, b)
    return zero.select(0, minus_one.select(-a, a / safe)), a.apply("remainder", safe)


def truncating_divide(a: Scalar, b: Scalar) -> Scalar:
    return _truncating_divmod(a, b)[0]


def floor_divmod(a: Scalar, divisor: Operand) -> tuple[Scalar, Scalar]:
    b = a.like(divisor)
    quotient, rest = _truncating_divmod(a, b)
    if a.dtype.kind == "u":
        return quotient, rest
    rounded_up = ~rest.equals(0) & ((rest ^ b) < 0)
    return rounded_up.select(quotient - 1, quotient), rounded_up.select(rest + b, rest)


def _unsigned(a: Scalar) -> Scalar:
    return a.cast(UNSIGNED_OF_SIZE[a.dtype.itemsize])


def _left_shift(a: Scalar, count: Scalar) -> Scalar:
    width = 8 * a.dtype.itemsize
    return (_unsigned(count) < width).select(a << (count & (width - 1)), 0)


def _right_shift(a: Scalar, count: Scalar) -> Scalar:
    width = 8 * a.dtype.itemsize
    shifted_out = a >> (width - 1) if a.dtype.kind == "i" else 0
    return (_unsigned(count) < width).select(a >> (count & (width - 1)), shifted_out)


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    """By repeated squaring. The tracer has checked that the exponent is not negative."""
    known, result = exponent.known, base.like(1)
    for bit in range(8 * base.dtype.itemsize - (base.dtype.kind == "i")):
        if known is None:
            result = (exponent & (1 << bit)).equals(0).select(result, result * base)
        elif int(known) >> bit & 1:
            result *= base
        base *= base
    return result


def _gcd(a: Scalar, b: Scalar) -> Scalar:
    return _unsigned(abs(a)).apply("gcd", _unsigned(abs(b))).cast(a.dtype)


def _lcm(a: Scalar, b: Scalar) -> Scalar:
    factor = truncating_divide(_unsigned(abs(a)), _unsigned(_gcd(a, b)))
    return factor.cast(a.dtype) * abs(b)


def _bitwise_count(a: Scalar) -> Scalar:
    """Sums neighbouring fields of bits; compilers turn this into their one instruction."""
    bits = _unsigned(abs(a)).cast(UINT64)
    bits -= (bits >> 1) & 0x5555555555555555
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F
    return ((bits * 0x0101010101010101) >> 56).cast(UINT8)


def _less(a: Scalar, b: Scalar) -> Scalar:
    """Exact between int64 and uint64 too, as is `_equal`."""
    if a.dtype == b.dtype:
        return a < b
    below = _unsigned(a) < _unsigned(b)
    return (a < 0) | below if a.dtype.kind == "i" else (b >= 0) & below


def _equal(a: Scalar, b: Scalar) -> Scalar:
    return a.equals(b) if a.dtype == b.dtype else a.equals(b.cast(a.dtype)) & (a >= 0) & (b >= 0)


def _never(a: Scalar) -> Scalar:
    return a.builder.literal(False, BOOL)


RECIPES: dict[str, Callable[..., Scalar | tuple[Scalar, Scalar]]] = {
    "add": lambda a, b: a | b if a.dtype == BOOL else a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a & b if a.dtype == BOOL else a * b,
    "negative": lambda a: -a,
    "absolute": abs,
    "sign": lambda a: (a > 0).cast(a.dtype) - (a < 0).cast(a.dtype),
    "square": lambda a: a * a,
    "reciprocal": lambda a: truncating_divide(a.like(1), a),
    "power": _power,
    "divmod": floor_divmod,
    "floor_divide": lambda a, b: floor_divmod(a, b)[0],
    "remainder": lambda a, b: floor_divmod(a, b)[1],
    "fmod": lambda a, b: _truncating_divmod(a, b)[1],
    "gcd": _gcd,
    "lcm": _lcm,
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "bitwise_xor": lambda a, b: a ^ b,
    "bitwise_count": _bitwise_count,
    "invert": lambda a: ~a,
    "left_shift": _left_shift,
    "right_shift": _right_shift,
    "equal": _equal,
    "less": _less,
    "less_equal": lambda a, b: ~_less(b, a),
    "isnan": _never,
    "isinf": _never,
    "isfinite": lambda a: ~_never(a),
    **dict.fromkeys(("minimum", "fmin"), lambda a, b: (b < a).select(b, a)),
    **dict.fromkeys(("maximum", "fmax"), lambda a, b: (a < b).select(b, a)),
    **dict.fromkeys(("positive", "conjugate", "floor", "ceil", "trunc"), lambda a: a),
}
