"""Work on rows that are picked by number: products of a sparse matrix that has k items a row.

A pick is an int64 within bounds, or else negative for no row. Each may have a weight, a real float.
Products are in float32 or float64, and rounded only when they are stored.
"""

from dataclasses import dataclass

import numpy as np

from upsweep.call.call import Call
from upsweep.call.operand import Operand, converted, converting
from upsweep.call.positions import quotient
from upsweep.call.results import zeros
from upsweep.compose.accumulator import builtin_accumulator
from upsweep.compose.rows import regular, scan_rows
from upsweep.expr import lambdas
from upsweep.expr.items import ItemType, RecordType
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import add
from upsweep.expr.values import Traced
from upsweep.ir import access
from upsweep.ir.access import Length, View
from upsweep.ir.dtypes import FLOAT32, FLOAT64, FLOATS
from upsweep.ir.segments import ScanMode


@dataclass(slots=True)
class Picks:
    """`each` picks for each of some rows."""

    view: View
    rows: int
    each: int
    weights: Operand | None = None

    def weights_as(self, item: ItemType) -> tuple[View, ...]:
        return (converted(self.weights.view, self.weights.item, item),) if self.weights else ()


def spread_rows(call: Call, x: Operand, picks: Picks, sources: View, out: Operand) -> None:
    """Each row of `x`, times a weight, goes to the rows of `out` that it picks.

    `sources` is the inverse: for each row of `out`, the position of its pick, or -1 for zeros.
    """
    (size, width), item = out.shape, _wide(x, picks.weights) if picks.weights else x.item
    source, target = converted(x.view, x.item, item), converting(out.view, item, out.item)
    weights = picks.weights_as(item)
    if not (x.size and picks.each and size):
        call.transform(zeros(out.item), out.view, Length(out.size))
    elif gpu := call.backend.gpu:
        places, gaps = access.zipped(picks.view, *weights), fused(lambda i: i < 0, sources)
        gpu.spread_rows(source, places, gaps, target, picks.rows, picks.each, size, width)
    else:
        rows = fused(lambda i, each: np.where(i < 0, -1, quotient(i, each)), sources, picks.each)
        copies = _rows_or_zeros(source, rows, width)
        for each in weights:
            factors = access.repeated(access.gathered(each, sources), width)
            copies = fused(np.multiply, copies, factors)
        call.transform(copies, target, Length(out.size))


def sum_picks(call: Call, x: Operand, picks: Picks, out: Operand) -> None:
    """Each row of `out` is the weighted sum of the rows of `x` that it picks."""
    width, gpu = x.shape[1], call.backend.gpu
    if not (x.size and picks.rows and picks.each):
        call.verify(picks.view, Length(picks.rows * picks.each))
        call.transform(zeros(out.item), out.view, Length(out.size))
        return
    is_float = x.item in FLOATS
    item = _wide(x, picks.weights or x) if is_float else x.item
    source, target = converted(x.view, x.item, item), converting(out.view, item, out.item)
    weights = picks.weights_as(item)
    if gpu and is_float and picks.each <= gpu.limits.summed_picks:
        places = access.zipped(picks.view, *weights)
        gpu.sum_picks(source, places, target, picks.rows, picks.each, width)
        return
    terms, acc = _rows_or_zeros(source, picks.view, width), builtin_accumulator(item, add, item)
    for each in weights:
        factors = access.repeated(fused(_if_picked, each, picks.view), width)
        terms = fused(np.multiply, terms, factors)
    segments, totals = regular(picks.rows, picks.each), acc.store(target)
    scan_rows(call, acc.load(terms), acc.operator, None, ScanMode.REDUCE, totals, segments, width)


def dot_picks(
    call: Call, a: Operand, a_picks: View, b: Operand, b_picks: View, out: Operand
) -> None:
    """`out[i] = a[a_picks[i]] @ b[b_picks[i]]`, or 0 if either picks no row."""
    width, item, gpu = b.shape[1], _wide(a, out), call.backend.gpu
    left, right = (converted(each.view, each.item, item) for each in (a, b))
    target = converting(out.view, item, out.item)
    if not (a.size and b.size and out.size):
        call.transform(zeros(out.item), out.view, Length(out.size))
    elif gpu and width <= gpu.limits.dotted_columns:
        gpu.dot_picks(left, right, access.zipped(a_picks, b_picks), target, out.size, width)
    else:
        rows = _rows_or_first(left, a_picks, width), _rows_or_first(right, b_picks, width)
        terms, least = fused(np.multiply, *rows), fused(np.minimum, a_picks, b_picks)
        totals = lambdas.writer(_if_picked, target, terms.form.fields, least)
        operator, segments = builtin_accumulator(item, add, item).operator, regular(out.size, width)
        scan_rows(call, terms, operator, None, ScanMode.REDUCE, totals, segments)


def _rows_or_first(source: View, picks: View, width: int) -> View:
    """The CPU cannot mask a vector load of narrow items, so a pick of no row reads the first."""
    return access.rows(source, fused(lambda pick: np.maximum(pick, 0), picks), width)


def _rows_or_zeros(source: View, picks: View, width: int) -> View:
    rows, fields = _rows_or_first(source, picks, width), source.form.fields
    nothing = zeros(RecordType(fields, None))
    return fused(np.where, access.repeated(fused(lambda i: i >= 0, picks), width), rows, nothing)


def _wide(a: Operand, b: Operand) -> ItemType:
    return FLOAT64 if FLOAT64 in (a.item, b.item) else FLOAT32


def _if_picked(value: Traced, pick: Traced) -> object:
    return np.where(pick < 0, 0, value)
