"""What every argument becomes inside a call: a view with an item type, a shape and a length."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from upsweep.call.checks import SCALARS
from upsweep.expr.items import ItemType, RecordType
from upsweep.expr.lambdas import fused
from upsweep.expr.templates import cast_function
from upsweep.expr.values import cast
from upsweep.ir import access, forms
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.buffer import Buffer, row_major_strides
from upsweep.ir.dtypes import MACHINE_TYPES

if TYPE_CHECKING:
    from upsweep.call.call import Call

Shape = tuple[int, ...]

DENSE = {dtype: (forms.Dense(dtype, False), forms.Dense(dtype, True)) for dtype in MACHINE_TYPES}
"""For each machine type, the forms of an array off and on a 16-byte boundary."""


@dataclass(slots=True, eq=False)
class DeviceSize:
    """How much of a first axis is in use, as 0-d arrays that this call made."""

    count: Buffer  # int64, within the capacity
    overflowed: Buffer  # bool
    spare: tuple[int, Buffer] | None = None  # a capacity and its rows not in use, if known


@dataclass(slots=True)
class Operand:
    """Items in row-major order, to be read or written."""

    view: View
    item: ItemType
    shape: Shape
    live: DeviceSize | None = None
    columns: tuple[Buffer, ...] | None = None  # one for each field, if the items are plain memory
    origin: tuple[Operand, View] | None = None  # if it reads rows of another: that, and which

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int | View:
        """The length of the first axis, as an argument for glue."""
        return everywhere(self.live.count) if self.live else self.shape[0]


class Lazy:
    """An argument that is not an array, and knows how to become a `Operand`."""

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        # Python's own answer, a plain False, would pass for a mask that selects nothing.
        if other is not self and isinstance(other, (*SCALARS, Lazy)):
            raise TypeError(
                "a view or a Bounded has no `==`: pass a predicate, such as `lambda v: v == 1`, "
                "or use `views.map` or `equal`"
            )
        return NotImplemented

    def _arguments(self) -> tuple[Any, ...]:
        """The sequences it is made of."""
        raise NotImplementedError

    def _reader(self, call: Call, name: str) -> Operand:
        raise NotImplementedError

    def _writer(self, call: Call, name: str, item: ItemType, casting: str) -> Operand:
        raise TypeError(f"`{name}` holds {self!r}, which cannot be written")


def in_memory(
    columns: tuple[Buffer, ...], item: ItemType, live: DeviceSize | None = None
) -> Operand:
    view = access.zipped(*map(stored, columns))
    return Operand(view, item, columns[0].shape, live, columns)


def stored(buffer: Buffer) -> View:
    """`access.stored`, with a short cut for what nearly every call passes."""
    dtype = buffer.dtype
    if buffer.strides == (dtype.itemsize,) or not buffer.shape:
        return View(DENSE[dtype][not buffer.address & 15], (buffer.address,), (buffer,))
    return access.stored(buffer)


def everywhere(buffer: Buffer) -> View:
    """Reads the one scalar of a 0-d buffer at every position."""
    return View(forms.Strided(buffer.dtype, 1), (buffer.address, 0), (buffer,))


def converted(view: View, source: ItemType, target: ItemType) -> View:
    """A reader of `source` items as one of `target` items."""
    if source is target or source == target:
        return view
    return access.mapped(cast_function(source, target), view)


def converting(view: View, source: ItemType, target: ItemType) -> View:
    """A writer of `target` items as one of `source` items."""
    if source is target or source == target:
        return view
    return access.mapped_output(cast_function(source, target), view)


def record(parts: list[Operand], live: DeviceSize | None) -> Operand:
    """Sequences of one shape, side by side."""
    item = RecordType(tuple([part.item for part in parts]), None)
    view = access.zipped(*[part.view for part in parts])
    columns = view.buffers if all(part.columns for part in parts) else None
    return Operand(view, item, parts[0].shape, live, columns)


def rearranged(x: Operand, shape: Shape, moves: list[tuple[int, int]], start: int = 0) -> Operand:
    """A transpose, slice or broadcast. Arrays only change their strides.

    A step along axis `i` of the result is `moves[i] = (axis, step)` in `x`, where the first item
    is row `start` of the axis of `moves[0]`.
    """

    def strides_and_offset(strides: Shape) -> tuple[Shape, int]:
        steps = tuple(strides[axis] * step if step else 0 for axis, step in moves)
        return steps, strides[moves[0][0]] * start if start else 0

    if x.columns:
        columns = []
        for old in x.columns:
            steps, offset = strides_and_offset(old.strides)
            address = old.address + offset
            columns.append(Buffer(address, shape, steps, old.dtype, old.device, old.owner))
        return in_memory(tuple(columns), x.item, x.live)
    if isinstance(x.view.form, forms.Constant):
        return Operand(x.view, x.item, shape, x.live)
    if len(shape) > 1 and not moves[-1][1]:
        view = access.repeated(rearranged(x, shape[:-1], moves[:-1], start).view, shape[-1])
        return Operand(view, x.item, shape, x.live)
    steps, offset = strides_and_offset(row_major_strides(x.shape, 1))
    if not offset and _is_dense(shape, steps):
        return Operand(x.view, x.item, shape, x.live)
    if not offset and _repeats_one_row(steps):  # which `rows` reads with no division
        view = access.rows(x.view, access.constant(np.int64(0)), shape[-1])
        return Operand(view, x.item, shape, x.live)
    inner = (number for axis in zip(shape[:0:-1], steps[:0:-1], strict=True) for number in axis)
    indices = fused(_strided, POSITIONS, offset, steps[0], *inner)
    return Operand(access.gathered(x.view, indices), x.item, shape, x.live)


def _is_dense(shape: Shape, steps: Shape) -> bool:
    strides = zip(shape, steps, row_major_strides(shape, 1), strict=True)
    return all(extent == 1 or step == dense for extent, step, dense in strides)


def _repeats_one_row(steps: Shape) -> bool:
    return steps[-1] == 1 and not any(steps[:-1])


def _strided(position: Any, index: Any, outer_step: Any, *inner: Any) -> Any:
    for extent, step in zip(inner[::2], inner[1::2], strict=True):
        position, rank = divided(position, extent)
        index = index + rank * step
    return index + position * outer_step


def divided(position: Any, extent: Any) -> tuple[Any, Any]:
    """`divmod` for glue, unsigned, which spares the corrections that flooring needs."""
    quotient = cast(cast(position, np.uint64) // cast(extent, np.uint64), np.int64)
    return quotient, position - quotient * extent


def broadcast(x: Operand, shape: Shape, name: str) -> Operand:
    if x.shape == shape:
        return x
    added = len(shape) - len(x.shape)
    if added < 0 or any(old not in (1, shape[added + i]) for i, old in enumerate(x.shape)):
        raise ValueError(f"`{name}` has shape {x.shape}, which does not broadcast to {shape}")
    if x.live and (added or x.shape[0] != shape[0]):
        raise ValueError(
            f"`{name}` is a Bounded of shape {x.shape}, which cannot be aligned with {shape}"
        )
    moves = [(0, 0)] * added + [(axis, int(old != 1)) for axis, old in enumerate(x.shape)]
    return rearranged(x, shape, moves)


def over_rows(x: Operand, row_shape: Shape) -> Operand:
    """Each item repeated over a row."""
    if not row_shape:
        return x
    moves = [(axis, 1) for axis in range(len(x.shape))] + [(0, 0)] * len(row_shape)
    return rearranged(x, x.shape + row_shape, moves)


def sliced(x: Operand, rows: range) -> Operand:
    moves = [(0, rows.step), *((axis, 1) for axis in range(1, len(x.shape)))]
    return rearranged(x, (len(rows), *x.shape[1:]), moves, rows.start)


def rows_at(x: Operand, indices: View, row_shape: Shape) -> View:
    """Reads or writes the rows of `x` that `indices` name. A negative index names none."""
    return access.rows(x.view, indices, math.prod(row_shape))


def quotient(position: Any, extent: Any) -> Any:
    return divided(position, extent)[0]


def remainder(position: Any, extent: Any) -> Any:
    return divided(position, extent)[1]


def if_below(number: Any, limit: Any) -> Any:
    """Device lambda: the number as an int64, or -1, which names nothing, if it is not below the limit."""
    number = cast(number, np.int64)
    return np.where(number < limit, number, -1)


def if_next(position: Any, length: Any) -> Any:
    """Device lambda: the next position, or -1 after the last."""
    return if_below(position + 1, length)


def capped(state: Any, limit: Any) -> Any:
    """Device lambda: `(count, overflowed)` with the count cut to a limit, which is no overflow."""
    return np.minimum(state[0], limit), state[1]


def flipped(x: Operand) -> Operand:
    """The live rows, last first."""
    if not x.live:
        return sliced(x, range(x.shape[0] - 1, -1, -1))
    view = rows_at(x, fused(from_end, POSITIONS, x.rows), x.shape[1:])
    return Operand(view, x.item, x.shape, x.live)


def from_end(position: Any, length: Any) -> Any:
    return length - 1 - position


def previous(view: View) -> View:
    """The item before each, and zeros for the first."""
    return access.neighbouring(view, fused(_one_less, POSITIONS), -1)


def with_previous(view: View) -> View:
    """The fields of `previous`, then those of the view."""
    return access.with_neighbour(view, fused(_one_less, POSITIONS), -1)


def _one_less(position: Any) -> Any:
    return position - 1


def row_shape_of(values: Operand, name: str, keys: Operand, keys_name: str) -> Shape:
    """The shape of the row that goes with each key: `()` unless the keys are 1-d."""
    if values.shape == keys.shape or (len(keys.shape) == 1 and values.shape[:1] == keys.shape):
        return values.shape[len(keys.shape) :]
    raise ValueError(f"`{name}` has shape {values.shape}, but `{keys_name}` has shape {keys.shape}")


def one_dimensional(x: Operand, name: str) -> Operand:
    """The sequence itself; for a 0-d one, its one item."""
    if len(x.shape) > 1:
        raise ValueError(f"`{name}` must be 1-d, but has shape {x.shape}")
    return x if x.shape else Operand(x.view, x.item, (1,))
