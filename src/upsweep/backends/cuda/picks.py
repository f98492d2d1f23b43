"""Launches include/kernels/spread_rows.cuh, sum_picks.cuh and dot_picks.cuh."""

from functools import cache

from upsweep.backends.cuda.codegen.source import kernel_source
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import Queue, divide_up
from upsweep.backends.cuda.tuning import PicksShape, table_for
from upsweep.ir.access import View, common_unit, items_in_a_vector
from upsweep.ir.forms import Form


def spread_rows(
    queue: Queue,
    source: View,
    picks: View,
    gaps: View,
    out: View,
    rows: int,
    each: int,
    size: int,
    columns: int,
) -> None:
    shape, width = table_for(queue.device.architecture).spread_rows, _width(source, columns)
    forms, members = (source.form, picks.form, gaps.form, out.form), "rows each size columns"
    kernel = _kernel(queue.device, "SpreadRows", shape, forms, members, width=width)
    slots = (*source.slots, *picks.slots, *gaps.slots, *out.slots, rows, each, size, columns)
    packs = max(rows, divide_up(size, each)) * columns // width
    queue.launch(kernel, divide_up(packs, shape.threads), slots)


def sum_picks(
    queue: Queue, source: View, picks: View, out: View, rows: int, each: int, columns: int
) -> None:
    shape, width = table_for(queue.device.architecture).sum_picks, _width(source, columns)
    forms, constants = (source.form, picks.form, out.form), {"width": width, "each": int(each)}
    kernel = _kernel(queue.device, "SumPicks", shape, forms, "rows columns", **constants)
    slots = (*source.slots, *picks.slots, *out.slots, rows, columns)
    queue.launch(kernel, divide_up(rows * columns // width, shape.threads), slots)


def dot_picks(
    queue: Queue, left: View, right: View, pairs: View, out: View, count: int, columns: int
) -> None:
    table = table_for(queue.device.architecture)
    shape, forms = table.dot_picks, (left.form, right.form, pairs.form, out.form)
    constants = {"width": _width(left, columns), "most_columns": table.limits.dotted_columns}
    kernel = _kernel(queue.device, "DotPicks", shape, forms, "count columns", **constants)
    slots = (*left.slots, *right.slots, *pairs.slots, *out.slots, count, columns)
    queue.launch(kernel, divide_up(32 * count, shape.threads), slots)


def _width(source: View, columns: int) -> int:
    return common_unit(columns, items_in_a_vector(source))


@cache
def _kernel(
    device: Device,
    template: str,
    shape: PicksShape,
    operands: tuple[Form, ...],
    members: str,
    **constants: int,
) -> Kernel:
    return device.load(kernel_source(template, shape._asdict() | constants, operands, members))
