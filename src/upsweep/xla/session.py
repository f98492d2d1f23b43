"""What the two ways of running a call on JAX arrays share."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax

from upsweep.arrays.buffer import Buffer
from upsweep.arrays.dtypes import INT64, DType

current: ContextVar[Session | None] = ContextVar("session", default=None)


class Session:
    """Gives one call its arguments and results."""

    def describe(self, array: Any, name: str) -> Buffer:
        raise NotImplementedError

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Buffer:
        raise NotImplementedError

    def call(self, function: Callable[..., Any], given: Any, options: dict[str, Any]) -> Any:
        token = current.set(self)
        try:
            return function(*given, **options)
        finally:
            current.reset(token)


def narrowed(dtype: DType) -> DType:
    """The type in which JAX holds such items: 32 bits wide, unless `jax_enable_x64` is set."""
    if dtype.kind in "mM":
        raise TypeError(f"the result has dtype {dtype}, which JAX lacks")
    held: DType = jax.dtypes.canonicalize_dtype(dtype)
    return held


def check_countable(size: int, name: str) -> None:
    """Indices and counts would wrap when they are narrowed."""
    if size >= 2**31 and narrowed(INT64) != INT64:
        raise ValueError(
            f"`{name}` has {size} items, too many for JAX's 32-bit integers: set `jax_enable_x64`"
        )
