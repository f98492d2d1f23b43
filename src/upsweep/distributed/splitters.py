"""Divides sorted parts among the ranks, by regular sampling (Shi and Schaeffer, 1992).

Each of p ranks offers every s-th of its keys. The j-th of all these samples then has between
j s and (j + p) s keys before it, whatever they are, provided that no two are equal. So ties are
broken by rank and position, which is the order that a stable sort of the joined samples gives.
"""

from bisect import bisect_right
from itertools import accumulate, pairwise
from typing import TypedDict

import upsweep as up
from upsweep.distributed.call import Call
from upsweep.distributed.parts import Part, PartT, sliced
from upsweep.typing import Comparison, Descending, Key

# With s = n / (32 p^2), a rank gets at most (p + 1) s keys beyond its share: under 5% of it.
_OVERSAMPLING = 32


class Order(TypedDict, total=False):
    key: Key | None
    less: Comparison | None
    descending: Descending


def redistribute(
    call: Call, keys: Part, payload: PartT, order: Order, *, split_ties: bool
) -> tuple[PartT, bool]:
    """Sends each row of `payload` to the rank whose range holds its key.

    Gives the rows that came, as one sorted run from each rank, and whether there are several runs.
    """
    cuts = (
        _cuts(call, keys, order, split_ties) if any(call.lengths) else [0] * (call.ranks.size - 1)
    )
    # An inconsistent `less` can give cuts out of order, and must still lose no item.
    sent = [stop - start for start, stop in pairwise(accumulate([0, *cuts, call.length], max))]
    received = call.ranks.counts_received(sent)
    return call.ranks.exchange(payload, sent, received), sum(map(bool, received)) > 1


def _cuts(call: Call, keys: Part, order: Order, split_ties: bool) -> list[int]:
    """How many of this rank's keys come before each splitter."""
    me, size = call.ranks.me, call.ranks.size
    stride = max(1, sum(call.lengths) // (_OVERSAMPLING * size * size))
    counts = [length // stride for length in call.lengths]
    firsts = [0, *accumulate(counts)]
    mine = up.copy(sliced(keys, slice(stride - 1, None, stride)))
    samples = call.ranks.gather(mine, counts)
    chosen = [firsts[-1] * rank // size for rank in range(1, size)]
    origins = up.argsort(samples, **order)[chosen]
    splitters = up.gather(samples, origins)
    before: list[int] = up.searchsorted(keys, splitters, **order).tolist()
    if not split_ties:
        return before
    after = up.searchsorted(keys, splitters, side="right", **order).tolist()
    cuts = []
    for origin, left, right in zip(origins.tolist(), before, after, strict=True):
        owner = bisect_right(firsts, origin) - 1
        position = (origin - firsts[owner] + 1) * stride - 1
        cuts.append(right if me < owner else left if me > owner else position)
    return cuts
