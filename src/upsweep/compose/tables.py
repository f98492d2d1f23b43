"""Groups of equal keys, found in a table where the back end has one, and so with no sort.

A table takes each key as one integer, its word, and combines a key's values one after another. That
is as good as a tree if the operator does not round, or is a float sum kept in twice its precision.
"""

from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import kind_of
from upsweep.call.operand import Operand
from upsweep.compose.compensated import compensated, corrected
from upsweep.compose.groups import may_hold_nan
from upsweep.compose.order import Keys, narrow_unsigned, narrowed
from upsweep.expr import lambdas
from upsweep.expr.items import RecordType, leaves_of
from upsweep.expr.lambdas import flat, fused
from upsweep.expr.operators import add
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.buffer import HOST, Buffer
from upsweep.ir.code import Code, Function, Step
from upsweep.ir.dtypes import FLOAT64, FLOATS, INT64, INTEGERS, UINT8, UINT64, DType
from upsweep.ir.forms import Dense, Fields

_EXACT = frozenset(
    {"parameter", "slot", "literal", "select", "bitcast", "load", "negative", "fabs"}
)
_NAN = UINT64.type(0xFFF0_0000_0000_0001)  # the word after that of infinity


class Totals(NamedTuple):
    """What to reduce for each key."""

    values: View
    operator: Function
    identity: View | None


def counts_of(x: Operand) -> Totals:
    dtype = narrow_unsigned(x.size)
    return Totals(
        access.constant(dtype.type(1)), add.function(dtype), access.constant(dtype.type(0))
    )


class Table:
    """`total` groups, in order. `words` has each item's word, and `distinct` each group's."""

    def __init__(self, call: Call, x: Operand, words: View, columns: list[View], total: Buffer):
        self._call, self._x, self.words, self.total = call, x, words, total
        self.distinct, self._columns = columns[0], columns[1:]

    def totals(self, fields: Fields) -> View:
        found = access.zipped(*self._columns[: len(fields)])
        return found if found.form.fields == fields else fused(_as_fields, found, fields)

    @property
    def values(self) -> View:
        """The first key of each group."""
        is_plain = self.words is self._x.view
        return self.distinct if is_plain else access.gathered(self._x.view, self.firsts)

    @property
    def counts(self) -> View:
        return self.totals((INT64,))

    @property
    def firsts(self) -> View:
        return fused(cast, self._columns[-1], INT64)

    def write_inverse(self, out: View) -> None:
        call, x = self._call, self._x
        assert call.backend.cpu
        # A key is missing only if it has changed.
        writer = lambdas.writer(lambda group: np.maximum(group, 0), out, (INT64,))
        groups = Length(x.size, self.total)
        call.backend.cpu.lookup(self.distinct, groups, self.words, writer, call.length(x))


def in_table(
    call: Call, x: Operand, equal_nan: bool, totals: Totals, firsts: bool = False
) -> Table | None:
    """The groups of a 1-d sequence, or None if a sort has to find them, or would be faster."""
    if not (cpu := call.backend.cpu) or not x.size:
        return None
    sums = _float_sums(totals.operator.code)
    # A sort rounds sums differently, so for those the method must not depend on who calls.
    if sums is None or (call.device != HOST and not any(sums)):
        return None
    words = _words(x, equal_nan)
    if words is None:
        return None
    fields = totals.values.form.fields
    doubles = tuple(i for i, is_sum in enumerate(sums) if is_sum and fields[i] == FLOAT64)
    if any(sums):
        totals = _in_double(totals, sums)
    if firsts or words is not x.view:
        totals = _with_first(totals, x.size)
    totals = Totals(*compensated(*totals, doubles))
    source, total = access.zipped(words, totals.values), call.scratch(INT64)
    columns = _columns(call, source.form.fields, x.size)
    out, may_decline = access.zipped(*columns), not any(sums)
    cpu.reduce_groups(source, *totals[1:], out, total, may_decline, call.length(x))
    if may_decline and call.backend.read(total) < 0:
        return None
    return Table(call, x, words, [columns[0], *corrected(columns[1:], doubles)], total)


def _columns(call: Call, fields: Fields, size: int) -> list[View]:
    """In one block, as `malloc` keeps that for the next call, but returns several to the system."""
    rows = size + 7 & -8
    block = call.scratch(UINT8, (rows * sum(field.itemsize for field in fields),))
    starts = accumulate((field.itemsize for field in fields), initial=0)
    return [
        View(Dense(field, False), (block.address + rows * start,), (block,))
        for field, start in zip(fields, starts, strict=False)
    ]


def _words(x: Operand, equal_nan: bool) -> View | None:
    """An integer for each key, which sorts and compares as the key does, if there is room."""
    if not isinstance(x.item, RecordType) and x.item in INTEGERS:
        return x.view
    leaves = leaves_of(x.item)
    if equal_nan or not may_hold_nan(x.item):
        words = Keys(x.view, leaves, (False,) * len(leaves)).words()
        return words if len(words.form.fields) == 1 else None
    if len(leaves) > 1 or kind_of(leaves[0]) != "f":
        return None
    doubles = fused(cast, x.view, FLOAT64)
    return fused(_apart_if_nan, Keys(doubles, (FLOAT64,), (False,)).words(), POSITIONS)


def _apart_if_nan(word: Traced, position: Traced) -> object:
    return np.where(word >= _NAN, _NAN + cast(position, UINT64), word)


@cache
def _float_sums(code: Code) -> tuple[bool, ...] | None:
    """Which fields of an operator are float sums and no more. None if anything else rounds."""
    steps, count = code.steps, len(code.results)

    def is_sum(field: int, step: Step) -> bool:
        own = {Step("parameter", step.dtype, (), field + side) for side in (0, count)}
        is_float_add = step.operation == "add" and step.dtype in FLOATS
        return is_float_add and {steps[operand] for operand in step.operands} == own

    sums = tuple(is_sum(field, steps[result]) for field, result in enumerate(code.results))
    adds = {result for result, each in zip(code.results, sums, strict=True) if each}
    private = adds.union(*(steps[result].operands for result in adds))
    others = [step for number, step in enumerate(steps) if number not in private]
    used = {result for result, each in zip(code.results, sums, strict=True) if not each}
    rounds = any(step.dtype in FLOATS and step.operation not in _EXACT for step in others)
    return None if rounds or private & used.union(*(step.operands for step in others)) else sums


def _in_double(totals: Totals, sums: tuple[bool, ...]) -> Totals:
    fields = totals.values.form.fields
    wide = tuple(FLOAT64 if each else field for field, each in zip(fields, sums, strict=True))
    operator = lambdas.operator(_add_in_double, wide, totals.operator, fields, sums)
    identity = totals.identity and fused(_minus_zeros, totals.identity, sums)
    return Totals(fused(_as_fields, totals.values, wide), operator, identity)


def _as_fields(item: object, fields: Fields) -> tuple[object, ...]:
    return tuple(map(cast, flat(item), fields))


def _add_in_double(
    left: object, right: object, op: Callable[..., object], fields: Fields, sums: tuple[bool, ...]
) -> object:
    others = flat(op(_as_fields(left, fields), _as_fields(right, fields)))
    parts = zip(flat(left), flat(right), others, sums, strict=True)
    return tuple(a + b if is_sum else other for a, b, other, is_sum in parts)


def _minus_zeros(identity: object, sums: tuple[bool, ...]) -> object:
    """Adding 0.0 would lose the sign of -0.0."""
    pairs = zip(flat(identity), sums, strict=True)
    return tuple(FLOAT64.type(-0.0) if is_sum else other for other, is_sum in pairs)


def _with_first(totals: Totals, size: int) -> Totals:
    """One more field: the least position."""
    values = access.zipped(totals.values, narrowed(POSITIONS, size))
    dtype: DType = values.form.fields[-1]
    operator = lambdas.operator(_and_least, values.form.fields, totals.operator)
    greatest = access.constant(~dtype.type(0))
    return Totals(values, operator, totals.identity and access.zipped(totals.identity, greatest))


def _and_least(
    left: tuple[Traced, ...], right: tuple[Traced, ...], op: Callable[..., object]
) -> object:
    return op(left[:-1], right[:-1]), np.minimum(left[-1], right[-1])
