"""Segmented scans and reductions, of single items or of rows."""

import numpy as np

from upsweep.call.call import Call
from upsweep.call.indexing import previous
from upsweep.call.positions import divided, quotient
from upsweep.call.results import zeros
from upsweep.expr import lambdas
from upsweep.expr.items import RecordType
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import add
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.backend import GpuOperations
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT64
from upsweep.ir.segments import ScanMode, Segments

# The most rows that one thread visits. Longer segments are cut into pieces, which gives more
# parallel work. A power of two, so that each piece is a subtree of a float sum.
PIECE = 128


def regular(count: int, width: int) -> Segments:
    return Segments(fused(np.multiply, POSITIONS, width), count, count * width, width, uniform=True)


def at(view: View, position: int) -> View:
    """Reads one item of a view everywhere."""
    return access.gathered(view, access.integer(position))


def ends_of(segments: Segments) -> View:
    return access.gathered(segments.bounds, fused(np.add, POSITIONS, 1))


def sizes_of(segments: Segments) -> View:
    return fused(np.subtract, ends_of(segments), segments.bounds)


def from_lasts(call: Call, lasts: View, used: int | View, count: int, capacity: int) -> Segments:
    """Segments that end with the first `used` of some rising positions. The others are empty."""
    ends = access.gathered(lasts, fused(lambda i, used: np.minimum(i, used) - 1, POSITIONS, used))
    bounds = call.temporary(INT64, (count + 1,)).view
    call.transform(fused(_after_last, ends, POSITIONS, used), bounds, Length(count + 1))
    return Segments(bounds, count, capacity, capacity)


def spread_over(call: Call, per_segment: View, out: View, segments: Segments) -> None:
    """Write each segment's item at all its positions: a load-balanced search."""
    if cpu := call.backend.cpu:
        if segments.count and segments.capacity:
            cpu.spread(per_segment, out, segments)
        return
    fields = per_segment.form.fields
    nothing = zeros(RecordType(fields, None))
    first = lambdas.operator(lambda left, _: left, fields)
    scan_rows(call, nothing, first, per_segment, ScanMode.INCLUSIVE, out, segments)


def scan_rows(
    call: Call,
    source: View,
    op: Function,
    init: View | None,
    mode: ScanMode,
    out: View,
    segments: Segments,
    columns: int = 1,
    piece: int = PIECE,
) -> None:
    """Scan or reduce each column of each segment of rows. `init` and the totals have a row each.

    Long segments go by reduce-then-scan: reduce the pieces, scan their totals, scan the pieces.
    """
    backend = call.backend
    if not segments.count * segments.capacity * columns:
        return
    if columns == 1:
        backend.scan_segments(source, op, init, mode, out, segments)
        return
    if mode is ScanMode.REDUCE and not segments.uniform and (gpu := backend.gpu):
        is_few = are_few(gpu, segments.capacity, columns)
        reduce = gpu.reduce_few_segments if is_few else gpu.reduce_segments
        reduce(source, op, init, None, out, segments, columns, Length(segments.count * columns))
        return
    if op.code.is_float_sum:
        _sum_rows(call, source, init, mode, out, segments, columns, piece)
        return
    if segments.longest <= piece:
        seeds = init and fused(lambda init: (np.True_, init), init)
        backend.scan_columns(source, op, seeds, mode, out, segments, columns)
        return

    pieces, groups, parents = _cut(call, segments, piece)
    item, shape = RecordType(source.form.fields, None), (pieces.count * columns,)
    totals = call.temporary(item, shape).view
    backend.scan_columns(source, op, None, ScanMode.REDUCE, totals, pieces, columns)
    if mode is ScanMode.REDUCE:
        scan_rows(call, totals, op, init, mode, out, groups, columns, pieces.longest)
        return

    # A piece goes on from the running total of the piece above, or else from its `init`.
    running = call.temporary(item, shape).view
    scan_rows(call, totals, op, init, ScanMode.INCLUSIVE, running, groups, columns, pieces.longest)
    parent = access.gathered(parents, fused(quotient, POSITIONS, columns))
    above = fused(_above, POSITIONS, access.gathered(groups.bounds, parent), columns)
    seeds = fused(lambda at, item: (at >= 0, item), above, access.gathered(running, above))
    if init:
        own_init = access.gathered(init, fused(in_row, parent, POSITIONS, columns))
        seeds = fused(_or_else, seeds, own_init)
    backend.scan_columns(source, op, seeds, mode, out, pieces, columns)


def are_few(gpu: GpuOperations, rows: int, columns: int) -> bool:
    """Whether `reduce_few_segments` is quick even if one segment has all the rows."""
    limits = gpu.limits
    most = limits.segmented_rows * (4 if columns == 1 else 1)
    return rows <= most and rows * columns <= limits.segmented_scalars


def _sum_rows(
    call: Call,
    source: View,
    init: View | None,
    mode: ScanMode,
    out: View,
    segments: Segments,
    columns: int,
    piece: int,
) -> None:
    """`scan_rows` for a float sum. A piece adds the aligned blocks before it one by one."""
    backend = call.backend
    if segments.longest <= piece:
        backend.sum_columns(source, init, None, None, mode, out, segments, columns)
        return
    pieces, groups, parents = _cut(call, segments, piece)
    totals = call.temporary(RecordType(source.form.fields, None), (pieces.count * columns,)).view
    if mode is ScanMode.REDUCE:
        backend.sum_columns(source, None, None, None, mode, totals, pieces, columns)
        _sum_rows(call, totals, init, mode, out, groups, columns, pieces.longest)
        return

    ranks = fused(np.subtract, POSITIONS, access.gathered(groups.bounds, parents))
    backend.sum_columns(source, None, ranks, None, ScanMode.REDUCE, totals, pieces, columns)
    _upsweep(call, totals, groups, columns, pieces.longest)
    parent = access.gathered(parents, fused(quotient, POSITIONS, columns))
    init = init and access.gathered(init, fused(in_row, parent, POSITIONS, columns))
    backend.sum_columns(source, init, ranks, totals, mode, out, pieces, columns)


def _upsweep(call: Call, rows: View, segments: Segments, columns: int, piece: int) -> None:
    """`ScanMode.UPSWEEP` in place: within pieces, then over the last rows of whole pieces."""
    view, width, step = rows, segments.longest, 1
    while True:
        pieces = segments if segments.longest <= piece else _cut(call, segments, piece)[0]
        call.backend.sum_columns(view, None, None, None, ScanMode.UPSWEEP, view, pieces, columns)
        step *= piece
        if width < 2 * step:
            return
        segments = regular(segments.count, width // step)
        view = access.gathered(rows, fused(_every, POSITIONS, step, width // step, width, columns))


def _cut(call: Call, segments: Segments, piece: int) -> tuple[Segments, Segments, View]:
    """The pieces; each segment as a range of pieces; the segment of each piece."""
    if not segments.uniform:  # each level costs a row for every segment, so two must do
        piece = max(piece, 1 << ((segments.longest - 1).bit_length() + 1) // 2)
    count, most = segments.count, -(-segments.longest // piece)
    if segments.uniform:
        groups, parents = regular(count, most), fused(quotient, POSITIONS, most)
    else:
        numbers = fused(lambda n, piece: quotient(n + piece - 1, piece), sizes_of(segments), piece)
        firsts, length = call.temporary(INT64, (count + 1,)).view, Length(count + 1)
        call.backend.scan(previous(numbers), add.function(INT64), None, False, firsts, length)
        groups = Segments(firsts, count, count + segments.capacity // piece, most)
        parents = call.temporary(INT64, (groups.capacity + 1,)).view
        call.transform(access.integer(count), parents, Length(groups.capacity + 1))
        spread_over(call, POSITIONS, parents, groups)
    origins = access.gathered(access.zipped(segments.bounds, groups.bounds), parents)
    bounds = fused(_piece_start, POSITIONS, origins, piece, at(segments.bounds, count))
    return Segments(bounds, groups.capacity, segments.capacity, piece), groups, parents


def in_row(row: Traced, position: Traced, columns: Traced) -> Traced:
    """Device lambda: the position in `row` of the same column; negative if the row is."""
    return row * columns + divided(position, columns)[1]


def _after_last(last: Traced, number: Traced, used: Traced) -> object:
    return np.where(np.minimum(number, used) - 1 < 0, 0, cast(last, INT64) + 1)


def _above(position: Traced, first_piece: Traced, columns: Traced) -> object:
    return np.where(position >= (first_piece + 1) * columns, position - columns, -1)


def _every(position: Traced, step: Traced, taken: Traced, width: Traced, columns: Traced) -> object:
    row, column = divided(position, columns)
    segment, rank = divided(row, taken)
    return (segment * width + (rank + 1) * step - 1) * columns + column


def _or_else(seed: tuple[Traced, ...], init: object) -> object:
    return np.True_, np.where(seed[0], seed[1:], lambdas.flat(init))


def _piece_start(
    number: Traced, origin: tuple[Traced, Traced], piece: Traced, end: Traced
) -> object:
    first_row, first_piece = origin
    return np.minimum(first_row + (number - first_piece) * piece, end)
