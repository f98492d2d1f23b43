"""Stable sorts."""

from typing import Any

import numpy as np

from upsweep.algorithms.call import Call
from upsweep.algorithms.checks import index_dtype
from upsweep.algorithms.comparison import ordering
from upsweep.algorithms.lanes import Lanes, along, checked_axis
from upsweep.algorithms.merge_sort import merge_sort
from upsweep.algorithms.order import Keys, keys_of
from upsweep.algorithms.plain import plain
from upsweep.algorithms.results import KeysValues, output, parts_of
from upsweep.algorithms.sequence import (
    Sequence,
    Shape,
    converted,
    rearranged,
    row_shape_of,
    rows_at,
)
from upsweep.arrays.dtypes import INT64
from upsweep.expr import access
from upsweep.expr.access import POSITIONS, View
from upsweep.expr.code import Function
from upsweep.expr.items import leaves_of


def sort(
    x: Any,
    *,
    key: Any = None,
    less: Any = None,
    descending: Any = False,
    axis: int = -1,
    out: Any = None,
    like: Any = None,
) -> Any:
    """The items in order along an axis. NaNs come last, or first when descending.

    >>> up.sort(np.array([3.0, np.nan, -1.0]))
    array([-1.,  3., nan])
    >>> up.sort(np.array([-3, 1, 2, -1]), key=abs)
    array([ 1, -1,  2, -3])
    >>> up.sort(np.array([21, 13, 11, 2]), less=lambda a, b: a % 10 < b % 10)
    array([21, 11,  2, 13])
    >>> up.sort((np.array([1, 0, 1]), np.array([5, 6, 7])), descending=(False, True))
    (array([0, 1, 1]), array([6, 7, 5]))
    """
    usual = key is None and less is None and type(descending) is bool
    if usual and (short := plain(x, axis, out, like)):
        writer, result = short.new(short.buffer.dtype, short.buffer.shape)
        short.backend.sort(short.view, None, descending, writer, None, short.length)
        return result
    call = Call("sort", x, out=out, like=like)
    items = call.read(x, "x")
    lanes = along(call, items, axis)
    keys = keys_of(call, items, "x", key, less)
    order = ordering(call, keys, less, descending)
    target, result = output(call, out, items.item, items.shape, items.live)
    if keys is items:
        _sort(lanes, keys, order, lanes.of(target), None, None)
    else:
        _sort(lanes, keys, order, None, lanes.of(items), lanes.of(target))
    return call.finish(result)


def argsort(
    x: Any,
    *,
    key: Any = None,
    less: Any = None,
    descending: Any = False,
    axis: int = -1,
    dtype: Any = np.int64,
    out: Any = None,
    like: Any = None,
) -> Any:
    """The indices that sort the items along an axis. Equal items keep their order.

    >>> up.argsort(np.array([5, 7, 5, 7, 6]), descending=True)
    array([1, 3, 4, 0, 2])
    """
    usual = key is None and less is None and type(descending) is bool and dtype is np.int64
    if usual and (short := plain(x, axis, out, like)):
        writer, result = short.new(INT64, short.buffer.shape)
        short.backend.sort(short.view, POSITIONS, descending, None, writer, short.length)
        return result
    call = Call("argsort", x, out=out, like=like)
    items = call.read(x, "x")
    lanes = along(call, items, axis)
    keys = keys_of(call, items, "x", key, less)
    order = ordering(call, keys, less, descending)
    index = index_dtype(dtype, lanes.capacity)
    target, result = output(call, out, index, items.shape, items.live)
    _sort(lanes, keys, order, None, converted(lanes.ranks, INT64, index), lanes.of(target))
    return call.finish(result)


def sort_by_key(
    keys: Any,
    values: Any,
    *,
    key: Any = None,
    less: Any = None,
    descending: Any = False,
    axis: int = -1,
    out: Any = None,
    like: Any = None,
) -> KeysValues:
    """Sort the keys and move the values with them.

    With 1-d keys, the values may be rows. With N-d keys, 1-d values serve every lane.

    >>> up.sort_by_key(np.array([30, 10, 20]), up.views.counting(3))
    KeysValues(keys=array([10, 20, 30]), values=array([1, 2, 0]))
    """
    call = Call("sort_by_key", keys, values, out=out, like=like)
    items, cargo = call.read(keys, "keys"), call.read(values, "values")
    if len(items.shape) > 1 and len(cargo.shape) == 1:
        cargo = _in_every_lane(cargo, items.shape, checked_axis(axis, len(items.shape)))
    row_shape = row_shape_of(cargo, "values", items, "keys")
    items.live = cargo.live = live = call.shortest(items, cargo)
    lanes = along(call, items, axis)
    by = keys_of(call, items, "keys", key, less)
    order = ordering(call, by, less, descending)
    out_keys, out_values = parts_of(out, KeysValues._fields)
    key_target, key_result = output(call, out_keys, items.item, items.shape, live, name="out[0]")
    target, result = output(call, out_values, cargo.item, cargo.shape, live, name="out[1]")

    if row_shape:
        permutation = call.temporary(INT64, items.shape).view
        moved, destination = POSITIONS, permutation
    else:
        moved, destination = lanes.of(cargo), lanes.of(target)
    if by is items:
        _sort(lanes, by, order, lanes.of(key_target), moved, destination)
    else:
        destination = access.zipped(lanes.of(key_target), destination)
        _sort(lanes, by, order, None, access.zipped(lanes.of(items), moved), destination)
    if row_shape:
        call.transform(rows_at(cargo, permutation, row_shape), target.view, call.length(cargo))
    return call.finish(KeysValues(key_result, result))


def _in_every_lane(values: Sequence, shape: Shape, axis: int) -> Sequence:
    if values.shape != (shape[axis],) or values.live:
        return values
    return rearranged(values, shape, [(0, int(i == axis)) for i in range(len(shape))])


def _sort(
    lanes: Lanes,
    keys: Sequence,
    descending: tuple[bool, ...] | Function,
    out_keys: View | None,
    values: View | None,
    out_values: View | None,
) -> None:
    call, length, view = lanes.call, lanes.length, lanes.of(keys)
    if not length.capacity:
        return
    if isinstance(descending, Function):
        merge_sort(lanes, view, descending, out_keys, values, out_values)
        return
    leaves = leaves_of(keys.item)
    if lanes.single and len(leaves) == 1 and leaves[0].kind not in "mM":
        call.backend.sort(view, values, descending[0], out_keys, out_values, length)
        return

    # Any other order is a stable sort by each word, least significant first. The lane leads.
    by = Keys(view, leaves, descending)
    first, *others = (by if lanes.single else by.after(lanes.numbers, lanes.count)).each_word()
    moved = access.zipped(*filter(None, (out_keys and view, values)))
    destination = access.zipped(*filter(None, (out_keys, out_values)))
    so_far = None
    for word in reversed(others):
        permutation = call.temporary(INT64, (length.capacity,)).view
        word = access.gathered(word, so_far) if so_far else word
        call.backend.sort(word, so_far or POSITIONS, False, None, permutation, length)
        so_far = permutation
    if so_far:
        first, moved = access.gathered(first, so_far), access.gathered(moved, so_far)
    call.backend.sort(first, moved, False, None, destination, length)
