"""Batching rules of the functions on 1-d keys, and of those whose length depends on the data."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import upsweep as up
from upsweep.call.tuples import tree_map
from upsweep.compose.runs import fill_for_counts
from upsweep.frameworks.batches import Dense, OneByOne, Samples, is_batched, with_sample
from upsweep.frameworks.sequences import (
    Function,
    Items,
    counting,
    data_of,
    first_of,
    is_bounded,
    is_place,
    is_true,
    mapping,
    mask_of,
    number,
    shape_of,
)
from upsweep.frameworks.shapes import masked_axes
from upsweep.frameworks.staged import function_named, gather_backward
from upsweep.ir.dtypes import INT64
from upsweep.typing import DTypeLike
from upsweep.views import lazy

RULES: dict[str, Callable[..., Any]] = {}


def _rule(*names: str) -> Callable[[Callable[..., Any]], None]:
    """Each rule is first given its function."""
    return lambda rule: RULES.update({name: partial(rule, function_named(name)) for name in names})


class _Packed:
    """The valid rows of all samples, end to end. `axes` of a sample count as its rows."""

    def __init__(self, samples: Samples, *sequences: object, axes: int = 1) -> None:
        shape = shape_of(sequences[0])
        if len(shape) < axes:
            raise OneByOne
        parts = [samples.dense(x) for x in sequences]
        self.samples, self.whole = samples, samples.shortest(parts[0].data, *parts)
        self.capacity = math.prod(shape[:axes])
        self.rows = [samples.joined(part.data, axes) for part in parts]
        self.places: Any = counting(samples.size * self.capacity)
        if self.whole.count is not None:
            valid = samples.valid(self.whole, axes)
            everything = counting(samples.size, *shape[:axes])
            self.places = up.select(everything, valid, size=self.places.shape[0], like=samples.like)
            self.rows = [tree_map(self._picked, rows) for rows in self.rows]
        self.ids = mapping(np.floor_divide, self.places, number(self.capacity))

    def _picked(self, rows: Any) -> object:
        return lazy.Gather(tuple(rows.shape), rows, self.places)

    def in_place(self, result: Items) -> Any:
        """A result with a row for each of these, as one for each sample."""
        if self.whole.count is None:
            return result
        return self.whole.holding(tree_map(self._spread, result))

    def _spread(self, rows: Any) -> object:
        return gather_backward(rows, self.places, self.samples.size * self.capacity, distinct=True)


class _Unpacked:
    """Cuts rows that are sorted by their samples' numbers into `size` for each sample."""

    def __init__(
        self, samples: Samples, ids: object, form: object, fill_value: Items, *sources: Dense
    ) -> None:
        if is_batched(fill_value):
            raise OneByOne
        starts = up.searchsorted(ids, counting(samples.size + 1), like=samples.like)
        self.firsts, ends = starts[: samples.size], starts[1:]
        size, self._fill = shape_of(first_of(form))[0], fill_value
        count, overflowed = samples.each(_state, self.firsts, ends, number(size))
        for source in sources:
            if source.count is not None:
                overflowed = samples.each(np.logical_or, overflowed, source.overflowed)
        self._state = Dense(None, count, overflowed)
        self._places = samples.each(
            _place, counting(size), *samples.reshaped((self.firsts, count), 1)
        )

    def __call__(self, rows: Any, part: int | None = None, fill_value: Items = None) -> Any:
        """`part` is which of several results this is, as `fill_value` may have one for each."""
        is_pair = part is not None and isinstance(self._fill, tuple)
        if fill_value is None:
            fill_value = self._fill[part] if is_pair else self._fill
        return self._state.holding(
            up.gather(data_of(rows), self._places, where=is_place, fill_value=fill_value)
        )


def _state(first: Any, end: Any, size: Any) -> object:
    return np.minimum(end - first, size), end - first > size


def _place(rank: Any, first: Any, count: Any) -> object:
    return np.where(rank < count, first + rank, -1)


def _converted(samples: Samples, function: Callable[..., Any], form: object, *xs: Items) -> Any:
    dtype = first_of(form).dtype
    return samples.each(lambda *items: function(*items).astype(dtype), *xs)


# Selections


def _flags(samples: Samples, x: Items, where: Function) -> tuple[_Packed, Any]:
    axes = masked_axes(x, where)
    rows = lazy.Constant(shape_of(x)[:axes], False, None)
    flags = mapping(lambda _, flag: is_true(flag), rows, mask_of(where, x))
    packed = _Packed(samples, x, flags, axes=axes)
    return packed, packed.rows[1]


@_rule("select")
def _select(
    _: Any,
    samples: Samples,
    form: Any,
    x: Items,
    where: Function,
    size: int | None,
    fill_value: Items,
) -> Any:
    packed, flags = _flags(samples, x, where)
    kept = partial(up.select, where=flags, size=shape_of(flags)[0], like=samples.like)
    return _Unpacked(samples, kept(packed.ids), form, fill_value, packed.whole)(
        kept(packed.rows[0])
    )


@_rule("nonzero")
def _nonzero(
    _: Any,
    samples: Samples,
    form: Any,
    x: Items,
    dtype: DTypeLike,
    size: int | None,
    fill_value: Items,
) -> Any:
    flags = samples.applied(is_true, (x,))
    shape = samples.size, *(shape_of(x) or (1,))
    ids, *places = up.nonzero(flags.data.reshape(shape), size=math.prod(shape))
    own = tuple(_converted(samples, np.positive, form, place) for place in places)
    return _Unpacked(samples, ids, form, fill_value, flags)(own)


@_rule("partition")
def _partition(_: Any, samples: Samples, form: Any, x: Items, where: Function) -> Any:
    packed, flags = _flags(samples, x, where)
    if packed.whole.count is not None:
        raise OneByOne
    flags = samples.reshaped(flags, packed.capacity)
    order = up.sort_by_key(flags, counting(*flags.shape), descending=True).values
    return up.gather(packed.rows[0], order), up.count(flags, axis=1)


@_rule("expand", "repeat")
def _repeat(
    function: Callable[..., Any],
    samples: Samples,
    form: Any,
    counts: Items,
    size: int | None,
    fill_value: Items,
    **options: Any,
) -> Any:
    x = options.get("x", counts)
    shape = shape_of(x) or (1,)
    if size is None:  # one Python integer is every count
        return up.repeat(samples.joined(samples.arrays(x, shape)), counts)
    sizes = samples.arrays(counts, shape[:1])
    # Only `size` rows of a sample are kept, and one more shows that it overflowed.
    kept = samples.each(
        _clipped, sizes, up.scan(sizes, exclusive=True, dtype=np.int64), number(size + 1)
    )
    segments, ranks = up.expand(samples.joined(kept), size=samples.size * (size + 1))
    cut = _Unpacked(samples, mapping(np.floor_divide, segments, number(shape[0])), form, fill_value)
    if function is up.repeat:
        return cut(up.gather(samples.joined(samples.arrays(x, shape)), segments))
    own = _converted(samples, np.remainder, form, segments, number(shape[0]))
    return cut(own, 0), cut(_converted(samples, np.positive, form, ranks), 1)


def _clipped(count: Any, before: Any, most: Any) -> object:
    return np.minimum(count.astype(np.int64), np.maximum(most - before, 0))


# Runs and groups


def _keyed_equality(equal: Any) -> Any:
    if equal is None:
        return None
    own = with_sample(equal)
    return lambda a, b: is_true(own(a[0], a[1], b[1])) if a[0] == b[0] else False


@_rule("unique_consecutive", "run_length_encode")
def _runs(
    function: Callable[..., Any],
    samples: Samples,
    form: Any,
    x: Items,
    equal: Function,
    size: int | None,
    fill_value: Items,
    **options: Any,
) -> Any:
    packed = _Packed(samples, x)
    keys = packed.ids, packed.rows[0]
    found = function(keys, equal=_keyed_equality(equal), size=shape_of(keys)[0], like=samples.like)
    if function is up.unique_consecutive:
        return _Unpacked(samples, found[0], form, fill_value, packed.whole)(found[1])
    cut = _Unpacked(samples, found.values[0], form, fill_value, packed.whole)
    counts = _converted(samples, np.positive, form.counts, found.counts)
    return cut(found.values[1], 0), cut(
        counts, 1, fill_for_counts(fill_value, first_of(form.counts).dtype)
    )


@_rule("group_reduce", "reduce_by_key", "unique_by_key")
def _by_key(
    function: Callable[..., Any],
    samples: Samples,
    form: Any,
    keys: Items,
    values: Items,
    size: int | None,
    fill_value: Items,
    **options: Any,
) -> Any:
    if is_batched(options.get("op")):
        raise OneByOne
    if "equal" in options:
        options["equal"] = _keyed_equality(options["equal"])
    packed = _Packed(samples, keys, values)
    rows = (packed.ids, packed.rows[0]), packed.rows[1]
    (ids, firsts), totals = function(
        *rows, **options, size=shape_of(packed.ids)[0], like=samples.like
    )
    cut = _Unpacked(samples, ids, form, fill_value, packed.whole)
    return cut(firsts, 0), cut(totals, 1)


@_rule("scan_by_key")
def _scan_by_key(
    _: Any, samples: Samples, form: Any, keys: Items, values: Items, equal: Function, **options: Any
) -> Any:
    if is_batched((options["op"], options["init"])):
        raise OneByOne
    packed = _Packed(samples, keys, values)
    rows = (packed.ids, packed.rows[0]), packed.rows[1]
    return packed.in_place(
        up.scan_by_key(*rows, equal=_keyed_equality(equal), **options, like=samples.like)
    )


@_rule("unique_all", "unique_counts", "unique_inverse", "unique_values")
def _unique(
    function: Callable[..., Any],
    samples: Samples,
    form: Any,
    x: Items,
    axis: int | None,
    equal_nan: bool,
    size: int | None,
    fill_value: Items,
) -> Any:
    if axis is not None and len(shape_of(x)) > 1:
        raise OneByOne
    packed = _Packed(samples, x, axes=len(shape_of(x)))
    keys = packed.ids, packed.rows[0]
    found = up.unique_all(keys, equal_nan=equal_nan, size=shape_of(keys)[0], like=samples.like)
    cut = _Unpacked(samples, found.values[0], form, fill_value, packed.whole)
    if function is up.unique_values:
        return cut(found.values[1])
    places = lazy.Gather(shape_of(found.indices), packed.places, found.indices)
    firsts = lazy.Gather(shape_of(packed.ids), cut.firsts, packed.ids)
    padding = fill_for_counts(fill_value, INT64)
    parts = {
        "values": lambda: cut(found.values[1], 0),
        "indices": lambda: cut(
            samples.each(np.remainder, places, number(packed.capacity)), 1, padding
        ),
        "inverse_indices": lambda: packed.in_place(
            samples.each(np.subtract, found.inverse_indices, firsts)
        ),
        "counts": lambda: cut(found.counts, len(form) - 1, padding),
    }
    return tuple(parts[name]() for name in form._fields)


@_rule("isin")
def _isin(_: Any, samples: Samples, form: Any, x: Items, others: Items, equal_nan: bool) -> Any:
    if not is_batched(others):
        return up.isin(samples.arrays(x), others, equal_nan=equal_nan)
    items, members = ((samples.ids(len(shape_of(y))), samples.arrays(y)) for y in (x, others))
    return up.isin(items, members, equal_nan=equal_nan, like=samples.like)


@_rule("index_of")
def _index_of(
    _: Any,
    samples: Samples,
    form: Any,
    haystack: Items,
    needles: Items,
    equal_nan: bool,
    dtype: Any,
) -> Any:
    if not is_batched(haystack):
        return up.index_of(haystack, samples.arrays(needles), equal_nan=equal_nan, dtype=dtype)
    packed = _Packed(samples, haystack)
    if packed.whole.count is not None:
        raise OneByOne
    sought = samples.ids(len(shape_of(needles))), samples.arrays(needles)
    found = up.index_of((packed.ids, *packed.rows), sought, equal_nan=equal_nan, like=samples.like)
    return samples.each(
        lambda at, width: up.cast(np.where(at < 0, at, at % width), dtype or INT64),
        found,
        number(packed.capacity),
    )


# Merges


def _keyed_order(key: Any, less: Any, descending: Any) -> dict[str, Any]:
    """The order of `(sample, item)`."""
    own_key, own_less = key and with_sample(key), less and with_sample(less)
    order: dict[str, Any] = {"key": key and (lambda a: (a[0], own_key(*a)))}
    if less is None:
        return order | {
            "descending": (False, tuple(descending) if isinstance(descending, list) else descending)
        }
    step = -1 if descending else 1
    return order | {
        "less": lambda a, b: (
            is_true(own_less(a[0], *(a[1], b[1])[::step])) if a[0] == b[0] else a[0] < b[0]
        )
    }


@_rule(
    "merge",
    "merge_by_key",
    "set_difference",
    "set_intersection",
    "set_symmetric_difference",
    "set_union",
)
def _merge(
    function: Callable[..., Any],
    samples: Samples,
    form: Any,
    key: Function,
    less: Function,
    descending: Any,
    **given: Any,
) -> Any:
    if function is up.merge_by_key:
        given = {
            "a": given["a_keys"],
            "b": given["b_keys"],
            "values": (given["a_values"], given["b_values"]),
        }
    values, order = given.get("values") or (None, None), _keyed_order(key, less, descending)
    a, b = (
        _Packed(samples, *(x for x in pair if x is not None))
        for pair in zip((given["a"], given["b"]), values, strict=True)
    )
    keys = [(side.ids, side.rows[0]) for side in (a, b)]
    payloads = tuple(side.rows[1] if len(side.rows) > 1 else None for side in (a, b))
    if function is up.merge_by_key:
        found = function(keys[0], payloads[0], keys[1], payloads[1], **order, like=samples.like)
    elif function is up.merge:
        found = function(*keys, **order, like=samples.like)
    else:
        size = samples.size * (a.capacity + b.capacity)
        found = function(
            *keys,
            values=None if values[0] is None else payloads,
            size=size,
            **order,
            like=samples.like,
        )
    (ids, merged), moved = found if values[0] is not None else (found, None)
    if not is_bounded(form):
        return merged if moved is None else (merged, moved)
    cut = _Unpacked(samples, ids, form, given.get("fill_value", 0), a.whole, b.whole)
    return cut(merged) if moved is None else (cut(merged, 0), cut(moved, 1))
