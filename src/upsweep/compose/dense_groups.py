"""A GPU's totals for integer keys in a narrow range: a scatter into a table, and no sort."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from upsweep.call.call import Call
from upsweep.call.operand import Operand
from upsweep.call.positions import if_below
from upsweep.compose.accumulator import Accumulator
from upsweep.compose.counting import count_or_sort, most_bins
from upsweep.compose.place_table import is_negative_zero
from upsweep.compose.scatter import atomic_operator, scatter_into
from upsweep.expr.lambdas import fused
from upsweep.expr.operators import Operator, add, logical_or
from upsweep.expr.values import cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View, everywhere, stored
from upsweep.ir.dtypes import BOOL, FLOAT32, INT64


class DenseGroups(NamedTuple):
    places: View  # for each place of the table: whether it has a group, its key and its total
    length: Length


def dense_groups(
    call: Call, keys: Operand, least_range: int | None, values: View, acc: Accumulator
) -> DenseGroups | None:
    """None if the keys' range is too wide, or `acc` needs a sort.

    To measure the range takes a pass and a wait, so it must first seem narrow in a sample.
    """
    gpu = call.backend.gpu
    if not gpu or least_range is None or least_range > most_bins(keys):
        return None
    if not (op := atomic_operator(gpu, acc, keys.size)):
        return None
    table, _ = count_or_sort(call, keys, waits=True)
    if not table:
        return None
    totals = call.temporary(acc.carried, (table.size,))
    places = Operand(fused(if_below, table.places, table.size), INT64, keys.shape)
    acc = replace(acc, source=acc.carried, item=acc.carried)
    new = Operand(values, acc.carried, keys.shape)
    scatter_into(call, totals, places, new, acc, _start(call, new, op), is_fresh=True)
    is_used = fused(cast, stored(table.counts), BOOL)
    found = access.zipped(is_used, table.values(POSITIONS), totals.view)
    return DenseGroups(found, Length(table.size, table.bins.live))


def _start(call: Call, new: Operand, op: Operator) -> View:
    """The total of no items. A float sum is slower from -0.0, which only items of -0.0 need."""
    (dtype,) = new.view.form.fields
    if op is not add or dtype != FLOAT32:
        return access.constant(op.identity(dtype))
    found = call.scratch(BOOL)
    flags = fused(is_negative_zero, new.view)
    call.backend.reduce(flags, logical_or.function(BOOL), None, stored(found), call.length(new))
    return fused(
        lambda flag: np.where(flag, FLOAT32.type(-0.0), FLOAT32.type(0)), everywhere(found)
    )
