"""Results whose length depends on the data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from upsweep.call.bounded import Bounded, first_rows, shape_of
from upsweep.call.call import Call, Lazy
from upsweep.call.checks import as_count
from upsweep.call.operand import Operand, Shape, converting, storage_of
from upsweep.call.readback import Readback
from upsweep.call.results import output, pad_later, zeros
from upsweep.call.tuples import tree_map
from upsweep.expr import lambdas
from upsweep.expr.items import ItemType, fields_of
from upsweep.expr.lambdas import flat, fused
from upsweep.expr.operators import add
from upsweep.expr.templates import check
from upsweep.expr.values import Traced, cast
from upsweep.interop.libraries import library_of
from upsweep.ir import access
from upsweep.ir.access import Length, View, everywhere
from upsweep.ir.buffer import HOST, Buffer
from upsweep.ir.dtypes import INT64, narrow_unsigned
from upsweep.ir.errors import fault

# A result keeps its worst-case allocation unless that is this many times too long and, on a GPU,
# also has this many bytes to spare.
_SHRINK_RATIO, SHRINK_FROM = 4, 1 << 18

# From this many rows, a pass that only counts is worth it to avoid the worst-case allocation.
COUNT_FIRST_FROM = 1 << 28

_NO_LIMIT = 2**63 - 1

CANNOT_WAIT = (
    "{function} would have to wait for the length of its result, which cannot be done while a "
    "CUDA graph is captured: pass `size=`"
)


class StrictSize(NamedTuple):
    """A `size=` for a caller that drops the `overflowed` flag, so needs an error in the data."""

    rows: int
    function: str
    error: type[Exception]
    message: str  # `{value}` is the true length, and `{bound}` is `rows`
    is_exact: bool = False  # a shorter result is an error too


@dataclass(slots=True)
class Part:
    """One result of a function whose length depends on the data."""

    target: Operand
    result: Any
    out: object = None
    name: str = "out"


class DynamicOutput:
    """The results of a function that keeps some of its input's rows.

    The first field of `flagged` says which. A kernel writes their number to `total()`. If the
    results are `Bounded`, that sets their count on the device. Otherwise `resolve_length` waits
    for it, and a `part` that is asked for after that is allocated at its true length.
    """

    def __init__(
        self, call: Call, flagged: Operand, size: object, out: object, fill_value: object
    ) -> None:
        self._check: tuple[object, ...] = ()
        if isinstance(size, StrictSize):
            what = fault(size.function, size.error, size.message)
            self._check = size.is_exact, call.error_record(), what
            size = size.rows
        capacities = _capacities(out)
        if size is not None:
            capacities.append(as_count(size, "size"))
        if any(capacity != capacities[0] for capacity in capacities):
            listed = sorted(set(map(int, capacities)))
            raise ValueError(f"`out` and `size` disagree on the capacity: {listed}")
        self.call, self.upstream, self.fill_value = call, flagged.live, fill_value
        inherited = (flagged.live.overflowed,) if flagged.live else ()
        self.live = call.new_size(inherited) if capacities or inherited else None
        self._has_capacity = bool(capacities)
        self.rows = capacities.pop() if capacities else flagged.size
        self._parts: list[Part] = []
        self._unpadded: list[tuple[View, View]] = []
        self._waits, self._is_counted = not self.live, False
        self._readback: Readback | None = None
        if self._waits and self.rows >= COUNT_FIRST_FROM:
            self.count_ahead(flagged.view)
            self.resolve_length()  # it holds only if the input does not change, so we count again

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

    def expect(self, rows: int | None) -> None:
        """For results that may outgrow the input: their rows if all of it is in use, if known."""
        if not self._has_capacity:
            self._waits = rows is None
            self.rows = _NO_LIMIT if rows is None else rows

    def total(self) -> View:
        """The writer of the int64 number of rows found. If the call waits, store exactly one."""
        writers = []
        if self._waits and not self._readback:
            self._readback = Readback(self.call, CANNOT_WAIT)
            writers.append(self._readback.writer)
        if self.live:
            upstream = everywhere(self.upstream.overflowed) if self.upstream else False
            limits = self.rows, upstream, *self._check
            writers.append(lambdas.writer(_cut_off, storage_of(self.live), (INT64,), *limits))
        if len(writers) > 1:
            return lambdas.writer(lambda total: (total, total), access.zipped(*writers), (INT64,))
        return writers[0] if writers else access.discarded((INT64,))

    def take_total(self, total: Buffer, known: int | None = None) -> None:
        """Resolve the length from an int64 that an earlier step has left, and may have read."""
        if self._waits and self.call.device == HOST:
            known = self.call.backend.read(total)
        if self._waits and known is not None:
            self.rows, self._waits = min(self.rows, known), False
        else:
            self.call.transform(everywhere(total), self.total())
            self.resolve_length()

    def clear_total(self) -> None:
        self.call.transform(zeros(INT64), self.total())

    def padding(self) -> View | None:
        """The writer with which a kernel is to pad the parts asked for so far, if any need it."""
        if not self._unpadded:
            return None
        target, fill = self._take_unpadded()
        return lambdas.writer(lambda slot, fill: fill, target, (INT64,), fill)

    def count_ahead(self, flagged: View) -> None:
        """Count in a pass of its own, so that any wait is over while the rows still move."""
        if self._is_counted or not self._waits:
            return
        self._is_counted = True
        dtype = narrow_unsigned(self.rows)
        ones = fused(lambda item, dtype: cast(flat(item)[0], dtype), flagged, dtype)
        total = converting(self.total(), dtype, INT64)
        self.call.backend.reduce(ones, add.function(dtype), None, total, Length(self.rows))
        assert self._readback
        self._readback.seal()

    def compact(self, source: View, out: View, length: Length) -> None:
        """Keep items of the form `(keep, *fields)`, and resolve the length."""
        backend = self.call.backend
        if not length.capacity:
            self.clear_total()
        elif padding := self.padding():
            backend.compact_and_pad(source, out, self.rows, self.total(), padding, length)
        else:
            backend.compact(source, out, self.rows, None, self.total(), length)
        self.resolve_length()

    def resolve_length(self) -> None:
        readback, self._readback = self._readback, None
        if readback:
            self.rows = min(self.rows, readback.wait())

    def finish(self) -> list[Any]:
        """The results of the parts, in the order they were asked for."""
        if not self.live:
            self._cut()
        elif self._unpadded:
            pad_later(self.call, *self._take_unpadded(), (self.rows,), self.live)
        return self.call.finish([part.result for part in self._parts])

    def _take_unpadded(self) -> tuple[View, View]:
        targets, fills = zip(*self._unpadded, strict=True)
        self._unpadded.clear()
        return access.zipped(*targets), access.zipped(*fills)

    def _cut(self) -> None:
        """Slice or copy each part to its true length. Those of one shape share a copy."""
        call, rows = self.call, self.rows
        copies: list[tuple[Operand, Operand]] = []
        for part in self._parts:
            target = part.target
            if part.out is not None or _is_wasteful(call, target, rows):
                shape, out = (rows, *target.shape[1:]), _front_of(part.out, rows, part.name)
                final, part.result = output(call, out, target.item, shape, name=part.name)
                copies.append((target, final))
            elif rows < target.shape[0]:
                part.result = _shortened(call, part.result, target.shape, rows)
        for _, group in groupby(copies, lambda copy: copy[1].shape):
            sources, finals = zip(*group, strict=True)
            source, writer = (access.zipped(*(x.view for x in side)) for side in (sources, finals))
            copy = partial(call.transform, source, writer, Length(finals[0].size))
            call.last_steps = (copy, *call.last_steps)


def will_wait(x: Operand, size: object, out: object) -> bool:
    """Whether a call on `x` has to learn the length of its results."""
    return size is None and not x.live and not _capacities(out)


def _is_wasteful(call: Call, made: Operand, rows: int) -> bool:
    capacity, *row_shape = made.shape
    row_bytes = math.prod(row_shape) * sum(field.itemsize for field in fields_of(made.item))
    is_worth_a_launch = call.device == HOST or (capacity - rows) * row_bytes >= SHRINK_FROM
    return is_worth_a_launch and rows * _SHRINK_RATIO < capacity


def _shortened(call: Call, made: object, shape: Shape, rows: int) -> object:
    """An adapter may have a quicker way than a slice for an array that no one else has seen."""
    if len(shape) == 1 and (shortened := getattr(call.library, "shortened", None)):
        return tree_map(lambda array: shortened(array, rows), made)
    return first_rows(made, rows)


def _cut_off(total: Traced, limit: Traced, upstream: Traced, *strictness: Traced) -> object:
    overflowed = (total > limit) | upstream
    if strictness:
        is_exact, record, what = strictness
        fits = total == limit if is_exact else total <= limit
        overflowed = ~check(fits, record, what, total, limit) | upstream
    return np.minimum(total, limit), overflowed


def _capacities(out: object) -> list[int]:
    if isinstance(out, tuple):
        return [capacity for part in out for capacity in _capacities(part)]
    return [shape_of(out, "out")[0]] if isinstance(out, Bounded) else []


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
