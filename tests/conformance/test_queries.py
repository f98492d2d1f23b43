"""Extremes, counts, searches and comparisons."""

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
    same,
    sizes_round_edges,
    stable_order,
    vectors,
)

SPECIAL = st.sampled_from([-np.inf, -1.0, -0.0, 0.0, 1.0, np.inf, np.nan, -np.nan])


@pytest.mark.parametrize(
    "dtype", mostly_on_gpu(EVERY_TYPE, ["bool", "int8", "bfloat16", "uint64", "float64"])
)
def test_extremes_of_every_type(backend, dtype):
    x = keys("normal" if "float" in dtype else "uniform", dtype, 5003)
    array = backend.put(x)
    same(backend, (up.argmin(array), up.argmax(array)), (np.argmin(x), np.argmax(x)))
    same(backend, up.minmax(array), (x.min(), x.max()))


@given(vectors(np.float32, SPECIAL, 40).filter(len))
def test_the_first_extreme_or_nan_wins(backend, x):
    array = backend.put(x)
    same(backend, (up.argmin(array), up.argmax(array)), (np.argmin(x), np.argmax(x)))
    np.testing.assert_array_equal(backend.get(up.minmax(array)), (x.min(), x.max()))


def test_extremes_have_no_false_identity(backend):
    same(backend, up.argmin(backend.put(np.full(3, np.inf))), 0)
    same(backend, up.argmin(backend.put(np.full(3, 2**64 - 1, np.uint64))), 0)
    same(backend, up.argmax(backend.put(np.zeros(3, np.uint64))), 0)


def test_not_a_time_is_an_extreme(backend):
    x = backend.put(np.array([5, "NaT", 1, "NaT"], "m8[s]"))
    same(backend, (up.argmin(x), up.argmax(x)), (1, 1))


@pytest.mark.parametrize("axis", [0, 1])
def test_extremes_along_an_axis(backend, axis):
    x = integers((30, 40), -9, 9)
    array = backend.put(x)
    same(backend, up.argmax(array, axis=axis), np.argmax(x, axis))
    same(backend, up.minmax(array, axis=axis), (x.min(axis), x.max(axis)))
    picks = (pick(abs(x), axis, keepdims=True) for pick in (np.argmin, np.argmax))
    expected = tuple(np.take_along_axis(x, pick, axis).squeeze(axis) for pick in picks)
    same(backend, up.minmax(array, key=abs, axis=axis), expected)


def test_extremes_of_records(backend):
    x = backend.put((np.array([2, 1, 2, 1]), np.array([0.5, 9, 7, 3])))
    same(backend, up.argmin(x), 3)
    same(backend, up.minmax(x), ((1, 3.0), (2, 7.0)))


def test_extremes_of_nothing(backend):
    x = backend.put(np.zeros((2, 0)))
    same(backend, up.argmax(x, axis=1), [-1, -1])
    same(backend, up.minmax(x), (np.inf, -np.inf))
    with pytest.raises(ValueError, match="`x` is empty"):
        up.minmax(x, key=abs)


@given(vectors(np.int32, st.integers(0, 3), 50), st.integers(-1, 3))
def test_counts_and_searches(backend, x, limit):
    array, flags = backend.put(x), x > limit
    for where, truth in (None, x != 0), (lambda v: v > limit, flags), (backend.put(flags), flags):
        same(backend, up.count(array, where), np.int64(truth.sum()))
        same(backend, up.all(array, where), truth.all())
        same(backend, up.any(array, where), truth.any())
        same(backend, up.find(array, where), np.argmax(np.r_[truth, True]))


def test_counts_and_searches_along_an_axis(backend):
    x = integers((60, 4), 0, 3) == 0
    array = backend.put(x)
    same(backend, up.count(array, axis=1), x.sum(1))
    same(backend, up.all(array, axis=1), x.all(1))
    same(backend, up.any(array, axis=0), x.any(0))
    same(backend, up.find(array, axis=1), np.where(x.any(1), x.argmax(1), 4))


@pytest.mark.parametrize("dtype", ["float16", "complex64"])
def test_nan_is_true_and_negative_zero_is_false(backend, dtype):
    x = np.array([0, -0.0, np.nan, 1j if "complex" in dtype else 1], dtype)
    same(backend, up.count(backend.put(x)), 2)


def test_a_change_is_found_round_every_edge(backend):
    for n in sizes_round_edges(backend):
        x = np.arange(n + 3, dtype=np.int32)
        changed = x.copy()
        changed[n] = -1
        a, b = backend.put((x, changed))
        same(backend, (up.mismatch(a, b), up.equal(a, b)), (n, False))
        same(backend, (up.is_sorted_until(b), up.is_sorted(b)), (n, False))
        same(backend, (up.is_sorted_until(a), up.is_sorted(a)), (n + 3, True))


def test_equality_of_shapes_types_and_nans(backend):
    x, nan = backend.put(np.arange(6)), backend.put(np.array([1.0, np.nan]))
    same(backend, up.equal(x, backend.put(np.arange(6.0))), np.True_)
    same(backend, (up.equal(x, x[:4]), up.mismatch(x, x[:4])), (False, 4))
    same(backend, (up.equal(x, x.reshape(2, 3)), up.equal(x[:0], x[:0])), (False, True))
    same(backend, (up.equal(nan, nan), up.mismatch(nan, nan)), (False, 1))
    same(backend, up.mismatch((x, x), (x, up.views.map(lambda v: v % 4, x))), 4)
    with pytest.raises(TypeError, match=r"`a` holds .* cannot be compared"):
        up.equal((x, x), x)


@given(vectors(np.float32, SPECIAL, 8), st.booleans())
def test_sortedness_is_the_order_of_sort(backend, x, descending):
    def is_sorted(part):
        return (stable_order(part, descending) == np.arange(len(part))).all()

    longest = max(n for n in range(len(x) + 1) if is_sorted(x[:n]))
    same(backend, up.is_sorted_until(backend.put(x), descending=descending), longest)
    same(backend, up.is_sorted(backend.put(x), descending=descending), longest == len(x))


def test_sortedness_of_records_and_keys(backend):
    a, b = backend.put((np.array([1, 1, 2, 2]), np.array([9, 8, 9, -10])))
    same(backend, up.is_sorted((a, b), descending=(False, True)), True)
    same(backend, up.is_sorted_until((a, b)), 1)
    same(backend, up.is_sorted(b[1:], key=abs), True)
