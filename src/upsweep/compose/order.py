"""Radix keys: items encoded as unsigned words that compare as the items do.

Each scalar of a key becomes an unsigned integer of its own width, and these are packed into as
few words as they fit, most significant first. A record of two int32 then sorts in one go.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import as_flag, kind_of, per_leaf
from upsweep.call.operand import Operand
from upsweep.expr.items import RecordType, leaves_of
from upsweep.expr.lambdas import flat, fused
from upsweep.expr.tracing import trace
from upsweep.expr.values import Traced, bitcast, cast
from upsweep.ir import access
from upsweep.ir.access import View
from upsweep.ir.dtypes import (
    BOOL,
    UINT64,
    UNSIGNED,
    UNSIGNED_OF_SIZE,
    DType,
    narrow_unsigned,
)


@dataclass(slots=True)
class Keys:
    view: View
    leaves: tuple[DType, ...]
    descending: tuple[bool, ...]

    def after(self, numbers: View, count: int) -> "Keys":
        """Ordered first by some numbers below `count`."""
        view = access.zipped(narrowed(numbers, count), self.view)
        return Keys(view, (view.form.fields[0], *self.leaves), (False, *self.descending))

    def before(self, numbers: View, count: int) -> "Keys":
        """With ties settled by some numbers below `count`, which end the last word."""
        view = access.zipped(self.view, narrowed(numbers, count))
        return Keys(view, (*self.leaves, view.form.fields[-1]), (*self.descending, False))

    def words(self, nan_first: bool = False) -> View:
        """All the words of each item."""
        return fused(
            _words, self.view, self.leaves, self.descending, nan_first, _groups(self.leaves)
        )

    def each_word(self) -> list[View]:
        return [
            fused(_words, self.view, self.leaves, self.descending, False, (group,))
            for group in _groups(self.leaves)
        ]


def keys_of(call: Call, x: Operand, name: str, key: object, less: object = None) -> Operand:
    """What `x` is ordered by."""
    if key is not None:
        if not callable(key):
            raise TypeError(f"`key` must be a function, not {type(key).__name__}")
        function, item = trace(key, (x.item,), call)
        x, name = Operand(access.mapped(function, x.view), item, x.shape, x.live), "key"
    for leaf in leaves_of(x.item):
        if leaf.kind == "c" and less is None:
            raise TypeError(
                f"`{name}` gives {leaf}, and complex numbers have no order: "
                "pass `less=` or a real `key=`, such as `abs` or `lambda z: (z.real, z.imag)`"
            )
    return x


def directions(descending: object, keys: Operand) -> tuple[bool, ...]:
    if type(descending) is bool:
        return (descending,) * len(leaves_of(keys.item))
    if isinstance(descending, list):
        descending = tuple(descending)
        if len(descending) == 1 and not isinstance(keys.item, RecordType):
            (descending,) = descending
    return tuple(as_flag(d, "descending") for d in per_leaf(descending, keys.item, "descending"))


def precedes(first: object, second: object) -> Traced:
    """Device lambda: whether one item's words come strictly before another's."""
    *higher, (ours, theirs) = zip(flat(first), flat(second), strict=True)
    earlier = ours < theirs
    for ours, theirs in reversed(higher):
        earlier = (ours < theirs) | (ours == theirs) & earlier
    return earlier


def comes_before(
    first: object, second: object, leaves: tuple[DType, ...], descending: tuple[bool, ...]
) -> Traced:
    """Device lambda: whether one key comes strictly before another."""
    earlier = None
    for a, b, leaf, is_descending in zip(
        flat(first)[::-1], flat(second)[::-1], leaves[::-1], descending[::-1], strict=True
    ):
        a, b = (b, a) if is_descending else (a, b)
        less = _less(a, b, leaf)
        earlier = less if earlier is None else less | ~_less(b, a, leaf) & earlier
    assert earlier is not None
    return earlier


def _less(a: Traced, b: Traced, dtype: DType) -> Traced:
    if kind_of(dtype) == "f":  # far cheaper than encoding them
        return ~(a >= b) & (a == a)  # a NaN comes after every number
    return precedes(_ordered(a, dtype, False), _ordered(b, dtype, False))


def narrowed(numbers: View, count: int) -> View:
    """Numbers below `count`, in a type that takes less shared and scratch memory."""
    return fused(cast, numbers, narrow_unsigned(count))


@cache
def _groups(leaves: tuple[DType, ...]) -> tuple[tuple[int, ...], ...]:
    """Which scalars go in each word."""
    groups: list[tuple[int, ...]] = []
    free = 0
    for i, leaf in enumerate(leaves):
        if leaf.itemsize > free:
            groups.append(())
            free = UINT64.itemsize
        groups[-1] += (i,)
        free -= leaf.itemsize
    return tuple(groups)


def _words(
    item: object,
    leaves: tuple[DType, ...],
    descending: tuple[bool, ...],
    nan_first: bool,
    groups: tuple[tuple[int, ...], ...],
) -> object:
    scalars, words = flat(item), []
    for group in groups:
        size = sum(leaves[i].itemsize for i in group)
        dtype = next(dtype for dtype in UNSIGNED if dtype.itemsize >= size)
        word = None
        for i in group:
            bits = cast(_ordered(scalars[i], leaves[i], nan_first), dtype)
            width = 8 * leaves[i].itemsize
            bits = bits ^ dtype.type(2**width - 1) if descending[i] else bits
            word = bits if word is None else word << width | bits
        words.append(word)
    return tuple(words)


def _ordered(value: Traced, dtype: DType, nan_first: bool) -> object:
    unsigned = UNSIGNED_OF_SIZE[dtype.itemsize]
    if dtype == BOOL or dtype in UNSIGNED:
        return cast(value, unsigned)
    bits, sign = bitcast(value, unsigned), unsigned.type(1 << 8 * dtype.itemsize - 1)
    if dtype.kind in "mM" and not nan_first:
        return (bits ^ sign) - 1  # NaT is the least int64, and wraps round to the top
    if kind_of(dtype) != "f":
        return bits ^ sign
    magnitude, infinity = bits & ~sign, np.array(np.inf, dtype).view(unsigned)[()]
    number = np.where(bits >= sign, sign - magnitude, sign + magnitude)  # -0.0 equals 0.0
    zero = unsigned.type(0)
    return np.where(magnitude > infinity, zero if nan_first else ~zero, number)
