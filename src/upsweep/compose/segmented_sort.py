"""Segmented sorts: a radix sort for each word of the keys, or a merge sort for a user's `less`."""

from collections.abc import Callable

from upsweep.call.call import Call
from upsweep.call.operand import Operand, converted, converting
from upsweep.call.positions import if_below
from upsweep.compose.axes import Segmentation
from upsweep.compose.order import Keys, narrowed
from upsweep.expr import lambdas
from upsweep.expr.items import leaves_of
from upsweep.expr.lambdas import flat, fused
from upsweep.expr.values import Traced
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.buffer import HOST
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT64

_MAX_PAYLOAD_BYTES = 8  # a merge sort moves indices in place of wider values, and then gathers


def sort_segmented(
    segmentation: Segmentation,
    keys: Operand,
    order: tuple[bool, ...] | Function,
    out_keys: View | None,
    values: View | None,
    out_values: View | None,
) -> None:
    """The views are in the order of `segmentation.of`. Items in no segment stay where they are."""
    call, length = segmentation.call, segmentation.length
    if not length.capacity:
        return
    if isinstance(order, Function):
        _merge_sort(segmentation, segmentation.of(keys), order, out_keys, values, out_values)
        return
    by = Keys(segmentation.of(keys), leaves_of(keys.item), order)
    segments = None if segmentation.single else segmentation.segments
    if segments and not segments.uniform:
        segmentation.copy_rest(*_payload(by, out_keys, values, out_values))
    if segments and not segments.count:
        return
    sort: Callable[..., None] = call.backend.sort_segments if segments else call.backend.sort
    if len(by.leaves) == 1 and by.leaves[0].kind not in "mM":  # an order that back ends know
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
        so_far = safe_indices(call, permutation, length.capacity)
    if so_far:
        first, moved = access.gathered(first, so_far), access.gathered(moved, so_far)
    sort(first, moved, False, None, destination, segments or length)


def safe_indices(call: Call, order: View, size: int) -> View:
    """The positions that a sort has moved, as int64 that are safe to read or write at.

    A GPU's short sorts leave gaps if the keys change under them.
    """
    if call.device == HOST:
        return converted(order, order.form.fields[0], INT64)
    return fused(if_below, order, size)


def _payload(
    by: Keys, out_keys: View | None, values: View | None, out_values: View | None
) -> tuple[View, View]:
    """All that is moved, and where to."""
    moved = access.zipped(*filter(None, (out_keys and by.view, values)))
    return moved, access.zipped(*filter(None, (out_keys, out_values)))


def _merge_sort(
    segmentation: Segmentation,
    keys: View,
    less: Function,
    out_keys: View | None,
    values: View | None,
    out_values: View | None,
) -> None:
    """Segments are kept apart by comparing their numbers first."""
    call, length = segmentation.call, segmentation.length
    readers, writers = [keys], [out_keys or access.discarded(keys.form.fields)]
    if not segmentation.single:
        numbers = narrowed(segmentation.ids, segmentation.most_ids)
        readers.insert(0, numbers)
        writers.insert(0, access.discarded(numbers.form.fields))
        less = lambdas.operator(_segment_first, numbers.form.fields + keys.form.fields, less)

    order = None
    if values and out_values:
        positions = narrowed(POSITIONS, length.capacity)
        (narrow,) = positions.form.fields
        if values.form is POSITIONS.form:
            pair = positions, converting(out_values, narrow, INT64)
        elif sum(field.itemsize for field in values.form.fields) <= _MAX_PAYLOAD_BYTES:
            pair = values, out_values
        else:
            order = call.temporary(narrow, (length.capacity,)).view
            pair = positions, order
        readers.append(pair[0])
        writers.append(pair[1])

    call.backend.merge_sort(access.zipped(*readers), less, access.zipped(*writers), length)
    if order and values and out_values:
        call.transform(access.gathered(values, converted(order, narrow, INT64)), out_values, length)


def _segment_first(
    first: tuple[Traced, ...], second: tuple[Traced, ...], less: Callable[..., Traced]
) -> object:
    if first[0] != second[0]:
        return first[0] < second[0]
    return less(flat(first)[1:], flat(second)[1:])
