"""Finds items among others that are in no order: in a table, or by a sort and a search."""

import operator
from functools import reduce

import numpy as np

from upsweep.call.call import Call
from upsweep.call.operand import Operand
from upsweep.call.results import zeros
from upsweep.compose.conditions import equality
from upsweep.compose.counting import write_min_max
from upsweep.compose.indices import fetching
from upsweep.compose.order import Keys, narrowed, precedes
from upsweep.expr import lambdas
from upsweep.expr.items import RecordType, fields_of, leaves_of
from upsweep.expr.lambdas import flat, fused
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, View, everywhere, stored
from upsweep.ir.buffer import HOST
from upsweep.ir.dtypes import BOOL, INT64, INTEGERS, UINT64

_CACHED_KEYS, _MOST_KEYS = 1 << 16, 1 << 24  # in a table on the CPU


def match(
    call: Call, keys: Operand, needles: Operand, equal_nan: bool, out: View, *, gives_flags: bool
) -> None:
    """Write whether some key equals each needle; or else the int64 position of the first, or -1."""
    length, extent = call.length(needles), call.length(keys)
    if not length.capacity or not extent.capacity:
        call.transform(zeros(BOOL) if gives_flags else access.integer(-1), out, length)
        return
    wanted, words = _words(needles), _words(keys)
    fields = words.form.fields
    equal = None if equal_nan else equality(needles.item, needles.item)
    can_match = fused(lambda x, equal: equal(x, x), needles.view, equal) if equal else True
    if len(fields) == 1 and _repays_a_table(call, keys, needles.size):
        writer = lambdas.writer(_looked_up, out, (INT64,), can_match, gives_flags)
        if keys.item in INTEGERS:
            words, wanted = keys.view, needles.view
        call.backend.lookup(words, extent, wanted, writer, length)
        return

    table = call.temporary(RecordType(fields, None), (keys.size,)).view
    positions = None if gives_flags else narrowed(POSITIONS, keys.size)
    order = positions and call.temporary(positions.form.fields[0], (keys.size,)).view
    entries = access.zipped(table, order) if order else table
    before = lambdas.operator(precedes, fields)
    if len(fields) == 1:
        call.backend.sort(words, positions, False, table, order, extent)
    else:
        unsorted = access.zipped(words, positions) if positions else words
        call.backend.merge_sort(unsorted, before, entries, extent)

    result = _is_found if gives_flags else _position_if_found
    found = lambdas.writer(result, out, (*entries.form.fields, BOOL), wanted, can_match)
    count = everywhere(extent.live) if extent.live else keys.size
    writer = lambdas.writer(_candidate, fetching(entries, found), (INT64,), count)
    call.backend.search(table, extent, wanted, None, before, writer, length)


def _repays_a_table(call: Call, keys: Operand, needles: int) -> bool:
    if gpu := call.backend.gpu:
        return keys.size <= gpu.limits.looked_up_keys and needles >= gpu.limits.looked_up_from
    # One thread builds a table, but all of them sort, and sorted keys are only copied.
    if keys.size > _MOST_KEYS:
        return False
    if keys.size <= max(needles // 4, min(4 * needles + 1024, _CACHED_KEYS)):
        return True
    if call.device != HOST or keys.item not in INTEGERS or 8 * needles < keys.size:
        return False
    is_narrow, widest = call.scratch(INT64), min(2 * (keys.size + needles), _MOST_KEYS)
    writer = lambdas.writer(_is_narrow, stored(is_narrow), keys.view.form.fields * 2, widest)
    write_min_max(call, keys, writer)
    return call.backend.read(is_narrow) > 0


def _is_narrow(ends: tuple[Traced, ...], widest: Traced) -> object:
    """Whether a direct table will do, which is quick to build."""
    return cast(cast(ends[1], UINT64) - cast(ends[0], UINT64) < cast(widest, UINT64), INT64)


def _words(x: Operand) -> View:
    """Words that are equal exactly when the items are. A complex number is a pair of floats."""
    leaves = tuple(
        scalar
        for leaf in leaves_of(x.item)
        for scalar in (fields_of(leaf) if leaf.kind == "c" else (leaf,))
    )
    return Keys(x.view, leaves, (False,) * len(leaves)).words()


def _looked_up(position: Traced, can_match: Traced, gives_flag: bool) -> object:
    return (position >= 0) & can_match if gives_flag else np.where(can_match, position, -1)


def _candidate(place: Traced, count: Traced) -> object:
    """A place that can be read, and whether it is the one that the search found."""
    return np.where(place < count, place, 0), place < count


def _is_found(candidate: tuple[Traced, ...], wanted: object, can_match: Traced) -> Traced:
    *there, exists = candidate
    return reduce(operator.and_, map(operator.eq, there, flat(wanted)), exists & can_match)


def _position_if_found(candidate: tuple[Traced, ...], wanted: object, can_match: Traced) -> object:
    return np.where(_is_found(candidate, wanted, can_match), cast(candidate[-2], INT64), -1)
