"""Segmented sort. A thread takes a batch of short segments; a long one gets all the threads."""

from itertools import pairwise

import numpy as np

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.bounds import last_bound
from upsweep.backends.cpu.codegen.views import stepped
from upsweep.backends.cpu.runtime import pool
from upsweep.backends.cpu.runtime.memory import view_of
from upsweep.backends.cpu.sort.dispatch import (
    key_sort,
    numpy_lanes,
    rank_sort,
    ranks_and_moves,
    sort,
)
from upsweep.backends.cpu.sort.network import sort_if_short_rows
from upsweep.backends.cpu.transform import transform
from upsweep.ir.access import POSITIONS, Length, View, gathered
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Dense
from upsweep.ir.segments import Segments
from upsweep.symbolic.primitives import effect


def sort_segments(
    keys: View,
    values: View | None,
    descending: bool,
    out_keys: View | None,
    out_values: View | None,
    segments: Segments,
) -> None:
    operands = keys, values, descending, out_keys, out_values
    if sort_if_short_rows(*operands, segments):
        return
    if segments.capacity <= tuning.SEGMENT_BATCH:
        _sort_batch(*operands, segments)
    else:
        effect(_on_threads, *operands, segments)


def _on_threads(
    keys: View,
    values: View | None,
    descending: bool,
    out_keys: View | None,
    out_values: View | None,
    segments: Segments,
) -> None:
    def views_from(start: int) -> tuple[View, View | None, bool, View | None, View | None]:
        payload, first, second = (
            view and _from(view, start) for view in (values, out_keys, out_values)
        )
        return _from(keys, start), payload, descending, first, second

    def sort_batch(batch: tuple[int, int]) -> None:
        own = np.empty(batch[1] - batch[0] + 1, INT64)
        transform(stepped(segments.bounds, batch[0], 1), view_of(own), len(own))
        start = int(own[0])
        own -= start
        longest = segments.longest if segments.uniform else int((own[1:] - own[:-1]).max())
        part = Segments(view_of(own), len(own) - 1, int(own[-1]), longest, segments.uniform)
        _sort_batch(*views_from(start), part)

    batches, long = _batches(segments)
    pool.each(sort_batch, batches, pool.threads_for(segments.capacity))
    for start, stop in long:
        sort(*views_from(start), Length(stop - start))


def _batches(segments: Segments) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """Ranges of short segments that fit the cache, and the positions of the long ones."""
    count, width, limit = segments.count, segments.longest, tuning.LONG_SEGMENT
    if segments.uniform and width >= limit:
        return [], list(pairwise(range(0, segments.capacity + 1, width)))
    if segments.uniform:
        return list(pairwise([*range(0, count, tuning.SEGMENT_BATCH // width or 1), count])), []
    bounds = np.empty(count + 1, INT64)
    transform(segments.bounds, view_of(bounds), count + 1)
    long = np.flatnonzero(np.diff(bounds) >= limit)
    regular = np.searchsorted(bounds, np.arange(0, bounds[-1], tuning.SEGMENT_BATCH))
    cuts = np.unique(np.concatenate([regular, long, long + 1, [count]])).tolist()
    alone = set(long.tolist())
    batches = [(a, b) for a, b in pairwise(cuts) if a not in alone]
    return batches, list(zip(bounds[long].tolist(), bounds[long + 1].tolist(), strict=True))


def _sort_batch(
    keys: View,
    values: View | None,
    descending: bool,
    out_keys: View | None,
    out_values: View | None,
    segments: Segments,
) -> None:
    if not (length := last_bound(segments)):
        return
    width = segments.longest
    suits_numpy = segments.uniform and width >= tuning.VECTOR_SORT_FROM and numpy_lanes() > 1
    if suits_numpy and out_keys and not values:
        key_sort(keys.form, descending, out_keys.form).in_rows(
            keys, out_keys, segments.count, width
        )
    else:
        rank_sort(
            *ranks_and_moves(keys, values, descending, out_keys, out_values), length, segments
        )


def _from(view: View, start: int) -> View:
    """A reader or writer whose position 0 is the view's `start`."""
    if type(view.form) is Dense:
        address = view.slots[0] + start * view.form.dtype.itemsize
        return View(Dense(view.form.dtype, False), (address,), view.buffers)
    return gathered(view, stepped(POSITIONS, start, 1))
