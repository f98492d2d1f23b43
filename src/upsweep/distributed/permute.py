"""A shuffle in which each rank computes where its items come from, and asks for them."""

from itertools import pairwise

import torch

import upsweep as up
from upsweep.distributed.call import Call
from upsweep.distributed.parts import each, empty_like, sliced
from upsweep.distributed.ranks import Group
from upsweep.typing import ArrayT


def shuffle(x: ArrayT, *, seed: int, group: Group = None) -> ArrayT:
    """This rank's equal share of the whole's items or rows, in the order `up.shuffle` gives them.

    So the order depends on the seed, and not on the number of ranks.

    >>> upd.shuffle(torch.tensor([0, 10, 20, 30, 40, 50]), seed=1)
    tensor([50, 40, 10,  0, 20, 30])
    """
    with Call("shuffle", group, seed=seed) as call:
        part = call.read(x, rows=True)
        up.shuffle(sliced(part, slice(0)), seed=seed)  # to check the arguments
    ranks, starts = call.ranks, call.starts
    total, bounds = starts[-1], torch.tensor(starts, device=ranks.device)
    share = slice(total * ranks.me // ranks.size, total * (ranks.me + 1) // ranks.size)
    wanted = up.views.permutation(total, seed=int(seed))[share]
    wanted, places = up.sort_by_key(wanted, up.views.counting(len(wanted)), like=bounds)

    asked = [stop - start for start, stop in pairwise(up.searchsorted(wanted, bounds).tolist())]
    requested = ranks.counts_received(asked)
    requests = ranks.exchange(wanted, asked, requested) - starts[ranks.me]
    items = ranks.exchange(up.gather(part, requests), requested, asked)
    result = each(lambda array: empty_like(array, len(wanted)), items)
    up.copy(items, out=up.views.gather(result, places))
    return call.finish(result)
