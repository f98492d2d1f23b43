"""`transform`, `copy`, `adjacent_difference`, `gather` and `take_along_axis`."""

import operator

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import integers, raised_by, same, sizes_round_edges


def test_sizes_round_every_edge(backend):
    for n in sizes_round_edges(backend):
        x = integers(n, seed=n)
        same(backend, up.transform(lambda v: v * 3 + 1, backend.put(x)), x * 3 + 1)
        same(backend, up.adjacent_difference(backend.put(x)), np.diff(x, prepend=np.int32(0)))


def test_inputs_broadcast_and_numbers_are_weak(backend):
    a, b = integers((4, 1), dtype=np.int8), integers(5, dtype=np.float32)
    found = up.transform(lambda u, c, v: (u + c, u * v), backend.put(a), 2, backend.put(b))
    same(backend, found, (np.broadcast_to(a + 2, (4, 5)), a * b))


def test_floor_division(backend):
    a, b = backend.put((np.array([-7, 7, 1]), np.array([2, -2, 0])))
    same(backend, up.transform(lambda u, v: (u // v, u % v), a, b), ([-4, -4, 0], [1, -1, 0]))


def test_out_takes_a_result_of_the_same_kind(backend):
    out = backend.empty(3, np.float32)
    same(backend, up.copy(backend.put(np.array([1, 2, 3])), out=out), np.float32([1, 2, 3]))


def test_where_spares_other_slots_and_their_checks(backend):
    indices, table = backend.put((np.array([1, 99, 0]), np.array([10, 20])))
    for where in lambda i: i < 2, backend.put(np.array([True, False, True])):
        out = backend.put(np.full(3, -1))
        same(backend, up.transform(lambda i: table[i], indices, where=where, out=out), [20, -1, 10])
        same(backend, up.transform(lambda i: table[i], indices, where=where), [20, 0, 10])


def test_where_with_an_overlapping_out(backend):
    x = np.arange(3000)
    array = backend.put(x)
    up.transform(operator.neg, array[:-1], where=lambda v: v % 3 > 0, out=array[1:])
    same(backend, array[1:], np.where(x[:-1] % 3 > 0, -x[:-1], x[1:]))


def test_a_captured_array_alone_names_the_device(backend):
    table = backend.put(np.array([5, 6, 7]))
    same(backend, up.transform(lambda i: table[2 - i], up.views.counting(3)), [7, 6, 5])


def test_differences_of_other_types_and_operators(backend):
    x, flags = backend.put((np.array([2, 8, 4]), np.array([True, True, False])))
    same(backend, up.adjacent_difference(x, operator.truediv), np.array([2, 4, 0.5]))
    same(backend, up.adjacent_difference((x, flags)), ([2, 6, -4], np.array([True, False, True])))
    same(backend, up.adjacent_difference((x, x), (max, np.add)), ([2, 8, 8], [2, 10, 12]))


def test_differences_of_dates_start_from_the_epoch(backend):
    x = np.array(["1970-01-03", "1970-01-10"], "M8[D]")
    same(backend, up.adjacent_difference(backend.put(x)), np.array([2, 7], "m8[D]"))


@pytest.mark.parametrize(
    ("shape", "index_shape", "dtype"),
    [
        ((50,), (700,), "int64"),
        ((50,), (4, 5), "int8"),
        ((50, 3), (4, 5), "int32"),
        ((50, 3), (), "int64"),
        ((50,), (9,), "uint64"),
        ((0,), (0,), "int64"),
    ],
)
def test_gather(backend, shape, index_shape, dtype):
    x, indices = integers(shape), integers(index_shape, -50 * (dtype[0] == "i"), 50, dtype)
    same(backend, up.gather(backend.put(x), backend.put(indices)), x[indices])


def test_masked_out_indices_go_unchecked(backend):
    x, indices = backend.put((np.arange(6).reshape(3, 2), np.array([2, 99, -3])))
    for where in lambda i: i < 3, backend.put(np.array([True, False, True])):
        found = up.gather(x, indices, where=where, fill_value=-1)
        same(backend, found, [[4, 5], [-1, -1], [0, 1]])


@pytest.mark.parametrize(
    "bad", [np.int64(3), np.int64(-4), np.int64(-(2**63)), np.uint64(2**64 - 1)]
)
@pytest.mark.parametrize("function", [up.gather, up.take_along_axis])
def test_a_bad_index_is_reported_with_its_value(backend, function, bad):
    x, indices = backend.put((np.array([10, 20, 30]), np.array([1, bad, 0], bad.dtype)))
    out = backend.put(np.full(3, -1))
    message = f"{function.__name__}: index {bad} is out of bounds for length 3"
    raised_by(lambda: function(x, indices, out=out), IndexError, message)
    same(backend, out, [20, 0, 10] if backend.is_gpu else [-1, -1, -1])
    same(backend, up.reduce(x), 60)


def test_any_index_of_nothing_is_bad(backend):
    x, indices = backend.put((np.zeros(0, np.int64), np.array([0])))
    raised_by(lambda: up.gather(x, indices), IndexError, "index 0 .* length 0")


def test_a_bad_read_in_a_function_comes_before_any_write_on_the_cpu():
    x, table = np.arange(100_000), np.arange(99_999)
    with pytest.raises(IndexError, match="transform: index 99999"):
        up.transform(lambda i: -table[i], x, out=x)
    np.testing.assert_array_equal(x, np.arange(100_000))


def test_an_interrupted_call_leaves_no_error_for_the_next(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("upsweep.call.call.Call.finish", interrupt)
        with pytest.raises(KeyboardInterrupt):
            up.gather([5], [1])
    assert up.gather([5], [0]) == 5


@pytest.mark.parametrize(
    ("shape", "index_shape", "axis"),
    [((9,), (20,), 0), ((5, 9), (5, 4), 1), ((9, 5), (3, 1), 0), ((1, 9, 2), (4, 3, 2), -2)],
)
def test_take_along_axis(backend, shape, index_shape, axis):
    x, indices = integers(shape), integers(index_shape, -9, 9, np.int64)
    found = up.take_along_axis(backend.put(x), backend.put(indices), axis=axis)
    same(backend, found, np.take_along_axis(x, indices, axis))
