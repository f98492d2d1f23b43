"""Expert routing, for PyTorch's operators. Each function writes all of some new arrays.

A token is a row of `x`. It has k slots, each the number of one of the `rows` or else negative, and
may have a gate for each. `spread`, `combine` and `dots` are the three partial derivatives of the
sum of `gates[t, j] * (x[t] @ rows[slots[t, j]])`.
"""

import math

import numpy as np

from upsweep.call.call import Call
from upsweep.call.operand import Operand, converting
from upsweep.call.positions import if_below
from upsweep.compose.indices import read_indices
from upsweep.compose.partition import partition
from upsweep.compose.picks import Picks, dot_picks, spread_rows, sum_picks
from upsweep.expr.lambdas import fused
from upsweep.expr.templates import check
from upsweep.expr.values import Traced, cast
from upsweep.interop.graph_breaks import breaks_graphs
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View, stored
from upsweep.ir.dtypes import INT64, narrow_unsigned
from upsweep.ir.segments import Bins

_BAD_EXPERT = "expert {value} is out of bounds for {bound} experts"
_BAD_SLOT = "slot {value} is out of bounds for {bound} rows"
_SHARED_SLOT = "`slots` names row {value} more than once, which its gradient does not allow"


@breaks_graphs
def permute(
    x: object, experts: object, align: int, capacity: int, out: tuple[object, object, object]
) -> None:
    """`out` is the rows, offsets and slots of `ut.moe_permute`."""
    call = Call("moe_permute", x, experts, out=out)
    tokens, choices = call.read(x, "x"), read_indices(call, experts, "experts")
    rows = call.write(out[0], "rows", tokens.item)
    offsets, slots = (call.write(each, "out", choices.item) for each in out[1:])
    places, starts = (converting(each.view, INT64, each.item) for each in (slots, offsets))
    bins = Bins(offsets.size - 1, align, capacity, rows.shape[0])
    indices = _checked(call, choices, bins.number, _BAD_EXPERT)
    sources = partition(call, indices, places, starts, choices.size, bins)
    picks = _picks(call, slots, fused(if_below, slots.view, bins.size), None)
    spread_rows(call, tokens, picks, sources, rows)
    call.finish(None)


@breaks_graphs
def spread(x: object, slots: object, gates: object, out: object) -> None:
    """`out[slots[t, j]] = gates[t, j] * x[t]`, and zeros in the other rows."""
    call = Call("moe_unpermute", x, slots, gates, out=out)
    tokens, given = call.read(x, "x"), read_indices(call, slots, "slots")
    rows = call.write(out, "out", tokens.item)
    size = rows.shape[0]
    counts, firsts = (call.scratch(narrow_unsigned(given.size), (size,)) for _ in range(2))
    places = _checked(call, given, size, _BAD_SLOT)
    if size and given.size:
        call.backend.histogram(places, counts, firsts, Length(size), Length(given.size))
    else:
        call.verify(places, Length(given.size))
    fault = call.fault(ValueError, _SHARED_SLOT)
    sources = fused(_only_source, stored(counts), stored(firsts), POSITIONS, *fault)
    picks = _picks(call, given, fused(if_below, given.view, size), gates)
    spread_rows(call, tokens, picks, sources, rows)
    call.finish(None)


@breaks_graphs
def combine(rows: object, slots: object, gates: object, out: object) -> None:
    """`out[t]` is the sum over j of `gates[t, j] * rows[slots[t, j]]`."""
    call = Call("moe_unpermute", rows, slots, gates, out=out)
    items, given = call.read(rows, "rows"), read_indices(call, slots, "slots")
    picks = _picks(call, given, _checked(call, given, items.shape[0], _BAD_SLOT), gates)
    sum_picks(call, items, picks, call.write(out, "out", items.item))
    call.finish(None)


@breaks_graphs
def dots(x: object, rows: object, slots: object, out: object) -> None:
    """`out[t, j] = x[t] @ rows[slots[t, j]]`, or 0 for a slot that names no row."""
    call = Call("moe_unpermute", x, rows, slots, out=out)
    tokens, items = call.read(x, "x"), call.read(rows, "rows")
    given = read_indices(call, slots, "slots")
    own = access.repeated(POSITIONS, given.shape[-1])
    totals = call.write(out, "out", call.read(out, "out").item)
    dot_picks(call, tokens, own, items, fused(if_below, given.view, items.shape[0]), totals)
    call.finish(None)


def _picks(call: Call, slots: Operand, in_bounds: View, gates: object) -> Picks:
    weights = None if gates is None else call.read(gates, "gates")
    return Picks(in_bounds, math.prod(slots.shape[:-1]), slots.shape[-1], weights)


def _checked(call: Call, indices: Operand, length: int, message: str) -> View:
    """As int64. One that is too great is reported, and becomes -1."""
    return fused(_if_in_bounds, indices.view, length, *call.fault(IndexError, message))


def _if_in_bounds(index: Traced, length: Traced, record: Traced, what: Traced) -> object:
    index = cast(index, INT64)
    return np.where(check(index < length, record, what, index, length), np.maximum(index, -1), -1)


def _only_source(count: Traced, first: Traced, row: Traced, record: Traced, what: Traced) -> object:
    check(count <= 1, record, what, row, 0)
    return np.where(count == 0, -1, cast(first, INT64))
