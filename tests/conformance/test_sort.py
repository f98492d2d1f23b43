import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import upsweep as up
from benchmarks.distributions import DISTRIBUTIONS, keys
from tests.conformance.oracle import (
    EVERY_TYPE,
    FLOAT_TYPES,
    any_bits,
    integers,
    mostly_on_gpu,
    same,
    sizes_round_edges,
    stable_order,
)


def check_sort(backend, x, descending=False):
    """Equal bare keys may swap, so the order is checked by value and the bits as a multiset."""
    found = backend.get(up.sort(backend.put(x), descending=descending))
    expected = x[stable_order(x, descending)]
    assert found.dtype == x.dtype
    if x.dtype.kind in "biu":
        return np.testing.assert_array_equal(found, expected)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found.astype(float), expected.astype(float))
    bits = f"u{x.itemsize}"
    return np.testing.assert_array_equal(np.sort(found.view(bits)), np.sort(x.view(bits)))


def check_sort_with_indices(backend, x, descending=False):
    order = stable_order(x, descending)
    found = up.sort_by_key(backend.put(x), up.views.counting(len(x)), descending=descending)
    same(backend, found, (x[order], order))


@pytest.mark.parametrize("dtype", EVERY_TYPE)
def test_argsort_of_every_type(backend, dtype):
    for n in 100, 3000:
        x = keys("normal" if "float" in dtype else "uniform", dtype, n)
        same(backend, up.argsort(backend.put(x)), stable_order(x))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", mostly_on_gpu(EVERY_TYPE, ["bfloat16", "int8", "float64"]))
def test_sort_of_every_type(backend, dtype, descending):
    for n in 100, 70_000 if backend.name != "emulator" else 3000:
        check_sort(backend, keys("uniform", dtype, n), descending)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(
    "dtype", mostly_on_gpu(["uint32", "float32", "int64", "bfloat16"], ["float32", "int64"])
)
def test_distributions(backend, dtype, distribution):
    x = keys(distribution, dtype, 6007 if backend.name == "emulator" else 300_007)
    check_sort(backend, x)
    check_sort_with_indices(backend, x)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_sizes_round_every_edge(backend, dtype):
    for n in sizes_round_edges(backend, np.dtype(dtype).itemsize):
        x = keys("uniform", dtype, n, seed=n)
        check_sort(backend, x)
        check_sort_with_indices(backend, x)


@given(x=any_bits("float32"), descending=st.booleans())
def test_any_float_bits(backend, x, descending):
    check_sort(backend, x, descending)
    check_sort_with_indices(backend, x, descending)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("n", [8, 129, 5000])
def test_nans_of_either_sign_are_equal_and_greatest(backend, dtype, n):
    x = np.arange(n - 1, -1, -1).astype(dtype)
    x[[2, 5]] = np.nan
    x.view(f"u{x.itemsize}")[2] |= 1 << 8 * x.itemsize - 1
    assert list(backend.get(up.argsort(backend.put(x)))[-2:]) == [2, 5]
    assert list(backend.get(up.argsort(backend.put(x), descending=True))[:2]) == [2, 5]


def one_size_for_each_route(backend):
    """Of 32-bit keys on a GPU: rank sort, one block, many blocks."""
    return (100, 700, 2000) if backend.name == "emulator" else (2000, 6000, 20_000)


def test_zeros_are_equal_and_keep_their_signs(backend):
    x = np.array([0.0, -0.0, -1.0, 0.0, -0.0], np.float32)
    same(backend, up.argsort(backend.put(x)), [2, 0, 1, 3, 4])
    for n in 5, *one_size_for_each_route(backend):
        check_sort(backend, np.resize(x, n))
        check_sort_with_indices(backend, np.resize(x, n))


@pytest.mark.parametrize(
    ("x", "order"),
    [
        (np.array([5, 7, 5, 7, 6]), [1, 3, 4, 0, 2]),
        (np.array([0, 1, 2], np.uint8), [2, 1, 0]),
        (np.array([-128, 0, 1], np.int8), [2, 1, 0]),
    ],
)
def test_descending_ties_keep_their_order(backend, x, order):
    same(backend, up.argsort(backend.put(x), descending=True), order)
    for many in (np.resize(x, n) for n in one_size_for_each_route(backend)):
        same(backend, up.argsort(backend.put(many), descending=True), stable_order(many, True))


def test_any_non_zero_byte_is_true(backend):
    raw = np.array([2, 0, 1, 255, 0], np.uint8)
    x = backend.put(raw.view(bool))
    np.testing.assert_array_equal(backend.get(x).view(np.uint8), raw)
    same(backend, up.argsort(x), [1, 4, 0, 2, 3])
    same(backend, up.reduce(x), 3)
    for many in (np.resize(raw, n) for n in one_size_for_each_route(backend)):
        same(backend, up.argsort(backend.put(many.view(bool))), stable_order(many != 0))


@pytest.mark.parametrize("dtype", mostly_on_gpu(EVERY_TYPE, ["uint8", "float32", "int64"]))
def test_values_of_every_type(backend, dtype):
    for n in one_size_for_each_route(backend):
        x, values = integers(n), keys("uniform", dtype, n)
        order = stable_order(x)
        found = up.sort_by_key(backend.put(x), backend.put(values))
        same(backend, (found.keys, found.values), (x[order], values[order]))


def test_values_may_be_records(backend):
    for n in one_size_for_each_route(backend):
        x = integers(n)
        values = (integers(n, dtype=np.int8, seed=1), (np.arange(n) * 1j).astype(np.complex64))
        order = stable_order(x)
        found = up.sort_by_key(backend.put(x), backend.put(values))
        same(backend, found, (x[order], (values[0][order], values[1][order])))


@pytest.mark.parametrize("row_shape", [(3,), (1,), (2, 2), (0,)])
def test_values_may_be_rows(backend, row_shape):
    x, rows = integers(50, 0, 9, np.int64), integers((50, *row_shape))
    order = stable_order(x)
    same(backend, up.sort_by_key(backend.put(x), backend.put(rows)), (x[order], rows[order]))


def test_indices_take_the_dtype_asked_for(backend):
    x = keys("normal", "float32", 256)
    same(backend, up.argsort(backend.put(x), dtype=np.uint8), stable_order(x).astype(np.uint8))
    with pytest.raises(ValueError, match="`dtype` is int8, which cannot index 256 items"):
        up.argsort(backend.put(x), dtype=np.int8)


@pytest.mark.parametrize(
    ("shape", "axis"), [((40, 30), 1), ((40, 30), 0), ((1, 9), 1), ((9, 1), 1), ((3, 4, 5), -2)]
)
def test_along_an_axis(backend, shape, axis):
    x = integers(shape, -3, 3, np.float32)
    x.flat[::7] = np.nan
    same(backend, up.argsort(backend.put(x), axis=axis), stable_order(x, axis=axis))


def test_keys_and_values_along_an_axis(backend):
    x, values = integers((20, 7), -3, 3, np.int64), integers((20, 7))
    order = stable_order(x, True, 0)
    found = up.sort_by_key(backend.put(x), backend.put(values), axis=0, descending=True)
    same(backend, found, tuple(np.take_along_axis(part, order, 0) for part in (x, values)))
    same(backend, up.sort(backend.put(values)), np.sort(values))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_sort_with_indices_along_an_axis(backend, axis):
    x = integers((6, 6))
    found = up.sort_by_key(backend.put(x), up.views.counting(6), axis=axis)
    same(backend, found, (np.sort(x, axis), stable_order(x, axis=axis)))


def test_by_a_key_function(backend):
    x, values = integers(1000), np.arange(1000, dtype=np.int32)
    order = stable_order(np.abs(x))
    same(backend, up.sort(backend.put(x), key=abs), x[order])
    found = up.sort_by_key(backend.put(x), backend.put(values), key=abs)
    same(backend, found, (x[order], values[order]))


def test_complex_numbers_need_a_key(backend):
    z = (integers(200, -3, 3) + 1j * integers(200, -3, 3, seed=1)).astype(np.complex64)
    same(backend, up.sort(backend.put(z), key=lambda v: (v.real, v.imag)), np.sort(z))
    with pytest.raises(TypeError, match=r"`x` gives complex64.*no order.*`key=`"):
        up.sort(backend.put(z))


@given(data=st.data(), n=st.integers(0, 200))
def test_records_sort_field_by_field(backend, data, n):
    def column(dtype, values):
        return np.array(data.draw(st.lists(st.sampled_from(values), min_size=n, max_size=n)), dtype)

    a = column(np.int8, [-128, -1, 0, 127])
    b = column(np.float16, [-np.inf, -1.5, -0.0, 0.0, 1.5, np.inf, np.nan, -np.nan])
    c = column(np.uint64, [0, 1, 2**63, 2**64 - 1])
    d = column(bool, [False, True])
    order = np.arange(n)
    for field, descending in (d, False), (c, False), (b, True), (a, False):
        order = order[stable_order(field[order], descending)]
    found = up.sort(backend.put((a, (b, c), d)), descending=(False, (True, False), False))
    same(backend, found, (a[order], (b[order], c[order]), d[order]))


@pytest.mark.parametrize("descending", [False, True])
def test_not_a_time_sorts_as_nan(backend, descending):
    x = np.array(["2024-03-01", "NaT", "1960-01-01", "NaT", "2024-03-01"], "M8[D]")
    same(backend, up.argsort(backend.put(x), descending=descending), stable_order(x, descending))


@pytest.mark.parametrize("align", [False, True])
def test_a_structured_array_comes_back_structured(align):
    x = np.zeros(300, np.dtype([("team", "u1"), ("score", "f4")], align=align))
    x["team"], x["score"] = integers(300, 0, 4), integers(300)
    np.testing.assert_array_equal(up.sort(x), np.sort(x), strict=True)


def test_a_key_reads_fields_by_name():
    x = np.array([(1, 9.0), (2, 3.0), (3, 5.0)], [("id", "i4"), ("score", "f4")])
    assert list(up.sort(x, key=lambda row: row.score)["id"]) == [2, 3, 1]
