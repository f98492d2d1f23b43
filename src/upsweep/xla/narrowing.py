"""Without `jax_enable_x64`, JAX holds no 64-bit type. A result is narrowed only if it fits."""

from dataclasses import replace
from functools import cache, partial
from inspect import signature
from math import prod

import jax
import numpy as np

from upsweep.call.bounded import Bounded
from upsweep.expr.items import fields_of
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import add, builtin, multiply
from upsweep.expr.templates import check
from upsweep.expr.values import Traced
from upsweep.ir import errors
from upsweep.ir.access import Length, View, stored
from upsweep.ir.buffer import Buffer
from upsweep.ir.dtypes import INT64, DType

_REMEDY = "set `jax_enable_x64`, or convert the inputs to 32 bits yourself"
_WRAPS = "set `jax_enable_x64`, or pass a 32-bit `dtype=` for a total that may wrap round"
_DISTINCT = ("set_", "unique_")  # functions whose results rounding could make equal

_signature = cache(signature)


def narrowed(dtype: DType) -> DType:
    """The type in which JAX holds such items."""
    if dtype.kind in "mM":
        raise TypeError(f"the result has dtype {dtype}, which JAX lacks")
    held: DType = jax.dtypes.canonicalize_dtype(dtype)
    return held


def check_countable(size: int, name: str) -> None:
    if size >= 2**31 and narrowed(INT64) != INT64:
        raise ValueError(
            f"`{name}` has {size} items, too many for JAX's 32-bit integers: set `jax_enable_x64`"
        )


def default_dtype(call: partial[object]) -> type | None:
    """A `dtype=` for a call that names none, where JAX's types call for another default."""
    parameters = _signature(call.func).parameters
    dtype = parameters.get("dtype")
    if dtype is None or call.keywords.get("dtype") is not None or narrowed(INT64) == INT64:
        return None
    if dtype.default is np.int64:
        return np.int32  # saves a pass that narrows the indices
    named = _signature(call.func).bind(*call.args, **call.keywords).arguments
    items, init = named.get("values", named.get("x")), named.get("init")
    items = items.data if isinstance(items, Bounded) else items
    is_unsigned = init is None or (type(init) is int and init >= 0)
    if is_unsigned and getattr(items, "dtype", None) == np.uint32 and "op" in parameters:
        # Our totals of integers are signed, and int32 lacks half of these very items.
        return np.uint64 if builtin(named.get("op", add)) in (add, multiply) else None
    return None


def narrowing(name: str, wide: Buffer, narrow: Buffer, record: int) -> tuple[View, View, Length]:
    """The arguments of a `transform` from one contiguous array to the other, for a function."""
    source, target = _scalars(wide), _scalars(narrow)
    kind, is_exact = target.dtype.kind, name.startswith(_DISTINCT)
    item = {"i": "{value}", "u": "{unsigned}", "f": "a float64"}[kind]
    remedy = _WRAPS if kind != "f" and ("scan" in name or "reduce" in name) else _REMEDY
    message = f"the result holds {item}, which JAX's {target.dtype} cannot: {remedy}"
    what = errors.fault(name, OverflowError, message)
    convert = _rounded if kind == "f" and not is_exact else _exact
    reader = fused(convert, stored(source), target.dtype, record, what)
    return reader, stored(target), Length(source.shape[0])


def _scalars(array: Buffer) -> Buffer:
    fields = fields_of(array.dtype)
    shape, strides = (prod(array.shape) * len(fields),), (fields[0].itemsize,)
    return replace(array, shape=shape, strides=strides, dtype=fields[0])


def _exact(wide: Traced, dtype: DType, record: Traced, what: Traced) -> Traced:
    narrow = wide.astype(dtype)
    check((narrow == wide) | (wide != wide), record, what, wide.astype(INT64), 0)
    return narrow


def _rounded(wide: Traced, dtype: DType, record: Traced, what: Traced) -> Traced:
    narrow = wide.astype(dtype)
    check(np.isinf(narrow) == np.isinf(wide), record, what, 0, 0)
    return narrow
