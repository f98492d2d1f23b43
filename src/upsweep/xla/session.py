"""What the two ways of running a call on JAX arrays share."""

from collections.abc import Callable
from contextvars import ContextVar

import jax

from upsweep.ir.buffer import Buffer
from upsweep.ir.dtypes import DType


class Session:
    """Gives one call its arguments and results."""

    def describe(self, array: jax.Array, name: str) -> Buffer:
        raise NotImplementedError

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Buffer:
        raise NotImplementedError

    def call(
        self, function: Callable[..., object], given: tuple[object, ...], options: dict[str, object]
    ) -> object:
        token = current.set(self)
        try:
            return function(*given, **options)
        finally:
            current.reset(token)


current: ContextVar[Session | None] = ContextVar("session", default=None)
