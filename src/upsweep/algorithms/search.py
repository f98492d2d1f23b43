"""Searches: for a place in a sorted sequence, or for an equal item in any."""

from __future__ import annotations

import datetime
from collections.abc import Set
from typing import Literal

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import SCALARS, as_flag, can_hold, index_dtype, scalar_of
from upsweep.call.indexing import broadcast
from upsweep.call.operand import Operand, converting, one_dimensional
from upsweep.call.positions import quotient
from upsweep.call.results import output, zeros
from upsweep.compose.comparison import comparable, comparison, promoted, promoted_for_functions
from upsweep.compose.matching import match
from upsweep.compose.order import Keys, directions, keys_of, precedes
from upsweep.expr import lambdas
from upsweep.expr.items import ItemType, RecordType, leaves_of
from upsweep.expr.lambdas import fused
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.code import Function
from upsweep.ir.dtypes import BOOL, INT64
from upsweep.ir.forms import Form
from upsweep.memory.streams import StreamLike
from upsweep.symbolic.primitives import pure
from upsweep.typing import ArrayT, Comparison, Descending, DTypeLike, Key, Out, SequenceLike


def searchsorted(
    haystack: ArrayT,
    needles: SequenceLike,
    *,
    side: Literal["left", "right"] = "left",
    key: Key | None = None,
    less: Comparison | None = None,
    descending: Descending = False,
    dtype: DTypeLike = np.int64,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """Where each needle would go in a sorted haystack: before equal items, or "right" of them.

    `key` applies to the needles too. An N-d haystack is searched row by row, along its last axis.

    >>> up.searchsorted(np.array([10, 20, 20, 30]), np.array([20, 5, 99]))
    array([1, 0, 4])
    >>> up.searchsorted(np.array([[1, 3, 5], [2, 4, 6]]), np.array([3, 6]), side="right")
    array([[2, 3],
           [1, 3]])
    """
    if not isinstance(side, str) or side not in ("left", "right"):
        raise ValueError(f'`side` must be "left" or "right", not {side!r}')
    call = Call("searchsorted", haystack, needles, out=out, like=like, stream=stream)
    items = call.read(haystack, "haystack")
    if not items.shape:
        raise ValueError("`haystack` is 0-d, so it cannot be searched")
    sought = _read_like(call, needles, "needles", items.item)
    sought, ranges = _row_by_row(call, items, sought)
    names = "haystack", "needles"
    if key is not None or less is not None:
        items, sought = promoted_for_functions(call, items, sought)
    keys = keys_of(call, items, "haystack", key, less)
    sought_keys = keys_of(call, sought, "needles", key, less)
    if less is None:
        reverse = directions(descending, keys)
        keys, sought_keys, origins = comparable(keys, sought_keys, names)
        order = leaves_of(keys.item), tuple(reverse[i] for i in origins)
        table, wanted = Keys(keys.view, *order).words(), Keys(sought_keys.view, *order).words()
        before = lambdas.operator(precedes, table.form.fields)
    else:
        keys, sought_keys = promoted(call, keys, sought_keys, names)
        table, wanted = keys.view, sought_keys.view
        before = comparison(call, keys, less, descending)
    before = _goes_after(before, table.form, side)

    index = index_dtype(dtype, items.shape[-1] + 1)
    target, result = output(call, out, index, sought.shape, sought.live)
    length = call.length(sought)
    if not items.size:
        call.transform(zeros(index), target.view, length)
    elif length.capacity:
        writer = converting(target.view, INT64, index)
        call.backend.search(table, call.length(items), wanted, ranges, before, writer, length)
    return call.finish(result)


def isin(
    x: ArrayT,
    others: SequenceLike,
    *,
    equal_nan: bool = False,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """Whether each item is among `others`, which may be in any order and of any shape, or a set.

    >>> up.isin(np.array([[1, 2], [3, 4]]), np.array([4, 9, 1]))
    array([[ True, False],
           [False,  True]])
    """
    if isinstance(others, Set):
        others = _as_lists(others)
    call = Call("isin", x, others, out=out, like=like, stream=stream)
    equal_nan = as_flag(equal_nan, "equal_nan")
    items = call.read(x, "x")
    members = _read_like(call, others, "others", items.item)
    items, members, _ = comparable(items, members, ("x", "others"))
    items.live = call.downstream(items.live, members)
    target, result = output(call, out, BOOL, items.shape, items.live)
    match(call, members, items, equal_nan, target.view, gives_flags=True)
    return call.finish(result)


def index_of(
    haystack: ArrayT,
    needles: SequenceLike,
    *,
    equal_nan: bool = False,
    dtype: DTypeLike = np.int64,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """Where each needle first occurs in a 1-d haystack, which may be in any order; else -1.

    >>> up.index_of(np.array([40, 10, 30, 10]), np.array([10, 99, 40]))
    array([ 1, -1,  0])
    """
    call = Call("index_of", haystack, needles, out=out, like=like, stream=stream)
    equal_nan = as_flag(equal_nan, "equal_nan")
    members = one_dimensional(call.read(haystack, "haystack"), "haystack")
    items = _read_like(call, needles, "needles", members.item)
    members, items, _ = comparable(members, items, ("haystack", "needles"))
    items.live = call.downstream(items.live, members)
    index = index_dtype(dtype, members.size)
    if index.kind == "u":
        raise TypeError(f"`dtype` must be signed, to hold the -1 of a missing needle, not {index}")
    target, result = output(call, out, index, items.shape, items.live)
    writer = converting(target.view, INT64, index)
    match(call, members, items, equal_nan, writer, gives_flags=False)
    return call.finish(result)


def _goes_after(less: Function, keys: Form, side: str) -> Function:
    """Whether a needle goes after an item."""
    if side == "left":
        return less
    return lambdas.operator(lambda item, needle, less: ~less(needle, item), keys.fields, less)


def _read_like(call: Call, value: object, name: str, item: ItemType) -> Operand:
    """A Python int or a time takes the items' type if it fits. A tuple of scalars is one record."""
    if isinstance(value, tuple) and value and isinstance(item, RecordType):
        if len(value) == len(item.parts):
            value = tuple(map(_fitted, value, item.parts))
        return call.read_together(value, [f"{name}[{i}]" for i in range(len(value))])
    return call.read(_fitted(value, item), name)


def _fitted(value: object, item: ItemType) -> object:
    if isinstance(item, RecordType) or not isinstance(value, SCALARS):
        return value
    is_time = isinstance(value, (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64))
    is_weak = is_time if item.kind in "mM" else value.__class__ is int and item != BOOL
    return pure(scalar_of, value, item, "") if is_weak and pure(can_hold, item, value) else value


def _as_lists(members: Set[object]) -> SequenceLike:
    """A set of tuples becomes a record of lists."""
    records = [member for member in members if isinstance(member, tuple)]
    if records and len(records) == len(members):
        return tuple(map(list, zip(*records, strict=True)))
    return list(members)


def _row_by_row(call: Call, haystack: Operand, needles: Operand) -> tuple[Operand, View | None]:
    """The needles of all rows, and the part of the haystack that each is sought in."""
    *rows, width = haystack.shape
    if not rows:
        needles.live = call.downstream(needles.live, haystack)
        return needles, None
    needles = broadcast(needles, (*rows, *needles.shape[-1:]), "needles")
    needles.live = call.shortest(needles, haystack)
    each = needles.shape[-1] if len(needles.shape) > len(rows) else 1
    return needles, fused(lambda i, each, n: (quotient(i, each) * n, n), POSITIONS, each, width)
