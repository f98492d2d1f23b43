"""`select`, `partition`, `nonzero` and `masked_scatter`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import upsweep as up
from benchmarks.distributions import keys
from tests.conformance.oracle import (
    EVERY_TYPE,
    integers,
    mostly_on_gpu,
    raised_by,
    same,
    same_bounded,
    sizes_round_edges,
    vectors,
)


@pytest.mark.parametrize("dtype", mostly_on_gpu(EVERY_TYPE, ["bool", "float16", "float64"]))
def test_select_of_every_type(backend, dtype):
    x, mask = keys("uniform", dtype, 3001), integers(3001) > 0
    same(backend, up.select(backend.put(x), backend.put(mask)), x[mask])


@pytest.mark.parametrize("limit", [-101, 0, 90, 100])
def test_sizes_round_every_edge(backend, limit):
    for n in sizes_round_edges(backend):
        x = integers(n, seed=n)
        array, mask = backend.put(x), x > limit
        same(backend, up.select(array, lambda v: v > limit), x[mask])
        found = up.partition(array, lambda v: v > limit)
        same(backend, found, (np.r_[x[mask], x[~mask]], np.int64(mask.sum())))


@given(vectors(np.int32, st.integers(-3, 3), 40), st.integers(0, 45))
def test_size_pads_or_cuts(backend, x, size):
    found = up.select(backend.put(x), lambda v: v > 0, size=size, fill_value=-7)
    kept = x[x > 0]
    same_bounded(backend, found, kept[:size], size, len(kept) > size, -7)
    same(backend, found.trim(truncate=True), kept[:size])


def test_records_share_a_count(backend):
    a, b = np.arange(6), np.arange(6) / 2
    found = up.select(backend.put((a, b)), lambda r: r[0] % 2, size=4, fill_value=(-1, 0.25))
    assert found[0].count is found[1].count
    same_bounded(backend, found[0], a[1::2], 4, fill_value=-1)
    same_bounded(backend, found[1], b[1::2], 4, fill_value=0.25)


def test_masks_select_rows_or_broadcast(backend):
    x = integers((6, 4, 2))
    array = backend.put(x)
    for mask in x > 0, x[:, :, 0] > 0, x[:, 0, 0] > 0:
        same(backend, up.select(array, backend.put(mask)), x[mask])
    same(backend, up.select(array, backend.put(np.array([False, True]))), x[..., 1].ravel())
    same_bounded(backend, up.select(array, backend.put(mask), size=7), x[mask], 7)
    same(backend, up.partition(array, backend.put(mask)), (np.r_[x[mask], x[~mask]], mask.sum()))


def test_a_plain_out_may_be_longer_than_the_result(backend):
    x = backend.put(np.array([5, 1, 7, 2], np.int32))
    same(backend, up.select(x, lambda v: v > 2, out=x), [5, 7])
    same(backend, x, [5, 7, 7, 2])
    with pytest.raises(ValueError, match=r"`out` has shape \(1,\).*\(3,\)"):
        up.select(x, lambda v: v > 2, out=x[:1])


def test_a_small_result_does_not_hold_a_large_allocation():
    assert up.select(np.arange(1000), lambda v: v < 5).base is None


@pytest.mark.parametrize("limit", [0, 100])
def test_a_huge_input_is_counted_before_the_result_is_allocated(backend, limit, monkeypatch):
    monkeypatch.setattr("upsweep.compose.dynamic_output.COUNT_FIRST_FROM", 100)
    x = integers(1000)
    same(backend, up.select(backend.put(x), lambda v: v > limit), x[x > limit])
    keys = backend.put(np.sort(x))
    same(backend, up.run_length_encode(keys), tuple(np.unique_counts(x)))
    same(backend, up.reduce_by_key(keys, up.views.constant(1, 1000)), tuple(np.unique_counts(x)))


def test_partition_of_nothing(backend):
    same(backend, up.partition(backend.put(integers(0)), lambda v: v > 0), (integers(0), 0))


@pytest.mark.parametrize("shape", [(1000,), (30, 40), (5, 6, 7), (0,), (3, 0)])
def test_nonzero(backend, shape):
    x = integers(shape, 0, 3)
    same(backend, up.nonzero(backend.put(x)), np.nonzero(x))


def test_nonzero_with_a_size_and_a_dtype(backend):
    x = backend.put(np.eye(3, dtype=np.int32)[::-1].copy())
    rows, columns = up.nonzero(x, size=5, fill_value=-1, dtype=np.int16)
    same_bounded(backend, rows, np.int16([0, 1, 2]), 5, fill_value=-1)
    same_bounded(backend, columns, np.int16([2, 1, 0]), 5, fill_value=-1)


@pytest.mark.parametrize("n", [2**31 + 1, 2**32 + 1])
def test_lengths_past_32_bits_on_the_cpu(n):
    half = n // 2
    ones = up.views.map(lambda i: (i == 0) | (i == half) | (i == n - 1), up.views.counting(n))
    assert list(up.nonzero(ones)[0]) == [0, half, n - 1]
    assert up.find(ones[half + 1 :]) == n - half - 2


def test_masked_scatter_round_every_edge(backend):
    for n in sizes_round_edges(backend):
        target, mask = integers(n), integers(n, seed=n) > 0
        source, array = np.arange(mask.sum(), dtype=np.int32), backend.put(target)
        assert up.masked_scatter(array, backend.put(mask), backend.put(source)) is array
        target[mask] = source
        same(backend, array, target)


def test_too_short_a_source(backend):
    target, mask = backend.put(np.zeros((3, 2))), backend.put(np.array([True, False]))
    short, enough = backend.put((np.array([7, 8]), np.array([7, 8, 9])))
    raised_by(lambda: up.masked_scatter(target, mask, short), ValueError, "selects 3.*only 2")
    same(backend, target, [[7, 0], [8, 0], [0, 0]] if backend.is_gpu else np.zeros((3, 2)))
    same(backend, up.masked_scatter(target, mask, enough), [[7, 0], [8, 0], [9, 0]])


def test_masked_scatter_of_rows(backend):
    target, mask = backend.put(np.zeros((3, 3), np.int32)), backend.put(np.array([1, 0, 1], bool))
    source = np.arange(6, dtype=np.int32).reshape(2, 3)
    found = up.masked_scatter(target, mask, backend.put(source))
    same(backend, found, [[0, 1, 2], [0, 0, 0], [3, 4, 5]])


def test_masked_scatter_from_its_own_target(backend):
    x = np.arange(3000, dtype=np.int32)
    array, mask = backend.put(x), x % 2 == 1
    up.masked_scatter(array, up.views.map(lambda v: v % 2 == 1, array), array)
    x[mask] = x[:1500].copy()
    same(backend, array, x)


@pytest.mark.parametrize("limit", [0, 10, 900, 1000])
def test_a_small_host_selection_does_not_hold_on_to_much_more_than_it_keeps(limit):
    x = np.arange(1000)
    for where in (lambda v: v < limit, x < limit):
        kept = up.select(x, where)
        np.testing.assert_array_equal(kept, x[:limit])
        assert (kept if kept.base is None else kept.base).size <= 4 * limit
