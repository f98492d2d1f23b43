"""Results whose length depends on the data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from upsweep.call.bounded import Bounded, first_rows, shape_of
from upsweep.call.call import Call, Lazy
from upsweep.call.checks import as_count
from upsweep.call.indexing import sliced
from upsweep.call.operand import DeviceSize, Operand, Shape, storage_of
from upsweep.call.results import output, pad_later, zeros
from upsweep.call.scalars import awaited
from upsweep.expr import lambdas
from upsweep.expr.items import ItemType
from upsweep.expr.lambdas import flat, fused
from upsweep.expr.operators import add
from upsweep.expr.values import Traced, cast
from upsweep.interop.libraries import library_of
from upsweep.ir import access
from upsweep.ir.access import Length, View, everywhere, stored
from upsweep.ir.backend import ReadbackBuffer
from upsweep.ir.dtypes import INT64

# A result keeps its worst-case allocation unless it fills less than this share of it.
_SHRINK_BELOW = 1 / 4

# From this many rows, a pass that only counts is worth it to avoid the worst-case allocation.
COUNT_FIRST_FROM = 1 << 28

_CANNOT_WAIT = (
    "{function} would have to wait for the length of its result, which cannot be done while a "
    "CUDA graph is captured: pass `size=`"
)


@dataclass(slots=True)
class Part:
    """One result of a function whose length depends on the data."""

    target: Operand
    result: Any
    out: object = None
    name: str = "out"


class DynamicOutput:
    """The results of a function that keeps some of its input's rows.

    The first field of `flagged` says which. A kernel writes their number to `total`. Then
    `resolve_length` waits for it or, if the results are `Bounded`, makes it their count on the
    device. A `part` that is asked for after a wait is allocated at its true length.
    """

    def __init__(
        self, call: Call, flagged: Operand, size: object, out: object, fill_value: object
    ) -> None:
        capacities = _capacities(out)
        if size is not None:
            capacities.add(as_count(size, "size"))
        if len(capacities) > 1:
            raise ValueError(f"`out` and `size` disagree on the capacity: {sorted(capacities)}")
        self.call, self.upstream, self.fill_value = call, flagged.live, fill_value
        inherited = (flagged.live.overflowed,) if flagged.live else ()
        self.live = call.new_size(inherited) if capacities or inherited else None
        self._has_capacity = bool(capacities)
        self.rows = capacities.pop() if capacities else flagged.size
        self._counter = call.scratch(INT64)
        self.total = stored(self._counter)
        self._parts: list[Part] = []
        self._unpadded: list[tuple[View, View]] | None = []  # until the length is resolved
        self._is_counted = False
        if not self.live and self.rows >= COUNT_FIRST_FROM:
            ones = fused(lambda item: cast(flat(item)[0], INT64), flagged.view)
            call.backend.reduce(ones, add.function(INT64), None, self.total, Length(self.rows))
            self.rows = self._awaited()

    @property
    def length(self) -> Length:
        """The rows kept, once the length is resolved."""
        return Length(self.rows, self.live.count if self.live else None)

    def part(
        self,
        out: object,
        item: ItemType,
        row_shape: Shape = (),
        *,
        index: int | None = None,
        deferred: bool = False,
        fill_value: object = None,
    ) -> Part:
        """One result; number `index` of several. Say `deferred` if others are yet to be checked."""
        name = "out" if index is None else f"out[{index}]"
        shape = (self.rows, *row_shape)
        if fill_value is None:
            fill_value = self.fill_value
            if index is not None and isinstance(fill_value, tuple):
                if index >= len(fill_value):
                    raise ValueError("`fill_value` must be one value, or one for each result")
                fill_value = fill_value[index]
        if self.live or out is None:
            target, result = output(
                self.call,
                out,
                item,
                shape,
                self.live,
                name=name,
                deferred=deferred,
                fill_value=fill_value,
                unpadded=self._unpadded,
            )
            part = Part(target, result)
        else:
            part = Part(self.call.temporary(item, shape), None, out, name)
        self._parts.append(part)
        return part

    def clear_total(self) -> None:
        self.call.transform(zeros(INT64), self.total)

    def compact(self, source: View, out: View, length: Length) -> None:
        """Keep items of the form `(keep, *fields)`, and resolve the length."""
        backend = self.call.backend
        if not length.capacity:
            self.clear_total()
        elif ends := self.ends_in_kernel():
            backend.compact_and_pad(source, out, self.rows, *ends, length)
        else:
            backend.compact(source, out, self.rows, None, self.total, length)
        self.resolve_length()

    def ends_in_kernel(self) -> tuple[View, View] | None:
        """The `count` and `padding` writers that let a kernel set the length and pad the parts.

        None if there is nothing to pad.
        """
        if not (self.live and self._unpadded):
            return None
        targets, fills = zip(*self._unpadded, strict=True)
        self._unpadded = None
        target, fill = access.zipped(*targets), access.zipped(*fills)
        padding = lambdas.writer(lambda slot, fill: fill, target, (INT64,), fill)
        state, limits = self._state(self.live)
        return lambdas.writer(_cut_off, state, (INT64,), *limits), padding

    def resolve_length(self) -> None:
        unpadded, self._unpadded = self._unpadded, None
        if not self.live:
            if not self._is_counted:  # a first count holds only if the input has not changed
                self.rows, self._is_counted = min(self.rows, self._awaited()), True
        elif unpadded is not None:
            state, limits = self._state(self.live)
            self.call.transform(fused(_cut_off, self.total, *limits), state)
            for target, fill in unpadded:
                pad_later(self.call, target, fill, (self.rows,), self.live)

    def set_length(self, total: View, most: int | None) -> None:
        """The results have `total[0]` rows. `most` is that number if all the input is in use."""
        self.call.transform(total, self.total)
        if not self._has_capacity:
            self.rows, self._is_counted = self._awaited() if most is None else most, True
        self.resolve_length()

    def _state(self, live: DeviceSize) -> tuple[View, tuple[object, ...]]:
        """Where the results of `_cut_off` go, and its arguments after the total."""
        live.padding = self.rows, self._counter  # the total is of no more use
        upstream = everywhere(self.upstream.overflowed) if self.upstream else False
        return access.zipped(storage_of(live), self.total), (self.rows, upstream)

    def _awaited(self) -> int:
        return awaited(self.call, self._counter, _CANNOT_WAIT)

    def finish(self) -> list[Any]:
        """The results of the parts, in the order they were asked for."""
        if not self.live:
            for part in self._parts:
                self._cut(part)
        return self.call.finish([part.result for part in self._parts])

    def _cut(self, part: Part) -> None:
        call, rows, target = self.call, self.rows, part.target
        if part.out is None and not should_shrink(rows, target.shape[0]):
            if rows < target.shape[0]:
                part.result = first_rows(part.result, rows)
            return
        kept = sliced(target, range(rows))
        out = _front_of(part.out, rows, part.name)
        final, part.result = output(call, out, kept.item, kept.shape, name=part.name)
        copy = partial(call.transform, kept.view, final.view, Length(kept.size))
        call.last_steps = (copy, *call.last_steps)


def should_shrink(rows: int, capacity: int, *, always: bool = False, min_capacity: int = 0) -> bool:
    """Whether to copy a result to an array of its true length, and free the worst-case one."""
    if always:
        return rows < capacity
    return capacity >= min_capacity and rows < _SHRINK_BELOW * capacity


def count_in(readback: ReadbackBuffer) -> int:
    return int.from_bytes(readback.read(8), "little")


def _cut_off(total: Traced, limit: Traced, upstream: Traced) -> object:
    count = np.minimum(total, limit)
    return count, (total > limit) | upstream, limit - count


def _capacities(out: object) -> set[int]:
    if isinstance(out, tuple):
        return {capacity for part in out for capacity in _capacities(part)}
    return {shape_of(out, "out")[0]} if isinstance(out, Bounded) else set()


def _front_of(out: object, rows: int, name: str) -> object:
    """The front of a plain `out`, which may be longer than the result."""
    if isinstance(out, tuple):
        return tuple(_front_of(part, rows, f"{name}[{i}]") for i, part in enumerate(out))
    shape = () if out is None else shape_of(out, name)
    if not shape or shape[0] <= rows:
        return out
    # A slice of a bytearray, say, would be a copy.
    whole = out if isinstance(out, Lazy) else library_of(out).describe_target(out, name).owner
    return first_rows(whole, rows)
