"""Scans and reductions, for which each rank tells the others one total."""

from __future__ import annotations

from typing import Any

import numpy as np

import upsweep as up
from upsweep.compose.accumulator import Staged
from upsweep.distributed.call import Call
from upsweep.distributed.parts import Part, dtypes_of, shape_of, sliced
from upsweep.distributed.ranks import Group
from upsweep.typing import ArrayT, DTypeLike, Operator, SequenceLike


class Stages:
    """Options for the local calls that make up one scan or reduction.

    A partial total is sent in the accumulator's own type, so it neither rounds nor overflows.
    """

    def __init__(self, call: Call, x: Part, op: Operator, **options: Any) -> None:
        self._op, self._example = op, sliced(x, slice(0))
        totals = up.scan(self._example, op, axis=0, **options)
        self._dtype = dtypes_of(totals)
        call.options["the type of the totals"] = self._dtype  # which a typed `init` can change
        call.compare_operator(totals, op)

    def carrying(self, *parts: str) -> dict[str, Any]:
        """`parts` says which of "items", "init" and "result" are in the accumulator's type."""
        return {"op": Staged(self._op, self._example, parts), "dtype": self._dtype}


def scan(
    x: ArrayT,
    op: Operator = up.add,
    *,
    init: SequenceLike | None = None,
    exclusive: bool = False,
    reverse: bool = False,
    dtype: DTypeLike = None,
    axis: int = -1,
    group: Group = None,
) -> ArrayT:
    """The running totals of the whole at this rank's positions. For rows, pass `axis=0`.

    >>> upd.scan(torch.tensor([3, 1, 4, 1]), exclusive=True)
    tensor([0, 3, 4, 8])
    """
    options: dict[str, Any] = {"exclusive": exclusive, "reverse": reverse}
    with Call("scan", group, op=op, init=init, dtype=dtype, **options) as call:
        part = call.read(x, rows=True)
        _require_first_axis(axis, part, "`axis` must be 0")
        stages = Stages(call, part, op, init=init, dtype=dtype, **options)
        mine = _total(call, up.views.reverse(part) if reverse else part, stages)
    present = [int(length > 0) for length in call.lengths]
    totals, me = call.ranks.gather(mine, present), call.ranks.me
    before = slice(sum(present[: me + 1]), None) if reverse else slice(sum(present[:me]))
    if shape_of(others := sliced(totals, before))[0]:
        earlier = up.views.reverse(others) if reverse else others
        init = up.reduce(earlier, init=init, axis=0, **stages.carrying("items", "result"))
        options |= stages.carrying("init")
    else:
        options |= stages.carrying()
    return call.finish(up.scan(part, init=init, axis=0, **options))


def reduce(
    x: ArrayT,
    op: Operator = up.add,
    *,
    init: SequenceLike | None = None,
    dtype: DTypeLike = None,
    axis: int | None = None,
    group: Group = None,
) -> ArrayT:
    """On every rank, the total of all the items; with `axis=0`, of all the rows.

    Every rank gets the same bits.

    >>> upd.reduce(torch.tensor([3, 1, 4, 1]), up.maximum)
    tensor(4)
    """
    with Call("reduce", group, op=op, init=init, dtype=dtype) as call:
        part = call.read(x, rows=True, flat=axis is None)
        if axis is not None:
            _require_first_axis(axis, part, "`axis` must be 0 or None")
        stages = Stages(call, part, op, init=init, dtype=dtype)
        mine = _total(call, part, stages)
    totals = call.ranks.gather(mine, [int(length > 0) for length in call.lengths])
    return call.finish(up.reduce(totals, init=init, axis=0, **stages.carrying("items")))


def _total(call: Call, x: SequenceLike, stages: Stages) -> Part:
    """One row; or none for an empty part, since an operator need not have an identity."""
    if not call.length:
        return up.scan(x, axis=0, **stages.carrying("result"))
    return sliced(up.reduce(x, axis=0, **stages.carrying("result")), np.newaxis)


def _require_first_axis(axis: int, x: Part, rule: str) -> None:
    shape = shape_of(x)
    if isinstance(axis, bool | float) or axis not in (0, -len(shape)):
        raise ValueError(
            f"`x` has shape {shape} and the ranks divide its first axis, so {rule}, not {axis!r}: "
            "along another axis a rank can work alone"
        )
