"""Writing at indices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import upsweep as up
from tests.conformance.oracle import integers, join, raised_by, same, vectors
from tests.small_tiles import set_limits


@pytest.fixture(params=["few rows", "sorted rows"])
def _either_route(request, backend, monkeypatch):
    few = 0 if request.param == "sorted rows" else 2048
    no_tables = {"chosen_places": 0, "fixed_point_places": 0}
    set_limits(monkeypatch, backend, scattered_rows=few, rows_for_each_place=few, **no_tables)


either_route = pytest.mark.usefixtures("_either_route")


def test_the_last_write_wins_every_time(backend):
    n, runs = (10**6, 200) if backend.name == "cuda" else (20_000, 2)
    indices, expected = integers(n, 0, 1000, np.int64), np.full(1000, -1, np.float32)
    np.maximum.at(expected, indices, np.arange(n, dtype=np.float32))
    indices, values = backend.put((indices, np.arange(n, dtype=np.float32)))
    for _ in range(runs):
        same(backend, up.scatter(backend.put(np.full(1000, -1, "f4")), indices, values), expected)


@given(vectors(np.int64, st.integers(-20, 19)))
def test_any_indices(backend, indices):
    values, expected = integers(len(indices), dtype=np.float32), integers(20, dtype=np.float32)
    target = backend.put(expected)
    assert up.scatter(target, backend.put(indices), backend.put(values), op=up.add) is target
    np.add.at(expected, indices, values)
    same(backend, target, expected)


def test_the_old_value_comes_first_and_the_rest_keep_their_order(backend):
    indices = integers(5000, 0, 3, np.int64)
    ranks = np.cumsum(indices[:, None] == np.arange(3), 0, np.int32)[np.arange(5000), indices]
    target = backend.put((np.zeros(4, np.int32), np.ones(4, np.int32)))
    up.scatter(target, backend.put(indices), backend.put((ranks, ranks + 1)), op=join)
    same(backend, target, ([0] * 4, list(np.bincount(indices, minlength=4) + 1)))


@either_route
def test_rows_and_values_that_broadcast(backend):
    target, indices = backend.put((np.zeros((3, 2), np.float32), np.array([[2, 0], [2, -1]])))
    up.scatter(target, indices, backend.put(np.array([1, 10])), op=up.add)
    same(backend, target, [[1, 10], [0, 0], [3, 30]])
    up.scatter(target, indices, backend.put(np.arange(8).reshape(2, 2, 2)))
    same(backend, target, [[2, 3], [0, 0], [6, 7]])


@either_route
def test_many_rows_with_a_hot_index_a_mask_and_padding(backend):
    indices = np.where(integers(900) < 0, 7, integers(900, 0, 60, np.int64, seed=1))
    values, expected = integers((900, 3), -2, 3, np.float16), integers((50, 3), dtype=np.float16)
    target, given = backend.put(expected), up.Bounded(backend.put(indices), 850)
    up.scatter(target, given, backend.put(values), op=up.add, where=lambda i: i < 50)
    wanted = np.flatnonzero(indices[:850] < 50)
    np.add.at(expected, indices[wanted], values[wanted])
    same(backend, target, expected)


def test_heavy_duplicates_lose_nothing(backend):
    many = 2**14 if backend.name == "emulator" else 2**22
    for dtype, n in (np.float32, many), (np.float16, 3000):
        target, indices, ones = backend.put(
            (np.zeros(2, dtype), np.ones(n, int), np.ones(n, dtype))
        )
        same(backend, up.scatter(target, indices, ones, op=up.add), [0, n])


def test_masked_and_padding_indices_go_unchecked(backend):
    target, indices = backend.put((np.zeros(3, np.int32), np.array([2, 99, 0, -99])))
    up.scatter(target, up.Bounded(indices, 3), 5, where=lambda i: i < 3)
    same(backend, target, [5, 0, 5])


@pytest.mark.sanitize
@pytest.mark.parametrize("op", [None, up.add])
@pytest.mark.parametrize("n", [2, 100])
@pytest.mark.parametrize("bad", [3, -4, 2**40])
def test_a_bad_index_is_raised_and_not_written(backend, op, n, bad):
    indices, values = backend.put((np.array([1] + [bad] * n), np.ones(n + 1, np.float32)))
    target = backend.put(np.zeros(3, np.float32))
    raised_by(lambda: up.scatter(target, indices, values, op=op), IndexError, f"scatter.*{bad}")
    same(backend, target, [0, backend.is_gpu, 0])


def test_nothing_can_be_written_to_an_empty_target(backend):
    target, indices = backend.empty(0, np.float32), backend.put(np.array([0]))
    raised_by(lambda: up.scatter(target, indices, 1), IndexError, "length 0")


def test_the_target_may_be_the_indices_and_the_values(backend):
    x = backend.put(np.array([1, 2, 3, 0]))
    same(backend, up.scatter(x, x, x, op=up.add), [1, 3, 5, 3])


def test_functions_that_capture_the_target_see_its_old_items(backend):
    old = integers(3000, 1, 50, np.int64)
    target, everywhere = backend.put(old), up.views.counting(3000)
    up.scatter(target, everywhere, 1, op=lambda a, b: a + b + target[0])
    same(backend, target, old + 1 + old[0])
    backend.assign(target, old)
    up.scatter(target, everywhere, 0, where=lambda i: target[i - 1] > 0)
    same(backend, target, np.zeros_like(old))


def test_a_view_as_the_target(backend):
    x, indices = backend.put((np.array([2, 4, 7], np.float32), np.array([0, 0, 1])))
    halves = up.views.map_both(lambda v: v // 2, lambda v: v * 2, x)
    up.scatter(halves, indices, backend.put(np.ones(3, np.float32)), op=up.add)
    same(backend, x, [6, 6, 7])


def test_an_operator_that_fails_on_the_cpu_writes_nothing():
    target, table = np.zeros(2, int), np.arange(5)
    with pytest.raises(IndexError, match="9"):
        up.scatter(target, [0, 1], [1, 9], op=lambda a, b: a + table[b])
    assert not target.any()


@pytest.mark.parametrize(
    ("indices", "values", "kind", "message"),
    [
        ([0], 0.5, TypeError, "`values`"),
        ([0], [0.5], TypeError, "`target`"),
        ([0], np.array("a"), TypeError, "`values`.*strings"),
        ([0], 300, ValueError, "`values`"),
        ([0.0], 1, TypeError, "`indices`"),
        ([0, 1], [1, 2, 3], ValueError, "`values`"),
    ],
)
@pytest.mark.parametrize("op", [None, up.add])
def test_bad_arguments_are_named(indices, values, kind, message, op):
    with pytest.raises(kind, match=message):
        up.scatter(np.zeros(3, np.int8), indices, values, op=op)


def runs_of_every_length(chunk):
    """Runs that start, end and pass through at every offset of a GPU's chunk of rows."""
    lengths = [*range(1, 2 * chunk + 3), 1, 1, 40 * chunk, 2, chunk * chunk + 1]
    places = np.repeat(2 * np.arange(len(lengths)), lengths)
    return np.random.default_rng(0).permutation(places), 2 * len(lengths)


@pytest.mark.sanitize
@pytest.mark.parametrize(("width", "dtype"), [(3, "f4"), (12, "f4"), (24, "f2")])
def test_rows_in_runs_of_every_length(backend, width, dtype, monkeypatch):
    set_limits(monkeypatch, backend, scattered_rows=0)
    indices, count = runs_of_every_length(32 if backend.name == "cuda" else 8)
    values = integers((len(indices), width), -1, 2, dtype)
    expected = integers((count, width), dtype=dtype)
    target = backend.put(expected)
    up.scatter(target, *backend.put((indices, values)), op=up.add)
    np.add.at(expected, indices, values)
    same(backend, target, expected)


@either_route
def test_rows_keep_their_order_after_the_old_one(backend):
    indices, count = runs_of_every_length(32 if backend.name == "cuda" else 8)
    ranks = np.cumsum(indices[:, None] == np.arange(count), 0, np.int32)
    own = ranks[np.arange(len(indices)), indices, None].repeat(2, 1)
    target = backend.put((np.zeros((count, 2), np.int32), np.ones((count, 2), np.int32)))
    up.scatter(target, backend.put(indices), backend.put((own, own + 1)), op=join)
    same(backend, target, (np.zeros((count, 2), np.int32), ranks[-1, :, None].repeat(2, 1) + 1))


@either_route
def test_values_that_are_gathered_rows(backend):
    indices, picks = integers(700, 0, 40, np.int64), integers(700, -9, 9, np.int64, seed=1)
    table, expected = integers((9, 4), -3, 4, np.float16), np.zeros((40, 4), np.float32)
    target, values = backend.put(expected), up.views.gather(*backend.put((table, picks)))
    up.scatter(target, backend.put(indices), values, op=up.add)
    np.add.at(expected, indices, table[picks])
    same(backend, target, expected)


@either_route
@pytest.mark.parametrize("indices", [[0, 0, 1], [[0, 0, 1]]])
def test_masked_rows_that_are_sorted_are_not_gathered(backend, indices):
    indices = np.array(indices)
    picks = np.reshape([0, 99, 2], indices.shape)
    values = up.views.gather(*backend.put((np.float16([[1, 2], [3, 4], [5, 6]]), picks)))
    target = backend.put(np.zeros((2, 2), np.float16))
    up.scatter(target, backend.put(indices), values, op=up.add, where=backend.put(picks < 3))
    same(backend, target, np.float16([[1, 2], [5, 6]]))


@either_route
@pytest.mark.sanitize
@pytest.mark.parametrize(("n", "width"), [(1, 2), (9, 132), (70, 35), (2048, 2), (2049, 2)])
def test_few_rows_keep_their_order_whether_their_places_are_one_or_many(backend, n, width):
    for count in 1, 5, 3 * n:
        indices = integers(n, 0, count, np.int64)
        ranks = np.cumsum(indices[:, None] == np.arange(count), 0, np.int32)
        own, starts = ranks[np.arange(n), indices, None], np.arange(width, dtype=np.int32)
        old = np.tile(starts, (count, 1))
        target = backend.put((old, old + 1))
        up.scatter(
            target, backend.put(indices), backend.put((own + starts, own + starts + 1)), op=join
        )
        same(backend, target, (old, old + 1 + ranks[-1, :, None]))


@either_route
def test_a_bad_index_of_a_row_is_raised_and_not_written(backend):
    target, indices = backend.put((np.zeros((3, 2), np.float32), np.array([1, 3, 1])))
    raised_by(lambda: up.scatter(target, indices, 1, op=up.add), IndexError, "scatter.*3")
    same(backend, target, [[0, 0], [2 * backend.is_gpu] * 2, [0, 0]])


@either_route
@pytest.mark.parametrize("live", [0, 1])
def test_rows_past_a_bounded_count_are_not_read(backend, live):
    target, indices = backend.put((np.zeros((3, 2), np.float32), np.array([1, 99, 2])))
    up.scatter(target, up.Bounded(indices, live), 1, op=up.add)
    same(backend, target, [[0, 0], [live, live], [0, 0]])


@pytest.mark.parametrize("op", [None, up.add, up.logical_or, np.subtract])
@pytest.mark.parametrize(("n", "count"), [(0, 5), (30, 20), (30, 700), (900, 20), (900, 5000)])
def test_init_is_the_old_value_of_every_item(backend, op, n, count):
    indices, values = integers(n, 0, count, np.int64), integers(n, -3, 4, np.float32)
    old = integers(count, -9, 9, np.float32, seed=1)
    for init, expected in (backend.put(old), old), (7, np.full_like(old, 7)):
        target = backend.empty(count, np.float32)
        up.scatter(target, *backend.put((indices, values)), op=op, init=init)
        same(backend, target, up.scatter(expected.copy(), indices, values, op=op))


def test_init_broadcasts_and_may_read_the_target(backend):
    target, indices = backend.put((np.arange(6).reshape(3, 2), np.array([1])))
    up.scatter(target, indices, 10, op=up.add, init=up.views.reverse(target))
    same(backend, target, [[4, 5], [12, 13], [0, 1]])
    same(backend, up.scatter(target, indices, 9, init=target[2]), [[0, 1], [9, 9], [0, 1]])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_init_is_not_written_on_the_cpu_if_there_is_an_error(dtype):
    target = np.ones(3, dtype)
    for indices, init in ([3], 0), ([0], up.views.gather(np.zeros(3, dtype), [0, 1, 3])):
        with pytest.raises(IndexError, match="3"):
            up.scatter(target, indices, 1, op=up.add, init=init)
    for init, kind in (1j, TypeError), (np.zeros(2), ValueError):
        with pytest.raises(kind, match="`init`"):
            up.scatter(target, [0], 1, init=init)
    with pytest.raises(TypeError, match=r"`init`.*Bounded"):
        up.scatter(up.Bounded(target, 2), [0], 1, init=0)
    assert target.tolist() == [1, 1, 1]


def test_many_wide_rows_on_the_cpu():
    indices = np.where(integers(2**14) < 0, 7, integers(2**14, 0, 900, np.int64, seed=1))
    values, expected = integers((2**14, 64), -2, 3, np.float32), np.ones((1000, 64), np.float32)
    target = up.scatter(expected.copy(), indices, values, op=up.add)
    np.add.at(expected, indices, values)
    np.testing.assert_array_equal(target, expected)
    indices[-1] = 1000
    with pytest.raises(IndexError, match="1000"):
        up.scatter(target, indices, values, op=up.add)
    np.testing.assert_array_equal(target, expected)
