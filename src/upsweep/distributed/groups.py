"""Groups of equal keys. Each rank combines its own first, so it sends a key at most once."""

from typing import Any

import upsweep as up
from upsweep.distributed.call import Call
from upsweep.distributed.parts import Part, shape_of
from upsweep.distributed.ranks import Group
from upsweep.distributed.splitters import redistribute
from upsweep.distributed.totals import Stages
from upsweep.typing import ArrayT, DTypeLike, Operator, SequenceLike


def group_reduce(
    keys: ArrayT,
    values: SequenceLike,
    op: Operator = up.add,
    *,
    equal_nan: bool = False,
    dtype: DTypeLike = None,
    group: Group = None,
) -> up.KeysValues[ArrayT]:
    """This rank's share of `keys, values`: the distinct keys in order, and the total of each.

    A key's values or rows are combined by rank, and then by position.

    >>> upd.group_reduce(torch.tensor([7, 3, 7, 3]), torch.tensor([0.5, 1.0, 2.0, 4.0]))
    KeysValues(keys=tensor([3, 7]), values=tensor([5.0000, 2.5000]))
    """
    with Call("group_reduce", group, op=op, equal_nan=equal_nan, dtype=dtype) as call:
        pairs = call.read_pairs(keys, values)
        stages = Stages(call, pairs[1], op, dtype=dtype)
        mine = up.group_reduce(*pairs, equal_nan=equal_nan, **stages.carrying("result"))
        call.length = shape_of(mine.keys)[0]
    return call.finish(_combined(call, mine, equal_nan=equal_nan, **stages.carrying("items")))


def unique_counts(
    x: ArrayT, *, equal_nan: bool = False, group: Group = None
) -> up.ValuesCounts[ArrayT]:
    """This rank's share of `values, counts`: the distinct items in order, and their counts.

    >>> upd.unique_counts(torch.tensor([6, 2, 6, 2, 9]))
    ValuesCounts(values=tensor([2, 6, 9]), counts=tensor([2, 2, 1]))
    """
    with Call("unique_counts", group, equal_nan=equal_nan) as call:
        mine = up.unique_counts(call.read(x, flat=True), equal_nan=equal_nan)
        call.length = len(mine.counts)
    return call.finish(type(mine)(*_combined(call, mine, equal_nan=equal_nan)))


def _combined(call: Call, mine: tuple[Part, Part], **options: Any) -> up.KeysValues[Any]:
    (keys, totals), _ = redistribute(call, mine[0], mine, {}, split_ties=False)
    return up.group_reduce(keys, totals, **options)
