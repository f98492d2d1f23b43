"""The columns and tables of pandas, Arrow and Polars. NumPy would turn their nulls into NaN."""

from typing import Any

import numpy as np


def has_nulls(source: Any) -> bool:
    library = _library_of(source)
    if library == "pandas":
        # In a column of a NumPy type, NaN and NaT are values.
        return any(
            not isinstance(column.dtype, np.dtype) and column.isna().any()
            for column in _columns(source)
        )
    if library == "pyarrow":
        return _has_arrow_nulls(source)
    if library == "polars" and hasattr(source, "null_count"):
        if not hasattr(source, "shape"):
            raise TypeError("it is lazy, so `collect()` it first")
        return any(map(_has_polars_nulls, [source] if len(source.shape) == 1 else source))
    nulls = getattr(source, "null_count", 0)
    return bool(np.any(np.asarray(nulls() if callable(nulls) else nulls)))


def is_boxed_table(source: Any) -> bool:
    """Whether pandas would give objects for a table, though each column alone gives numbers."""
    is_table = _library_of(source) == "pandas" and source.ndim == 2
    return is_table and not all(isinstance(dtype, np.dtype) for dtype in source.dtypes)


def stacked(table: Any) -> np.ndarray[Any, Any]:
    return np.column_stack([np.asarray(column) for column in _columns(table)])


def _library_of(source: Any) -> str:
    """Of the base class, for a subclass from elsewhere."""
    names = [str(kind.__module__).partition(".")[0] for kind in type(source).__mro__]
    library = next((name for name in names if name in ("pandas", "polars", "pyarrow")), "")
    return "" if library == "pandas" and not hasattr(source, "ndim") else library


def _columns(source: Any) -> list[Any]:
    return [column for _, column in source.items()] if source.ndim == 2 else [source]


def _has_arrow_nulls(source: Any) -> bool:
    for parts in "columns", "chunks":
        if hasattr(source, parts):
            return any(map(_has_arrow_nulls, getattr(source, parts)))
    if getattr(source, "null_count", 0):
        return True
    # An encoded array does not count the nulls among its values.
    if hasattr(source, "dictionary"):
        return bool(source.dictionary.null_count and source.dictionary_decode().null_count)
    if hasattr(source, "run_ends"):
        used = source.values.slice(source.find_physical_offset(), source.find_physical_length())
        return _has_arrow_nulls(used)
    return False


def _has_polars_nulls(column: Any) -> bool:
    if column.null_count():
        return True
    if hasattr(column.dtype, "fields"):
        return any(map(_has_polars_nulls, column.struct.unnest()))
    is_array = hasattr(column.dtype, "size") and column.dtype.size and len(column)
    return bool(is_array) and _has_polars_nulls(column.explode())
