"""The built-in operators."""

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np

from upsweep.expr.items import NAT, ItemType, RecordType, leaves_of
from upsweep.expr.promotion import loop_types
from upsweep.expr.records import record_of
from upsweep.expr.templates import template
from upsweep.expr.values import integer_range
from upsweep.ir.code import Function
from upsweep.ir.dtypes import BOOL, FLOATS, INT64, DType

Op = TypeVar("Op")


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """An associative, commutative ufunc that acts on each field of a record."""

    ufunc: np.ufunc
    kinds: str  # of the dtypes it accepts, with "f" for bfloat16 too
    _identity: Callable[[DType], object]

    @property
    def name(self) -> str:
        return self.ufunc.__name__

    def __repr__(self) -> str:
        return f"upsweep.{self.name}"

    def __reduce__(self) -> str:
        return self.name

    def __call__(self, a: Any, b: Any) -> Any:
        if isinstance(a, tuple) and isinstance(b, tuple):
            parts = [self(*pair) for pair in zip(a, b, strict=True)]
            return record_of(getattr(a, "_fields", None), parts)
        return self.ufunc(a, b)

    def function(self, item: ItemType) -> Function:
        """The operator from two items to an item of the same type."""
        return _function(self, item)

    def identity(self, dtype: DType) -> np.generic:
        """The total of nothing."""
        self._check(dtype)
        value: np.generic = np.array([self._identity(dtype)]).astype(dtype)[0]
        return value

    def total_type(self, dtype: DType) -> DType:
        """The type of a total of items of this type, unless the caller names another."""
        return _total_type(self, dtype)

    def _check(self, dtype: DType) -> None:
        if ("f" if dtype in FLOATS else dtype.kind) not in self.kinds:
            hint = ": complex numbers have no order" if self in (minimum, maximum) else ""
            raise TypeError(f"the operator {self.name} does not take {dtype}{hint}")


def _extreme(dtype: DType, highest: bool) -> object:
    if dtype.kind in "iu":
        return dtype.type(integer_range(dtype)[highest])
    if dtype.kind in "mM":
        return -NAT - 1 if highest else NAT + 1
    return highest if dtype == BOOL else math.inf if highest else -math.inf


add = Operator(np.add, "biufcm", lambda _: 0)
"""The operator `a + b`. Totals of bools and of integers below 64 bits are int64."""
multiply = Operator(np.multiply, "biufc", lambda _: 1)
"""The operator `a * b`. Totals of bools and of integers below 64 bits are int64."""
minimum = Operator(np.minimum, "biufmM", lambda dtype: _extreme(dtype, highest=True))
"""The operator that keeps the lesser item, or a NaN."""
maximum = Operator(np.maximum, "biufmM", lambda dtype: _extreme(dtype, highest=False))
"""The operator that keeps the greater item, or a NaN."""
logaddexp = Operator(np.logaddexp, "f", lambda _: -math.inf)
"""The operator `log(exp(a) + exp(b))`, which does not overflow."""
logical_and = Operator(np.logical_and, "biufc", lambda _: True)
"""The operator that is true if neither item is zero."""
logical_or = Operator(np.logical_or, "biufc", lambda _: False)
"""The operator that is true unless both items are zero."""
bitwise_and = Operator(np.bitwise_and, "biu", lambda _: -1)
"""The operator `a & b`."""
bitwise_or = Operator(np.bitwise_or, "biu", lambda _: 0)
"""The operator `a | b`."""
bitwise_xor = Operator(np.bitwise_xor, "biu", lambda _: 0)
"""The operator `a ^ b`."""

_ALL = (
    *(add, multiply, minimum, maximum, logaddexp),
    *(logical_and, logical_or, bitwise_and, bitwise_or, bitwise_xor),
)
_ALIASES: dict[int, Operator] = {  # by id, since a user's callable need not be hashable
    **{id(alias): built_in for built_in in _ALL for alias in (built_in, built_in.ufunc)},
    id(operator.add): add,
    id(operator.mul): multiply,
    id(operator.and_): bitwise_and,
    id(operator.or_): bitwise_or,
    id(operator.xor): bitwise_xor,
}


_UFUNCS = {
    ufunc.__name__: ufunc
    for ufunc in vars(np).values()
    if isinstance(ufunc, np.ufunc) and (ufunc.nin, ufunc.nout) == (2, 1) and not ufunc.signature
}
_TORCH_NAMES = {"mul": "multiply", "sub": "subtract", "div": "divide", "pow": "power"}
_TORCH_NAMES |= {"min": "minimum", "max": "maximum"}


def builtin(op: object) -> Operator | None:
    """The built-in operator that `op` is, or is an alias of in `operator` or an array library."""
    return _ALIASES.get(id(op)) or _ALIASES.get(id(traceable(op)))


def traceable(op: Op) -> Op | np.ufunc:
    """NumPy's ufunc in place of its namesake in PyTorch, JAX or CuPy, which cannot be traced."""
    name = getattr(op, "__name__", "")
    if ufunc := _UFUNCS.get(_TORCH_NAMES.get(name, name)):
        for library in ("torch", "jax.numpy", "cupy"):
            if getattr(sys.modules.get(library), name, None) is op:
                return ufunc
    return op


@cache
def first_least(word: DType) -> Function:
    """Of two pairs `(word, int64)`, the one with the lesser word, or else the left."""
    pair = RecordType((word, INT64), None)
    return template(lambda a, b: np.where(b[0] < a[0], b, a), (pair, pair), result=pair).bind()


@cache
def _function(op: Operator, item: ItemType) -> Function:
    for leaf in leaves_of(item):
        op._check(leaf)
    return replace(template(op, (item, item), result=item).bind(), commutative=True)


@cache
def _total_type(op: Operator, dtype: DType) -> DType:
    if op is logaddexp and dtype.kind in "biu":
        return loop_types(op.ufunc, (dtype, dtype))[-1]
    op._check(dtype)
    if op in (add, multiply) and dtype.kind in "biu" and dtype.itemsize < INT64.itemsize:
        return INT64
    return BOOL if op in (logical_and, logical_or) else dtype
