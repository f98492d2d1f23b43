"""Random orders, in which each position is computed on its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import as_count, index_dtype
from upsweep.call.indexing import rows_at
from upsweep.call.operand import converted
from upsweep.call.results import output
from upsweep.compose.seeds import checked_seed, first_item, permutation_length, permuted
from upsweep.ir.access import Length, stored
from upsweep.ir.dtypes import INT64
from upsweep.memory.streams import StreamLike
from upsweep.typing import ArrayT, DTypeLike, Out, SequenceLike


def permutation(
    n: int,
    *,
    seed: SequenceLike,
    k: int | None = None,
    dtype: DTypeLike = np.int64,
    out: Out = None,
    like: SequenceLike | None = None,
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
    order = converted(permuted(call, seed, n, n), INT64, index)
    target, result = output(call, out, index, (k,))
    call.transform(order, target.view, Length(k))
    return call.finish(result)


def shuffle(
    x: ArrayT,
    *,
    seed: SequenceLike,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """The items or rows in the order of `permutation(len(x), seed=seed)`.

    >>> up.shuffle(np.array([0, 10, 20, 30, 40, 50]), seed=1)
    array([50, 40, 10,  0, 20, 30])
    """
    call = Call("shuffle", x, checked_seed(seed), out=out, like=like, stream=stream)
    items = call.read(x, "x")
    capacity = permutation_length(items.shape[0], "len(x)") if items.shape else 1
    n = first_item(stored(items.live.count)) if items.live else capacity
    source = rows_at(items, permuted(call, seed, n, capacity), items.shape[1:])
    target, result = output(call, out, items.item, items.shape, items.live)
    call.transform(source, target.view, call.length(items))
    return call.finish(result)
