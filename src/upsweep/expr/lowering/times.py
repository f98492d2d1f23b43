"""Ufuncs on datetime64 and timedelta64, and changes of unit. A time is an int64 count or NaT."""

import math
from collections.abc import Callable

import numpy as np

from upsweep.expr.builder import Scalar
from upsweep.expr.items import NAT
from upsweep.expr.lowering.floats import is_finite
from upsweep.expr.lowering.integers import floor_divmod, truncating_divide
from upsweep.ir.dtypes import BOOL, FLOAT64, INT64, DType

_LATEST = 2**63 - 1
_SECOND = 1000**6  # in attoseconds, of which every unit is a whole number
_DAY = 86400 * _SECOND
_DAYS_IN_ERA = 146097  # the Gregorian calendar repeats after 400 years
_DAYS_BEFORE_1970 = 719468  # counted from 1 March of year 0
_MONTHS_BEFORE_1970 = 1970 * 12 - 2
_LENGTHS = {
    "Y": _DAYS_IN_ERA * _DAY // 400,
    "M": _DAYS_IN_ERA * _DAY // 4800,
    "W": 7 * _DAY,
    "D": _DAY,
    "h": 3600 * _SECOND,
    "m": 60 * _SECOND,
    **{unit: 1000**power for power, unit in enumerate(("as", "fs", "ps", "ns", "us", "ms", "s"))},
}


def change_unit(count: Scalar, source: DType, target: DType) -> Scalar:
    """Rounds down, as NumPy does."""
    (old, old_step), (new, new_step) = np.datetime_data(source), np.datetime_data(target)
    if "generic" in (old, new):
        return count
    old_length, new_length = _LENGTHS[old] * old_step, _LENGTHS[new] * new_step
    if source.kind == "m" or (old in "YM") == (new in "YM"):
        changed = _scale(count, old_length, new_length)
    elif old in "YM":
        days = _first_day(_scale(count, old_length, _LENGTHS["M"]))
        changed = _scale(days, _DAY, new_length)
    else:
        months = _month_of(_scale(count, old_length, _DAY))
        changed = _scale(months, _LENGTHS["M"], new_length)
    return count.equals(NAT).select(NAT, changed)


def beyond(count: Scalar, source: DType, target: DType) -> tuple[Scalar, Scalar]:
    """Whether a time is before all that `target` holds, and whether after."""
    (old, old_step), (new, new_step) = np.datetime_data(source), np.datetime_data(target)
    limit = _LATEST
    if "generic" not in (old, new):
        limit = min(limit, _LATEST * _LENGTHS[new] * new_step // (_LENGTHS[old] * old_step))
    return _valid(count) & (count < -limit), count > limit


def nearest(count: Scalar, source: DType, target: DType) -> tuple[Scalar, Scalar, Scalar]:
    """`change_unit` that stops at the ends; whether the time is before that, and whether after."""
    early, late = beyond(count, source, target)
    changed = change_unit(count, source, target)
    cut = ~change_unit(changed, target, source).equals(count)
    return early.select(-_LATEST, late.select(_LATEST, changed)), early, late | (cut & ~early)


def from_float(a: Scalar) -> Scalar:
    return is_finite(a).select(a.cast(INT64), NAT)


def _floor(a: Scalar, divisor: int) -> Scalar:
    return a if divisor == 1 else floor_divmod(a, divisor)[0]


def _scale(count: Scalar, old_length: int, new_length: int) -> Scalar:
    common = math.gcd(old_length, new_length)
    if max(old_length, new_length) // common >= 2**63:
        raise OverflowError("the two units of time are too far apart to convert between")
    return _floor(count * (old_length // common), new_length // common)


# These two follow Howard Hinnant's civil calendar algorithms, in which years start in March.
def _first_day(months: Scalar) -> Scalar:
    years, month = floor_divmod(months + _MONTHS_BEFORE_1970, 12)
    leap_days = _floor(years, 4) - _floor(years, 100) + _floor(years, 400)
    return years * 365 + leap_days + (month * 153 + 2) / 5 - _DAYS_BEFORE_1970


def _month_of(days: Scalar) -> Scalar:
    era, day = floor_divmod(days + _DAYS_BEFORE_1970, _DAYS_IN_ERA)
    year = (day - day / 1460 + day / 36524 - day / (_DAYS_IN_ERA - 1)) / 365
    day -= year * 365 + year / 4 - year / 100
    return (era * 400 + year) * 12 + (day * 5 + 2) / 153 - _MONTHS_BEFORE_1970


def recipe(name: str, kinds: str) -> Callable[..., Scalar | tuple[Scalar, Scalar]] | None:
    """The recipe of a ufunc whose operands are of the given kinds, such as "mi"."""
    return _MIXED.get((name, kinds)) if kinds.strip("mM") else _RECIPES.get(name)


def _valid(*times: Scalar) -> Scalar:
    return ~(times[0].equals(NAT) | times[-1].equals(NAT))


def _divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    quotient, rest = floor_divmod(a, b)
    return _valid(a, b).select(quotient, 0), (_valid(a, b) & ~b.equals(0)).select(rest, NAT)


def _divide_by_integer(a: Scalar, b: Scalar) -> Scalar:
    return (_valid(a) & ~b.equals(0)).select(truncating_divide(a, b), NAT)


def _divide_by_float(a: Scalar, b: Scalar) -> Scalar:
    return _valid(a).select(from_float(a.cast(FLOAT64) / b), NAT)


def _times(a: Scalar, b: Scalar) -> Scalar:
    return _valid(a).select(from_float(a.cast(FLOAT64) * b) if b.dtype == FLOAT64 else a * b, NAT)


_MIXED: dict[tuple[str, str], Callable[..., Scalar]] = {
    **{("multiply", f"m{kind}"): _times for kind in "if"},
    **{("multiply", f"{kind}m"): lambda a, b: _times(b, a) for kind in "if"},
    **{(name, "mi"): _divide_by_integer for name in ("divide", "floor_divide")},
    **{(name, "mf"): _divide_by_float for name in ("divide", "floor_divide")},
}

# NaT is the least int64, which several of these rely on; it is also its own negative.
_RECIPES: dict[str, Callable[..., Scalar | tuple[Scalar, Scalar]]] = {
    "add": lambda a, b: _valid(a, b).select(a + b, NAT),
    "subtract": lambda a, b: _valid(a, b).select(a - b, NAT),
    "negative": lambda a: -a,
    "positive": lambda a: a,
    "absolute": abs,
    "divide": lambda a, b: _valid(a, b).select(a.cast(FLOAT64) / b.cast(FLOAT64), math.nan),
    "divmod": _divmod,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "minimum": lambda a, b: (b < a).select(b, a),
    "maximum": lambda a, b: _valid(a, b).select((a < b).select(b, a), NAT),
    "fmin": lambda a, b: (a.equals(NAT) | (_valid(b) & (b < a))).select(b, a),
    "fmax": lambda a, b: (a < b).select(b, a),
    "equal": lambda a, b: _valid(a) & a.equals(b),
    "less": lambda a, b: _valid(a) & (a < b),
    "less_equal": lambda a, b: _valid(a) & (a <= b),
    "isnat": lambda a: a.equals(NAT),
    "isnan": lambda a: a.equals(NAT),
    "isinf": lambda a: a.builder.literal(False, BOOL),
    "isfinite": _valid,
}
