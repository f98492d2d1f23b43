"""Scans and reductions, for which each rank tells the others one total."""

from typing import Any

import numpy as np

import upsweep as up
from upsweep.compose.accumulator import Staged
from upsweep.distributed.call import Call
from upsweep.distributed.parts import Part, dtypes_of, shape_of, sliced


class Stages:
    """Options for the calls that make up one total.

    Between ranks it travels as the operator carries it, so that it neither rounds nor overflows.
    """

    def __init__(self, call: Call, x: Part, op: Any, **options: Any) -> None:
        self._op, self._example = op, sliced(x, slice(0))
        totals = up.scan(self._example, op, axis=0, **options)
        self._dtype = dtypes_of(totals)
        call.options["the type of the totals"] = self._dtype  # which a typed `init` can change
        call.compare_operator(totals, op)

    def carrying(self, *parts: str) -> dict[str, Any]:
        return {"op": Staged(self._op, self._example, parts), "dtype": self._dtype}


def scan(
    x: Any,
    op: Any = up.add,
    *,
    init: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
    dtype: Any = None,
    axis: int = -1,
    group: Any = None,
) -> Any:
    """The running totals of the whole at this rank's positions. For rows, pass `axis=0`.

    >>> upd.scan(torch.tensor([3, 1, 4, 1]), exclusive=True)
    tensor([0, 3, 4, 8])
    """
    options: dict[str, Any] = {"exclusive": exclusive, "reverse": reverse}
    with Call("scan", group, op=op, init=init, dtype=dtype, **options) as call:
        x = call.read(x, rows=True)
        _require_first_axis(axis, x, "`axis` must be 0")
        stages = Stages(call, x, op, init=init, dtype=dtype, **options)
        mine = _total(call, up.views.reverse(x) if reverse else x, stages)
    present = [int(length > 0) for length in call.lengths]
    totals, me = call.ranks.gather(mine, present), call.ranks.me
    if reverse:
        earlier = up.views.reverse(sliced(totals, slice(sum(present[: me + 1]), None)))
    else:
        earlier = sliced(totals, slice(sum(present[:me])))
    if shape_of(earlier)[0]:
        init = up.reduce(earlier, init=init, axis=0, **stages.carrying("items", "result"))
        options |= stages.carrying("init")
    else:
        options |= stages.carrying()
    return call.finish(up.scan(x, init=init, axis=0, **options))


def reduce(
    x: Any,
    op: Any = up.add,
    *,
    init: Any = None,
    dtype: Any = None,
    axis: int | None = None,
    group: Any = None,
) -> Any:
    """On every rank, the total of all the items; with `axis=0`, of all the rows.

    Every rank gets the same bits.

    >>> upd.reduce(torch.tensor([3, 1, 4, 1]), up.maximum)
    tensor(4)
    """
    with Call("reduce", group, op=op, init=init, dtype=dtype) as call:
        x = call.read(x, rows=True, flat=axis is None)
        if axis is not None:
            _require_first_axis(axis, x, "`axis` must be 0 or None")
        stages = Stages(call, x, op, init=init, dtype=dtype)
        mine = _total(call, x, stages)
    totals = call.ranks.gather(mine, [int(length > 0) for length in call.lengths])
    return call.finish(up.reduce(totals, init=init, axis=0, **stages.carrying("items")))


def _total(call: Call, x: Part, stages: Stages) -> Part:
    """One row; or none for an empty part, since an operator need not have an identity."""
    if not call.length:
        return up.scan(x, axis=0, **stages.carrying("result"))
    return sliced(up.reduce(x, axis=0, **stages.carrying("result")), np.newaxis)


def _require_first_axis(axis: Any, x: Part, rule: str) -> None:
    shape = shape_of(x)
    if isinstance(axis, bool | float) or axis not in (0, -len(shape)):
        raise ValueError(
            f"`x` has shape {shape} and the ranks divide its first axis, so {rule}, not {axis!r}: "
            "along another axis a rank can work alone"
        )
