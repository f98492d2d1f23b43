"""Numbers that are equal in two processes if their functions compute the same.

A function is traced, so its fingerprint covers just what it reads, however it gets there: the code,
the numbers and the contents of the tables. `items` is any sequence of the type that it takes.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from upsweep.call.call import Call
from upsweep.expr import lambdas
from upsweep.expr.items import ItemType, RecordType
from upsweep.expr.operators import add, builtin
from upsweep.expr.tracing import trace
from upsweep.expr.values import Traced, bitcast, cast
from upsweep.interop.graph_breaks import breaks_graphs
from upsweep.ir.access import POSITIONS, Length, stored
from upsweep.ir.buffer import Buffer, row_major_strides
from upsweep.ir.code import Function
from upsweep.ir.dtypes import BOOL, INT64, UINT64, DType


@breaks_graphs
def of_order(
    items: object, key: Callable[..., object] | None, less: Callable[..., object] | None
) -> tuple[int, int]:
    """Of `key` and of `less`; 0 for None."""
    call = _Call("fingerprint", items)
    item, of_key, of_less = call.read(items, "items").item, 0, 0
    if key is not None:
        function, item = trace(key, (item,), call)
        of_key = _digest(_listing(function))
    if less is not None:
        of_less = _digest(_listing(trace(less, (item, item), call)[0]))
    return call.finish((of_key, of_less))


@breaks_graphs
def of_operator(items: object, op: object) -> int:
    call = _Call("fingerprint", items)

    def listing(op: Any, item: ItemType) -> object:
        if isinstance(op, tuple) and isinstance(item, RecordType):
            return list(map(listing, op, item.parts))
        known = builtin(op)
        return known.name if known else _listing(trace(op, (item, item), call)[0])

    return call.finish(_digest(listing(op, call.read(items, "items").item)))


class _Call(Call):
    """Its functions never run: a table's checksum takes the place of its address."""

    def capture(self, array: object) -> tuple[ItemType, tuple[Buffer, ...]]:
        item, columns = super().capture(array)
        return item, tuple(
            replace(
                column, address=self._checksum(column), strides=row_major_strides(column.shape, 1)
            )
            for column in columns
        )

    def _checksum(self, column: Buffer) -> int:
        if 0 in column.shape:
            return 0
        total = self.scratch(INT64)
        terms = lambdas.fused(_mixed, stored(column), POSITIONS, column.dtype)
        self.backend.reduce(
            terms, add.function(INT64), None, stored(total), Length(prod(column.shape))
        )
        return self.backend.read(total)


def _mixed(value: Traced, position: Traced, dtype: DType) -> object:
    """SplitMix64 of an item's bits at its position."""
    bits = value if dtype == BOOL else bitcast(value, np.dtype(f"u{dtype.itemsize}"))
    word = cast(bits, UINT64) + cast(position + 1, UINT64) * 0x9E3779B97F4A7C15
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9
    word = (word ^ word >> 27) * 0x94D049BB133111EB
    return bitcast(word ^ word >> 31, INT64)


def _listing(function: Function) -> object:
    """The steps with their slots' values, but for where and how a process records an error."""
    steps = function.code.steps
    private = {index for step in steps if step.operation == "check" for index in step.operands[1:3]}
    return function.code.results, [
        step._replace(detail=function.slots[step.detail]) if step.operation == "slot" else step
        for index, step in enumerate(steps)
        if index not in private
    ]


def _digest(listing: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(listing).encode()).digest()[:7])
