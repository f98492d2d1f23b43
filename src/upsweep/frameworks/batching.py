"""`vmap`: one call for all the samples.

A function with `axis=` gets one axis more. One with `offsets=`, or whose samples differ in length,
gets the samples end to end as segments. One on keys gets each sample's number as the key's first
field. A rule raises `OneByOne` for the rare arguments that none of these can serve.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import numpy as np

import upsweep as up
from upsweep.call.bounded import Bounded, assembled
from upsweep.call.checks import SCALARS, as_integer, wrapped
from upsweep.call.tuples import tree_map
from upsweep.compose.conditions import same
from upsweep.frameworks import batched_keys, batched_segments
from upsweep.frameworks.batches import (
    Batch,
    Dense,
    Framework,
    OneByOne,
    Samples,
    is_batched,
    require,
)
from upsweep.frameworks.outlines import outline
from upsweep.frameworks.sequences import (
    Cotangent,
    Function,
    Items,
    bin_between,
    counting,
    is_bounded,
    is_true,
    mapping,
    mask_of,
    number,
    shape_of,
    size_of,
)
from upsweep.frameworks.shapes import shaped
from upsweep.frameworks.staged import Staged, dtype_of, gather_backward, mapped
from upsweep.ir.dtypes import INT64
from upsweep.typing import DTypeLike
from upsweep.views import lazy

Rule = Callable[..., Any]
"""Takes the samples, the outline of one's result, and the arguments by name."""

RULES: dict[str, Rule] = batched_segments.RULES | batched_keys.RULES


def batched(
    framework: Framework, template: Staged, arrays: Sequence[Any], flags: Sequence[bool], size: int
) -> Any:
    """The results of all samples, where the flagged arrays have one for each."""
    batches = [x for x, flag in zip(arrays, flags, strict=True) if flag]

    def filled(samples: Sequence[object]) -> Staged:
        rest = iter(samples)
        return template.filled(
            next(rest) if flag else x for x, flag in zip(arrays, flags, strict=True)
        )

    call, samples = filled(list(map(Batch.of, batches))), Samples(framework, size, batches[0])
    form = shaped(call, outline(call, framework.example), partial(_needs_size, call.name))
    with suppress(OneByOne):
        arguments = {k: v for k, v in call.complete.items() if k not in ("out", "like", "stream")}
        return _in_form(samples, form, RULES[call.name](samples, form, **arguments))
    if size:
        return framework.loop(lambda *sample: filled(sample).run(), batches)
    return mapped(
        lambda x: up.copy(lazy.Constant((0, *x.shape), 0, x.dtype), like=batches[0]), form
    )


def _needs_size(name: str) -> NoReturn:
    option = "length" if name == "bincount" else "size"
    raise TypeError(
        f"{name}: under `vmap` all samples' results must be equally long: pass `{option}=`"
    )


def _in_form(samples: Samples, form: Any, result: Items) -> Any:
    if isinstance(form, tuple):
        parts = map(partial(_in_form, samples), form, result)
        return form._make(parts) if hasattr(form, "_make") else tuple(parts)
    if isinstance(form, Bounded):
        return assembled(_in_form(samples, form.data, result.data), result.count, result.overflowed)
    return result.reshape((samples.size, *form.shape))


def _rule(function: Rule) -> Rule:
    RULES[function.__name__.removeprefix("_")] = function
    return function


@_rule
def _transform(samples: Samples, _: object, f: Function, xs: Items, where: Function) -> Any:
    return samples.applied(f, xs, where).result


@_rule
def _copy(samples: Samples, _: object, x: Items) -> Any:
    return samples.applied(lambda item: item, (x,)).result


@_rule
def _gather(samples: Samples, _: object, **arguments: Any) -> Any:
    return samples.gathered(**arguments).result


@_rule
def _shuffle(samples: Samples, _: object, x: Items, seed: Items) -> Any:
    if is_batched(seed) or is_bounded(x) or not shape_of(x):
        raise OneByOne
    return samples.gathered(
        x, up.shuffle(counting(shape_of(x)[0]), seed=seed, like=samples.like)
    ).data


@_rule
def _sample(samples: Samples, _: object, logits: Items, dtype: DTypeLike, **options: Items) -> Any:
    """A shared seed is repeated for each sample, so that each draws as it would alone."""
    for name, x in options.items():
        if is_batched(x):
            options[name] = samples.arrays(x)
        elif name == "seed" and isinstance(x, SCALARS):
            options[name] = lazy.Constant((samples.size,), wrapped(as_integer(x, name)), INT64)
        elif x is not None and not isinstance(x, SCALARS):
            options[name] = mapping(lambda _, item: item, samples.ids(len(shape_of(x))), x)
    return up.sample(samples.arrays(logits), dtype=dtype, **options)


@_rule
def _take_along_axis(samples: Samples, _: object, x: Items, indices: Items, axis: int) -> Any:
    shapes = (shape_of(y) or (1,) for y in (x, indices))
    return up.take_along_axis(*map(samples.arrays, (x, indices), shapes), axis=axis + (axis >= 0))


@_rule
def _searchsorted(
    samples: Samples, form: Any, haystack: Items, needles: Items, **options: Any
) -> Any:
    if is_batched(tuple(options.values())):
        raise OneByOne
    rows = shape_of(haystack)[:-1]
    if not rows and not is_batched(haystack):
        return up.searchsorted(haystack, samples.arrays(needles), **options, like=samples.like)
    sought = samples.arrays(needles, form.shape)
    sought = samples.reshaped(sought, *rows, math.prod(form.shape[len(rows) :]))
    return up.searchsorted(samples.arrays(haystack), sought, **options)


@_rule
def _adjacent_difference(samples: Samples, _: object, x: Items, op: Function) -> Any:
    if is_batched(op):
        raise OneByOne
    items = samples.arrays(x, shape_of(x) or (1,))
    width = shape_of(items)[1]
    differences = samples.reshaped(up.adjacent_difference(samples.joined(items), op), width)
    return samples.each(_first_or, counting(width), items, differences)


def _first_or(rank: Any, item: Any, difference: Any) -> object:
    if isinstance(item, tuple):
        return tuple(_first_or(rank, *pair) for pair in zip(item, difference, strict=True))
    return np.where(rank == 0, item.astype(difference.dtype), difference)


@_rule
def _offsets_from_counts(samples: Samples, form: Any, counts: Items, dtype: DTypeLike) -> Any:
    sizes = samples.flat(counts, len(shape_of(counts)))
    whole, count = up.offsets_from_counts(sizes), size_of(counts)
    first = mapping(np.multiply, samples.ids(1), number(count))
    own = mapping(np.add, first, counting(count + 1))
    ends = (lazy.Gather(places.shape, whole, places) for places in (own, first))
    return samples.each(partial(_offset, form.dtype), *ends)


def _offset(dtype: np.dtype[Any], total: Any, before: Any) -> object:
    offset, most = total - before, min(np.iinfo(dtype).max, 2**63 - 1)
    require(offset <= most, ValueError, "`counts` add up to more than {bound}", offset, most)
    return offset.astype(dtype)


@_rule
def _equal(samples: Samples, _: object, a: Items, b: Items) -> Any:
    return up.all(_agreement(samples, a, b), axis=1)


@_rule
def _mismatch(samples: Samples, _: object, a: Items, b: Items, dtype: DTypeLike) -> Any:
    return up.find(_agreement(samples, a, b), np.logical_not, axis=1, dtype=dtype)


def _agreement(samples: Samples, a: Items, b: Items) -> Any:
    if shape_of(a) != shape_of(b):
        raise OneByOne
    return samples.reshaped(samples.each(same, samples.arrays(a), samples.arrays(b)), size_of(a))


@_rule
def _is_sorted(samples: Samples, form: object, x: Items, **order: Any) -> Any:
    return samples.each(
        np.equal, _is_sorted_until(samples, form, x, np.int64, **order), number(size_of(x))
    )


@_rule
def _is_sorted_until(samples: Samples, _: object, x: Items, dtype: DTypeLike, **order: Any) -> Any:
    """A stable sort swaps two neighbours only if they are out of order."""
    if is_batched(tuple(order.values())):
        raise OneByOne
    width = size_of(x)
    items = samples.joined(samples.arrays(x, (width,)))
    places = mapping(_neighbours, counting(samples.size, width, 1), counting(2), number(width))
    swapped = up.argsort(lazy.Gather(places.shape, items, places), **order, like=samples.like)
    return up.find(swapped[:, :, 0], axis=1, dtype=dtype)


def _neighbours(position: Any, is_second: Any, width: Any) -> object:
    return np.where((is_second == 1) | (position % width == 0), position, position - 1)


@_rule
def _permutation(*_: object, **__: object) -> NoReturn:
    raise OneByOne  # only its seed can differ


# Each sample's places lie after those of the sample before.


@_rule
def _gather_backward(
    samples: Samples, _: object, g: Cotangent, places: Items, length: int, distinct: bool
) -> Any:
    own, axes = samples.dense(places), len(shape_of(places))
    rows = samples.dense(g)
    own = samples.shortest(own.data, own, rows)
    is_valid = True if own.count is None else samples.valid(own, axes)
    shifted = mapping(_shifted, own.data, is_valid, samples.ids(axes), number(length))
    return gather_backward(rows.data, shifted, samples.size * length, distinct=distinct)


def _shifted(place: Any, is_valid: Any, sample: Any, length: Any) -> object:
    return np.where(is_valid & (place >= 0), sample * length + place, -1)


@_rule
def _scatter(
    samples: Samples,
    _: object,
    target: Items,
    indices: Items,
    values: Items,
    op: Function,
    where: Function,
    init: Items,
) -> Any:
    if is_batched(op):
        raise OneByOne
    old, shape = samples.arrays(target), shape_of(indices)
    mask = (
        None
        if where is None
        else samples.each(is_true, samples.arrays(mask_of(where, indices), shape))
    )
    places = samples.places(samples.arrays(indices), Dense(old), mask)
    if is_batched(values) or shape_of(values):
        values = samples.arrays(values, shape + shape_of(target)[1:])
    if is_batched(init) or (init is not None and shape_of(init)):
        init = samples.joined(samples.arrays(init, shape_of(target)))
    return up.scatter(up.copy(samples.joined(old)), places, values, op=op, where=mask, init=init)


@_rule
def _masked_scatter(samples: Samples, _: object, target: Items, mask: Items, source: Items) -> Any:
    shape, own = shape_of(target), shape_of(mask)
    if len(own) == 1 and own == shape[:1] and shape_of(source)[1:] == shape[1:]:  # it selects rows
        mask = Batch.of(samples.reshaped(samples.arrays(mask), *own, *[1] * (len(shape) - 1)))
    flags = samples.each(is_true, samples.arrays(mask, shape))
    flags = samples.reshaped(flags, size_of(target))
    supply = samples.reshaped(samples.arrays(source), size_of(source))
    places = samples.places(up.scan(flags, exclusive=True), Dense(supply), flags)
    values = samples.joined(up.gather(samples.joined(supply), places, where=flags))
    result = up.copy(samples.flat(target, len(shape)))
    return up.scatter(result, counting(*shape_of(values)), values, where=samples.joined(flags))


@_rule
def _bincount(
    samples: Samples, form: Any, x: Items, weights: Items, length: int, minlength: int
) -> Any:
    items = samples.dense(x, shape_of(x) or (1,))
    return _binned(
        samples, items, partial(mapping, _checked_bin), weights, len(shape_of(x)), length
    )


def _checked_bin(item: Any, length: Any) -> object:
    place = item.astype(np.int64)
    fits = (place >= 0) & (place < length)
    require(
        fits,
        ValueError,
        "`x` holds {value}, which has no bin among the {bound} from 0",
        place,
        length,
    )
    return np.where(fits, place, -1)


def _binned(
    samples: Samples, items: Dense, bins: Items, weights: Items, axes: int, length: int
) -> Any:
    """`bins(items, length)` gives each one's bin, or -1. Those share one further bin."""
    if items.count is not None:
        raise OneByOne
    ids, total = samples.ids(len(shape_of(items.data)) - 1), samples.size * length
    places = samples.each(
        _bin, bins(items.data, number(length)), ids, number(length), number(total)
    )
    weights = None if weights is None else samples.flat(weights, axes)
    sums = up.bincount(
        places.reshape((math.prod(places.shape),)), weights=weights, length=total + 1
    )
    return tree_map(lambda part: part[:total], sums)


def _bin(own: Any, sample: Any, length: Any, total: Any) -> object:
    return np.where(own < 0, total, sample * length + own)


@_rule
def _histogram(
    samples: Samples, form: Any, x: Items, bins: Items, range: Any, weights: Items
) -> Any:
    if is_batched(bins) or is_bounded(x) or (range is None and not shape_of(bins)):
        raise OneByOne
    items = samples.dense(x)
    none = lazy.Constant((0,), 0, dtype_of(items.data))
    edges = up.histogram(none, bins, range=range, like=samples.like).edges

    def bins_of(data: Any, length: object) -> object:
        left, right = (up.searchsorted(edges, data, side=side) for side in ("left", "right"))
        return mapping(bin_between, left, right, length)

    counts = _binned(samples, items, bins_of, weights, len(shape_of(x)), edges.shape[0] - 1)
    return counts, samples.arrays(edges)
