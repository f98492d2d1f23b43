"""The transposes of gathers, for PyTorch's operators. Each writes all of a new array."""

import math
from dataclasses import replace

import numpy as np

from upsweep.call.call import Call
from upsweep.call.indexing import rows_at
from upsweep.call.operand import Operand
from upsweep.call.positions import divided, if_below, quotient
from upsweep.call.results import zeros
from upsweep.compose.accumulator import builtin_accumulator
from upsweep.compose.conditions import read_mask
from upsweep.compose.groups import flattened
from upsweep.compose.indices import in_bounds, read_indices
from upsweep.compose.masks import place_under_mask
from upsweep.compose.picks import dot_picks
from upsweep.compose.scatter import scatter_into
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import add
from upsweep.expr.values import Traced
from upsweep.interop.graph_breaks import breaks_graphs
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length
from upsweep.ir.dtypes import INT64


@breaks_graphs
def add_along_axis(
    init: object, indices: object, values: object, axis: int, out: object, are_distinct: bool
) -> None:
    """`out` is `init`, or else zeros, plus each value at its index along an axis.

    The shapes differ only along that axis, and `out` is contiguous. If no index recurs in a row,
    they `are_distinct`, and there is no `init`.
    """
    call = Call("add_along_axis", values, indices, init, out=out)
    new, picks = call.read(values, "values"), read_indices(call, indices, "indices")
    old = zeros(new.item) if init is None else call.read(init, "init").view
    target = call.write(out, "out", new.item, "same_kind")
    if not (new.size and target.size):
        call.verify(in_bounds(call, picks.view, picks.item, target.shape[axis]), Length(new.size))
        call.transform(old, target.view, Length(target.size))
        call.finish(None)
        return

    groups, inner = math.prod(new.shape[:axis]), math.prod(new.shape[axis + 1 :])
    updates, width = new.shape[axis] * inner, target.shape[axis] * inner
    ranks = in_bounds(call, picks.view, picks.item, target.shape[axis])
    if inner == 1:
        places = fused(_in_row, ranks, POSITIONS, updates, width)
    else:
        places = fused(_in_column, ranks, POSITIONS, updates, width, inner)
    acc = None if are_distinct else builtin_accumulator(new.item, add, new.item)
    permutes, gpu = are_distinct and updates == width, call.backend.gpu
    if gpu and not permutes and max(updates, width) <= gpu.limits.grouped_items:
        if acc:
            operands = acc.load(new.view), acc.operator, acc.load(old), acc.store(target.view)
        else:
            later = lambdas.operator(lambda _, right: right, old.form.fields)
            operands = new.view, later, old, target.view
        gpu.scatter_groups(places, *operands, groups, updates, width)
    elif acc:
        columns = target.columns and tuple(
            replace(each, shape=(target.size,), strides=(each.dtype.itemsize,))
            for each in target.columns
        )
        flat = Operand(target.view, target.item, (target.size,), None, columns)
        at, new = Operand(places, INT64, (new.size,)), flattened(call, new)
        scatter_into(call, flat, at, new, acc, old, is_fresh=True, is_scratch=True)
    else:
        if not permutes:
            call.transform(old, target.view, Length(target.size))
        pairs = access.zipped(places, new.view)
        call.transform(pairs, access.scattered(target.view), Length(new.size))
    call.finish(None)


@breaks_graphs
def spread_under_mask(init: object, mask: object, source: object, out: object) -> None:
    """`out` is `init`, or else zeros, after `masked_scatter`. All but `source` have one shape."""
    call = Call("masked_scatter", source, mask, init, out=out)
    items, flags = call.read(source, "source"), read_mask(call, mask, "mask")
    old = zeros(items.item) if init is None else call.read(init, "init").view
    place_under_mask(call, call.write(out, "out", items.item, "same_kind").view, flags, items, old)
    call.finish(None)


@breaks_graphs
def copy_rows(x: object, picks: object, out: object, places: object) -> None:
    """`out[places] = x[picks]`, for distinct places. A pick out of bounds reads zeros."""
    call = Call("copy_rows", x, picks, places, out=out)
    rows = call.read(x, "x")
    sources, destinations = call.read(picks, "picks"), call.read(places, "places")
    target = call.write(out, "out", rows.item, "same_kind")
    reader, writer = (
        rows_at(array, fused(if_below, indices.view, array.shape[0]), rows.shape[1:])
        for array, indices in ((rows, sources), (target, destinations))
    )
    call.transform(reader, writer, Length(sources.size * math.prod(rows.shape[1:])))
    call.finish(None)


@breaks_graphs
def dot_picked_rows(a: object, a_picks: object, b: object, b_picks: object, out: object) -> None:
    """`out[i] = a[a_picks[i]] @ b[b_picks[i]]`. A pick out of bounds gives 0."""
    call = Call("dot_picked_rows", a, a_picks, b, b_picks, out=out)
    left, right = call.read(a, "a"), call.read(b, "b")
    lefts, rights = (
        fused(if_below, call.read(picks, "picks").view, rows.shape[0])
        for picks, rows in ((a_picks, left), (b_picks, right))
    )
    dot_picks(call, left, lefts, right, rights, call.write(out, "out", left.item))
    call.finish(None)


def _in_row(rank: Traced, position: Traced, updates: Traced, width: Traced) -> object:
    return np.where(rank < 0, -1, quotient(position, updates) * width + rank)


def _in_column(
    rank: Traced, position: Traced, updates: Traced, width: Traced, inner: Traced
) -> object:
    start = quotient(position, updates) * width + divided(position, inner)[1]
    return np.where(rank < 0, -1, start + rank * inner)
