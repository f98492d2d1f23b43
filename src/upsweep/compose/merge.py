"""The two inputs of a merge: reading them, checking their order, and merging them."""

from functools import cache

import numpy as np

from upsweep.call.call import Call
from upsweep.call.indexing import over_rows, rows_at
from upsweep.call.operand import DeviceSize, Operand, one_dimensional, row_shape_of
from upsweep.compose.comparison import OperandPair, comparison, promoted
from upsweep.compose.order import keys_of
from upsweep.expr.lambdas import flat, fused
from upsweep.expr.values import cast
from upsweep.ir import access, errors
from upsweep.ir.access import POSITIONS, View, everywhere
from upsweep.ir.dtypes import INT32, INT64

_UNSORTED = (
    "`{0}` is not sorted, as item {{value}} belongs before item {{bound}}: "
    "sort it first, with the same `key`, `less` and `descending`"
)


def read_pair(call: Call, values: tuple[object, object], names: tuple[str, str]) -> OperandPair:
    a, b = (
        one_dimensional(call.read(x, name), name) for x, name in zip(values, names, strict=True)
    )
    return promoted(call, a, b, names)


def read_values(call: Call, value: object, name: str, keys: Operand, keys_name: str) -> Operand:
    """The values or rows of some keys, which from now on share their length."""
    values = call.read(value, name)
    values = values if values.shape else one_dimensional(values, name)
    row_shape_of(values, name, keys, keys_name)
    keys.live = values.live = call.shortest(keys, values)
    return values


def promoted_rows(call: Call, a: Operand, b: Operand, names: tuple[str, str]) -> OperandPair:
    if a.shape[1:] != b.shape[1:]:
        raise ValueError(
            f"`{names[0]}` has rows of shape {a.shape[1:]}, but those of `{names[1]}` have "
            f"shape {b.shape[1:]}"
        )
    return promoted(call, a, b, names)


class MergeInputs:
    """Two sequences of one type, and the order that a merge checks them to be in.

    The origin of a merged item is `i` if it was `a[i]`, and `~i` if it was `b[i]`.
    """

    def __init__(
        self,
        call: Call,
        items: OperandPair,
        names: tuple[str, str],
        key: object,
        less: object,
        descending: object,
    ) -> None:
        self.call, (self.a, self.b) = call, items
        self.keys = [keys_of(call, x, names[0], key, less) for x in items]
        self.less = comparison(call, self.keys[0], less, descending)
        record, (in_a, in_b) = call.error_record(), _unsorted(call.name, names)
        self._faults = record, in_a, record, in_b
        self.capacity = self.a.size + self.b.size
        self.live: DeviceSize | None = None
        if self.a.live or self.b.live:
            flags = [everywhere(x.live.overflowed) if x.live else False for x in items]
            state = fused(lambda m, n, a, b: (m + n, a | b), self.a.rows, self.b.rows, *flags)
            self.live = call.size_from(state)
        self._origin_type = INT32 if self.capacity < 2**31 else INT64

    @property
    def origins(self) -> list[View]:
        """The origins of the items of `a`, and of `b`."""
        positions = fused(cast, POSITIONS, self._origin_type)
        return [positions, fused(np.invert, positions)]

    def new_origins(self) -> View:
        return self.call.temporary(self._origin_type, (self.capacity,)).view

    def merge_items(self, out: View, payload: list[View] | None = None) -> None:
        """Write the items in merged order, each followed by its payload."""
        moved = [self.a.view, self.b.view]
        if payload:
            moved = list(map(access.zipped, moved, payload))
        if self.keys[0] is self.a:
            self._merge(moved, out)
        else:
            self.merge_payload(out, moved)

    def merge_payload(self, out: View, payload: list[View]) -> None:
        """Write only the payload, in merged order."""
        keyed = [access.zipped(keys.view, x) for keys, x in zip(self.keys, payload, strict=True)]
        self._merge(keyed, access.zipped(access.discarded(self.keys[0].view.form.fields), out))

    def _merge(self, views: list[View], out: View) -> None:
        if self.capacity:
            call, (a, b) = self.call, views
            a_length, b_length = call.length(self.a), call.length(self.b)
            call.backend.merge(a, a_length, b, b_length, self.less, out, self._faults)


@cache
def _unsorted(function: str, names: tuple[str, str]) -> list[int]:
    return [errors.fault(function, ValueError, _UNSORTED.format(name)) for name in names]


def from_origins(origins: View, a: Operand, b: Operand | None) -> View:
    """Reads the items or rows that origins name. Without `b`, all of them are in `a`."""
    row_shape = a.shape[1:]
    in_a = fused(cast, origins, INT64)
    if b is None:
        return rows_at(a, in_a, row_shape)
    side = over_rows(Operand(in_a, INT64, (a.shape[0] + b.shape[0],)), row_shape).view
    in_b = fused(np.invert, in_a)
    rows = rows_at(a, in_a, row_shape), rows_at(b, in_b, row_shape)
    return fused(lambda origin, a, b: np.where(origin >= 0, flat(a), flat(b)), side, *rows)
