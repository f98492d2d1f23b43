"""Sorts each lane, by the back end's sort of segments where they are short enough for it."""

from typing import Any

import numpy as np

from upsweep.algorithms import glue
from upsweep.algorithms.call import Call
from upsweep.algorithms.folds import at, from_sizes, sizes_of, spread_over
from upsweep.algorithms.glue import fused
from upsweep.algorithms.lanes import Lanes
from upsweep.algorithms.merge_sort import merge_sort
from upsweep.algorithms.order import Keys, narrow_unsigned
from upsweep.algorithms.sequence import Sequence, quotient
from upsweep.arrays.dtypes import INT64, DType
from upsweep.expr import access
from upsweep.expr.access import POSITIONS, Length, View
from upsweep.expr.code import Function
from upsweep.expr.items import RecordType, leaves_of
from upsweep.expr.segments import Segments
from upsweep.expr.values import cast


def sort_lanes(
    lanes: Lanes,
    keys: Sequence,
    descending: tuple[bool, ...] | Function,
    out_keys: View | None,
    values: View | None,
    out_values: View | None,
) -> None:
    """The views are in the order of `lanes.of`. Items that are in no lane stay where they are."""
    call, length = lanes.call, lanes.length
    if not length.capacity:
        return
    if isinstance(descending, Function):
        merge_sort(lanes, lanes.of(keys), descending, out_keys, values, out_values)
        return
    by = Keys(lanes.of(keys), leaves_of(keys.item), descending)
    if lanes.single:
        _sort(call, by, out_keys, values, out_values, length)
        return

    segments = lanes.segments
    moved, destination = _cargo(by, out_keys, values, out_values)
    lanes.copy_rest(moved, destination)
    if not segments.count:
        return
    words = [by.view] if _is_plain(by) else by.each_word()
    limit = min(call.backend.longest_sorted_segment(word.form.fields[0]) for word in words)
    if segments.uniform and segments.longest > limit:
        _sort(call, by.after(lanes.numbers, lanes.count), None, moved, destination, length)
        return
    _sort(call, by, out_keys, values, out_values, length, segments)
    if segments.longest > limit:
        _sort_long(call, by, moved, destination, segments, limit)


def _is_plain(by: Keys) -> bool:
    """Whether a back end knows the order of these keys."""
    return len(by.leaves) == 1 and by.leaves[0].kind not in "mM"


def _cargo(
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
    moved, destination = _cargo(by, out_keys, values, out_values)
    so_far = None
    for word in reversed(others):
        permutation = call.temporary(INT64, (length.capacity,)).view
        if segments and not segments.uniform:  # the long ones may be left alone
            call.transform(POSITIONS, permutation, length)
        word = access.gathered(word, so_far) if so_far else word
        sort(word, so_far or POSITIONS, False, None, permutation, segments or length)
        so_far = permutation
    if so_far:
        first, moved = access.gathered(first, so_far), access.gathered(moved, so_far)
    sort(first, moved, False, None, destination, segments or length)


def _sort_long(
    call: Call, by: Keys, moved: View, destination: View, segments: Segments, limit: int
) -> None:
    """Lay the segments longer than `limit` end to end, and sort them as one, by segment and key.

    How many items that is, perhaps none, is known only to the device.
    """
    count, capacity = segments.count, segments.capacity
    sizes = fused(_if_above, sizes_of(segments), limit)
    packed = from_sizes(call, sizes, count, capacity, capacity)
    length = Length(capacity, call.computed(at(packed.bounds, count)))

    # No two long segments start within `limit` of each other, which gives each a small number.
    dtype, numbers = narrow_unsigned(capacity), capacity // limit + 1
    labels = fused(_label, packed.bounds, segments.bounds, limit, dtype)
    owners = call.temporary(RecordType((dtype,), None), (capacity,)).view
    shifts = call.temporary(INT64, (numbers,)).view
    noted = glue.writer(_if_long, access.scattered(shifts), labels.form.fields, sizes)
    call.transform(labels, noted, Length(count))
    spread_over(call, fused(_number, labels), owners, packed)
    owners = fused(cast, owners, INT64)
    places = fused(np.add, POSITIONS, access.gathered(shifts, owners))

    by = Keys(access.gathered(by.view, places), by.leaves, by.descending).after(owners, numbers)
    moved, destination = access.gathered(moved, places), access.gathered(destination, places)
    _sort(call, by, None, moved, destination, length)


def _if_above(size: Any, limit: Any) -> Any:
    return np.where(size > limit, size, 0)


def _label(packed_start: Any, start: Any, limit: Any, dtype: DType) -> Any:
    return cast(quotient(packed_start, limit), dtype), start - packed_start


def _number(label: Any) -> Any:
    return label[0]


def _if_long(label: Any, size: Any) -> Any:
    return np.where(size > 0, cast(label[0], INT64), -1), label[1]
