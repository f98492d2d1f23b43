"""Keeps regrouped products in range, by carrying their exponents apart.

A parallel scan multiplies factors that a loop never would: in `0, 1e30, 1e30` the last two overflow
although every running product is 0. So where an operator multiplies a field of its left operand by
the same field of its right, that field travels as `mantissa * 16**exponent`. This covers plain
products and the affine maps of a recurrence. Scaling by a power of two is exact, so results that
were in range keep their bits.
"""

from collections.abc import Iterator, Sequence
from functools import cache, reduce
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from upsweep.expr.builder import Builder, Parts, Scalar
from upsweep.expr.items import ItemType, fields_of, leaves_of
from upsweep.expr.lowering import complexes
from upsweep.expr.lowering.floats import power_of_two
from upsweep.ir.code import Code
from upsweep.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64

_EXPONENT_TYPES = {FLOAT32: INT32, FLOAT64: INT64}


class _Choice(NamedTuple):
    condition: int  # a step of the operator
    yes: "_Rule"
    no: "_Rule"


_Rule: TypeAlias = Literal["left", "right", "product"] | _Choice
"""How an operator gives a field: a segmented product, say, chooses "right" or "product"."""


class Scaling(NamedTuple):
    """A scaled item has the fields of the plain one, then an exponent for each product."""

    scale: Code
    operator: Code
    unscale: Code


@cache
def scaling(operator: Code, item: ItemType) -> Scaling | None:
    """None if no field of the operator is a product of floats."""
    rules = list(_product_fields(operator, item))
    if not rules:
        return None
    products = [at for at, _ in rules]
    return Scaling(
        _scale(operator, products), _operator(operator, rules), _unscale(operator, products)
    )


def _product_fields(operator: Code, item: ItemType) -> Iterator[tuple[slice, _Rule]]:
    builder, values, start = Builder(), list[Scalar](), 0
    for operation, dtype, places, detail in operator.steps:  # so that each keeps its index
        values.append(builder.step(operation, dtype, *(values[p] for p in places), detail=detail))
    left, right = builder.parameters(operator.fields), builder.parameters(operator.fields)

    def rule_of(results: tuple[int, ...], at: slice, met: set[str]) -> _Rule | None:
        parts, steps = tuple(values[r] for r in results), [operator.steps[r] for r in results]
        if parts in (left[at], right[at]):
            return "left" if parts == left[at] else "right"
        if parts in (_multiply(left[at], right[at]), _multiply(right[at], left[at])):
            met.add("product")
            return "product"
        if any(s.operation != "select" or s.operands[0] != steps[0].operands[0] for s in steps):
            return None
        conditions, *arms = zip(*(step.operands for step in steps), strict=True)
        yes, no = (rule_of(arm, at, met) for arm in arms)
        return _Choice(conditions[0], yes, no) if yes and no else None

    for fields in map(fields_of, leaves_of(item)):
        at, met = slice(start, start := start + len(fields)), set[str]()
        rule = rule_of(operator.results[at], at, met) if fields[0] in _EXPONENT_TYPES else None
        if rule and met:
            yield at, rule


def _scale(operator: Code, products: list[slice]) -> Code:
    builder = Builder()
    item = list(builder.parameters(operator.fields))
    for at in products:
        item[at], exponent = _normalised(item[at])
        item.append(exponent)
    return builder.finish(item)


def _unscale(operator: Code, products: list[slice]) -> Code:
    builder = Builder()
    item, exponents = _scaled_parameters(builder, operator, products)
    return builder.finish(map(_shifted, item, exponents))


def _operator(operator: Code, rules: list[tuple[slice, _Rule]]) -> Code:
    builder, products = Builder(), [at for at, _ in rules]
    builder.reserve_slots(operator.slot_count)
    left, left_exponents = _scaled_parameters(builder, operator, products)
    right, right_exponents = _scaled_parameters(builder, operator, products)
    arguments = list(zip(left + right, left_exponents + right_exponents, strict=True))

    values: list[tuple[Scalar, Scalar | None]] = []
    for operation, dtype, places, detail in operator.steps:
        operands = [values[place] for place in places]
        exponents = [exponent for _, exponent in operands if exponent is not None]
        if operation == "parameter":
            values.append(arguments[detail])
        elif operation == "multiply" and len(exponents) == 1:
            # The factor may be out of range while its product with the state is not.
            values.append((_shifted(operands[0][0] * operands[1][0], *exponents), None))
        else:
            plain = (_shifted(*operand) for operand in operands)
            values.append((builder.step(operation, dtype, *plain, detail=detail), None))

    def scaled(rule: _Rule, at: slice) -> Parts:
        """The mantissa's parts, then the exponent."""
        if isinstance(rule, _Choice):
            choose = values[rule.condition][0].select
            return tuple(map(choose, scaled(rule.yes, at), scaled(rule.no, at)))
        ours, theirs = left_exponents[at.start], right_exponents[at.start]
        assert ours is not None
        assert theirs is not None
        if rule != "product":
            return (*left[at], ours) if rule == "left" else (*right[at], theirs)
        mantissa, exponent = _normalised(_multiply(left[at], right[at]))
        limit = 1 << (8 * exponent.dtype.itemsize - 3)  # far beyond any float, and never wraps
        return *mantissa, (exponent + ours + theirs).clamp(-limit, limit)

    results = [_shifted(*values[result]) for result in operator.results]
    for at, rule in rules:
        *results[at], exponent = scaled(rule, at)
        results.append(exponent)
    return builder.finish(results)


def _scaled_parameters(
    builder: Builder, operator: Code, products: list[slice]
) -> tuple[Parts, list[Scalar | None]]:
    """The fields of a scaled item, and for each its exponent if it has one."""
    item = builder.parameters(operator.fields)
    exponents: list[Scalar | None] = [None] * len(item)
    for at in products:
        exponent = builder.parameters([_EXPONENT_TYPES[item[at.start].dtype]])
        exponents[at] = exponent * len(item[at])
    return item, exponents


def _multiply(a: Parts, b: Parts) -> Parts:
    return (a[0] * b[0],) if len(a) == 1 else complexes.RECIPES["multiply"](a, b)


def _normalised(parts: Sequence[Scalar]) -> tuple[Parts, Scalar]:
    """A mantissa from 1/16 to 1 and its exponent. Zero, infinity and NaN stay what they are."""
    dtype = parts[0].dtype
    info, sizes = np.finfo(dtype), (abs(part).bitcast(_EXPONENT_TYPES[dtype]) for part in parts)
    size = reduce(lambda a, b: (a < b).select(b, a), sizes)
    sixteenth = (info.maxexp - 5) << info.nmant
    exponent = (size - sixteenth) >> (info.nmant + 2)
    factor = power_of_two(-exponent, dtype)
    square = factor * factor
    return tuple(part * square * square for part in parts), exponent


def _shifted(value: Scalar, exponent: Scalar | None) -> Scalar:
    """`value * 16**exponent`. Four factors of `2**exponent` span all floats, and each is one."""
    if exponent is None:
        return value
    info = np.finfo(value.dtype)
    factor = power_of_two(exponent.clamp(info.minexp, info.maxexp - 1), value.dtype)
    return value * factor * factor * factor * factor
