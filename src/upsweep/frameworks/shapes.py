"""The shapes of each function's results, in terms of extents that may be a framework's symbols."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from upsweep.call.bounded import Bounded, assembled
from upsweep.call.operand import Shape
from upsweep.frameworks.outlines import Outline
from upsweep.frameworks.sequences import is_bounded, shape_of, size_of
from upsweep.frameworks.staged import Staged

RuleT = TypeVar("RuleT", bound=Callable[..., Any])
Rows = Callable[[Any], Any]
"""Gives a length that depends on the data, from its worst case if there is one."""

SHAPES: dict[str, Callable[..., Shape | list[Shape]]] = {}
"""Each takes `Rows` and the arguments by name. A list has a shape for each part of the result."""


def shaped(call: Staged, form: Any, unknown: Callable[[], object]) -> Any:
    """A call's outline with its true shapes. `unknown` gives a length that it would wait for."""
    arguments = call.complete

    def rows(most: Any) -> Any:
        if arguments.get("size") is not None:
            return arguments["size"]
        if most is not None and is_bounded(form):
            return most() if callable(most) else most
        return unknown()

    return _with_shapes(form, SHAPES[call.name](rows, **arguments))


def _with_shapes(form: Any, shape: Any) -> object:
    if isinstance(form, Bounded):
        return assembled(_with_shapes(form.data, shape), form.count, form.overflowed)
    if not isinstance(form, tuple):
        return Outline(shape, form.dtype)
    parts = map(_with_shapes, form, shape if isinstance(shape, list) else [shape] * len(form))
    return form._make(parts) if hasattr(form, "_make") else tuple(parts)


def _shapes(names: str) -> Callable[[RuleT], RuleT]:
    def register(rule: RuleT) -> RuleT:
        SHAPES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


_shapes("adjacent_difference")(lambda _, x, **__: shape_of(x) or (1,))
_shapes("argsort copy isin scan scan_backward shuffle sort")(lambda _, x, **__: shape_of(x))
_shapes("transform")(lambda _, xs, **__: shape_of(xs))
_shapes("index_of")(lambda _, needles, **__: shape_of(needles))
_shapes("scan_by_key")(lambda _, values, **__: shape_of(values))
_shapes("masked_scatter scatter")(lambda _, target, **__: shape_of(target))
_shapes("equal is_sorted is_sorted_until mismatch")(lambda _, **__: ())
_shapes("gather")(lambda _, x, indices, **__: shape_of(indices) + shape_of(x)[1:])
_shapes("permutation")(lambda _, n, k, **__: (n if k is None else k,))
_shapes("sample")(lambda _, logits, **__: shape_of(logits)[:-1])
_shapes("offsets_from_counts")(lambda _, counts, **__: (size_of(counts) + 1,))
_shapes("expand")(lambda rows, **_: (rows(None),))
_shapes("nonzero")(lambda rows, x, **_: (rows(size_of(x)),))
_shapes("run_length_encode unique_consecutive")(lambda rows, x, **_: (rows(size_of(x)),))
_shapes("merge")(lambda _, a, b, **__: (size_of(a) + size_of(b),))


@_shapes("all any argmax argmin count find kth minmax mode reduce")
def _reduced(_: Rows, x: object, axis: int | None, offsets: object = None, **__: object) -> Shape:
    return reduced_shape(x, axis, offsets)


def reduced_shape(x: object, axis: int | None, offsets: object) -> Shape:
    shape = shape_of(x)
    if offsets is not None:
        return size_of(offsets) - 1, *shape[1:]
    return () if axis is None else _replaced(shape, axis)


def _replaced(shape: Shape, axis: int, *extents: int) -> Shape:
    axis %= len(shape) or 1
    return *shape[:axis], *extents, *shape[axis + 1 :]


@_shapes("topk")
def _topk(_: Rows, x: object, k: int, axis: int, offsets: object, **__: object) -> Shape:
    return _replaced(shape_of(x), axis, k) if offsets is None else (size_of(offsets) - 1, k)


@_shapes("sort_by_key")
def _sort_by_key(_: Rows, keys: object, values: object, **__: object) -> list[Shape]:
    return [shape_of(keys), max(shape_of(keys), shape_of(values), key=len)]


@_shapes("take_along_axis")
def _take_along_axis(_: Rows, x: object, indices: object, axis: int, **__: object) -> Shape:
    own, other = shape_of(indices), shape_of(x)
    return tuple(n if i == axis % len(own) or n != 1 else other[i] for i, n in enumerate(own))


@_shapes("searchsorted")
def _searchsorted(_: Rows, haystack: object, needles: object, **__: object) -> Shape:
    rows = shape_of(haystack)[:-1]
    return (*rows, *shape_of(needles)[-1:]) if rows else shape_of(needles)


@_shapes("gather_backward")
def _gather_backward(_: Rows, g: object, places: object, length: int, **__: object) -> Shape:
    return length, *shape_of(g)[len(shape_of(places)) :]


def masked_axes(x: object, where: object) -> int:
    """How many axes of `x` a condition selects from. The others are its rows'."""
    shape, own = shape_of(x), () if callable(where) else shape_of(where)
    return len(own) if own and own == shape[: len(own)] else len(shape)


@_shapes("select")
def _select(rows: Rows, x: object, where: object, **_: object) -> Shape:
    shape, axes = shape_of(x), masked_axes(x, where)
    return rows(math.prod(shape[:axes])), *shape[axes:]


@_shapes("partition")
def _partition(_: Rows, x: object, where: object, **__: object) -> list[Shape]:
    return [_select(lambda size: size, x, where), ()]


@_shapes("repeat")
def _repeat(rows: Rows, x: object, counts: Any, size: int | None, **_: object) -> Shape:
    shape = shape_of(x) or (1,)
    is_known = size is None and not hasattr(counts, "shape") and not isinstance(counts, list)
    return counts * shape[0] if is_known and not is_bounded(counts) else rows(None), *shape[1:]


@_shapes("group_reduce reduce_by_key unique_by_key")
def _keyed(rows: Rows, keys: object, values: object, **_: object) -> list[Shape]:
    count = rows(size_of(keys))
    return [(count,), (count, *shape_of(values)[1:])]


@_shapes("merge_by_key")
def _merge_by_key(
    _: Rows, a_keys: object, a_values: object, b_keys: object, **__: object
) -> list[Shape]:
    count = size_of(a_keys) + size_of(b_keys)
    return [(count,), (count, *shape_of(a_values)[1:])]


def _set(most: Callable[[int, int], int]) -> Callable[..., Any]:
    def rule(rows: Rows, a: object, b: object, values: Any, **_: object) -> Shape | list[Shape]:
        count = rows(lambda: most(size_of(a), size_of(b)))
        return [(count,), (count, *shape_of(values[0])[1:])] if values else (count,)

    return rule


_shapes("set_symmetric_difference set_union")(_set(lambda m, n: m + n))
_shapes("set_intersection")(_set(min))
_shapes("set_difference")(_set(lambda m, _: m))


def _unique(*parts: int) -> Callable[..., Any]:
    def rule(rows: Rows, x: object, axis: int | None, **_: object) -> Shape | list[Shape]:
        shape = shape_of(x)
        items = shape if axis is None else (shape or (1,))[axis:][:1]
        count = rows(math.prod(items))
        values = (count,) if axis is None else _replaced(shape, axis, count)
        return [(values, (count,), items)[part] for part in parts] or values

    return rule


_shapes("unique_values")(_unique())
_shapes("unique_counts")(_unique(0, 1))
_shapes("unique_inverse")(_unique(0, 2))
_shapes("unique_all")(_unique(0, 1, 2, 1))


def _of_weights(x: object, weights: object) -> Shape:
    return () if weights is None else shape_of(weights)[len(shape_of(x)) :]


@_shapes("bincount")
def _bincount(rows: Rows, x: object, weights: object, length: int | None, **_: object) -> Shape:
    return rows(None) if length is None else length, *_of_weights(x, weights)


@_shapes("histogram")
def _histogram(_: Rows, x: object, bins: Any, weights: object, **__: object) -> list[Shape]:
    edges = size_of(bins) if shape_of(bins) else bins + 1
    return [(edges - 1, *_of_weights(x, weights)), (edges,)]
