"""Stable sorts and top-k."""

import operator
from contextlib import suppress

import numpy as np

import upsweep as up
from upsweep.distributed.call import Call
from upsweep.distributed.ranks import Group
from upsweep.distributed.splitters import Order, redistribute
from upsweep.typing import ArrayT, Comparison, Descending, DTypeLike, Key, SequenceLike


def sort(
    x: ArrayT,
    *,
    key: Key | None = None,
    less: Comparison | None = None,
    descending: Descending = False,
    group: Group = None,
) -> ArrayT:
    """This rank's share of the sorted whole.

    The shares are about equally long, however the input was divided and however keys repeat.

    >>> upd.sort(torch.tensor([3, 1, 2]), descending=True)
    tensor([3, 2, 1])
    """
    order: Order = {"key": key, "less": less, "descending": descending}
    with Call("sort", group, **order) as call:
        items = up.sort(call.read(x), **order)
        call.compare_order(items, key, less)
    items, several = redistribute(call, items, items, order, split_ties=True)
    return call.finish(up.sort(items, **order) if several else items)


def sort_by_key(
    keys: ArrayT,
    values: SequenceLike,
    *,
    key: Key | None = None,
    less: Comparison | None = None,
    descending: Descending = False,
    group: Group = None,
) -> up.KeysValues[ArrayT]:
    """This rank's share of the sorted `keys, values`. The values may be rows.

    Equal keys keep their order: by rank, and then by position.

    >>> upd.sort_by_key(torch.tensor([30, 10, 20]), torch.tensor([0, 1, 2]))
    KeysValues(keys=tensor([10, 20, 30]), values=tensor([1, 2, 0]))
    """
    order: Order = {"key": key, "less": less, "descending": descending}
    with Call("sort_by_key", group, **order) as call:
        pairs = up.sort_by_key(*call.read_pairs(keys, values), **order)
        call.compare_order(pairs.keys, key, less)
    pairs, several = redistribute(call, pairs.keys, pairs, order, split_ties=True)
    return call.finish(up.sort_by_key(*pairs, **order) if several else pairs)


def topk(
    x: ArrayT,
    k: int,
    *,
    largest: Descending = True,
    dtype: DTypeLike = np.int64,
    group: Group = None,
) -> up.ValuesIndices[ArrayT]:
    """On every rank, the `values, indices` of the first `k` items of the stable descending sort.

    If not `largest`, of the ascending one. Indices count from the start of rank 0's part.

    >>> upd.topk(torch.tensor([5, 7, 5, 7, 6]), 3)
    ValuesIndices(values=tensor([7, 7, 6]), indices=tensor([1, 3, 4]))
    """
    with Call("topk", group, k=k, largest=largest, dtype=dtype) as call:
        part, few = call.read(x), k
        with suppress(TypeError):  # which `up.topk` then explains
            few = call.length if operator.index(k) > call.length else k
        values, indices = up.topk(part, few, largest=largest, dtype=dtype)
    starts = call.starts
    positions = up.views.counting(starts[-1], dtype=indices.dtype)[starts[call.ranks.me] :]
    counts = [min(int(k), length) for length in call.lengths]
    values, indices = call.ranks.gather((values, up.gather(positions, indices)), counts)
    best = up.topk(values, k, largest=largest)
    return call.finish(best._replace(indices=up.gather(indices, best.indices)))
