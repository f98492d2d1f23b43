"""Totals."""

from typing import Any

from upsweep.algorithms.accumulator import accumulator
from upsweep.algorithms.call import Call
from upsweep.algorithms.lanes import Lanes
from upsweep.algorithms.results import output
from upsweep.expr.operators import add


def reduce(
    x: Any,
    op: Any = add,
    *,
    init: Any = None,
    dtype: Any = None,
    axis: int | None = None,
    out: Any = None,
    like: Any = None,
) -> Any:
    """The total of all items, or of those along an axis, under an associative operator.

    The total of no items is `init`, or else the operator's identity.

    >>> up.reduce(np.array([200, 100, 250], np.uint8))
    array(550)
    >>> up.reduce(np.array([[1, 5], [7, 2]]), up.maximum, axis=0)
    array([7, 5])
    """
    call = Call("reduce", x, init, out=out, like=like)
    items = call.read(x, "x")
    lanes = Lanes(call, items, axis)
    totals = accumulator(call, items.item, op, init, dtype, lanes.shape)
    empty = totals.init or totals.identity
    if empty is None:
        lanes.require_items("an empty reduction with a custom operator needs `init`")
    target, result = output(call, out, totals.item, lanes.shape, lanes.live)
    source = totals.load(lanes.of(items))
    lanes.reduce(source, totals.operator, totals.init, empty, totals.store(target.view))
    return call.finish(result)
