"""Sort: one partition into buckets that fit the cache, then each bucket on its own.

Bare keys become reversible ranks, whose buckets NumPy's vectorised sort finishes. With values,
each item becomes a word that holds its rank and position; a radix sort of the buckets leaves the
positions in order, and keys and values are gathered through them. Input that is already in
order, or in the opposite order, is only copied.
"""

from array import array
from itertools import pairwise

import numpy as np

from upsweep.arrays.dtypes import INT64, UINT64
from upsweep.cpu import compiler, pool, tuning
from upsweep.cpu.memory import Array, address_of, view_of, workspace
from upsweep.cpu.sort_buckets import Splitter, partition, sample
from upsweep.cpu.sort_ranks import Keys, Loader, ranks_of
from upsweep.cpu.transform import transform
from upsweep.cpu.views import Backwards
from upsweep.expr.access import View, gathered
from upsweep.expr.forms import Dense, Positions

_TASKS_PER_THREAD = 32
_CHECKED_AT_ONCE = 1 << 15


def sort(
    keys: View,
    values: View | None,
    descending: bool,
    out_keys: View | None,
    out_values: View | None,
    length: int,
) -> None:
    moves = [(a, b) for a, b in ((keys, out_keys), (values, out_values)) if a and b]
    if not length or not moves:
        return
    stable = values is not None
    ranks = ranks_of(keys, descending, not stable)

    splitter = None
    if length >= tuning.PARTITION_FROM:
        sampled = sample(ranks, length, tuning.BUCKET if stable else tuning.BARE_BUCKET)
        if _copy_if_monotonic(ranks, sampled, stable, moves, length):
            return
        splitter = Splitter(sampled)

    if not stable:
        _sort_bare(keys, ranks, descending, splitter, moves[0][1], length)
        return
    order, in_place = workspace(out_values, INT64, length)
    _find_order(ranks, splitter, order)
    if in_place and values and type(values.form) is Positions:
        moves.pop()
    # The values go last, since they may overwrite the order.
    for source, out in moves:
        transform(gathered(source, view_of(order)), out, length)


def _copy_if_monotonic(
    ranks: View, sampled: Array, stable: bool, moves: list[tuple[View, View]], length: int
) -> bool:
    # Turning the input round would also turn round its ties.
    for backwards, follows in (
        (False, np.less_equal),
        (True, np.greater if stable else np.greater_equal),
    ):
        if follows(sampled[:-1], sampled[1:]).all() and _holds_throughout(follows, ranks, length):
            for source, out in moves:
                turned = View(Backwards(source.form), (length - 1, *source.slots))
                transform(turned if backwards else source, out, length)
            return True
    return False


def _holds_throughout(relation: np.ufunc, ranks: View, length: int) -> bool:
    """Whether each rank stands in this relation to the next."""
    loader = Loader(ranks)
    holds = True

    def check(start: int) -> None:
        nonlocal holds
        if holds:
            loaded = loader.load(start, min(_CHECKED_AT_ONCE + 1, length - start))
            if not relation(loaded[:-1], loaded[1:]).all():
                holds = False

    pool.each(check, range(0, length, _CHECKED_AT_ONCE), pool.threads_for(length))
    return holds


def _sort_bare(
    keys: View, ranks: View, descending: bool, splitter: Splitter | None, out: View, length: int
) -> None:
    (key,), (rank,) = keys.form.fields, ranks.form.fields
    work, in_place = workspace(out, rank, length)
    kind = "stable" if rank.itemsize <= 2 else None  # for these widths NumPy's is a radix sort
    decoded = Keys(Dense(rank, True), key, descending)
    needs_decoding = ranks.form is not keys.form

    def finish(part: Array, varies: bool) -> None:
        if varies:
            part.sort(kind=kind)
        if in_place and needs_decoding:  # while it is in the cache
            slots = (address_of(part),)
            transform(View(decoded, slots), View(out.form, slots), len(part))

    if splitter is None:
        transform(ranks, view_of(work), length)
        finish(work, True)
    else:
        scatter = compiler.from_numba("scatter_ranks", 6)
        offsets = partition(ranks, splitter, work, scatter, rank.itemsize).tolist()
        buckets = [
            (work[start:stop], spread > 0)
            for (start, stop), spread in zip(
                pairwise(offsets), splitter.spreads.tolist(), strict=True
            )
            if start < stop
        ]
        buckets.sort(key=lambda bucket: -len(bucket[0]))
        pool.each(lambda bucket: finish(*bucket), buckets, pool.threads_for(length))
    if not in_place:
        transform(View(decoded, (address_of(work),)), out, length)


def _find_order(ranks: View, splitter: Splitter | None, words: Array) -> None:
    """Fill `words` with the positions of the ranks in stable order."""
    length, loader = len(words), Loader(ranks)
    position_bits = (length - 1).bit_length()
    order = compiler.from_numba("order", 5)

    if splitter is None:
        # These are the words of ranks that have lost all their bits.
        spare = words[:] = np.arange(length)
        whole = array("q", (address_of(words), length, True))
        order(loader.address, whole.buffer_info()[0], 1, position_bits, address_of(spare))
        return

    spread_bits = (splitter.spreads[:, None] >> np.arange(64, dtype=UINT64) > 0).sum(axis=1)
    lost_bits = np.maximum(0, spread_bits + position_bits - 63)
    packings = np.column_stack([splitter.floors, lost_bits])
    scatter = compiler.from_numba("scatter_words", 7)
    offsets = partition(ranks, splitter, words, scatter, address_of(packings), position_bits)
    buckets = np.column_stack([address_of(words) + 8 * offsets[:-1], np.diff(offsets), lost_bits])

    def finish(some: Array) -> None:
        spare = np.empty(some[0, 1] + 1, INT64)
        order(loader.address, address_of(some), len(some), position_bits, address_of(spare))

    # Largest first, in tasks of about equal size.
    threads = pool.threads_for(length)
    buckets = buckets[np.argsort(-buckets[:, 1], kind="stable")]
    task_numbers = (
        (buckets[:, 1].cumsum() - buckets[:, 1]) * (threads * _TASKS_PER_THREAD) // length
    )
    pool.each(finish, np.split(buckets, np.flatnonzero(np.diff(task_numbers)) + 1), threads)
