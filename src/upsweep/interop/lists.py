"""Lists as arrays. NumPy alone would round their integers, wrap their dates and drop masks."""

import datetime
from collections import UserList, deque
from collections.abc import Callable, Collection
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from upsweep.interop.exact import InexactError, in_one_type, is_pandas_nat, scalar_as, typed_scalar
from upsweep.ir.dtypes import FLOAT64, INT64, UINT64, DType

LISTS = (list, tuple, range, deque, UserList)

_Extent = TypeVar("_Extent", int, tuple[int, ...])
_INTEGERS = (int, np.integer, np.bool_)
_NUMBERS = (*_INTEGERS, float, complex, np.inexact)


class Untyped(np.ndarray):
    """An empty list: floats, as in NumPy, unless it meets items of another type."""


def from_list(items: Collection[Any], read: Callable[[object], np.ndarray]) -> np.ndarray:
    """`read` makes an array of an entry that is neither a list nor a scalar."""
    shape, kinds = [len(items)], set(map(type, items))
    while kinds and all(issubclass(kind, LISTS) for kind in kinds):
        shape.append(_one_of(set(map(len, items))))
        items = list(chain.from_iterable(items))
        kinds = set(map(type, items))
    if not kinds:
        return np.empty(shape).view(Untyped)
    if np.timedelta64 not in kinds and all(issubclass(kind, _NUMBERS) for kind in kinds):
        return _numbers(items, kinds).reshape(shape)
    values = _entries(items, read)
    return values.reshape(*shape, *values.shape[1:])


def _numbers(items: Collection[Any], kinds: set[type]) -> np.ndarray:
    values = np.array(items)
    integers = {kind for kind in kinds if issubclass(kind, _INTEGERS)}
    if not integers or values.dtype.kind in "biu":
        return values
    if integers == kinds:
        whole = list(map(int, items))
        dtype = INT64 if min(whole) < 0 else UINT64
        for end in min(whole), max(whole):
            scalar_as(end, dtype)
        return np.array(whole, dtype)
    dtype = FLOAT64 if values.dtype.hasobject else values.dtype
    for number in (int(item) for item in items if type(item) in integers):
        if abs(number) > 2**53:
            scalar_as(number, dtype)
    return values.astype(dtype, copy=False)


def _entries(items: Collection[object], read: Callable[[object], np.ndarray]) -> np.ndarray:
    """Converts all the entries of each type at once."""
    entries = [_entry(item, read) for item in items]
    shape = _one_of({entry.shape for entry in entries})
    places: dict[DType, list[int]] = {}
    for place, (item, entry) in enumerate(zip(items, entries, strict=True)):
        if not is_pandas_nat(item):
            places.setdefault(entry.dtype, []).append(place)
    if not places or any(dtype.kind in "OSU" for dtype in places):
        return np.array(entries)
    parts = in_one_type([np.array([entries[i] for i in some]) for some in places.values()])
    values = np.empty((len(entries), *shape), parts[0].dtype)
    if sum(map(len, parts)) < len(entries):
        if values.dtype.kind not in "mM":
            raise InexactError("NaT", values.dtype)
        values[...] = "NaT"
    for some, part in zip(places.values(), parts, strict=True):
        values[some] = part
    return values


def _entry(item: object, read: Callable[[object], np.ndarray]) -> Any:
    if isinstance(item, (*_NUMBERS, np.generic, datetime.date, datetime.timedelta)):
        return typed_scalar(item)
    return np.asarray(item) if isinstance(item, str | bytes) else read(item)


def _one_of(extents: set[_Extent]) -> _Extent:
    if len(extents) > 1:
        raise ValueError(f"its entries differ in shape: {sorted(extents)[:2]}")
    return extents.pop()
