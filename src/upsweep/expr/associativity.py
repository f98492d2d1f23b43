"""Finds out whether an operator is provably not associative.

Many useful operators are associative only on the items that they are meant for, such as a sum that
saturates or a merge of sorted pairs. So nothing is concluded about one that branches on its
operands or works on their bits.
"""

import operator
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache, lru_cache
from typing import NoReturn

import numpy as np

from upsweep.expr.items import ItemType, RecordType
from upsweep.expr.tracing import trace
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import BOOL, FLOATS, DType

Exact = Fraction | None
"""None stands for a value that depends on a branch, on bits or on memory."""

_UFUNCS = (
    *(np.subtract, np.divide, np.floor_divide, np.remainder, np.fmod, np.power, np.float_power),
    *(np.left_shift, np.right_shift, np.arctan2, np.nextafter, np.heaviside),
    *(np.less, np.less_equal, np.greater, np.greater_equal),
)
_ARITHMETIC: dict[str, Callable[..., Fraction]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "cast": operator.pos,
}
_TESTS: dict[str, Callable[..., bool]] = {"equal": operator.eq, "or": lambda a, b: bool(a or b)}

# Samples are large, so that neither an epsilon in a divisor nor a rounded quotient reaches this.
_TOLERANCE = Fraction(1, 10**6)
_FLOAT_SAMPLES, _INTEGER_SAMPLES = range(10**4, 10**5), range(10**9, 10**10)


def may_be_associative(function: Function, item: ItemType) -> bool:
    """False only if the operator is known to depend on how its operands are grouped."""
    return _may_be_associative(function.code, function.slots, item)


@lru_cache(maxsize=1024)
def _may_be_associative(code: Code, slots: tuple[int, ...], item: ItemType) -> bool:
    if not isinstance(item, RecordType) and code in _refuted_ufuncs(item):
        return False
    draw = random.Random(0).choice
    a, b, c = (
        [
            Fraction(draw(_FLOAT_SAMPLES if field in FLOATS else _INTEGER_SAMPLES))
            for field in code.fields
        ]
        for _ in range(3)
    )
    left = _evaluate(code, slots, [*_evaluate(code, slots, [*a, *b]), *c])
    right = _evaluate(code, slots, [*a, *_evaluate(code, slots, [*b, *c])])
    return all(x is None or y is None or _agree(x, y) for x, y in zip(left, right, strict=True))


class _NoCall:
    """The site of code that is only compared, and never run."""

    name = "op"

    def error_record(self) -> int:
        return 0

    def capture(self, array: object) -> NoReturn:
        raise AssertionError("a ufunc captures nothing")


@cache
def _refuted_ufuncs(dtype: DType) -> set[Code]:
    """Code is interned, so this also knows `operator.mod` and `lambda a, b: a % b`."""
    codes = set()
    for ufunc in _UFUNCS if dtype == BOOL else (*_UFUNCS, np.equal, np.not_equal):
        with suppress(TypeError):
            codes.add(trace(ufunc, (dtype, dtype), _NoCall(), dtype)[0].code)
    return codes


def _evaluate(code: Code, slots: Sequence[int], arguments: Sequence[Exact]) -> list[Exact]:
    """The results in rational arithmetic, in which nothing rounds or wraps."""
    values: list[Exact] = []
    constants: set[int] = set()
    for index, (operation, dtype, places, detail) in enumerate(code.steps):
        operands = [values[place] for place in places]
        if operation != "parameter" and constants.issuperset(places):
            constants.add(index)
        value = None
        if operation == "parameter":
            value = None if dtype == BOOL else arguments[detail]
        elif operation in ("literal", "slot"):
            value = _number(slots[detail] if operation == "slot" else detail, dtype)
        elif operation == "select":
            value = _selected(*operands)
        elif None in operands:
            pass
        elif operation in _TESTS and index in constants and dtype == BOOL:
            value = Fraction(_TESTS[operation](*operands))
        elif operation in _ARITHMETIC and dtype != BOOL:
            truncates = dtype not in FLOATS and code.steps[places[0]].dtype in FLOATS
            with suppress(ZeroDivisionError):
                value = None if truncates else _ARITHMETIC[operation](*operands)
        values.append(None if value is None or _is_too_long(value) else value)
    return [values[result] for result in code.results]


def _is_too_long(value: Fraction) -> bool:
    """Repeated squaring would otherwise fill the memory."""
    return max(part.bit_length() for part in value.as_integer_ratio()) > 4096


def _number(bits: int, dtype: DType) -> Exact:
    value = np.array([bits], np.int64).view(dtype)[0].item()
    return Fraction(value) if np.isfinite(value) else None


def _selected(condition: Exact, yes: Exact, no: Exact) -> Exact:
    if condition is not None:
        return yes if condition else no
    # This sees through the step that rounds a quotient down.
    return no if yes is not None and no is not None and _agree(yes, no) else None


def _agree(x: Fraction, y: Fraction) -> bool:
    return abs(x - y) <= _TOLERANCE * max(abs(x), abs(y))
