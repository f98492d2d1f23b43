"""The distinct items, or slices along an axis, in order."""

from __future__ import annotations

from functools import partial, reduce
from itertools import product
from typing import Any, Unpack, overload

import numpy as np

from upsweep.algorithms.results import UniqueAll, ValuesCounts, ValuesInverse
from upsweep.call.bounded import Bounded
from upsweep.call.call import Call
from upsweep.call.checks import as_flag
from upsweep.call.indexing import rearranged, rows_at
from upsweep.call.operand import Operand
from upsweep.call.results import output, parts_of
from upsweep.compose.axes import checked_axis
from upsweep.compose.distinct import Distinct, distinct, keys_of_rows
from upsweep.compose.dynamic_output import DynamicOutput, Part, will_wait
from upsweep.compose.groups import flattened, orderable
from upsweep.compose.order import narrowed
from upsweep.compose.runs import fill_for_counts
from upsweep.compose.short_unique import is_short, write_groups
from upsweep.compose.tables import Table, Totals, counts_of, in_table
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import maximum
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View, everywhere
from upsweep.ir.dtypes import BOOL, INT64, narrow_unsigned
from upsweep.memory.streams import StreamLike
from upsweep.typing import ArrayT, Options, Out, SequenceLike

_FIELDS = {
    "unique_values": ("values",),
    "unique_counts": ValuesCounts._fields,
    "unique_inverse": ValuesInverse._fields,
    "unique_all": UniqueAll._fields,
}


class _Options(Options, total=False):
    axis: int | None
    equal_nan: bool


@overload
def unique_values(
    x: tuple[SequenceLike, ...], *, size: int | None = None, **options: Unpack[_Options]
) -> Any: ...
@overload
def unique_values(x: SequenceLike, *, size: int, **options: Unpack[_Options]) -> Bounded: ...
@overload
def unique_values(x: ArrayT, *, size: None = None, **options: Unpack[_Options]) -> ArrayT: ...
def unique_values(
    x: SequenceLike,
    *,
    axis: int | None = None,
    equal_nan: bool = False,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> object:
    """The distinct items in order; with `axis`, the distinct slices along it.

    Each NaN is distinct, unless `equal_nan` is true.

    >>> up.unique_values(np.array([6, 2, 6, 2, 9]))
    array([2, 6, 9])
    >>> up.unique_values(np.array([[1, 5], [0, 7], [1, 5]]), axis=0)
    array([[0, 7],
           [1, 5]])
    """
    found = _unique("unique_values", x, axis, equal_nan, size, fill_value, out, like, stream)
    return found[0]


@overload
def unique_counts(
    x: tuple[SequenceLike, ...], *, size: int | None = None, **options: Unpack[_Options]
) -> ValuesCounts[Any]: ...
@overload
def unique_counts(
    x: SequenceLike, *, size: int, **options: Unpack[_Options]
) -> ValuesCounts[Bounded]: ...
@overload
def unique_counts(
    x: ArrayT, *, size: None = None, **options: Unpack[_Options]
) -> ValuesCounts[ArrayT]: ...
def unique_counts(
    x: SequenceLike,
    *,
    axis: int | None = None,
    equal_nan: bool = False,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ValuesCounts[Any]:
    """`unique_values`, and how often each occurs.

    >>> up.unique_counts(np.array([6, 2, 6, 2, 9]))
    ValuesCounts(values=array([2, 6, 9]), counts=array([2, 2, 1]))
    """
    found = _unique("unique_counts", x, axis, equal_nan, size, fill_value, out, like, stream)
    return ValuesCounts(*found)


@overload
def unique_inverse(
    x: SequenceLike, *, size: int, **options: Unpack[_Options]
) -> ValuesInverse[Any]: ...
@overload
def unique_inverse(
    x: ArrayT, *, size: None = None, **options: Unpack[_Options]
) -> ValuesInverse[ArrayT]: ...
def unique_inverse(
    x: SequenceLike,
    *,
    axis: int | None = None,
    equal_nan: bool = False,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ValuesInverse[Any]:
    """`unique_values`, and the index among them of each item of `x`.

    >>> up.unique_inverse(np.array([6, 2, 6, 2, 9]))
    ValuesInverse(values=array([2, 6, 9]), inverse_indices=array([1, 0, 1, 0, 2]))
    """
    found = _unique("unique_inverse", x, axis, equal_nan, size, fill_value, out, like, stream)
    return ValuesInverse(*found)


@overload
def unique_all(x: SequenceLike, *, size: int, **options: Unpack[_Options]) -> UniqueAll[Any]: ...
@overload
def unique_all(
    x: ArrayT, *, size: None = None, **options: Unpack[_Options]
) -> UniqueAll[ArrayT]: ...
def unique_all(
    x: SequenceLike,
    *,
    axis: int | None = None,
    equal_nan: bool = False,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> UniqueAll[Any]:
    """`unique_values`, where each first occurs, the inverse indices, and the counts.

    >>> values, indices, inverse_indices, counts = up.unique_all(np.array([6, 2, 6, 2, 9]))
    >>> indices, inverse_indices, counts
    (array([1, 0, 4]), array([1, 0, 1, 0, 2]), array([2, 2, 1]))
    """
    found = _unique("unique_all", x, axis, equal_nan, size, fill_value, out, like, stream)
    return UniqueAll(*found)


def _unique(
    function: str,
    x: object,
    axis: object,
    equal_nan: object,
    size: object,
    fill_value: object,
    out: object,
    like: object,
    stream: StreamLike | None,
) -> list[Any]:
    names, equal_nan = _FIELDS[function], as_flag(equal_nan, "equal_nan")
    call = Call(function, x, out=out, like=like, stream=stream)
    items = orderable(call.read(x, "x"), "x")
    outs = parts_of(out, names) if len(names) > 1 else (out,)
    axis = None if axis is None else checked_axis(axis, len(items.shape))
    rows = _axis_first(items, axis) if axis is not None and len(items.shape) > 1 else None
    if axis and items.live:
        raise ValueError("`x` is a Bounded, so `axis` must be 0 or None")
    keys = keys_of_rows(call, rows, equal_nan) if rows else flattened(call, items)
    needs_firsts = rows is not None or "indices" in names
    wanted = {"firsts": needs_firsts, "inverse": "inverse_indices" in names}
    # The inverse has the shape of the input, so it does not set the capacity.
    sized = tuple(o for o, name in zip(outs, names, strict=True) if name != "inverse_indices")
    found: list[Distinct] | None = None
    fits = keys.size < 2**32 or not wanted["inverse"]  # in a look-up
    totals = _lasts_of(keys) if function == "unique_inverse" else counts_of(keys)
    if fits and (table := in_table(call, keys, equal_nan, totals, needs_firsts)):
        found = [table]
    elif not is_short(call, keys):
        found = distinct(call, keys, equal_nan, **wanted, waits=will_wait(keys, size, sized))
    parts: dict[str, Part] = {}
    if "inverse_indices" in names:
        index, shape = names.index("inverse_indices"), keys.shape if rows else items.shape
        label = f"out[{index}]"
        made = output(call, outs[index], INT64, shape, items.live, name=label, deferred=True)
        parts["inverse_indices"] = Part(*made)
    results = _sized_output(call, keys, found, size, sized, fill_value)
    if axis and results.live:
        raise ValueError(
            f"a Bounded is short along its first axis, so `size` needs `axis=0`, not {axis}: "
            "transpose `x`"
        )
    # The longest step comes straight after the wait, so that the device is busy during the rest.
    for inverse, groups in product(parts.values(), found or ()):
        groups.write_inverse(inverse.target.view)

    def part_for(index: int, name: str) -> Part:
        given, number = outs[index], index if len(names) > 1 else None
        label = "out" if number is None else f"out[{number}]"
        if name != "values":
            padding = fill_for_counts(fill_value, INT64)
            return results.part(given, INT64, index=number, fill_value=padding)
        if not axis:
            return results.part(given, items.item, items.shape[1:] if rows else (), index=number)
        shape = (*items.shape[:axis], results.rows, *items.shape[axis + 1 :])
        target, result = output(call, given, items.item, shape, name=label, deferred=True)
        return Part(_axis_first(target, axis), result)

    # Rows are gathered last, by the position of each group's first, when their number is known.
    for index, name in enumerate(names):
        if name not in parts and not (rows and name == "values"):
            parts[name] = part_for(index, name)
    writers = {name: part.target.view for name, part in parts.items()}
    if rows:
        firsts = call.temporary(INT64, (results.rows,)).view
        given = writers.get("indices", access.discarded((INT64,)))
        both = access.zipped(firsts, given)
        writers["indices"] = lambdas.writer(lambda first: (first, first), both, (INT64,))
    if found is None:
        write_groups(results, keys, equal_nan, **writers)
    else:
        _copy_groups(results, found, writers)
    if rows:
        parts["values"] = part_for(0, "values")
        values = parts["values"].target
        call.transform(rows_at(rows, firsts, rows.shape[1:]), values.view, call.length(values))
    results.finish()
    return [parts[name].result for name in names]


def _lasts_of(x: Operand) -> Totals:
    """A sort would move the positions, so a table is given them too, to weigh the two fairly."""
    dtype = narrow_unsigned(x.size)
    zero = access.constant(dtype.type(0))
    return Totals(narrowed(POSITIONS, x.size), maximum.function(dtype), zero)


def _axis_first(x: Operand, axis: int) -> Operand:
    axes = [axis, *(other for other in range(len(x.shape)) if other != axis)]
    return rearranged(x, tuple(x.shape[i] for i in axes), [(i, 1) for i in axes]) if axis else x


def _sized_output(
    call: Call,
    keys: Operand,
    found: list[Distinct] | None,
    size: object,
    out: object,
    fill_value: object,
) -> DynamicOutput:
    if found is None:
        return DynamicOutput(call, keys, size, out, fill_value)
    totals = [everywhere(groups.total) for groups in found] or [access.constant(np.int64(0))]
    total = reduce(partial(fused, np.add), totals)
    flagged = Operand(fused(np.less, POSITIONS, total), BOOL, keys.shape, keys.live)
    results = DynamicOutput(call, flagged, size, out, fill_value)
    if len(found) == 1:
        (groups,) = found
        results.take_total(groups.total, groups.known_total if isinstance(groups, Table) else None)
    else:
        call.transform(total, results.total())
        results.resolve_length()
    return results


def _copy_groups(results: DynamicOutput, found: list[Distinct], writers: dict[str, View]) -> None:
    sources = {"values": "values", "indices": "firsts", "counts": "counts"}
    names = [name for name in sources if name in writers]
    for groups in found:
        source = access.zipped(*(getattr(groups, sources[name]) for name in names))
        writer = access.zipped(*(writers[name] for name in names))
        length = Length(min(results.rows, groups.capacity), groups.total)
        results.call.transform(source, writer, length)
