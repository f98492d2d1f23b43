"""Settles the type, the operator and the starting value of a scan or a reduction."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from upsweep.algorithms.call import Call, constant
from upsweep.algorithms.checks import (
    NUMBERS,
    as_dtype,
    checked_scalar,
    converts,
    holds_kind,
    parts_for,
    per_leaf,
)
from upsweep.algorithms.scalars import host_or_device, spread
from upsweep.algorithms.sequence import Sequence, Shape, converted, converting
from upsweep.arrays.dtypes import BOOL, FLOAT32, HALVES, DType
from upsweep.expr import access
from upsweep.expr.access import View
from upsweep.expr.code import Function
from upsweep.expr.items import COMPLEX64, ItemType, RecordType, leaves_of, with_leaves
from upsweep.expr.operators import Operator, builtin, logical_and, logical_or
from upsweep.expr.templates import side_by_side
from upsweep.expr.tracing import trace


@dataclass(slots=True)
class Accumulator:
    source: ItemType  # what is read
    carried: ItemType  # what the operator takes
    item: ItemType  # what is written
    operator: Function
    identity: View | None
    init: View | None = None  # one for each total

    def load(self, view: View) -> View:
        return converted(view, self.source, self.carried)

    def store(self, view: View) -> View:
        return converting(view, self.carried, self.item)

    def start(self, occasion: str) -> View:
        """The total of no items."""
        start = self.init or self.identity
        if start is None:
            raise ValueError(f"{occasion} with a custom operator needs `init`")
        return start


def accumulator(
    call: Call, source: ItemType, op: Any, init: Any, dtype: Any, totals: Shape = ()
) -> Accumulator:
    """`totals` is the shape over which an array `init` is broadcast."""
    if init is None and not isinstance(dtype, tuple) and (known := builtin(op)):
        return builtin_accumulator(source, known, None if dtype is None else as_dtype(dtype))
    leaves = leaves_of(source)
    builtins = [builtin(entry) for entry in _operator_per_leaf(op, source)]
    dtypes = [None if d is None else as_dtype(d) for d in per_leaf(dtype, source, "dtype")]
    inits = [None] * len(leaves)
    if init is not None:
        inits = [host_or_device(call, value, "init") for value in _init_per_leaf(init, source)]
    item, carried = _types(source, builtins, dtypes, inits)
    made = Accumulator(source, carried, item, _operator(call, op, carried), None)
    made.identity = _identity(carried, *builtins)
    if init is not None:
        pairs = zip(inits, leaves_of(carried), strict=True)
        made.init = access.zipped(
            *(spread(call, value, leaf, totals, "init") for value, leaf in pairs)
        )
    return made


@cache
def builtin_accumulator(source: ItemType, op: Operator, dtype: DType | None) -> Accumulator:
    count = len(leaves_of(source))
    item, carried = _types(source, [op] * count, [dtype] * count, [None] * count)
    function = _builtin_function(op, carried)
    return Accumulator(source, carried, item, function, _identity(carried, *[op] * count))


def _types(
    source: ItemType, builtins: list[Operator | None], dtypes: list[DType | None], inits: list[Any]
) -> tuple[ItemType, ItemType]:
    leaves = list(map(_total_type, leaves_of(source), builtins, dtypes, inits))
    carried = map(_carried_type, leaves, builtins)
    return with_leaves(source, leaves), with_leaves(source, carried)


def _carried_type(total: DType, op: Operator | None) -> DType:
    if op in (logical_and, logical_or) and total.kind not in "mM":
        return BOOL  # or the first item, which meets no operator, would keep its value
    return FLOAT32 if total in HALVES else total


def _total_type(source: DType, op: Operator | None, dtype: DType | None, init: Any) -> DType:
    name = "dtype"
    if dtype is None and init is not None and type(init) not in NUMBERS:
        name = "init"
        typed = init.item if isinstance(init, Sequence) else checked_scalar(init, name).dtype
        if isinstance(typed, RecordType):
            raise TypeError(f"`init` holds records {typed}, but the items are {source}")
        # A time keeps the finer unit, or every item would be cut to the unit of `init`.
        dtype = np.promote_types(typed, source) if typed.kind == source.kind in "mM" else typed
    if dtype is not None:
        if not converts(dtype, source):
            raise TypeError(f"`{name}` asks for {dtype}, to which {source} does not convert")
        return dtype
    try:
        dtype = op.total_type(source) if op else source
    except TypeError as error:
        raise TypeError(f"`op` does not suit the items: {error}") from None
    if init is None or dtype.kind in "mM" or holds_kind(dtype, np.dtype(type(init))):
        return dtype
    if op in (logical_and, logical_or):
        return dtype
    if type(init) is complex and (dtype == FLOAT32 or dtype in HALVES):
        return COMPLEX64
    return np.dtype(type(init))


def _init_per_leaf(init: Any, item: ItemType) -> tuple[Any, ...]:
    if isinstance(init, np.ndarray) and init.dtype.names:
        init = tuple(init[name] for name in init.dtype.names)
    return per_leaf(init, item, "init")


def _operator_per_leaf(op: Any, item: ItemType) -> tuple[Any, ...]:
    entries = per_leaf(op, item, "op")
    for entry in entries:
        if not callable(entry):
            raise TypeError(
                f"`op` must be an operator such as up.add, or a function, not {entry!r}"
            )
    return entries


def _operator(call: Call, op: Any, item: ItemType) -> Function:
    if isinstance(op, tuple):
        pairs = zip(op, parts_for(op, item, "op"), strict=True)
        return side_by_side([_operator(call, entry, part) for entry, part in pairs])
    if known := builtin(op):
        return _builtin_function(known, item)
    return trace(op, (item, item), call, item)[0]


def _builtin_function(op: Operator, item: ItemType) -> Function:
    try:
        return op.function(item)
    except TypeError as error:
        raise TypeError(f"`op` does not suit the items: {error}") from None


@cache
def _identity(item: ItemType, *builtins: Operator | None) -> View | None:
    parts = []
    for op, leaf in zip(builtins, leaves_of(item), strict=True):
        if op is None:
            return None
        parts.append(constant(op.identity(leaf), "init").view)
    return access.zipped(*parts)
