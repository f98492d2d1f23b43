"""The columns and tables of pandas, Arrow and Polars.

NumPy alone would turn their nulls into NaN, and round integers that lie beside nulls or floats.
"""

from importlib import import_module
from typing import Any

import numpy as np

from upsweep.interop.exact import in_one_type

# A part of a type's name, and what to do with a column of it.
_REMEDIES = {
    "decimal": "cast it to floats, or scale it to integers",
    "datetime64[": "its times have a zone, so pass `.dt.tz_convert(None)`, which gives UTC",
    "period": "pass `.dt.to_timestamp()`",
    "date": 'pass `.astype("datetime64[s]")`',
    "categor": "pass its codes: `.cat.codes` in pandas, `.to_physical()` in Polars",
    "enum": "pass its codes, `.to_physical()`",
    "dictionary": "pass its codes, `.indices`",
    "list": "pass its flat items, with `offsets=`",
    "str": "number the strings first, as `pandas.factorize` does, and pass the codes",
}


class NullsError(ValueError):
    """Some item is missing."""


class ColumnTypeError(TypeError):
    """No array stands for a column. The message follows "has dtype"."""


def is_frame(source: object) -> bool:
    return bool(_library_of(source)) or (
        hasattr(source, "__arrow_c_array__") and not hasattr(source, "__array__")
    )


def from_frame(source: object) -> np.ndarray:
    """A column or a table, in place if it can be."""
    library = _library_of(source)
    if library == "pandas":
        return _from_pandas(source)
    if library == "polars":
        return _from_polars(source)
    return _from_arrow(source if library else import_module("pyarrow").array(source))


def refuse_nulls(source: object) -> None:
    """For a column of some other library, which may count them as Arrow does."""
    nulls = getattr(source, "null_count", 0)
    if np.any(np.asarray(nulls() if callable(nulls) else nulls)):
        raise NullsError


def _library_of(source: object) -> str:
    """Of the base class, for a subclass from elsewhere."""
    names = [str(kind.__module__).partition(".")[0] for kind in type(source).__mro__]
    library = next((name for name in names if name in ("pandas", "polars", "pyarrow")), "")
    trait = {"pandas": "ndim", "polars": "null_count", "pyarrow": "__array__"}.get(library)
    return library if trait and hasattr(source, trait) else ""


def _from_pandas(source: Any) -> np.ndarray:
    if source.ndim == 2:
        if len(dtypes := set(source.dtypes)) == 1 and isinstance(dtypes.pop(), np.dtype):
            return _numeric(source, source.dtypes.iloc[0])
        return _table([_from_pandas(column) for _, column in source.items()], source.shape)
    dtype = source.dtype
    if isinstance(dtype, np.dtype):  # in which NaN and NaT are values
        return _numeric(source, dtype)
    column = getattr(source, "array", source)
    if hasattr(dtype, "pyarrow_dtype"):
        return _from_arrow(column.__arrow_array__())
    if column.isna().any():
        raise NullsError
    if not hasattr(dtype, "categories"):
        return _numeric(column, dtype)
    values = _numeric(column, f"category of {dtype.categories.dtype}")
    if dtype.ordered:
        _check_order(np.asarray(dtype.categories), dtype, ".cat.codes")
    return values


def _from_arrow(source: Any) -> np.ndarray:
    if hasattr(source, "columns"):
        return _table(list(map(_from_arrow, source.columns)), source.shape)
    if hasattr(source, "chunks"):
        if source.num_chunks == 1:
            return _from_arrow(source.chunk(0))
        if hasattr(source.type, "run_end_type") and source.num_chunks:
            return np.concatenate(list(map(_from_arrow, source.chunks)))
        return _from_arrow(source.combine_chunks())
    if source.null_count:
        raise NullsError
    # An encoded array does not count the nulls among its values.
    if hasattr(source, "dictionary"):
        if (decoded := source.dictionary_decode()).null_count:
            raise NullsError
        values = _numeric(decoded, source.type)
        if source.type.ordered:
            _check_order(np.asarray(source.dictionary.drop_null()), source.type, ".indices")
        return values
    if hasattr(source, "run_ends"):
        return _from_arrow(import_module("pyarrow.compute").run_end_decode(source))
    if hasattr(source, "field"):
        names = [field.name for field in source.type]
        return _records(names, list(map(_from_arrow, source.flatten())))
    return _numeric(source, source.type)


def _from_polars(source: Any) -> np.ndarray:
    if not hasattr(source, "shape"):
        raise TypeError("it is lazy, so `collect()` it first")
    if len(source.shape) == 2:
        return _table(list(map(_from_polars, source)), source.shape)
    if source.null_count():
        raise NullsError
    dtype = source.dtype
    if hasattr(dtype, "fields"):
        return _records(source.struct.fields, list(map(_from_polars, source.struct.unnest())))
    if hasattr(dtype, "size") and dtype.size and len(source):
        items = _from_polars(source.explode())
        return items.reshape(len(source), dtype.size, *items.shape[1:])
    return _numeric(source, dtype)


def _numeric(column: object, dtype: object) -> np.ndarray:
    values = np.asarray(column)
    if values.dtype.kind not in "OSUT":
        return values
    if str(dtype) == "object" and values.size:
        dtype = f"object ({type(values.flat[0]).__name__})"
    remedies = (remedy for word, remedy in _REMEDIES.items() if word in str(dtype).lower())
    raise ColumnTypeError(f"{dtype}: {next(remedies, 'convert it to numbers, bools or times')}")


def _check_order(categories: np.ndarray, dtype: object, codes: str) -> None:
    if not (categories[:-1] <= categories[1:]).all():
        raise ColumnTypeError(
            f"{dtype}, whose order is not that of its values: pass `{codes}` to keep its order, "
            "or `np.asarray` of it for the values"
        )


def _table(columns: list[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    return np.column_stack(in_one_type(columns)) if columns else np.empty(shape)


def _records(names: list[str], fields: list[np.ndarray]) -> np.ndarray:
    dtype = [(name, x.dtype, x.shape[1:]) for name, x in zip(names, fields, strict=True)]
    records = np.empty(len(fields[0]), dtype)
    for name, field in zip(records.dtype.names or (), fields, strict=True):
        records[name] = field
    return records
