"""Groups of equal keys, brought together by sorting."""

import operator
from functools import cache, reduce
from typing import Any

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import kind_of
from upsweep.call.operand import DeviceSize, Operand
from upsweep.compose.axes import Segmentation
from upsweep.compose.conditions import equality
from upsweep.compose.order import narrowed
from upsweep.compose.segmented_sort import safe_indices, sort_segmented
from upsweep.expr.items import ItemType, leaves_of
from upsweep.expr.templates import template
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.code import Function
from upsweep.ir.dtypes import narrow_unsigned


def orderable(x: Operand, name: str, advice: str = "the record `(z.real, z.imag)`") -> Operand:
    for leaf in leaves_of(x.item):
        if leaf.kind == "c":
            raise TypeError(
                f"`{name}` holds {leaf}, and complex numbers have no order: pass {advice}"
            )
    return x


def flattened(call: Call, x: Operand) -> Operand:
    """All the items as one axis."""
    if len(x.shape) == 1:
        return x
    count = call.length(x).live
    live = DeviceSize(count, x.live.overflowed) if x.live and count else x.live
    return Operand(x.view, x.item, (x.size,), live)


def sorted_copy(
    segmentation: Segmentation, values: View | None = None, out_values: View | None = None
) -> Operand:
    """A copy with each segment sorted, and the segments end to end."""
    x = segmentation.x
    ordered = segmentation.call.temporary(x.item, (x.size,), x.live if len(x.shape) == 1 else None)
    ascending = (False,) * len(leaves_of(x.item))
    sort_segmented(segmentation, x, ascending, ordered.view, values, out_values)
    return ordered


def sorted_with_indices(call: Call, x: Operand) -> tuple[Operand, View]:
    """A sorted copy of a 1-d sequence, and where each item came from."""
    order = call.temporary(narrow_unsigned(x.size), x.shape).view
    ordered = sorted_copy(Segmentation(call, x, 0), narrowed(POSITIONS, x.size), order)
    return ordered, safe_indices(call, order, x.size)


def may_hold_nan(item: ItemType) -> bool:
    return any(kind_of(leaf) in "fmM" for leaf in leaves_of(item))


@cache
def key_equality(item: ItemType, equal_nan: bool) -> Function:
    """Whether two keys are in one group."""
    if equal_nan and may_hold_nan(item):
        return template(same_or_nan, (item, item)).bind()
    return equality(item, item)


def same_or_nan(a: Any, b: Any) -> object:
    if isinstance(a, tuple):
        return reduce(operator.and_, map(same_or_nan, a, b))
    return (a == b) | np.not_equal(a, a) & np.not_equal(b, b)
