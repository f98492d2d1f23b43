"""Sorting by a user's comparison."""

from typing import Any

from upsweep.call.operand import converted, converting
from upsweep.compose.axes import Segmentation
from upsweep.compose.order import narrowed
from upsweep.expr import lambdas
from upsweep.expr.lambdas import flat
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT64

_WIDEST_CARRIED = 8  # bytes of values; wider ones are fetched by position at the end


def merge_sort(
    segmentation: Segmentation,
    keys: View,
    less: Function,
    out_keys: View | None,
    values: View | None,
    out_values: View | None,
) -> None:
    """Sort each lane. The views are in the order of `segmentation.of`."""
    call, length = segmentation.call, segmentation.length
    readers, writers = [keys], [out_keys or access.discarded(keys.form.fields)]
    if not segmentation.single:
        numbers = narrowed(segmentation.numbers, segmentation.most_numbers)
        readers.insert(0, numbers)
        writers.insert(0, access.discarded(numbers.form.fields))
        less = lambdas.operator(_lane_first, numbers.form.fields + keys.form.fields, less)

    order = None
    if values and out_values:
        positions = narrowed(POSITIONS, length.capacity)
        (narrow,) = positions.form.fields
        if values.form is POSITIONS.form:
            pair = positions, converting(out_values, narrow, INT64)
        elif sum(field.itemsize for field in values.form.fields) <= _WIDEST_CARRIED:
            pair = values, out_values
        else:
            order = call.temporary(narrow, (length.capacity,)).view
            pair = positions, order
        readers.append(pair[0])
        writers.append(pair[1])

    call.backend.merge_sort(access.zipped(*readers), less, access.zipped(*writers), length)
    if order and values and out_values:
        call.transform(access.gathered(values, converted(order, narrow, INT64)), out_values, length)


def _lane_first(first: Any, second: Any, less: Any) -> Any:
    if first[0] != second[0]:
        return first[0] < second[0]
    return less(flat(first)[1:], flat(second)[1:])
