"""Expert routing, for PyTorch's operators. Each function writes all of some new arrays.

A *token* is a row of `x`. It has k *slots*, each the number of one of the `rows` or negative, and
may have a *gate* for each. `spread`, `combine` and `dots` are the three partial derivatives of the
sum of `gates[t, j] * (x[t] @ rows[slots[t, j]])`.
"""

import numpy as np

from upsweep.call.call import Call
from upsweep.call.operand import Operand, converted, converting
from upsweep.call.positions import if_below, quotient
from upsweep.call.results import zeros
from upsweep.compose.accumulator import builtin_accumulator
from upsweep.compose.indices import read_indices
from upsweep.compose.partition import partition
from upsweep.compose.rows import regular, scan_rows
from upsweep.expr import lambdas
from upsweep.expr.items import ItemType
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import add
from upsweep.expr.templates import check
from upsweep.expr.values import Traced, cast
from upsweep.interop.graph_breaks import breaks_graphs
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.dtypes import FLOAT32, FLOAT64, INT64
from upsweep.ir.segments import Bins, ScanMode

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
    slots.view = fused(if_below, slots.view, bins.size)
    _spread(call, tokens, slots, None, sources, rows)
    call.finish(None)


@breaks_graphs
def spread(x: object, slots: object, gates: object, out: object) -> None:
    """`out[slots[t, j]] = gates[t, j] * x[t]`, and zeros in the other rows."""
    call = Call("moe_unpermute", x, slots, gates, out=out)
    tokens, picks = call.read(x, "x"), read_indices(call, slots, "slots")
    weights = None if gates is None else call.read(gates, "gates")
    rows = call.write(out, "out", tokens.item)
    size, length = rows.shape[0], Length(picks.size)

    # The inverse of the slots. If two name one row, one of them does not find itself there.
    sources = call.temporary(INT64, (size,)).view
    call.transform(access.integer(-1), sources, Length(size))
    places = _checked(call, picks, size, _BAD_SLOT)
    call.transform(access.zipped(places, POSITIONS), access.scattered(sources), length)
    places, fault = fused(if_below, picks.view, size), call.fault(ValueError, _SHARED_SLOT)
    picks.view = fused(_if_alone, places, access.gathered(sources, places), POSITIONS, *fault)
    if not call.backend.gpu:
        call.verify(picks.view, length)
    _spread(call, tokens, picks, weights, sources, rows)
    call.finish(None)


@breaks_graphs
def combine(rows: object, slots: object, gates: object, out: object) -> None:
    """`out[t]` is the sum over j of `gates[t, j] * rows[slots[t, j]]`."""
    call = Call("moe_unpermute", rows, slots, gates, out=out)
    items, picks = call.read(rows, "rows"), read_indices(call, slots, "slots")
    weights = None if gates is None else call.read(gates, "gates")
    tokens, width = call.write(out, "out", items.item), items.shape[1]
    places = _checked(call, picks, items.shape[0], _BAD_SLOT)
    if not (picks.size and items.size):
        call.verify(places, Length(picks.size))
        call.transform(zeros(items.item), tokens.view, Length(tokens.size))
        call.finish(None)
        return

    terms, item = access.rows(items.view, places, width), items.item
    if weights:
        factors, item = fused(_unless_dropped, weights.view, picks.view), _wide(items, weights)
        terms = fused(_product, terms, access.repeated(factors, width), item)
    acc, k = builtin_accumulator(item, add, item), picks.shape[-1]
    terms, totals = acc.load(terms), acc.store(converting(tokens.view, item, items.item))
    segments, gpu = regular(picks.size // k, k), call.backend.gpu
    if gpu:
        gpu.reduce_segments(terms, acc.operator, None, totals, segments, width)
    else:
        scan_rows(call, terms, acc.operator, None, ScanMode.REDUCE, totals, segments, width)
    call.finish(None)


@breaks_graphs
def dots(x: object, rows: object, slots: object, out: object) -> None:
    """`out[t, j] = x[t] @ rows[slots[t, j]]`, or 0 for a slot that names no row."""
    call = Call("moe_unpermute", x, rows, slots, out=out)
    tokens, items = call.read(x, "x"), call.read(rows, "rows")
    picks, width = read_indices(call, slots, "slots"), items.shape[1]
    totals = call.write(out, "out", call.read(out, "out").item)
    if picks.size and items.size:
        item, places = _wide(items, totals), fused(if_below, picks.view, items.shape[0])
        own = access.rows(tokens.view, access.repeated(POSITIONS, picks.shape[-1]), width)
        terms = fused(_product, own, access.rows(items.view, places, width), item)
        acc = builtin_accumulator(item, add, item)
        rounded = converting(totals.view, item, totals.item)
        writer = lambdas.writer(_unless_dropped, rounded, terms.form.fields, places)
        segments = regular(picks.size, width)
        scan_rows(call, terms, acc.operator, None, ScanMode.REDUCE, writer, segments)
    else:
        call.transform(zeros(totals.item), totals.view, Length(totals.size))
    call.finish(None)


def _spread(
    call: Call, x: Operand, slots: Operand, gates: Operand | None, sources: View, rows: Operand
) -> None:
    """The slots are int64 and in bounds, and `sources` is their inverse."""
    (size, width), k, gpu = rows.shape, slots.shape[-1], call.backend.gpu
    if not (slots.size and rows.size):
        call.transform(zeros(x.item), rows.view, Length(rows.size))
    elif gpu:
        places, out = slots.view, rows.view
        if gates:
            places, item = access.zipped(places, gates.view), _wide(x, gates)
            fields, rounded = (
                x.view.form.fields + gates.view.form.fields,
                converting(out, item, x.item),
            )
            out = lambdas.writer(lambda pair, item: _product(*pair, item), rounded, fields, item)
        gaps = fused(lambda source: source < 0, sources)
        gpu.spread_rows(x.view, places, gaps, out, slots.size // k, k, size, width)
    else:
        tokens = fused(lambda i, k: np.where(i < 0, -1, quotient(i, k)), sources, k)
        copies = access.rows(x.view, tokens, width)
        if gates:
            factors, item = access.gathered(gates.view, sources), _wide(x, gates)
            copies = fused(_product, copies, access.repeated(factors, width), item)
            copies = converted(copies, item, x.item)
        call.transform(copies, rows.view, Length(rows.size))


def _checked(call: Call, indices: Operand, length: int, message: str) -> View:
    """As int64. One that is negative, or too great and reported, becomes -1."""
    return fused(_if_in_bounds, indices.view, length, *call.fault(IndexError, message))


def _wide(rows: Operand, gates: Operand) -> ItemType:
    """The type of their products, which are rounded only when they are stored."""
    return FLOAT64 if FLOAT64 in (rows.item, gates.item) else FLOAT32


def _product(a: Traced, b: Traced, dtype: np.dtype[np.generic]) -> object:
    return cast(a, dtype) * cast(b, dtype)


def _unless_dropped(value: Traced, slot: Traced) -> object:
    return np.where(slot < 0, 0, value)


def _if_in_bounds(index: Traced, length: Traced, record: Traced, what: Traced) -> object:
    index = cast(index, INT64)
    return np.where(check(index < length, record, what, index, length), np.maximum(index, -1), -1)


def _if_alone(
    slot: Traced, source: Traced, position: Traced, record: Traced, what: Traced
) -> object:
    check((slot < 0) | (source == position), record, what, slot, 0)
    return slot
