"""The types and single items that users give for an `Array`, which may be records."""

from typing import Any

import numpy as np

from upsweep.call.checks import SCALARS, as_dtype, checked_layout, parts_for, scalar_of
from upsweep.interop.lists import LISTS
from upsweep.ir.dtypes import DType


def item_dtype(dtype: Any) -> DType:
    if isinstance(dtype, list) or getattr(dtype, "names", None):
        record: DType = np.dtype(dtype)
        checked_layout(record, "dtype")
        return record
    return as_dtype(dtype)


def item_as(value: object, dtype: DType, name: str) -> object:
    if not dtype.names:
        return scalar_of(value, dtype, name)
    if isinstance(value, np.void):
        value = tuple(value[field] for field in value.dtype.names or ())
    parts = value if isinstance(value, tuple) else (value,) * len(dtype.names)
    parts_for(parts, checked_layout(dtype, name)[0], name)
    return np.array(tuple(item_as(x, dtype[i], name) for i, x in enumerate(parts)), dtype)[()]


def as_records(value: object, dtype: DType, name: str) -> object:
    """In a list of records, a tuple is one item."""
    if isinstance(value, (tuple, *SCALARS)):
        return np.asarray(item_as(value, dtype, name))
    if isinstance(value, LISTS):
        return np.array([as_records(entry, dtype, name) for entry in value], dtype)
    return value
