"""Groups of equal keys. Each rank combines its own first, so it sends a key at most once."""

from typing import Any

import upsweep as up
from upsweep.distributed.call import Call
from upsweep.distributed.parts import Part, shape_of
from upsweep.distributed.splitters import redistribute
from upsweep.distributed.totals import Stages


def group_reduce(
    keys: Any,
    values: Any,
    op: Any = up.add,
    *,
    equal_nan: bool = False,
    dtype: Any = None,
    group: Any = None,
) -> Any:
    """This rank's stretch of `keys, values`: the distinct keys in order, and the total of each.

    A key's values or rows are combined by rank, and then by position.

    >>> upd.group_reduce(torch.tensor([7, 3, 7, 3]), torch.tensor([0.5, 1.0, 2.0, 4.0]))
    KeysValues(keys=tensor([3, 7]), values=tensor([5.0000, 2.5000]))
    """
    with Call("group_reduce", group, op=op, equal_nan=equal_nan, dtype=dtype) as call:
        keys, values = call.read_pairs(keys, values)
        stages = Stages(call, values, op, dtype=dtype)
        mine = up.group_reduce(keys, values, equal_nan=equal_nan, **stages.carrying("result"))
        call.length = shape_of(mine.keys)[0]
    return call.finish(_combined(call, mine, equal_nan=equal_nan, **stages.carrying("items")))


def unique_counts(x: Any, *, equal_nan: bool = False, group: Any = None) -> Any:
    """This rank's stretch of `values, counts`: the distinct items in order, and their numbers.

    >>> upd.unique_counts(torch.tensor([6, 2, 6, 2, 9]))
    ValuesCounts(values=tensor([2, 6, 9]), counts=tensor([2, 2, 1]))
    """
    with Call("unique_counts", group, equal_nan=equal_nan) as call:
        mine = up.unique_counts(call.read(x, flat=True), equal_nan=equal_nan)
        call.length = len(mine.counts)
    return call.finish(type(mine)(*_combined(call, mine, equal_nan=equal_nan)))


def _combined(call: Call, mine: Part, **options: Any) -> Part:
    (keys, totals), _ = redistribute(call, mine[0], mine, {}, split_ties=False)
    return up.group_reduce(keys, totals, **options)
