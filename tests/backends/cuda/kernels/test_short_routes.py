"""The routes by which a scatter, a reduction by offsets or a histogram needs few launches."""

import math
from contextlib import contextmanager

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import integers, join, raised_by, same, same_bounded
from upsweep.backends.cuda.tuning import table_for


@pytest.fixture
def limits(gpu):
    return table_for(gpu.device.architecture).limits


@contextmanager
def launching(gpu, *kernels):
    """Only the emulator lists its launches."""
    launched = getattr(gpu.device, "launched", None)
    before = len(launched or ())
    yield
    if launched is not None:
        assert launched[before:] == [f"upsweep_{kernel}" for kernel in kernels]


def skewed(n, count):
    spread = integers(n, 0, count, np.int64)
    return spread, np.where(spread % 3 > 0, count - 1, spread), np.sort(spread), spread * 0


@pytest.mark.sanitize
@pytest.mark.parametrize("row", [(), (3,), (20,)])
def test_few_updates_are_one_launch_with_the_copy(gpu, limits, row):
    n, count = limits.scattered_rows, 11
    values, old = integers((n, *row), dtype=np.float32), integers((count, *row), dtype=np.float32)
    for indices in skewed(n, count):
        target, expected = gpu.empty(old.shape, old.dtype), old.copy()
        with launching(gpu, "scatter_few"):
            up.scatter(target, *gpu.put((indices, values)), op=up.add, init=gpu.put(old))
        np.add.at(expected, indices, values)
        same(gpu, target, expected)


def test_few_updates_of_more_places_than_a_block_can_number(gpu, limits):
    count, indices = limits.scattered_places, np.array([-1, 5, 2**24 + 5, 5, -1])
    target = gpu.put(np.zeros(count, np.int8))
    with launching(gpu, "scatter_few"):
        up.scatter(target, *gpu.put((indices, np.int8([1, 2, 3, 4, 5]))))
    found = gpu.get(target)
    assert {i: found[i] for i in np.flatnonzero(found)} == {5: 4, 2**24 + 5: 3, count - 1: 5}


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *[(np.add, "i8"), (np.add, "u4")],
        *[(op, dtype) for op in (np.minimum, np.maximum) for dtype in ("i4", "u4")],
    ],
)
def test_integers_are_scattered_by_atomics(gpu, limits, op, dtype):
    n, count = 3 * limits.scattered_rows + 7, 5 * limits.few_bins
    random = np.random.default_rng(0)
    values, old = (random.integers(-(2**63), 2**63, size).astype(dtype) for size in (n, count))
    for indices in skewed(n, count):
        target, expected = gpu.put(old), old.copy()
        with launching(gpu, "scatter_atomic"):
            up.scatter(target, *gpu.put((indices, values)), op=op)
        op.at(expected, indices, values)
        same(gpu, target, expected)


@pytest.mark.sanitize
@pytest.mark.parametrize("exponent", [-140, 0, 100])
def test_floats_in_fixed_point_are_rounded_once_whatever_their_order(gpu, limits, exponent):
    n, count, random = 2 * limits.scattered_rows, 50, np.random.default_rng(0)
    indices = integers(n, 0, count, np.int64)
    scales = 2.0 ** (exponent + random.integers(-8, 8, n) + indices % 9)
    values = np.float32(random.normal(size=n) * scales)
    exact = np.float32([math.fsum(values[indices == place]) for place in range(count)])
    for order in np.arange(n), random.permutation(n):
        target = gpu.empty(count, np.float32)
        with launching(gpu, "scatter_sum"):
            up.scatter(target, *gpu.put((indices[order], values[order])), op=up.add, init=0)
        same(gpu, target, exact)


@pytest.mark.sanitize
def test_floats_far_from_the_sampled_scale_lose_nothing(gpu, limits):
    n, count, random = 8 * limits.scattered_rows, 300, np.random.default_rng(0)
    indices, values = integers(n, 3, count, np.int64), random.normal(size=n).astype(np.float32)
    indices[5:11], values[5:11] = [0, 0, 1, 1, 2, 2], [1e-30, 3e-33, 1e30, -1e28, 1e-44, 1e-45]
    exact = np.float32([math.fsum(values[indices == place]) for place in range(count)])
    target = gpu.put(np.zeros(count, np.float32))
    with launching(gpu, "scatter_sum"):
        up.scatter(target, *gpu.put((indices, values)), op=up.add)
    same(gpu, target, exact)


def test_giants_that_cancel_take_no_other_floats_with_them(gpu, limits):
    weights = np.ones(4 * limits.scattered_rows, np.float32)
    weights[:2] = 1e20, -1e20
    x = gpu.put(np.zeros(len(weights), np.int64))
    with launching(gpu, "scatter_sum"):
        sums = up.bincount(x, weights=gpu.put(weights), length=1)
    same(gpu, sums, np.float32([len(weights) - 2]))


@pytest.mark.parametrize(
    ("dtype", "old"), [(np.float32, -0.0), (np.float32, 0.0), (np.float16, -0.0)]
)
def test_floats_in_fixed_point_keep_infinities_nans_and_signed_zeros(gpu, limits, dtype, old):
    inf, nan, big = np.inf, np.nan, np.finfo(dtype).max
    pairs = [(inf, 1), (-inf, -inf), (inf, -inf), (nan, inf), (-0.0, -0.0), (0.0, -0.0), (1, -1)]
    pairs += [(big, big), (-big, 0)]
    values = np.append(np.array(pairs, dtype), np.zeros(limits.scattered_rows, dtype))
    indices = np.minimum(np.arange(len(values)) // 2, len(pairs))
    expected = np.full(len(pairs) + 2, old, dtype)
    target = gpu.put(expected)
    with launching(gpu, "scatter_sum"):
        up.scatter(target, *gpu.put((indices, values)), op=up.add)
    with np.errstate(all="ignore"):
        np.add.at(expected, indices, values)
    found, is_number = gpu.get(target), ~np.isnan(expected)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[is_number].all()


def test_floats_in_fixed_point_write_only_the_items_of_a_view_that_are_named(gpu, limits):
    indices, values = (np.resize(pair, 2 * limits.scattered_rows) for pair in ([0, 2], [1, -0.0]))
    x = gpu.put(np.float32([7, 7, 7]))
    target = up.views.map_both(lambda v: v - v, lambda v: v + 1, x)
    with launching(gpu, "scatter_sum"):
        up.scatter(target, *gpu.put((indices, np.float32(values))), op=up.add)
    same(gpu, x, [limits.scattered_rows + 1, 7, 1])


@pytest.mark.sanitize
@pytest.mark.parametrize("row", [(), (3,)])
def test_the_last_of_many_writes_is_found_in_a_table(gpu, limits, row):
    n = 2 * limits.scattered_rows
    values, old = integers((n, *row)), integers((n, *row), seed=1)
    for indices in skewed(n, n):
        target, expected = gpu.put(old), old.copy()
        with launching(gpu, "scatter_least", *["transform"] * len(row)):
            up.scatter(target, *gpu.put((indices, values)), where=gpu.put(np.arange(n) < n - 9))
        expected[indices[:-9]] = values[:-9]
        same(gpu, target, expected)


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize("op", [np.minimum, np.maximum])
def test_extremes_from_a_table_have_the_bits_of_a_serial_loop(gpu, limits, op, dtype):
    n, random = 2 * limits.scattered_rows, np.random.default_rng(0)
    is_float = np.dtype(dtype).kind == "f"
    pool = [0.0, -0.0, 0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, -np.nan] if is_float else []
    pool = np.array(pool or [0, 1, -1, 127, -128], dtype)
    values, old = random.choice(pool, n), random.choice(pool, n // 2)
    keeps_old = np.greater_equal if op is np.maximum else np.less_equal
    for indices in skewed(n, len(old)):
        target, expected = gpu.put(old), old.copy()
        with launching(gpu, "scatter_least"):
            up.scatter(target, *gpu.put((indices, values)), op=op)
        for index, value in zip(indices, values, strict=True):
            if not (keeps_old(expected[index], value) or np.isnan(expected[index])):
                expected[index] = value
        found, is_number = gpu.get(target), ~np.isnan(expected)
        np.testing.assert_array_equal(found, expected)
        assert (np.signbit(found) == np.signbit(expected))[is_number].all()


@pytest.mark.sanitize
@pytest.mark.parametrize("is_fresh", [False, True])
@pytest.mark.parametrize(
    ("op", "row", "kernels"),
    [
        (np.add, (), ["scatter_sum"]),
        (np.maximum, (), ["scatter_least"]),
        (None, (), ["scatter_least"]),
        (None, (3,), ["scatter_least", "transform"]),
    ],
)
def test_updates_far_fewer_than_the_places_take_no_sort(gpu, limits, op, row, kernels, is_fresh):
    n = 2 * limits.scattered_rows
    values, old = integers((n, *row), dtype="f4"), integers((50 * n, *row), dtype="f4", seed=1)
    wanted = np.arange(n) % 7 > 0
    for indices in skewed(n, len(old)):
        target, expected = gpu.put(old + is_fresh), old.copy()
        options = {"op": op, "where": gpu.put(wanted), "init": gpu.put(old) if is_fresh else None}
        with launching(gpu, *["transform"] * (1 + is_fresh), *kernels):
            up.scatter(target, *gpu.put((indices, values)), **options)
        if op:
            op.at(expected, indices[wanted], values[wanted])
        else:
            expected[indices[wanted]] = values[wanted]
        same(gpu, target, expected)


def test_sums_that_cancel_turn_a_minus_zero_of_a_sparse_target_into_zero(gpu, limits):
    n = 2 * limits.scattered_rows
    old, indices, values = np.ones(50 * n, np.float32), np.arange(n), np.ones(n, np.float32)
    old[-1], indices[:2], values[0] = -0.0, -1, -1
    target = gpu.put(old)
    with launching(gpu, "transform", "scatter_sum"):
        up.scatter(target, *gpu.put((indices, values)), op=up.add)
    assert gpu.get(target)[-1].tobytes() == np.float32(0).tobytes()


def test_a_few_too_many_updates_for_a_sparse_table_take_a_whole_one(gpu, limits):
    n = limits.sparse_updates + 1
    indices, target = np.arange(n) // 2 * 16, gpu.put(np.zeros(8 * n, np.float32))
    with launching(gpu, "scatter_least"):
        up.scatter(target, *gpu.put((indices, np.arange(n, dtype=np.float32))))
    expected = np.zeros(8 * n, np.float32)
    expected[indices] = np.arange(n)
    same(gpu, target, expected)


def test_indices_past_a_bounded_count_go_unchecked_in_a_sparse_target(gpu, limits):
    n = 2 * limits.scattered_rows
    indices = up.Bounded(*gpu.put((np.where(np.arange(n) < 9, 5, 10**9), np.array(9))))
    target = gpu.put(np.zeros(50 * n, np.float32))
    up.scatter(target, indices, 1.0, op=up.add)
    same(gpu, target, np.float32(9) * (np.arange(50 * n) == 5))


@pytest.mark.parametrize("row", [(), (3,)])
@pytest.mark.parametrize(("updates", "places"), [(1, 1), (2, 1), (2, 100), (8, 100)])
def test_a_bad_value_is_raised_even_if_it_is_overwritten(gpu, limits, updates, places, row):
    n, count = updates * limits.scattered_rows, places * limits.scattered_rows
    values = np.ones((n, *row), np.int64)
    values[0] = 1000
    given = gpu.put((np.zeros((count, *row), np.int8), np.arange(n) % 200, values))
    raised_by(lambda: up.scatter(*given), ValueError, "1000")


@pytest.mark.parametrize("places", [0, 50])
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
@pytest.mark.parametrize("op", [None, up.add, up.maximum])
def test_a_bad_index_among_many_is_raised_and_not_written(gpu, limits, op, dtype, places):
    count = 3 + places * limits.scattered_rows
    indices = gpu.put(np.resize([1, count, 1], 3 * limits.scattered_rows))
    target, ones = gpu.put((np.zeros(count, dtype), np.ones(len(indices), dtype)))
    raised_by(lambda: up.scatter(target, indices, ones, op=op), IndexError, f"scatter.*{count}")
    total = 2 * limits.scattered_rows if op is up.add else 1
    same(gpu, target, np.where(np.arange(count) == 1, total, 0).astype(dtype))


def bounds_of(n):
    """One segment, short ones, mostly empty ones, and a long one between others."""
    inner = [], integers(n // 3, 0, n), integers(9 * n, 0, 5) * (n // 5), [0, 1, 2, n - 5, n - 5]
    return [np.r_[0, np.sort(cuts), n - 1].astype(np.int64) for cuts in inner]


@pytest.mark.sanitize
@pytest.mark.parametrize("row", [(), (2,), (22,)])
def test_few_segments_are_one_launch_and_keep_their_order(gpu, limits, row):
    n = limits.segmented_rows * (1 if row else 4)
    columns = np.arange(math.prod(row), dtype=np.int32).reshape(row)
    ranks = np.add.outer(np.arange(1, n + 2, dtype=np.int32), columns)
    x = gpu.put((ranks[:-1], ranks[1:]))
    for bounds in bounds_of(n if gpu.name == "emulator" or not row else n // 8):
        init = gpu.put((ranks[bounds[:-1]] - 1, ranks[bounds[:-1]]))
        with launching(gpu, "reduce_few_segments"):
            totals = up.reduce(x, join, init=init, offsets=gpu.put(bounds))
        same(gpu, totals, (ranks[bounds[:-1]] - 1, ranks[bounds[1:]]))


@pytest.mark.sanitize
@pytest.mark.parametrize("excess", [0, 1])
def test_falling_offsets_leave_no_total_unwritten(gpu, limits, excess):
    n = limits.segmented_rows + excess
    x, out = gpu.put(np.ones((n, 2), np.int64)), gpu.empty((999, 2), np.int64)
    bounds = gpu.put(np.r_[0, integers(999, -5, n + 5)])
    raised_by(lambda: up.reduce(x, offsets=bounds, out=out), ValueError, "`offsets`")
    assert ((gpu.get(out) >= 0) & (gpu.get(out) <= n)).all()


@pytest.mark.parametrize(("n", "offsets"), [(0, [0, 1]), (3, [2])])
@pytest.mark.parametrize("function", [up.reduce, up.scan, up.sort, up.argmax])
def test_offsets_are_checked_even_if_there_is_no_work(gpu, function, n, offsets):
    x, bounds = gpu.put((np.arange(n), np.array(offsets)))
    raised_by(lambda: function(x, offsets=bounds), ValueError, "`offsets`")


@pytest.mark.sanitize
@pytest.mark.parametrize("excess", [0, 1])
def test_segments_past_a_bounded_count_are_padded(gpu, limits, excess):
    bounds = up.Bounded(*gpu.put((np.array([0, 0, 2, 99]), np.array(3))))
    x = gpu.put(np.ones((limits.segmented_rows + excess, 2), np.int64))
    totals = up.reduce(x, init=5, offsets=bounds)
    same_bounded(gpu, totals, [[5, 5], [7, 7]], 3)


@pytest.mark.sanitize
def test_a_histogram_of_few_bins_is_one_launch(gpu, limits):
    bins = limits.few_bins - 1
    for n in 7, 8 * bins, 777 * bins:
        x = integers(n, -10, 1010, np.float32)
        with launching(gpu, "histogram_few"):
            found = up.histogram(gpu.put(x), bins, range=(0, 1000))
        same(gpu, found, np.histogram(x, bins, (0, 1000)))


def test_more_bins_are_counted_in_the_result(gpu, limits):
    x, bins = integers(1000, 0, limits.wide_bins), limits.wide_bins
    with launching(gpu, "transform", "histogram"):
        same(gpu, up.bincount(gpu.put(x), length=bins), np.bincount(x, minlength=bins))
    out = gpu.empty(2 * bins, np.int64)[::2]
    same(gpu, up.bincount(gpu.put(x), out=out), np.bincount(x, minlength=bins))
