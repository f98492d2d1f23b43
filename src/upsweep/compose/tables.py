"""Groups of equal keys, found in a table where the back end has one, and so with no sort.

A table takes each key as one integer, its word, and combines a key's values one after another. That
is as good as a tree if the operator does not round, or is a float sum kept in twice its precision.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import kind_of
from upsweep.call.operand import Operand
from upsweep.call.positions import if_below
from upsweep.call.results import zeros
from upsweep.compose.choice import Choice
from upsweep.compose.compensated import compensated, corrected
from upsweep.compose.groups import may_hold_nan
from upsweep.compose.order import Keys, narrowed
from upsweep.expr import lambdas
from upsweep.expr.items import RecordType, leaves_of
from upsweep.expr.lambdas import flat, fused
from upsweep.expr.operators import add
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.buffer import HOST, Buffer
from upsweep.ir.code import Code, Function, Step
from upsweep.ir.dtypes import (
    BOOL,
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    UINT8,
    UINT64,
    DType,
    narrow_unsigned,
)
from upsweep.ir.forms import Dense, Fields

_EXACT = frozenset(
    {"parameter", "slot", "literal", "select", "bitcast", "load", "negative", "fabs"}
)
_MOST_GPU_FIELDS = 4  # of a total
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


@dataclass(slots=True)
class Table:
    """`total` groups of `x`, in order. `words` has each item's word."""

    call: Call
    x: Operand
    words: View
    columns: list[View]  # each group's word, and then the fields of its total
    capacity: int
    total: Buffer
    length: Length  # of `x`, or 0 if a GPU has declined
    known_total: int | None = None

    @property
    def distinct(self) -> View:
        return self.columns[0]

    def totals(self, fields: Fields) -> View:
        found = access.zipped(*self.columns[1 : 1 + len(fields)])
        return found if found.form.fields == fields else fused(_as_fields, found, fields)

    @property
    def values(self) -> View:
        """The first key of each group."""
        is_plain = self.words is self.x.view
        return self.distinct if is_plain else access.gathered(self.x.view, self.firsts)

    @property
    def counts(self) -> View:
        return self.totals((INT64,))

    @property
    def firsts(self) -> View:
        """A key has none only if it has changed."""
        return fused(if_below, self.columns[-1], self.x.size)

    def write(self, keys: View, totals: View, limit: int) -> None:
        source = access.zipped(self.values, self.totals(totals.form.fields))
        length = Length(min(limit, self.capacity), self.total)
        self.call.transform(source, access.zipped(keys, totals), length)

    def write_inverse(self, out: View) -> None:
        # Likewise, only a key that has changed is missing.
        writer = lambdas.writer(lambda group: np.maximum(group, 0), out, (INT64,))
        groups = Length(self.capacity, self.total)
        self.call.backend.lookup(self.distinct, groups, self.words, writer, self.length)


def in_table(
    call: Call, x: Operand, equal_nan: bool, totals: Totals, firsts: bool = False
) -> Table | None:
    """On the CPU, the groups of a 1-d sequence; None if a sort has to find them, or is faster."""
    if not (cpu := call.backend.cpu) or not x.size:
        return None
    # A sort rounds sums differently, so for those the method must not depend on who calls.
    may_decline = not any(_float_sums(totals.operator.code) or ())
    if call.device != HOST and may_decline:
        return None
    if not (prepared := _prepared(x, equal_nan, totals, firsts)):
        return None
    words, (values, operator, identity), doubles = prepared
    source, total = access.zipped(words, values), call.scratch(INT64)
    columns, length = _columns(call, source.form.fields, x.size), call.length(x)
    out = access.zipped(*columns)
    cpu.reduce_groups(source, operator, identity, out, total, may_decline, length)
    if may_decline and call.backend.read(total) < 0:
        return None
    columns[1:] = corrected(columns[1:], doubles)
    return Table(call, x, words, columns, x.size, total, length)


class Attempt(NamedTuple):
    """The groups, and the sequence to sort instead. See `Choice.between`."""

    table: Table | None
    to_sort: Operand | None
    least_range: int | None = None  # of the keys' words, if the call has waited to find them many


def in_table_if_few(
    call: Call, x: Operand, equal_nan: bool, totals: Totals, waits: bool, firsts: bool = False
) -> Attempt:
    """On a GPU, tries to find the groups in tables on chip."""
    gpu = call.backend.gpu
    if not gpu or x.size < gpu.limits.grouped_from:
        return Attempt(None, x)
    if not (prepared := _prepared(x, equal_nan, totals, firsts)):
        return Attempt(None, x)
    words, (values, operator, identity), doubles = prepared
    fields, capacity = values.form.fields, gpu.limits.few_keys
    if len(fields) + (not identity) > _MOST_GPU_FIELDS:
        return Attempt(None, x)
    columns = _columns(call, words.form.fields + fields, capacity)
    out = access.zipped(*columns[1:])
    if not identity:
        values = access.zipped(access.constant(np.True_), values)
        operator = lambdas.operator(_of_those_present, values.form.fields, operator)
        identity = access.zipped(*map(zeros, values.form.fields))
        out = access.zipped(access.discarded((BOOL,)), out)
    choice, length = Choice(call, x, waits), call.length(x)
    gpu.reduce_few_groups(words, values, operator, identity, columns[0], out, choice.writer, length)
    columns[1:] = corrected(columns[1:], doubles)
    table = Table(call, x, words, columns, capacity, choice.size, choice.length)
    chosen = choice.between(table)
    table.known_total = size = choice.known_size
    return Attempt(*chosen, -size if size is not None and size < 0 else None)


def _of_those_present(
    left: tuple[Traced, ...], right: tuple[Traced, ...], op: Callable[..., object]
) -> object:
    if left[0] & right[0]:
        return flat(left[0], op(left[1:], right[1:]))
    return left if left[0] else right


def _prepared(
    x: Operand, equal_nan: bool, totals: Totals, firsts: bool
) -> tuple[View, Totals, tuple[int, ...]] | None:
    """The words and totals as a table takes them, if it can; and which fields are compensated."""
    sums = _float_sums(totals.operator.code)
    if sums is None or not (words := _words(x, equal_nan)):
        return None
    fields = totals.values.form.fields
    doubles = tuple(i for i, is_sum in enumerate(sums) if is_sum and fields[i] == FLOAT64)
    if any(sums):
        totals = _in_double(totals, sums)
    if firsts or words is not x.view:
        totals = _with_first(totals, x.size)
    return words, Totals(*compensated(*totals, doubles)), doubles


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
