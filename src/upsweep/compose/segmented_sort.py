"""Sorts each lane, in any order of keys, by the back end's sorts of plain ones."""

from typing import Any

from upsweep.call.call import Call
from upsweep.call.operand import Operand, converted, if_below
from upsweep.compose.axes import Segmentation
from upsweep.compose.merge_sort import merge_sort
from upsweep.compose.order import Keys
from upsweep.expr.items import leaves_of
from upsweep.expr.lambdas import fused
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.buffer import HOST
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT64
from upsweep.ir.segments import Segments


def sort_segmented(
    segmentation: Segmentation,
    keys: Operand,
    order: tuple[bool, ...] | Function,
    out_keys: View | None,
    values: View | None,
    out_values: View | None,
) -> None:
    """The views are in the order of `segmentation.of`. Items that are in no lane stay where they are."""
    call, length = segmentation.call, segmentation.length
    if not length.capacity:
        return
    if isinstance(order, Function):
        merge_sort(segmentation, segmentation.of(keys), order, out_keys, values, out_values)
        return
    by = Keys(segmentation.of(keys), leaves_of(keys.item), order)
    if segmentation.single:
        _sort(call, by, out_keys, values, out_values, length)
        return

    segments = segmentation.segments
    if not segments.uniform:
        segmentation.copy_rest(*_payload(by, out_keys, values, out_values))
    if segments.count:
        _sort(call, by, out_keys, values, out_values, length, segments)


def vetted(call: Call, order: View, size: int) -> View:
    """The positions that a sort has moved, as int64 that are safe to read or write at.

    A GPU's short sorts leave gaps if the keys change under them.
    """
    if call.device == HOST:
        return converted(order, order.form.fields[0], INT64)
    return fused(if_below, order, size)


def _is_plain(by: Keys) -> bool:
    """Whether a back end knows the order of these keys."""
    return len(by.leaves) == 1 and by.leaves[0].kind not in "mM"


def _payload(
    by: Keys, out_keys: View | None, values: View | None, out_values: View | None
) -> tuple[View, View]:
    """All that is moved, and where to."""
    moved = access.zipped(*filter(None, (out_keys and by.view, values)))
    return moved, access.zipped(*filter(None, (out_keys, out_values)))


def _sort(
    call: Call,
    by: Keys,
    out_keys: View | None,
    values: View | None,
    out_values: View | None,
    length: Length,
    segments: Segments | None = None,
) -> None:
    sort: Any = call.backend.sort_segments if segments else call.backend.sort
    if _is_plain(by):
        sort(by.view, values, by.descending[0], out_keys, out_values, segments or length)
        return

    # Any other order is a stable sort by each word, least significant first.
    first, *others = by.each_word()
    moved, destination = _payload(by, out_keys, values, out_values)
    so_far = None
    for word in reversed(others):
        permutation = call.temporary(INT64, (length.capacity,)).view
        word = access.gathered(word, so_far) if so_far else word
        sort(word, so_far or POSITIONS, False, None, permutation, segments or length)
        so_far = vetted(call, permutation, length.capacity)
    if so_far:
        first, moved = access.gathered(first, so_far), access.gathered(moved, so_far)
    sort(first, moved, False, None, destination, segments or length)
