"""PyTorch's rule that the median of a row with NaNs is its first NaN."""

import numpy as np

from upsweep.call.call import Call
from upsweep.compose.axes import along
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import minimum
from upsweep.expr.values import Traced, cast
from upsweep.interop.graph_breaks import breaks_graphs
from upsweep.ir import access
from upsweep.ir.access import POSITIONS
from upsweep.ir.dtypes import INT64, DType


@breaks_graphs
def write_first_nans(x: object, axis: int, out: tuple[object, object]) -> None:
    """Write NaN and its int64 index for each row that has one. The others' results are left."""
    call = Call("median", x, out=out)
    rows = along(call, call.read(x, "x"), axis)
    values, indices = call.write(out[0], "out", rows.x.item), call.write(out[1], "out", INT64)
    both = access.scattered(access.zipped(values.view, indices.view))
    found = lambdas.writer(_if_found, both, (INT64,), POSITIONS, rows.x.item)
    never = access.constant(minimum.identity(INT64))
    writer = lambdas.writer(_or_none, rows.ranking(found), (INT64,), never)
    source = fused(np.where, fused(np.isnan, rows.of(rows.x)), POSITIONS, never)
    rows.reduce(source, minimum.function(INT64), None, never, writer)
    call.finish(None)


def _or_none(position: Traced, never: Traced) -> object:
    return np.where(position == never, -1, position)


def _if_found(index: Traced, row: Traced, dtype: DType) -> object:
    return np.where(index < 0, -1, row), cast(np.nan, dtype), index
