"""Reading at indices, and writing under a mask."""

from __future__ import annotations

import numpy as np

from upsweep.call.call import Call
from upsweep.call.indexing import broadcast, common_shape, over_rows
from upsweep.call.operand import Operand, Shape
from upsweep.call.results import is_unsafe, output
from upsweep.call.scalars import uniform
from upsweep.compose.axes import along, checked_axis
from upsweep.compose.conditions import flags_of, read_mask
from upsweep.compose.indices import checked, in_bounds, picked, read_indices
from upsweep.compose.masks import place_under_mask
from upsweep.expr.lambdas import fused
from upsweep.ir import access
from upsweep.ir.access import POSITIONS
from upsweep.memory.streams import StreamLike
from upsweep.typing import ArrayT, Condition, Out, SequenceLike

_LONG_ROW = 16


def gather(
    x: ArrayT,
    indices: SequenceLike,
    *,
    where: Condition | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """`x[indices]`, along the first axis. Negative indices count from the end.

    Where the mask or predicate `where` is false, the index is not checked and gives `fill_value`.
    An array `x` may hold 8-bit floats.

    >>> up.gather(np.array([10, 20, 30]), np.array([2, 0, -1]))
    array([30, 10, 30])
    >>> up.gather(np.array([10, 20, 30]), np.array([1, 99]), where=lambda i: i < 3, fill_value=-1)
    array([20, -1])
    """
    call = Call("gather", x, indices, where, out=out, like=like, stream=stream)
    items, picks = call.read(x, "x", only_moved=True), read_indices(call, indices, "indices")
    if where is None:
        source = picked(items, checked(call, picks, items, "x"))
    else:
        mask = flags_of(call, picks, where)
        picks.live = mask.live
        source = picked(items, checked(call, picks, items, "x", mask.view))
        fill = uniform(call, fill_value, items.item, "fill_value")
        source.view = fused(np.where, over_rows(mask, items.shape[1:]).view, source.view, fill)
    source.live = call.downstream(source.live, items)
    target, result = output(call, out, items.item, source.shape, source.live, fill_value=fill_value)
    call.transform(source.view, target.view, call.length(source))
    return call.finish(result)


def take_along_axis(
    x: ArrayT,
    indices: SequenceLike,
    *,
    axis: int = -1,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> ArrayT:
    """From each row along an axis, the items at its own indices. The other axes broadcast.

    >>> x = np.array([[30, 10, 20], [2, 3, 1]])
    >>> up.take_along_axis(x, up.argsort(x))
    array([[10, 20, 30],
           [ 1,  2,  3]])
    """
    call = Call("take_along_axis", x, indices, out=out, like=like, stream=stream)
    items, picks = call.read(x, "x", only_moved=True), read_indices(call, indices, "indices")
    if len(items.shape) != len(picks.shape):
        raise ValueError(
            f"`indices` has shape {picks.shape}, but must have as many axes as `x`, {items.shape}"
        )
    axis = checked_axis(axis, len(items.shape))
    if len(items.shape) > 1:
        items, picks = _broadcast_other_axes(items, picks, axis)
    picks.live = call.shortest(items, picks) if axis else call.downstream(picks.live, items)
    segmentation, wanted = along(call, items, axis), along(call, picks, axis)
    ranks = in_bounds(call, wanted.of(picks), picks.item, segmentation.width)
    rows = wanted.ids
    if call.backend.cpu and not wanted.width_is_live and wanted.capacity >= _LONG_ROW:
        rows = access.repeated(POSITIONS, wanted.capacity)  # with no division for each item
    source = segmentation.at_ranks(segmentation.of(items), ranks, rows)
    target, result = output(call, out, items.item, picks.shape, picks.live)
    call.transform(source, wanted.of(target), wanted.length)
    return call.finish(result)


def masked_scatter(
    target: ArrayT, mask: SequenceLike, source: SequenceLike, *, stream: StreamLike | None = None
) -> ArrayT:
    """In place: the i-th item of `target` whose mask is true gets `source[i]`. Returns `target`.

    The mask broadcasts. If it is 1-d and `source` holds rows of `target`, it selects rows.

    >>> up.masked_scatter(np.zeros(4, int), np.array([True, False, True, False]), np.array([7, 8]))
    array([7, 0, 8, 0])
    """
    call = Call("masked_scatter", target, mask, source, stream=stream)
    call.resolve_device()
    items = call.read(source, "source")
    flags = read_mask(call, mask, "mask")
    slots = call.write(target, "target", items.item, "same_kind")
    if len(flags.shape) == 1 and flags.shape == slots.shape[:1]:
        flags = over_rows(flags, slots.shape[1:]) if items.shape[1:] == slots.shape[1:] else flags
    flags = broadcast(flags, slots.shape, "mask")
    flags.live = call.shortest(slots, flags)
    if is_unsafe(call, call.targets):
        flags, items = call.materialize(flags), call.materialize(items)
        call.raise_host_errors()

    place_under_mask(call, slots.view, flags, items)
    return call.finish(target)


def _broadcast_other_axes(x: Operand, indices: Operand, axis: int) -> tuple[Operand, Operand]:
    def with_extent(shape: Shape, extent: int) -> Shape:
        return (*shape[:axis], extent, *shape[axis + 1 :])

    shape = common_shape([with_extent(x.shape, 1), with_extent(indices.shape, 1)], ["x", "indices"])
    return (
        broadcast(x, with_extent(shape, x.shape[axis]), "x"),
        broadcast(indices, with_extent(shape, indices.shape[axis]), "indices"),
    )
