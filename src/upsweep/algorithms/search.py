"""Searches in sorted sequences."""

from __future__ import annotations

import datetime
import operator
from collections.abc import Set
from functools import reduce
from typing import Literal

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import SCALARS, as_flag, can_hold, index_dtype, scalar_of
from upsweep.call.indexing import broadcast
from upsweep.call.operand import Operand, converting
from upsweep.call.positions import quotient
from upsweep.call.results import output, zeros
from upsweep.compose.comparison import comparable, comparison, promoted, promoted_for_functions
from upsweep.compose.conditions import equality
from upsweep.compose.indices import fetching
from upsweep.compose.order import Keys, directions, keys_of, precedes
from upsweep.compose.tables import repays_table
from upsweep.expr import lambdas
from upsweep.expr.items import ItemType, RecordType, fields_of, leaves_of
from upsweep.expr.lambdas import flat, fused
from upsweep.expr.values import Traced
from upsweep.ir.access import POSITIONS, View, everywhere
from upsweep.ir.code import Function
from upsweep.ir.dtypes import BOOL, INT64
from upsweep.ir.forms import Fields, Form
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
    length, extent = call.length(items), call.length(members)
    if not length.capacity or not extent.capacity:
        call.transform(zeros(BOOL), target.view, length)
        return call.finish(result)

    wanted, words = _words(items), _words(members)
    fields: Fields = words.form.fields
    equal = None if equal_nan else equality(items.item, items.item)
    can_match = fused(lambda x, equal: equal(x, x), items.view, equal) if equal else True
    if (cpu := call.backend.cpu) and len(fields) == 1 and repays_table(members.size, items.size):
        writer = lambdas.writer(lambda at, ok: (at >= 0) & ok, target.view, (INT64,), can_match)
        cpu.lookup(words, extent, wanted, writer, length)
        return call.finish(result)

    before = lambdas.operator(precedes, fields)
    table = call.temporary(RecordType(fields, None), (members.size,)).view
    if len(fields) == 1:
        call.backend.sort(words, None, False, table, None, extent)
    else:
        call.backend.merge_sort(words, before, table, extent)

    found = lambdas.writer(_is_found, target.view, (*fields, BOOL), wanted, can_match)
    count = everywhere(extent.live) if extent.live else members.size
    writer = lambdas.writer(_candidate, fetching(table, found), (INT64,), count)
    call.backend.search(table, extent, wanted, None, before, writer, length)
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


def _words(x: Operand) -> View:
    """Words that are equal exactly when the items are. A complex number is a pair of floats."""
    leaves = tuple(
        scalar
        for leaf in leaves_of(x.item)
        for scalar in (fields_of(leaf) if leaf.kind == "c" else (leaf,))
    )
    return Keys(x.view, leaves, (False,) * len(leaves)).words()


def _candidate(place: Traced, count: Traced) -> object:
    """A place that can be read, and whether it is the one that the search found."""
    return np.where(place < count, place, 0), place < count


def _is_found(candidate: tuple[Traced, ...], wanted: object, can_match: Traced) -> object:
    *there, exists = candidate
    return reduce(operator.and_, map(operator.eq, there, flat(wanted)), exists & can_match)
