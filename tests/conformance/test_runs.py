"""Functions over runs of equal keys."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import upsweep as up
from tests.conformance.oracle import (
    edges_of,
    integers,
    intervals,
    join,
    run_starts,
    runs_of,
    same,
    same_bounded,
    sizes_round_edges,
    vectors,
)


def running_totals(keys, values):
    starts = run_starts(keys)
    totals = np.cumsum(values, 0, values.dtype)
    return totals - np.repeat((totals - values)[starts], np.diff(starts, append=len(keys)), 0)


def check_all(backend, keys, values):
    starts = run_starts(keys)
    counts, totals = np.diff(starts, append=len(keys)), running_totals(keys, values)
    k, v = backend.put((keys, values))
    same(backend, up.unique_consecutive(k), keys[starts])
    same(backend, up.unique_by_key(k, v), (keys[starts], values[starts]))
    same(backend, up.run_length_encode(k), (keys[starts], counts))
    same(backend, up.scan_by_key(k, v), totals)
    same(backend, up.scan_by_key(k, v, exclusive=True), totals - values)
    same(backend, up.reduce_by_key(k, v), (keys[starts], totals[starts + counts - 1]))


@given(vectors(np.int32, st.integers(0, 2)))
def test_any_runs(backend, keys):
    check_all(backend, keys, integers(len(keys), dtype=np.float32))


@pytest.mark.parametrize("mean_length", [1, 5, 20, 10**9])
def test_sizes_round_every_edge(backend, mean_length):
    for n in sizes_round_edges(backend, 8):
        check_all(backend, runs_of(n, mean_length, seed=n), integers(n, 1, 3, np.float32) - 1.5)


@pytest.mark.parametrize("row_shape", [(3,), (1,), (2, 2)])
def test_values_may_be_rows(backend, row_shape):
    check_all(backend, runs_of(200), integers((200, *row_shape), dtype=np.int64))


def test_a_run_that_opens_a_tile(backend):
    for tile in edges_of(backend):
        x = np.r_[np.arange(tile), [tile] * 4, tile + 1].astype(np.int32)
        values, counts = backend.put((np.full(tile + 10, -5, np.int32), np.full(tile + 10, -5)))
        up.run_length_encode(backend.put(x), size=tile + 2, out=(values[4:-4], counts[4:-4]))
        same(backend, values, np.r_[[-5] * 4, np.arange(tile + 2), [-5] * 4].tolist())
        same(backend, counts, np.r_[[-5] * 4, [1] * tile, 4, 1, [-5] * 4])


def test_nan_is_a_run_of_its_own_and_a_run_is_its_first_key(backend):
    x = np.array([np.nan, 3, 3, np.nan, np.nan, -0.0, 0.0])
    array, firsts = backend.put(x), x[[0, 1, 3, 4, 5]]
    same(backend, up.run_length_encode(array), (firsts, [1, 2, 1, 1, 2]))
    same(backend, up.unique_consecutive(array), firsts)
    same(backend, up.reduce_by_key(array, up.views.constant(1, 7)), (firsts, [1, 2, 1, 1, 2]))


def test_a_maximum_by_key_has_no_false_identity(backend):
    keys, values = backend.put((np.array([0, 0, 1]), np.array([-4, -9, -6])))
    same(backend, up.reduce_by_key(keys, values, up.maximum).values, [-4, -6])


def test_operands_keep_their_order_and_their_run(backend):
    keys = runs_of(4097, 300)
    starts = run_starts(keys)
    counts = np.diff(starts, append=len(keys))
    k, v = backend.put((keys, intervals(len(keys))))
    same(backend, up.reduce_by_key(k, v, join).values, (list(starts), list(starts + counts)))
    expected = list(np.repeat(starts, counts)), intervals(len(keys))[1]
    same(backend, up.scan_by_key(k, v, join), expected)


def test_init_starts_every_run(backend):
    keys, values = backend.put((np.array([0, 0, 1]), np.array([1, 2, 3])))
    same(backend, up.scan_by_key(keys, values, init=10), [11, 13, 13])
    same(backend, up.scan_by_key(keys, values, init=10, exclusive=True), [10, 11, 10])


def test_equal_gets_neighbours_in_order_and_nothing_else(backend):
    x = backend.put(np.array([1, 2, 3, 2, 3, 1]))
    table = backend.put(np.array([1, 2, 3]))  # a zero from outside the keys would index -4

    def rises(before, after):
        return table[before - 4] + 1 == table[after - 4]

    same(backend, up.run_length_encode(x, equal=rises), ([1, 2, 1], [3, 2, 1]))
    same(backend, up.scan_by_key(x, x, equal=rises), [1, 3, 6, 2, 5, 1])


def test_keys_may_be_records(backend):
    keys = backend.put((np.array([1, 1, 1, 2]), np.array([0.5, 0.5, 2, 2])))
    same(backend, up.run_length_encode(keys), (([1, 1, 2], [0.5, 2, 2]), [2, 1, 1]))


@pytest.mark.parametrize("size", [0, 2, 3, 5])
def test_size_pads_or_cuts(backend, size):
    keys, values = backend.put((np.int32([4, 4, 9, 9, 9, 1]), np.float32([1, 2, 3, 4, 5, 6])))
    for found, seconds in (
        (up.reduce_by_key(keys, values, size=size, fill_value=-1), np.float32([3, 12, 6])),
        (up.unique_by_key(keys, values, size=size, fill_value=-1), np.float32([1, 3, 6])),
        (up.run_length_encode(keys, size=size, fill_value=-1), np.int64([2, 3, 1])),
    ):
        for part, expected in zip(found, (np.int32([4, 9, 1]), seconds), strict=True):
            same_bounded(backend, part, expected[:size], size, size < 3, -1)


@pytest.mark.sanitize
@pytest.mark.parametrize("mean_length", [2, 20])
def test_size_cuts_short_and_long_runs_anywhere(backend, mean_length):
    keys, values = runs_of(5000, mean_length), integers(5000, dtype=np.float32)
    starts = run_starts(keys)
    expected = keys[starts], np.add.reduceat(values, starts)
    for size in 1, 31, 32, 33, 128, len(starts) - 1, len(starts):
        found = up.reduce_by_key(*backend.put((keys, values)), size=size)
        for part, whole in zip(found, expected, strict=True):
            same_bounded(backend, part, whole[:size], size, size < len(starts))


def test_each_result_may_have_its_own_fill_value(backend):
    x = backend.put(np.array([2.0, 2.0]))
    values, counts = up.run_length_encode(x, size=2, fill_value=np.inf)
    same(backend, (values.data, counts.data), ([2, np.inf], [2, 0]))
    keys, totals = up.reduce_by_key(x, x, size=2, fill_value=(-1, -2))
    same(backend, (keys.data, totals.data), ([2, -1], [4, -2]))


def test_results_may_replace_the_inputs(backend):
    keys, values = runs_of(3000), integers(3000, dtype=np.float32)
    starts = run_starts(keys)
    expected = keys[starts], np.add.reduceat(values, starts) + 0
    for size in None, 3000:
        k, v = backend.put((keys, values))
        up.reduce_by_key(k, v, size=size, out=(k, v))
        same(backend, (k[: len(starts)], v[: len(starts)]), expected)
