"""Searches in sorted sequences."""

import datetime
from collections.abc import Set
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import SCALARS, as_flag, index_dtype, scalar_of
from upsweep.call.operand import (
    Operand,
    broadcast,
    converting,
    everywhere,
    if_below,
    quotient,
)
from upsweep.call.plain import plain
from upsweep.call.results import output, zeros
from upsweep.compose.comparison import comparable, comparison, for_functions, joined
from upsweep.compose.conditions import equality
from upsweep.compose.order import Keys, directions, keys_of, narrow_unsigned, precedes
from upsweep.expr import lambdas
from upsweep.expr.items import ItemType, RecordType, fields_of, leaves_of
from upsweep.expr.lambdas import flat, fused
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.code import Function
from upsweep.ir.dtypes import BOOL, INT64
from upsweep.ir.forms import Form
from upsweep.memory.streams import StreamLike


def searchsorted(
    haystack: Any,
    needles: Any,
    *,
    side: str = "left",
    key: Any = None,
    less: Any = None,
    descending: Any = False,
    dtype: Any = np.int64,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Any:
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
    usual = key is None and less is None and descending is False and dtype is np.int64
    if usual and (found := _plain_search(haystack, needles, side, out, like, stream)) is not None:
        return found
    call = Call("searchsorted", haystack, needles, out=out, like=like, stream=stream)
    items = call.read(haystack, "haystack")
    if not items.shape:
        raise ValueError("`haystack` is 0-d, so it cannot be searched")
    sought = _read_like(call, needles, "needles", items.item)
    sought, ranges = _row_by_row(call, items, sought)
    names = "haystack", "needles"
    if key is not None or less is not None:
        items, sought = for_functions(call, items, sought)
    keys = keys_of(call, items, "haystack", key, less)
    sought_keys = keys_of(call, sought, "needles", key, less)
    if less is None:
        falling = directions(descending, keys)
        keys, sought_keys, origins = comparable(keys, sought_keys, names)
        order = leaves_of(keys.item), tuple(falling[i] for i in origins)
        hay, wanted = Keys(keys.view, *order).words(), Keys(sought_keys.view, *order).words()
        before = lambdas.operator(precedes, hay.form.fields)
    else:
        keys, sought_keys = joined(call, keys, sought_keys, names)
        hay, wanted = keys.view, sought_keys.view
        before = comparison(call, keys, less, descending)
    before = _sided(before, hay.form, side)

    index = index_dtype(dtype, items.shape[-1] + 1)
    target, result = output(call, out, index, sought.shape, sought.live)
    length = call.length(sought)
    if not items.size:
        call.transform(zeros(index), target.view, length)
    elif length.capacity:
        writer = converting(target.view, INT64, index)
        call.backend.search(hay, call.length(items), wanted, ranges, before, writer, length)
    return call.finish(result)


def isin(
    x: Any,
    others: Any,
    *,
    equal_nan: bool = False,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Any:
    """Whether each item is among `others`, which may be in any order and of any shape, or a set.

    >>> up.isin(np.array([[1, 2], [3, 4]]), np.array([4, 9, 1]))
    array([[ True, False],
           [False,  True]])
    """
    if isinstance(others, Set):
        others = _listed(others)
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
    fields = words.form.fields
    before = lambdas.operator(precedes, fields)
    hay = call.temporary(RecordType(fields, None), (members.size,)).view
    if len(fields) == 1:
        call.backend.sort(words, None, False, hay, None, extent)
    else:
        call.backend.merge_sort(words, before, hay, extent)
    places = call.temporary(narrow_unsigned(members.size), (items.size,)).view
    writer = converting(places, INT64, places.form.fields[0])
    call.backend.search(hay, extent, wanted, None, before, writer, length)

    count = everywhere(extent.live) if extent.live else members.size
    within = fused(if_below, places, count)
    found = fused(_is_found, within, access.gathered(hay, within), wanted)
    if not equal_nan:
        found = fused(_unless_nan, found, items.view, equality(items.item, items.item))
    call.transform(found, target.view, length)
    return call.finish(result)


def _plain_search(haystack: Any, needles: Any, side: str, out: Any, like: Any, stream: Any) -> Any:
    """None unless both are plain arrays of one library, device and type."""
    items = type(haystack) is type(needles) and plain(haystack, -1, out, like, stream, "haystack")
    sought = items and plain(needles, -1, out, like, stream, "needles")
    if not items or not sought:
        return None
    if (items.buffer.dtype, items.buffer.device) != (sought.buffer.dtype, sought.buffer.device):
        return None
    forms, before = _plain_order(items.view.form, sought.view.form, side)
    hay, wanted = View(forms[0], items.view.slots), View(forms[1], sought.view.slots)
    writer, result = items.new(INT64, sought.buffer.shape)
    items.backend.search(hay, items.length, wanted, None, before, writer, sought.length)
    return result


@cache
def _plain_order(haystack: Form, needles: Form, side: str) -> tuple[list[Form], Function]:
    forms = [Keys(View(form), form.fields, (False,)).words().form for form in (haystack, needles)]
    return forms, _sided(lambdas.operator(precedes, forms[0].fields), forms[0], side)


def _sided(less: Function, keys: Form, side: str) -> Function:
    """Whether a needle goes after an item."""
    return less if side == "left" else lambdas.operator(_not_after, keys.fields, less)


def _read_like(call: Call, value: Any, name: str, item: ItemType) -> Operand:
    """A Python int or a time takes the items' type if it fits, and a tuple of scalars is one record."""
    if isinstance(value, tuple) and value and isinstance(item, RecordType):
        if len(value) == len(item.parts):
            value = tuple(map(_fitted, value, item.parts))
        return call.read_together(value, [f"{name}[{i}]" for i in range(len(value))])
    return call.read(_fitted(value, item), name)


def _fitted(value: Any, item: ItemType) -> Any:
    if isinstance(item, RecordType) or not isinstance(value, SCALARS):
        return value
    is_time = isinstance(value, (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64))
    if is_time if item.kind in "mM" else type(value) is int and item != BOOL:
        with suppress(TypeError, ValueError):
            return scalar_of(value, item, "")
    return value


def _listed(members: Set[Any]) -> Any:
    """A set of tuples becomes a record of lists."""
    if members and all(isinstance(member, tuple) for member in members):
        return tuple(map(list, zip(*members, strict=True)))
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
    return needles, fused(_row, POSITIONS, each, width)


def _words(x: Operand) -> View:
    """Words that are the same just for equal items. A complex number is a pair of floats."""
    leaves = tuple(
        scalar
        for leaf in leaves_of(x.item)
        for scalar in (fields_of(leaf) if leaf.kind == "c" else (leaf,))
    )
    return Keys(x.view, leaves, (False,) * len(leaves)).words()


def _row(position: Any, each: Any, width: Any) -> Any:
    return quotient(position, each) * width, width


def _not_after(item: Any, needle: Any, less: Any) -> Any:
    return ~less(needle, item)


def _is_found(place: Any, there: Any, wanted: Any) -> Any:
    found = place >= 0
    for ours, theirs in zip(flat(there), flat(wanted), strict=True):
        found = found & (ours == theirs)
    return found


def _unless_nan(found: Any, item: Any, same: Any) -> Any:
    return found & same(item, item)
