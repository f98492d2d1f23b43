"""Stream compaction: keeping some of the items."""

from __future__ import annotations

from typing import Any, Unpack, overload

import numpy as np

from upsweep.algorithms.results import Partition
from upsweep.call.bounded import Bounded
from upsweep.call.call import Call
from upsweep.call.checks import index_dtype
from upsweep.call.indexing import broadcast, rows_at
from upsweep.call.operand import Operand, Shape, converting, one_dimensional
from upsweep.call.plain import Plain, plain
from upsweep.call.positions import divided
from upsweep.call.results import output, parts_of, refuse_lost_gradient
from upsweep.compose.conditions import flags_of, predicate, read_mask
from upsweep.compose.dynamic_output import COUNT_FIRST_FROM, DynamicOutput, count_in, should_shrink
from upsweep.compose.order import narrowed
from upsweep.expr import lambdas
from upsweep.expr.items import RecordType
from upsweep.expr.lambdas import DeviceLambda, fused
from upsweep.expr.operators import add
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import DENSE, POSITIONS, Length, View, everywhere, stored
from upsweep.ir.buffer import HOST
from upsweep.ir.dtypes import BOOL, INT64, UINT32
from upsweep.ir.errors import CaptureError
from upsweep.memory.streams import StreamLike
from upsweep.typing import ArrayT, Condition, DTypeLike, IndexOptions, Options, Out, SequenceLike

_SMALL = 1 << 16  # above this, the kernel dwarfs what a short cut could save
COUNT_AHEAD_FROM = 1 << 23  # the items that a GPU moves while a call returns


@overload
def select(
    x: tuple[SequenceLike, ...],
    where: Condition,
    *,
    size: int | None = None,
    **options: Unpack[Options],
) -> Any: ...
@overload
def select(
    x: SequenceLike, where: Condition, *, size: int, **options: Unpack[Options]
) -> Bounded: ...
@overload
def select(
    x: ArrayT, where: Condition, *, size: None = None, **options: Unpack[Options]
) -> ArrayT: ...
def select(
    x: SequenceLike,
    where: Condition,
    *,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> object:
    """The items that meet a predicate or a mask, in order. A 1-d mask selects rows.

    With `size`, the result is a `Bounded` and the call does not wait for its length.

    >>> up.select(np.array([5, 1, 7, 2]), lambda v: v > 2)
    array([5, 7])
    >>> up.select(np.array([[1, 2], [3, 4], [5, 6]]), np.array([True, False, True]))
    array([[1, 2],
           [5, 6]])
    """
    call = Call("select", x, where, out=out, like=like, stream=stream)
    result = _short_cut(call, plain(x, 0, out, like, stream), where) if size is None else None
    if result is not None:
        return result
    items = call.read(x, "x")
    source, row_shape = _flagged(call, items, where)
    results = DynamicOutput(call, source, size, out, fill_value)
    if row_shape:
        rows = call.temporary(INT64, (results.rows,)).view
        results.compact(source.view, rows, call.length(source))
        target = results.part(out, items.item, row_shape).target
        call.transform(rows_at(items, rows, row_shape), target.view, call.length(target))
    else:
        results.compact(source.view, results.part(out, items.item).target.view, call.length(source))
    return results.finish()[0]


def _short_cut(call: Call, x: Plain | None, where: object) -> object:
    """`select` for a plain mask, or for a small host array and a predicate; else None."""
    if x is None or x.buffer.device != HOST:
        return x and _masked_on_device(x, where)
    if x.length.capacity > _SMALL:
        return None
    dtype, shape = x.buffer.dtype, x.buffer.shape
    if callable(where):
        source = fused(_tested, x.view, predicate(call, where, dtype))
        refuse_lost_gradient(call, dtype)
    else:
        mask = plain(where, 0, None, None, name="where")
        if not (mask and mask.buffer.device == HOST):
            return None
        if mask.buffer.dtype != BOOL or mask.buffer.shape != shape:
            return None
        source = access.zipped(mask.view, x.view)
    (kept, result), (total, _) = x.new(dtype, shape), x.new(INT64, ())
    x.backend.compact(source, kept, shape[0], None, total, x.length)
    return call.finish(_cut(x, kept, result, x.backend.read(total.buffers[0])))


def _masked_on_device(x: Plain, where: object) -> object:
    """A long mask is counted first, so that the call returns while the items move."""
    buffer, backend, length, n = x.buffer, x.backend, x.length, x.length.capacity
    gpu = backend.gpu
    if type(where) is not type(buffer.owner) or not gpu or n >= COUNT_FIRST_FROM:
        return None
    mask = plain(where, 0, None, None, name="where")
    if not mask or (mask.buffer.dtype, mask.buffer.device) != (BOOL, buffer.device):
        return None
    if mask.buffer.shape != buffer.shape:
        return None
    kept, result = x.new(buffer.dtype, buffer.shape)
    try:
        readback = gpu.readback()
    except CaptureError:
        return None
    total = View(DENSE[INT64][True], (readback.address,))
    if n >= COUNT_AHEAD_FROM:
        ones, writer = fused(cast, mask.view, UINT32), converting(total, UINT32, INT64)
        backend.reduce(ones, add.function(UINT32), None, writer, length)
        readback.seal()
        total = access.discarded((INT64,))
    backend.compact(access.zipped(mask.view, x.view), kept, n, None, total, length)
    rows = count_in(readback)
    backend.raise_errors()
    return _cut(x, kept, result, rows)


def _cut(x: Plain, kept: View, result: Any, rows: int) -> object:
    """The first rows of a result that was allocated for all of `x`."""
    if not should_shrink(rows, x.length.capacity):
        return result[:rows] if rows < x.length.capacity else result
    exact, result = x.new(x.buffer.dtype, (rows,))
    if rows:
        x.backend.transform(kept, exact, Length(rows))
    return result


def partition(
    x: ArrayT,
    where: Condition,
    *,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> Partition[ArrayT]:
    """The items or rows that meet a predicate or a mask, then the others, both in order.

    >>> up.partition(np.array([5, 1, 7, 2]), lambda v: v > 2)
    Partition(items=array([5, 7, 1, 2]), count=array(2))
    """
    call = Call("partition", x, where, out=out, like=like, stream=stream)
    items = call.read(x, "x")
    flagged, row_shape = _flagged(call, items, where)
    source = one_dimensional(flagged, "x" if callable(where) else "where")
    out_items, out_count = parts_of(out, Partition._fields)
    shape = source.shape + row_shape
    target, result = output(call, out_items, items.item, shape, source.live, name="out[0]")
    count, count_result = output(call, out_count, INT64, (), name="out[1]")

    length = call.length(source)
    if length.capacity:
        moved = INT64 if row_shape else items.item
        front = call.temporary(INT64, source.shape).view if row_shape else target.view
        rejects, total = call.temporary(moved, source.shape).view, call.scratch(INT64)
        kept = everywhere(total)
        call.backend.compact(source.view, front, length.capacity, rejects, stored(total), length)
        rest = Length(length.capacity, call.computed(fused(np.subtract, source.rows, kept)))
        call.transform(rejects, access.gathered(front, fused(np.add, POSITIONS, kept)), rest)
        if row_shape:
            call.transform(rows_at(items, front, row_shape), target.view, call.length(target))
    else:
        kept = access.constant(np.int64(0))
    call.transform(kept, count.view)
    return call.finish(Partition(result, count_result))


@overload
def nonzero(
    x: SequenceLike, *, size: int, **options: Unpack[IndexOptions]
) -> tuple[Bounded, ...]: ...
@overload
def nonzero(
    x: ArrayT, *, size: None = None, **options: Unpack[IndexOptions]
) -> tuple[ArrayT, ...]: ...
def nonzero(
    x: SequenceLike,
    *,
    dtype: DTypeLike = np.int64,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> object:
    """The indices of the non-zero items: a tuple with one array for each axis.

    >>> up.nonzero(np.array([[0, 3], [4, 0]]))
    (array([0, 1]), array([1, 0]))
    """
    call = Call("nonzero", x, out=out, like=like, stream=stream)
    flags = flags_of(call, call.read(x, "x"), None)
    shape = flags.shape or (1,)
    wide = RecordType((INT64,) * len(shape), None)
    item = RecordType((index_dtype(dtype, max(shape)),) * len(shape), None)
    if out is not None:
        parts_of(out, tuple(f"axis {axis}" for axis in range(len(shape))))
    results = DynamicOutput(call, flags, size, out, fill_value)
    writer = converting(results.part(out, item).target.view, wide, item)
    positions = narrowed(POSITIONS, flags.size)
    writer = lambdas.writer(_unravelled, writer, positions.form.fields, *shape[:0:-1])
    results.compact(access.zipped(flags.view, positions), writer, call.length(flags))
    return results.finish()[0]


def _flagged(call: Call, x: Operand, where: object) -> tuple[Operand, Shape]:
    """Items `(keep, *fields)`, and `()`; or for rows, `(keep, position)` and a row's shape."""
    if callable(where):
        view = fused(_tested, x.view, predicate(call, where, x.item))
        return Operand(view, x.item, x.shape, x.live), ()
    mask = read_mask(call, where, "where")
    if not mask.shape or mask.shape != x.shape[: len(mask.shape)]:
        mask = broadcast(mask, x.shape, "where")
    row_shape = x.shape[len(mask.shape) :]
    view = access.zipped(mask.view, POSITIONS if row_shape else x.view)
    return Operand(view, x.item, mask.shape, call.shortest(x, mask)), row_shape


def _tested(item: object, test: DeviceLambda) -> object:
    return test(item), item


def _unravelled(position: Traced, *inner_extents: Traced) -> object:
    position, indices = cast(position, INT64), []
    for extent in inner_extents:
        position, index = divided(position, extent)
        indices.append(index)
    return position, *reversed(indices)
