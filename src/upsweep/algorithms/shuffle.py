"""Random orders and the random views, in which each item is computed on its own."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np

from upsweep.call.bounded import shape_of
from upsweep.call.call import Call, constant
from upsweep.call.checks import SCALARS, as_count, as_dtype, index_dtype, kind_of, wrapped
from upsweep.call.operand import Operand, converted, rows_at, stored
from upsweep.call.results import output
from upsweep.call.scalars import host_or_device
from upsweep.compose import draws, lazy
from upsweep.expr.lambdas import DeviceLambda, fused
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.dtypes import INT64, INTEGERS, DType
from upsweep.memory.streams import StreamLike

_BAD_SEED = "`seed` must be an integer, or a 0-d array of one, not {}"


def permutation(
    n: int,
    *,
    seed: Any,
    k: int | None = None,
    dtype: Any = np.int64,
    out: Any = None,
    like: Any = None,
    stream: StreamLike | None = None,
) -> Any:
    """The numbers below `n` in a pseudo-random order, which is the same on every device.

    With `k`, only the first k are made: a sample without replacement, whatever `n` is.

    >>> up.permutation(6, seed=1)
    array([5, 4, 1, 0, 2, 3])
    >>> up.permutation(10**12, seed=1, k=2)
    array([561584262009,  79679915219])
    """
    n = permutation_length(n)
    k = n if k is None else as_count(k, "k")
    if k > n:
        raise ValueError(f"`k` is {k}, but `n` is only {n}")
    index = index_dtype(dtype, n)
    call = Call("permutation", checked_seed(seed), out=out, like=like, stream=stream)
    order = converted(_order(call, seed, n, n), INT64, index)
    target, result = output(call, out, index, (k,))
    call.transform(order, target.view, Length(k))
    return call.finish(result)


def shuffle(
    x: Any, *, seed: Any, out: Any = None, like: Any = None, stream: StreamLike | None = None
) -> Any:
    """The items or rows in the order of `permutation(len(x), seed=seed)`.

    >>> up.shuffle(np.array([0, 10, 20, 30, 40, 50]), seed=1)
    array([50, 40, 10,  0, 20, 30])
    """
    call = Call("shuffle", x, checked_seed(seed), out=out, like=like, stream=stream)
    items = call.read(x, "x")
    capacity = permutation_length(items.shape[0], "len(x)") if items.shape else 1
    n = _first(stored(items.live.count)) if items.live else capacity
    source = rows_at(items, _order(call, seed, n, capacity), items.shape[1:])
    target, result = output(call, out, items.item, items.shape, items.live)
    call.transform(source, target.view, call.length(items))
    return call.finish(result)


@dataclass(slots=True, eq=False, repr=False)
class _Seeded(lazy.View):
    seed: Any

    def _arguments(self) -> tuple[Any, ...]:
        return (self.seed,)


@dataclass(slots=True, eq=False, repr=False)
class Permutation(_Seeded):
    def _reader(self, call: Call, name: str) -> Operand:
        return Operand(_order(call, self.seed, len(self), len(self)), INT64, self.shape)


@dataclass(slots=True, eq=False, repr=False)
class Random(_Seeded):
    draw: DeviceLambda
    dtype: DType

    def _reader(self, call: Call, name: str) -> Operand:
        view = fused(self.draw, POSITIONS, _read_seed(call, self.seed), self.dtype)
        return Operand(view, self.dtype, self.shape)


def random_view(draw: DeviceLambda, n: Any, seed: Any, dtype: Any) -> Random:
    dtype = as_dtype(dtype)
    if kind_of(dtype) != "f":
        raise TypeError(f"`dtype` must be a real float type, not {dtype}")
    return Random((as_count(n, "n"),), checked_seed(seed), draw, dtype)


def permutation_length(n: Any, name: str = "n") -> int:
    length = as_count(n, name)
    if length > draws.LONGEST_PERMUTATION:
        raise ValueError(f"`{name}` is {length}, but a permutation has at most 2**62 items")
    return length


def checked_seed(seed: Any) -> Any:
    """All that can be checked without reading an array."""
    if isinstance(seed, (int, np.integer)) and not isinstance(seed, (bool, np.timedelta64)):
        if not -(2**63) <= int(seed) < 2**64:
            raise ValueError(f"`seed` must fit in 64 bits, but is {seed}")
    elif seed is None or isinstance(seed, (*SCALARS, str, tuple, np.random.Generator)):
        raise TypeError(_BAD_SEED.format(type(seed).__name__))
    elif shape := shape_of(seed, "seed"):
        raise ValueError(_BAD_SEED.format(f"an array of shape {shape}"))
    return seed


def _read_seed(call: Call, seed: Any) -> View:
    """Reads its low 64 bits everywhere."""
    value = host_or_device(call, seed, "seed")
    if not isinstance(value, Operand):
        return constant(np.int64(wrapped(int(checked_seed(value)))), "seed").view
    if value.item not in INTEGERS:
        raise TypeError(_BAD_SEED.format(f"an array of {value.item}"))
    return _first(converted(value.view, value.item, INT64))


def _order(call: Call, seed: Any, n: int | View, capacity: int) -> View:
    last = bisect_left(draws.TIERS, capacity)
    tiers = range(0 if isinstance(n, View) else last, last + 1)
    return fused(draws.permuted, POSITIONS, _read_seed(call, seed), n, tiers)


def _first(view: View) -> View:
    """Item 0 everywhere, in such a way that a compiler derives the keys from it only once."""
    return access.gathered(view, fused(_zero, POSITIONS))


def _zero(position: Any) -> Any:
    return position & 0
