"""A GPU's scatter through a table of integers, where the order of the atomics cannot matter.

The table has an entry for each place of the target. If the places far outnumber the updates, it has
one for each update instead, and the updates of a place share the entry of one, its owner.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from upsweep.call.call import Call
from upsweep.call.operand import Operand
from upsweep.call.positions import if_below
from upsweep.compose.order import Keys
from upsweep.expr import lambdas
from upsweep.expr.lambdas import fused
from upsweep.expr.values import Traced, bitcast, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.backend import GpuOperations
from upsweep.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64

# Beyond this many places for each update, choosing owners costs less than a whole table.
_PLACES_FOR_EACH_UPDATE = 4
_LAST_POSITION = 2**31 - 1


@dataclass(slots=True)
class PlaceTable:
    gpu: GpuOperations
    length: Length  # of the updates
    entries: View  # the entry of each update
    size: int
    places: View  # the place of each entry

    @property
    def is_whole(self) -> bool:
        return self.places is POSITIONS

    def at_entries(self, view: View) -> View:
        """A view of the target's places, as one of the entries."""
        return view if self.is_whole else access.gathered(view, self.places)

    def add(self, addends: View, old: View, out: View, is_plain: bool, writes_all: bool) -> None:
        """Write `old` plus its addends at each place that has any, or at all if it `writes_all`.

        `out` `is_plain` if it stores items as they are given.
        """
        writer = lambdas.writer(
            _added, access.scattered(out), (FLOAT64, BOOL), old, POSITIONS, writes_all
        )
        # Adding zero changes only -0.0, or a view that maps what is stored.
        is_strict = fused(is_negative_zero, old) if is_plain else access.constant(np.True_)
        views = fused(cast, addends, FLOAT32), self.at_entries(is_strict), self.at_entries(writer)
        self.gpu.scatter_sum(self.entries, *views, self.size, self.length)

    def find_lasts(self, out: View) -> None:
        """Write the int64 position of each entry's last update, or -1."""
        words = fused(_from_the_end, POSITIONS)
        writer = lambdas.writer(_from_the_start, out, (UINT32,))
        self.gpu.scatter_least(self.entries, words, writer, self.size, self.length)

    def find_extremes(self, items: View, are_maxima: bool, out: View) -> None:
        """Write the int64 position of each entry's first least or greatest item, or -1.

        Items are scalars of up to 32 bits, and a NaN wins.
        """
        ranks = Keys(items, items.form.fields, (are_maxima,)).words(nan_first=not are_maxima)
        words = fused(_rank_then_position, ranks, POSITIONS)
        writer = lambdas.writer(_position_in, out, (UINT64,))
        self.gpu.scatter_least(self.entries, words, writer, self.size, self.length)


def place_table(
    call: Call, gpu: GpuOperations, indices: Operand, count: int, most_places: int
) -> PlaceTable | None:
    """The table for these int64 indices below `count`, if one fits."""
    updates, length = indices.size, call.length(indices)
    each = _PLACES_FOR_EACH_UPDATE
    if gpu.limits.sparse_updates < updates <= 2 * gpu.limits.sparse_updates:
        each *= 2  # the other choice is a sort, whose launches take longer
    if count <= min(most_places, each * updates) and updates <= _LAST_POSITION:
        return PlaceTable(gpu, length, indices.view, count, POSITIONS)
    if count > gpu.limits.chosen_places or updates > gpu.limits.sparse_updates:
        return None
    if indices.live:  # every entry's place is read, and an unused index might fail its check
        return None
    # Any update of a place will do as its owner. The places that have none are never read.
    owners = call.temporary(UINT32, (count,)).view
    claims = access.zipped(indices.view, fused(cast, POSITIONS, UINT32))
    call.transform(claims, access.scattered(owners), length)
    entries = fused(_entry, indices.view, access.gathered(owners, indices.view), updates)
    return PlaceTable(gpu, length, entries, updates, indices.view)


def _entry(place: Traced, owner: Traced, updates: Traced) -> object:
    """A place has no owner only if the indices have changed."""
    return np.where(place < 0, -1, if_below(owner, updates))


def is_negative_zero(item: Traced) -> Any:
    return bitcast(cast(item, FLOAT64), INT64) == -(2**63)


def _added(found: tuple[Traced, ...], old: Traced, place: Traced, writes_all: bool) -> object:
    total, is_updated = found
    new = np.where(is_negative_zero(total), old, cast(cast(old, FLOAT64) + total, old.dtype))
    return np.where(is_updated | writes_all, place, -1), new


def _from_the_end(position: Traced) -> object:
    return cast(_LAST_POSITION - position, UINT32)


def _from_the_start(word: Traced) -> object:
    return np.maximum(_LAST_POSITION - cast(word, INT64), -1)


def _rank_then_position(rank: Traced, position: Traced) -> object:
    return cast(rank, UINT64) << 32 | cast(position, UINT64)


def _position_in(word: Traced) -> object:
    """An entry with no update holds all ones, which gives -1."""
    return cast(cast(word, INT32), INT64)
