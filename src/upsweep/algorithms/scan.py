"""Running totals."""

from typing import Any

from upsweep.algorithms.accumulator import accumulator, builtin_accumulator
from upsweep.algorithms.call import Call
from upsweep.algorithms.checks import as_flag
from upsweep.algorithms.lanes import along, scan_runs
from upsweep.algorithms.plain import plain
from upsweep.algorithms.results import output
from upsweep.expr.operators import add, builtin


def scan(
    x: Any,
    op: Any = add,
    *,
    init: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
    dtype: Any = None,
    axis: int = -1,
    out: Any = None,
    like: Any = None,
) -> Any:
    """The running totals along an axis, under an associative operator.

    `init` is the leftmost operand. An exclusive total leaves out its own item, and `reverse`
    means flip, scan, flip.

    >>> up.scan(np.array([3, 1, 4, 1]))
    array([3, 4, 8, 9])
    >>> up.scan(np.array([3, 1, 4, 1]), exclusive=True)
    array([0, 3, 4, 8])
    >>> up.scan(np.array([9, 0, 0, 2, 0]), lambda a, b: b if b != 0 else a)
    array([9, 9, 9, 2, 2])
    """
    usual = init is None and dtype is None and exclusive is False and reverse is False
    if usual and (known := builtin(op)) and (short := plain(x, axis, out, like)):
        totals = builtin_accumulator(short.buffer.dtype, known, None)
        writer, result = short.new(totals.item, short.buffer.shape)
        source, writer = totals.load(short.view), totals.store(writer)
        short.backend.scan(source, totals.operator, None, False, writer, short.length)
        return result
    call = Call("scan", x, init, out=out, like=like)
    items = call.read(x, "x")
    lanes = along(call, items, axis)
    exclusive, reverse = as_flag(exclusive, "exclusive"), as_flag(reverse, "reverse")
    totals = accumulator(call, items.item, op, init, dtype, lanes.shape)
    start = totals.start("an exclusive scan") if exclusive else totals.init
    in_place = items.view.buffers if items.columns and lanes.single else ()
    target, result = output(call, out, totals.item, items.shape, items.live, in_place=in_place)
    length = lanes.length
    if length.capacity:
        source = totals.load(lanes.of(items, reverse))
        writer = totals.store(lanes.of(target, reverse))
        if lanes.single:
            call.backend.scan(source, totals.operator, start, exclusive, writer, length)
        else:
            start = start and lanes.each(start)
            scan_runs(call, lanes.heads, source, totals.operator, start, writer, length, exclusive)
    return call.finish(result)
