"""What the two ways of running a call on JAX arrays share."""

from collections.abc import Callable
from contextvars import ContextVar
from math import prod

import jax

from upsweep.ir.buffer import Buffer
from upsweep.ir.dtypes import DType
from upsweep.xla.narrowing import check_countable, narrowed


class Session:
    """Gives one call its arguments and results."""

    def describe(self, array: jax.Array, name: str) -> Buffer:
        raise NotImplementedError

    def _new(self, shape: tuple[int, ...], dtype: DType, device: int) -> Buffer:
        raise NotImplementedError

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Buffer:
        narrowed(dtype)  # raises if JAX lacks the type
        check_countable(prod(shape), "the result")
        return self._new(shape, dtype, device)

    def run(self, call: Callable[[], object]) -> object:
        token = current.set(self)
        try:
            return call()
        finally:
            current.reset(token)


current: ContextVar[Session | None] = ContextVar("session", default=None)
