"""Operations on sorted multisets, as C++ defines them.

Among equal items, the k-th of `a` is matched with the k-th of `b`, if there is one. Each operation
is a merge that keeps an item according to its side and whether it has a match.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias, Unpack, overload

import numpy as np

from upsweep.algorithms.results import KeysValues
from upsweep.call.bounded import Bounded
from upsweep.call.call import Call
from upsweep.call.indexing import previous
from upsweep.call.operand import Operand
from upsweep.call.results import parts_of
from upsweep.compose.dynamic_output import DynamicOutput
from upsweep.compose.merge import MergeInputs, from_origins, promoted_rows, read_pair, read_values
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import maximum
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View
from upsweep.ir.dtypes import BOOL, INT64, DType, narrow_unsigned
from upsweep.memory.streams import StreamLike
from upsweep.typing import ArrayT, Comparison, Descending, Key, Options, Out, SequenceLike

_Values: TypeAlias = "tuple[SequenceLike, SequenceLike | None]"


class _Options(Options, total=False):
    key: Key | None
    less: Comparison | None
    descending: Descending


class _Rule(NamedTuple):
    """Which items are kept. Those of `b` that have a match never are."""

    name: str
    matched_a: bool
    unmatched_a: bool
    unmatched_b: bool


class _SetOperation(Protocol):
    """What a type checker sees of each of the four functions."""

    @overload
    def __call__(
        self,
        a: tuple[SequenceLike, ...],
        b: SequenceLike,
        *,
        size: int | None = None,
        **options: Unpack[_Options],
    ) -> Any: ...
    @overload
    def __call__(
        self, a: SequenceLike, b: SequenceLike, *, size: int, **options: Unpack[_Options]
    ) -> Bounded: ...
    @overload
    def __call__(
        self, a: ArrayT, b: SequenceLike, *, size: None = None, **options: Unpack[_Options]
    ) -> ArrayT: ...
    @overload
    def __call__(
        self,
        a: SequenceLike,
        b: SequenceLike,
        *,
        values: _Values,
        size: int | None = None,
        **options: Unpack[_Options],
    ) -> KeysValues[Any]: ...


def _overloaded(function: Callable[..., Any]) -> _SetOperation:
    return function


@_overloaded
def set_union(
    a: SequenceLike,
    b: SequenceLike,
    *,
    values: _Values | None = None,
    key: Key | None = None,
    less: Comparison | None = None,
    descending: Descending = False,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> object:
    """The items of `a`, and those of `b` that have no match in `a`, in order. Both are sorted.

    With `values=(a_values, b_values)`, the result is `keys, values`.

    >>> up.set_union(np.array([1, 2, 2, 5]), np.array([2, 3, 5]))
    array([1, 2, 2, 3, 5])
    """
    rule = _Rule("set_union", matched_a=True, unmatched_a=True, unmatched_b=True)
    return _combine(rule, a, b, values, key, less, descending, size, fill_value, out, like, stream)


@_overloaded
def set_intersection(
    a: SequenceLike,
    b: SequenceLike,
    *,
    values: _Values | None = None,
    key: Key | None = None,
    less: Comparison | None = None,
    descending: Descending = False,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> object:
    """The items of `a` that have a match in `b`. Both are sorted.

    With `values=(a_values, None)`, the result is `keys, values`.

    >>> up.set_intersection(np.array([1, 2, 2, 5]), np.array([2, 3, 5]))
    array([2, 5])
    """
    rule = _Rule("set_intersection", matched_a=True, unmatched_a=False, unmatched_b=False)
    return _combine(rule, a, b, values, key, less, descending, size, fill_value, out, like, stream)


@_overloaded
def set_difference(
    a: SequenceLike,
    b: SequenceLike,
    *,
    values: _Values | None = None,
    key: Key | None = None,
    less: Comparison | None = None,
    descending: Descending = False,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> object:
    """The items of `a` that have no match in `b`. Both are sorted.

    With `values=(a_values, None)`, the result is `keys, values`.

    >>> up.set_difference(np.array([1, 2, 2, 5]), np.array([2, 3, 5]))
    array([1, 2])
    """
    rule = _Rule("set_difference", matched_a=False, unmatched_a=True, unmatched_b=False)
    return _combine(rule, a, b, values, key, less, descending, size, fill_value, out, like, stream)


@_overloaded
def set_symmetric_difference(
    a: SequenceLike,
    b: SequenceLike,
    *,
    values: _Values | None = None,
    key: Key | None = None,
    less: Comparison | None = None,
    descending: Descending = False,
    size: int | None = None,
    fill_value: SequenceLike = 0,
    out: Out = None,
    like: SequenceLike | None = None,
    stream: StreamLike | None = None,
) -> object:
    """The items of either sorted sequence that have no match in the other, in order.

    With `values=(a_values, b_values)`, the result is `keys, values`.

    >>> up.set_symmetric_difference(np.array([1, 2, 2, 5]), np.array([2, 3, 5]))
    array([1, 2, 3])
    """
    rule = _Rule("set_symmetric_difference", matched_a=False, unmatched_a=True, unmatched_b=True)
    return _combine(rule, a, b, values, key, less, descending, size, fill_value, out, like, stream)


def _combine(
    rule: _Rule,
    first: object,
    second: object,
    values: object,
    key: object,
    less: object,
    descending: object,
    size: object,
    fill_value: object,
    out: object,
    like: object,
    stream: StreamLike | None,
) -> object:
    call = Call(rule.name, first, second, values, out=out, like=like, stream=stream)
    a, b = read_pair(call, (first, second), ("a", "b"))
    payload = None if values is None else _read_payload(call, rule, values, a, b)
    outs = parts_of(out, KeysValues._fields) if payload else (out,)
    inputs = MergeInputs(call, (a, b), ("a", "b"), key, less, descending)
    origins = inputs.new_origins()
    inputs.merge_payload(origins, inputs.origins)
    call.raise_host_errors()

    merged = Operand(_keep_flags(inputs, origins, rule), BOOL, (inputs.capacity,), inputs.live)
    if inputs.live and size is None and out is None and not rule.unmatched_b:
        size = a.size if rule.unmatched_a else min(a.size, b.size)
    results = DynamicOutput(call, merged, size, out, fill_value)
    chosen = inputs.new_origins()
    results.compact(access.zipped(merged.view, origins), chosen, call.length(merged))

    sources = [(a, b if rule.unmatched_b else None), *([payload] if payload else [])]
    parts = [
        results.part(outs[i], x.item, x.shape[1:], index=i if payload else None).target
        for i, (x, _) in enumerate(sources)
    ]
    for source, target in zip(sources, parts, strict=True):
        call.transform(from_origins(chosen, *source), target.view, call.length(target))
    arrays = results.finish()
    return KeysValues(*arrays) if payload else arrays[0]


def _read_payload(
    call: Call, rule: _Rule, values: object, a: Operand, b: Operand
) -> tuple[Operand, Operand | None]:
    if not isinstance(values, tuple) or len(values) != 2:
        raise TypeError("`values` must be a tuple (a_values, b_values)")
    if values[0] is None or (values[1] is None and rule.unmatched_b):
        place = int(values[0] is not None)
        raise TypeError(f"`values[{place}]` is None, but {rule.name} keeps items of that side")
    first = read_values(call, values[0], "values[0]", a, "a")
    if values[1] is None:
        return first, None
    second = read_values(call, values[1], "values[1]", b, "b")
    if not rule.unmatched_b:
        return first, None
    return promoted_rows(call, first, second, ("values[0]", "values[1]"))


def _keep_flags(inputs: MergeInputs, origins: View, rule: _Rule) -> View:
    """Whether each merged item is kept.

    An item's position in the merge says where its equals lie in the other side, and its rank
    among its own equals says which of them to look at.
    """
    a, b = inputs.keys
    in_a = fused(cast, origins, INT64)
    if rule.matched_a and rule.unmatched_a:
        keep = fused(np.greater_equal, in_a, 0)
    else:
        starts = access.gathered(_run_starts(inputs, a), in_a)
        partners = fused(_partner_in_b, in_a, starts, POSITIONS, b.rows)
        pair = access.gathered(a.view, in_a), access.gathered(b.view, partners)
        keep = fused(_is_kept, in_a, partners, *pair, inputs.less, rule.matched_a)
    if not rule.unmatched_b:
        return keep
    in_b = fused(np.invert, in_a)
    starts = access.gathered(_run_starts(inputs, b), in_b)
    partners = fused(_partner_in_a, in_b, starts, POSITIONS, a.rows)
    pair = access.gathered(a.view, partners), access.gathered(b.view, in_b)
    return fused(np.logical_or, keep, fused(_is_kept, in_b, partners, *pair, inputs.less, False))


def _run_starts(inputs: MergeInputs, keys: Operand) -> View:
    """For each key, the position of the first that equals it."""
    call, dtype = inputs.call, narrow_unsigned(keys.size)
    starts = call.temporary(dtype, keys.shape).view
    if keys.size:
        heads = fused(
            _position_if_head, previous(keys.view), keys.view, POSITIONS, inputs.less, dtype
        )
        call.backend.scan(heads, maximum.function(dtype), None, False, starts, call.length(keys))
    return starts


def _position_if_head(
    before: object, key: object, position: Traced, less: Callable[..., Traced], dtype: DType
) -> object:
    return cast(position, dtype) if position > 0 and less(before, key) else dtype.type(0)


def _partner_in_b(own: Traced, start: Traced, position: Traced, length: Traced) -> object:
    """The equals in `b` start at `position - own`."""
    return _if_valid(own, position - cast(start, INT64), length)


def _partner_in_a(own: Traced, start: Traced, position: Traced, length: Traced) -> object:
    """The equals in `a` end at `position - own`. Only their number matters, so count back."""
    return _if_valid(own, position - own - 1 - (own - cast(start, INT64)), length)


def _if_valid(own: Traced, partner: Traced, length: Traced) -> object:
    return np.where((own >= 0) & (partner < length), partner, -1)


def _is_kept(
    own: Traced,
    partner: Traced,
    in_a: object,
    in_b: object,
    less: Callable[..., Traced],
    if_matched: bool,
) -> object:
    matched = ~less(in_a, in_b) if partner >= 0 else np.False_
    return (own >= 0) & (matched if if_matched else ~matched)
