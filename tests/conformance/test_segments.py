"""`offsets=`, and the kernels behind `axis=`."""

from itertools import pairwise

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import (
    EVERY_TYPE,
    integers,
    intervals,
    join,
    mostly_on_gpu,
    raised_by,
    same,
    same_bounded,
    stable_order,
)

MIXED = [0, 1, 31, 33, 400, 4097, 6000, 0]


def offsets_of(lengths):
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def mixes(backend):
    """Lengths that take each path: tiny, across tiles and blocks, and nearly all empty."""
    is_small = backend.name == "emulator"
    long = 2500 if is_small else 150_000
    sparse = np.zeros(30_000 if is_small else 300_000, np.int64)
    sparse[[5, 20_000, -2]] = 3, 70, 1
    return [[0, 0], [3] * 300 + [long, 0, 768, 769, 100, 200, long + 1, 2, 0], sparse]


def each(function, x, offsets):
    """A function of each segment that has items, with the items after the last left as they are."""
    parts = [function(x[a:b]) for a, b in pairwise(np.unique(offsets))]
    return np.concatenate([*parts, x[offsets[-1] :]])


def order_within(keys, offsets, descending=False):
    return each(lambda i: i[stable_order(keys[i], descending)], np.arange(len(keys)), offsets)


def test_scans_and_totals_of_any_mix(backend):
    for lengths in mixes(backend):
        offsets = offsets_of(lengths)
        x, init = integers(offsets[-1] + 5, dtype=np.int64), np.arange(len(lengths))
        items, bounds, start = backend.put((x, offsets, init))
        same(backend, up.scan(items, offsets=bounds), each(np.cumsum, x, offsets))
        same(backend, up.reduce(items, offsets=bounds), np.diff(offsets_of(x)[offsets]))
        expected = each(lambda v: np.cumsum(v[::-1])[::-1] - v, x, offsets)
        expected[: offsets[-1]] += np.repeat(init, lengths)
        found = up.scan(items, init=start, exclusive=True, reverse=True, offsets=bounds)
        same(backend, found, expected)


def test_operands_keep_their_order_and_their_segment(backend):
    offsets = offsets_of(mixes(backend)[1])
    items, bounds = backend.put((intervals(offsets[-1]), offsets))
    starts, ends = offsets[:-1].astype(np.int32), offsets[1:].astype(np.int32)
    heads = np.repeat(starts, np.diff(offsets))
    same(backend, up.scan(items, join, offsets=bounds), (heads, intervals(offsets[-1])[1]))
    init = backend.put((np.maximum(starts - 1, 0), starts))
    first, last = backend.get(up.reduce(items, join, init=init, offsets=bounds))
    np.testing.assert_array_equal([first[2:], last[2:]], [starts[2:] - 1, ends[2:]])


@pytest.mark.parametrize(
    "shape", [(70, 32), (3, 20_001), (700, 3), (2, 300, 5), (130, 1030), (9, 47)]
)
def test_float_totals_along_each_axis(backend, shape):
    x = integers(shape, dtype=np.float32)
    for axis in range(len(shape)):
        same(backend, up.scan(backend.put(x), axis=axis), np.cumsum(x, axis))
        same(backend, up.reduce(backend.put(x), axis=axis), x.sum(axis))


def test_a_middle_axis_with_init_and_in_reverse(backend):
    x, init = integers((3, 300, 4), dtype=np.int64), integers((3, 4), dtype=np.int64)
    found = up.scan(backend.put(x), axis=1, reverse=True, init=backend.put(init))
    same(backend, found, np.flip(np.flip(x, 1).cumsum(1), 1) + init[:, None])
    same(backend, up.argmin(backend.put(x), axis=1), x.argmin(1))


def test_segments_of_rows(backend):
    lengths = [2, 0, 700, 1, 129, 0]
    offsets, x, init = offsets_of(lengths), integers((835, 3), dtype=np.int64), integers((6, 3))
    items, bounds, start = backend.put((x, offsets, init.astype(np.int64)))
    spans = list(pairwise(offsets))
    same(backend, up.reduce(items, offsets=bounds), np.array([x[a:b].sum(0) for a, b in spans]))
    same(backend, up.scan(items, offsets=bounds), each(lambda v: v.cumsum(0), x, offsets))
    expected = each(lambda v: v.cumsum(0) - v, x, offsets)
    expected[:832] += np.repeat(init, lengths, 0)
    same(backend, up.scan(items, init=start, exclusive=True, offsets=bounds), expected)
    greatest = [a + x[a:b].argmax(0) if a < b else [-1] * 3 for a, b in spans]
    same(backend, up.argmax(items, offsets=bounds), greatest)


def test_long_segments_of_rows_keep_the_order_of_operands(backend):
    offsets = offsets_of([300, 0, 1, 40_000, 67])
    x = np.arange(3 * offsets[-1]).reshape(-1, 3)
    items, bounds = backend.put((x, offsets))
    first_and_last = up.reduce(
        (items, items), lambda a, b: (a[0], b[1]), init=(-1, -2), offsets=bounds
    )
    lasts = np.where(np.diff(offsets)[:, None] > 0, x[offsets[1:] - 1], -2)
    same(backend, first_and_last, (np.full((5, 3), -1), lasts))


def test_queries_count_from_the_start_of_the_sequence(backend):
    x = np.array([4, 1, 1, 0, np.nan, 7, 0, 0, -9], np.float32)
    items, bounds = backend.put((x, np.array([0, 3, 3, 6, 8], np.int32)))
    same(backend, up.argmin(items, offsets=bounds), [1, -1, 4, 6])
    same(backend, up.count(items, offsets=bounds), [3, 0, 2, 0])
    same(backend, up.all(items, offsets=bounds), [True, True, False, False])
    same(backend, up.any(items, offsets=bounds), [True, False, True, False])
    same(backend, up.find(items, offsets=bounds), [0, 3, 4, 8])
    extremes = backend.get(up.minmax(items, offsets=bounds))
    np.testing.assert_array_equal(extremes, [[1, np.inf, np.nan, 0], [4, -np.inf, np.nan, 0]])
    raised_by(lambda: up.minmax(items, key=abs, offsets=bounds), ValueError, "segment 1 has no")


def test_sorts_of_any_mix(backend):
    for lengths in mixes(backend):
        offsets = offsets_of(lengths)
        x = integers(offsets[-1] + 5, dtype=np.float32)
        x[::7], x[::11], x[::13] = np.nan, -0.0, -np.nan
        order = order_within(x, offsets, descending=True)
        positions = up.views.counting(len(x))
        found = up.sort_by_key(
            backend.put(x), positions, descending=True, offsets=backend.put(offsets)
        )
        same(backend, found, (x[order], order))


def test_mixed_segment_sizes_always_give_the_lexsort(backend):
    copies, runs = (1, 1) if backend.name == "emulator" else (20, 50)
    offsets = offsets_of(MIXED * copies)
    keys = (np.arange(offsets[-1]) * 7919 % 1009).astype(np.uint32)
    expected = keys[np.lexsort((keys, np.repeat(np.arange(8 * copies), MIXED * copies)))]
    items, bounds = backend.put((keys, offsets))
    for _ in range(runs):
        same(backend, up.sort(items, offsets=bounds), expected)


@pytest.mark.parametrize("dtype", mostly_on_gpu(EVERY_TYPE, ["int8"]))
def test_every_type_sorts_within_segments(backend, dtype):
    offsets = offsets_of([0, 5, 1, 300, 77, 9, 192, 193])
    x = integers(offsets[-1], 0, 120, dtype)
    found = up.argsort(backend.put(x), offsets=backend.put(offsets))
    same(backend, found, order_within(x, offsets))


def test_records_sort_within_segments(backend):
    offsets = offsets_of([5, 0, 600, 90, 900])
    major, minor = integers(1600, 0, 9, np.int64), integers(1600, seed=1)
    found = up.argsort(backend.put((major, minor)), offsets=backend.put(offsets))
    same(backend, found, order_within(major * 1000 + minor, offsets))


@pytest.mark.parametrize("width", [2, 32, 65, 300, 768, 769, 8192, 8193])
def test_sorts_of_rows(backend, width):
    x = integers((max(2, 2000 // width), width), -(2**20), 2**20) // 1000 * 1000
    same(backend, up.argsort(backend.put(x)), stable_order(x))
    same(backend, up.sort(backend.put(x)), np.sort(x))


def test_comparisons_within_segments(backend):
    x, bounds = backend.put((np.array([19, 21, 15, 33, 13, 9, 2]), np.array([0, 2, 2, 5])))

    def less(a, b):
        return a % 10 < b % 10

    same(backend, up.argsort(x, less=less, offsets=bounds), [1, 0, 3, 4, 2, 5, 6])
    same(backend, up.argmin(x, less=less, offsets=bounds), [1, -1, 3])


def test_bounded_items_and_offsets(backend):
    items = up.Bounded(*backend.put((np.array([3, 1, 5, 4, 2, 77]), np.array(5))))
    bounds = up.Bounded(*backend.put((np.array([0, 2, 4, -8, 99]), np.array(3))))
    same_bounded(backend, up.reduce(items, offsets=bounds), [4, 9], 4)
    same_bounded(backend, up.sort(items, offsets=bounds), [1, 3, 4, 5, 2], 6)
    too_far = backend.put(np.array([0, 6]))
    raised_by(lambda: up.reduce(items, offsets=too_far), ValueError, "holds 6, .* length 5")


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([1, 4], "must start at 0, not at 1"),
        ([0, 5, 3, 6], "must not fall, but 3 follows 5"),
        ([0, -(2**62)], "must not fall"),
        ([0, 2, 2**62], "holds 4611686018427387904, which is out of bounds for length 6"),
    ],
)
@pytest.mark.parametrize("function", [up.sort, up.scan, up.reduce])
def test_bad_offsets(backend, function, offsets, message):
    x, bounds = backend.put((np.arange(6), np.array(offsets)))
    raised_by(lambda: function(x, offsets=bounds), ValueError, f"{function.__name__}: .*{message}")


def test_offsets_that_cannot_be_meant():
    x, bounds = np.zeros((4, 2)), np.array([0, 4])
    for call, kind, message in [
        (lambda: up.reduce(x, offsets=np.array([0.0])), TypeError, "`offsets` must hold integers"),
        (lambda: up.reduce(x, offsets=[]), ValueError, "at least its leading 0"),
        (lambda: up.reduce(x, offsets=bounds[None]), ValueError, "`offsets` must be 1-d"),
        (lambda: up.reduce(x, offsets=bounds, axis=-1), ValueError, "`axis` cannot be -1"),
        (lambda: up.sort(x, offsets=bounds), ValueError, "`x` must be 1-d"),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_no_segments_and_no_items(backend):
    x, none, empty = backend.put((np.array([2, 1]), np.array([0]), np.array([0, 0])))
    same(backend, up.sort(x, offsets=none), [2, 1])
    same(backend, up.reduce(x, offsets=none), [])
    same(backend, up.reduce(backend.put(np.arange(0)), init=7, offsets=empty), [7])
    same(backend, up.offsets_from_counts(backend.put(np.arange(0))), [0])
    same(backend, up.expand(backend.put(np.arange(0))), ([], []))


def test_expansion_of_any_mix(backend):
    for lengths in mixes(backend):
        offsets, counts = offsets_of(lengths), backend.put(np.array(lengths))
        segments = np.repeat(np.arange(len(lengths)), lengths)
        same(backend, up.offsets_from_counts(counts), offsets)
        same(backend, up.expand(counts), (segments, np.arange(offsets[-1]) - offsets[segments]))
        x = integers(len(lengths))
        same(backend, up.repeat(backend.put(x), counts), x[segments])


def test_repeat_of_rows_by_one_count_and_within_a_size(backend):
    x, counts = integers((3, 2)), np.array([2, 0, 3])
    rows, given = backend.put((x, counts))
    same(backend, up.repeat(rows, 2), np.repeat(x, 2, 0))
    same_bounded(backend, up.repeat(rows, given, size=4), x[[0, 0, 2, 2]], 4, overflowed=True)
    same_bounded(
        backend, up.expand(given, size=7, fill_value=-1).ranks, [0, 1, 0, 1, 2], 7, False, -1
    )
    live = up.Bounded(given, backend.put(np.array(1)))
    same_bounded(backend, up.offsets_from_counts(live), [0, 2], 4)
    same_bounded(backend, up.repeat(live, 3), [2, 2, 2], 9)


def test_bad_counts(backend):
    negative, huge = backend.put((np.array([2, -3, 1]), np.array([2**62] * 5)))
    raised_by(lambda: up.expand(negative), ValueError, "must not be negative, but holds -3")
    raised_by(lambda: up.repeat(negative, -1, size=4), ValueError, "holds -1")
    for count in -3, negative[1:2]:
        raised_by(lambda count=count: up.repeat(negative[:0], count), ValueError, "holds -3")
    raised_by(lambda: up.expand(huge, size=7), ValueError, "add up to more than")
    raised_by(lambda: up.offsets_from_counts(huge, dtype=np.int32), ValueError, "than 2147483647")
