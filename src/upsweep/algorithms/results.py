"""Where results go: new arrays or `out=`, of a known length or one that depends on the data."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from upsweep.algorithms.bounded import Bounded, bounded, first_rows, shape_of
from upsweep.algorithms.call import Call, lost_gradient, state_of, storage_of
from upsweep.algorithms.checks import as_count, kind_of, parts_for
from upsweep.algorithms.glue import fused
from upsweep.algorithms.scalars import uniform
from upsweep.algorithms.sequence import (
    Lazy,
    Live,
    Sequence,
    Shape,
    everywhere,
    record,
    sliced,
    stored,
)
from upsweep.arrays import layout
from upsweep.arrays.buffer import HOST, Buffer
from upsweep.arrays.dtypes import BOOL, INT64
from upsweep.arrays.errors import CaptureError
from upsweep.arrays.libraries import library_of
from upsweep.expr import access
from upsweep.expr.access import POSITIONS, Length, View
from upsweep.expr.items import ItemType, fields_of, leaves_of

# A result keeps its worst-case allocation unless it fills less than this share of it.
_SHRINK_BELOW = 1 / 4


class KeysValues(NamedTuple):
    keys: Any
    values: Any


def output(
    call: Call,
    out: Any,
    item: ItemType,
    shape: Shape,
    live: Live | None = None,
    *,
    name: str = "out",
    casting: str = "no",
    in_place: tuple[Buffer, ...] = (),
    deferred: bool = False,
    fill_value: Any = 0,
) -> tuple[Sequence, Any]:
    """What to write a result to, and what to return. Call it once all the inputs are read.

    `out` is written at once if that is safe, and else by `call.finish` from a temporary. It is
    safe to write over the inputs `in_place`, each item of which is read only for its own result.
    """
    if call.tracked:
        refuse_lost_gradient(call, item)
    if out is None:
        target, result = call.new(item, shape)
        if live is None:
            return target, result
        written, result = target, bounded(result, live)
    else:
        known = len(call.targets)
        written, result = _destination(call, out, item, shape, live, name, casting)
        target = written
        exempt = in_place if written.columns else ()
        if deferred or is_unsafe(call, call.targets[known:], exempt):
            target = call.temporary(item, shape, live)
            _later(call, lambda: call.transform(target.view, written.view, call.length(target)))
    target.live = live
    if live:
        is_zero = type(fill_value) is int and fill_value == 0
        fill = _zeros(item) if is_zero else uniform(call, fill_value, item, "fill_value")
        _later(call, lambda: _pad(call, written.view, fill, shape, live))
    return target, result


def partial_output(
    call: Call, out: Any, item: ItemType, shape: Shape, live: Live | None
) -> tuple[Sequence, Any]:
    """`out` itself, for a function that leaves some items alone and so asks `is_unsafe` itself."""
    refuse_lost_gradient(call, item)
    if _has_gaps(out):
        raise TypeError("`out` cannot hold None when `where` leaves some of its items alone")
    return _destination(call, out, item, shape, live, "out", "same_kind")


def _has_gaps(out: Any) -> bool:
    return out is None or (isinstance(out, tuple) and any(map(_has_gaps, out)))


def refuse_lost_gradient(call: Call, item: ItemType) -> None:
    """Indices, counts and flags have no gradient to lose."""
    if call.tracked and any(kind_of(leaf) in "fc" for leaf in leaves_of(item)):
        raise lost_gradient(call.tracked)


def is_unsafe(call: Call, targets: tuple[Buffer, ...], in_place: tuple[Buffer, ...] = ()) -> bool:
    """Whether writing now could spoil an input, or come before an error that the CPU raises."""
    if call.fallible and call.device == HOST:
        return bool(targets)
    return any(
        layout.may_overlap(target, source)
        and not (layout.coincide(target, source) and any(source is same for same in in_place))
        for target in targets
        for source in call.inputs
    )


def parts_of(out: Any, names: tuple[str, ...]) -> tuple[Any, ...]:
    """`out` for a result of several parts."""
    if out is None:
        return (None,) * len(names)
    if not isinstance(out, tuple) or len(out) != len(names):
        raise TypeError(f"`out` must be a tuple ({', '.join(names)}), in which None allocates")
    return out


def _later(call: Call, step: Callable[[], None]) -> None:
    call.last_steps += (step,)


def _destination(
    call: Call, out: Any, item: ItemType, shape: Shape, live: Live | None, name: str, casting: str
) -> tuple[Sequence, Any]:
    if isinstance(out, tuple):
        pairs = enumerate(zip(out, parts_for(out, item, name), strict=True))
        placed = [
            _destination(call, entry, part, shape, live, f"{name}[{i}]", casting)
            for i, (entry, part) in pairs
        ]
        whole = record([target for target, _ in placed], None)
        whole.item = item
        return whole, tuple(result for _, result in placed)
    if out is None:
        target, out = call.new(item, shape)
    else:
        target = call.write(out.data if isinstance(out, Bounded) else out, name, item, casting)
    if target.shape != shape:
        raise ValueError(f"`{name}` has shape {target.shape}, but the result has shape {shape}")
    if target.live:
        raise TypeError(f"`{name}` is a view of a Bounded: pass the Bounded itself")
    if isinstance(out, Bounded):
        _set_length(call, out, live, shape[0], name)
        return target, out
    return target, bounded(out, live) if live else out


def _set_length(call: Call, out: Bounded, live: Live | None, capacity: int, name: str) -> None:
    known = call.targets
    call.targets = ()  # several results may share one count
    count = call.write(out.count, f"{name}.count", INT64, "same_kind")
    overflowed = call.write(out.overflowed, f"{name}.overflowed", BOOL)
    call.targets = known
    state = state_of(live) if live else _constant_state(capacity)
    _later(call, lambda: call.transform(state, access.zipped(count.view, overflowed.view)))


def _constant_state(count: int) -> View:
    return access.zipped(access.constant(np.int64(count)), access.constant(np.False_))


def _pad(call: Call, target: View, fill: View, shape: Shape, live: Live) -> None:
    size = math.prod(shape)
    if not size:
        return
    if live.spare and live.spare[0] == size == shape[0]:
        padding = live.spare[1]
    else:
        padding = call.computed(fused(_padding, everywhere(live.count), size // shape[0], size))
        if size == shape[0]:
            live.spare = size, padding
    last_first = access.gathered(target, fused(_before, POSITIONS, size))
    call.backend.transform(fill, last_first, Length(size, padding))


@cache
def _zeros(item: ItemType) -> View:
    return access.zipped(*(access.constant(field.type(0)) for field in fields_of(item)))


def _padding(count: Any, width: Any, size: Any) -> Any:
    return size - count * width


def _before(position: Any, end: Any) -> Any:
    return end - 1 - position


@dataclass(slots=True)
class Part:
    """One result of a function whose length depends on the data."""

    target: Sequence
    result: Any
    out: Any = None
    name: str = "out"


class Kept:
    """The results of a function that keeps some of its input's rows.

    A kernel writes how many there are to `total`, and `settle` follows it. A `part` that is asked
    for after that can be allocated at its true length.
    """

    def __init__(
        self, call: Call, most: int, upstream: Live | None, size: Any, out: Any, fill_value: Any
    ) -> None:
        capacities = _capacities(out)
        if size is not None:
            capacities.add(as_count(size, "size"))
        if len(capacities) > 1:
            raise ValueError(f"`out` and `size` disagree on the capacity: {sorted(capacities)}")
        self.call, self.upstream, self.fill_value = call, upstream, fill_value
        self.live = call.new_live() if capacities or upstream else None
        self.rows = capacities.pop() if capacities else most
        self._counter = call.scratch(INT64)
        self.total = stored(self._counter)
        self._parts: list[Part] = []

    @property
    def length(self) -> Length:
        """The rows kept, once settled."""
        return Length(self.rows, self.live.count if self.live else None)

    def part(
        self,
        out: Any,
        item: ItemType,
        row_shape: Shape = (),
        *,
        index: int | None = None,
        deferred: bool = False,
        fill_value: Any = None,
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
            options = {"name": name, "deferred": deferred, "fill_value": fill_value}
            part = Part(*output(self.call, out, item, shape, self.live, **options))
        else:
            part = Part(self.call.temporary(item, shape), None, out, name)
        self._parts.append(part)
        return part

    def clear_total(self) -> None:
        self.call.transform(_zeros(INT64), self.total)

    def compact(self, source: View, out: View, length: Length) -> None:
        """Keep items of the form `(keep, *fields)`, and settle."""
        if length.capacity:
            self.call.backend.compact(source, out, self.rows, None, self.total, length)
        else:
            self.clear_total()
        self.settle()

    def settle(self) -> None:
        call = self.call
        if self.live:
            upstream = everywhere(self.upstream.overflowed) if self.upstream else False
            self.live.spare = self.rows, self._counter  # the total is of no more use
            state = fused(_cut_off, self.total, self.rows, upstream)
            call.transform(state, access.zipped(storage_of(self.live), self.total))
            return
        try:
            self.rows = call.backend.read(self._counter)
        except CaptureError:
            raise CaptureError(
                f"{call.name} would have to wait for the length of its result, which cannot be "
                "done while a CUDA graph is captured: pass `size=`"
            ) from None
        call.backend.raise_errors()

    def finish(self) -> list[Any]:
        """The results of the parts, in the order they were asked for."""
        if not self.live:
            for part in self._parts:
                self._cut(part)
        return self.call.finish([part.result for part in self._parts])

    def _cut(self, part: Part) -> None:
        call, rows, target = self.call, self.rows, part.target
        if part.out is None and rows >= _SHRINK_BELOW * target.shape[0]:
            if rows < target.shape[0]:
                part.result = first_rows(part.result, rows)
            return
        kept = sliced(target, range(rows))
        out = _room_for(part.out, rows, part.name)
        final, part.result = output(call, out, kept.item, kept.shape, name=part.name)
        _first(call, lambda: call.transform(kept.view, final.view, Length(kept.size)))


def _first(call: Call, step: Callable[[], None]) -> None:
    call.last_steps = (step, *call.last_steps)


def _cut_off(total: Any, limit: Any, upstream: Any) -> Any:
    count = np.minimum(total, limit)
    return count, (total > limit) | upstream, limit - count


def _capacities(out: Any) -> set[int]:
    if isinstance(out, tuple):
        return {capacity for part in out for capacity in _capacities(part)}
    return {shape_of(out, "out")[0]} if isinstance(out, Bounded) else set()


def _room_for(out: Any, rows: int, name: str) -> Any:
    """The front of a plain `out`, which may be longer than the result."""
    if isinstance(out, tuple):
        return tuple(_room_for(part, rows, f"{name}[{i}]") for i, part in enumerate(out))
    shape = () if out is None else shape_of(out, name)
    if not shape or shape[0] <= rows:
        return out
    # A slice of a bytearray, say, would be a copy.
    whole = out if isinstance(out, Lazy) else library_of(out).describe_target(out, name).owner
    return first_rows(whole, rows)
