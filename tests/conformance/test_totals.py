"""`scan` and `reduce`."""

import operator

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import upsweep as up
from tests.conformance.oracle import (
    EVERY_TYPE,
    integers,
    intervals,
    join,
    mostly_on_gpu,
    same,
    sizes_round_edges,
    vectors,
)

OPERATORS = [
    (up.add, np.add, 0),
    (up.multiply, np.multiply, 1),
    (up.minimum, np.minimum, 2**63 - 1),
    (up.maximum, np.maximum, -(2**63)),
    (up.logical_and, np.logical_and, True),
    (up.logical_or, np.logical_or, False),
    (up.bitwise_and, np.bitwise_and, -1),
    (up.bitwise_or, np.bitwise_or, 0),
    (up.bitwise_xor, np.bitwise_xor, 0),
]


@pytest.mark.parametrize("dtype", [*EVERY_TYPE, "complex64", "complex128", "m8[s]"])
def test_sums_of_every_type(backend, dtype):
    small = integers(3000, 0, 2) * (1 - 2j if "complex" in dtype else 1)
    x = small.astype(dtype)
    total = np.int64 if x.dtype.kind in "biu" and x.itemsize < 8 else x.dtype
    expected = np.cumsum(small).astype(total)
    same(backend, up.scan(backend.put(x)), expected)
    same(backend, up.reduce(backend.put(x)), expected[-1])


@pytest.mark.parametrize(("op", "ufunc", "identity"), OPERATORS)
def test_every_operator(backend, op, ufunc, identity):
    x = integers(700, -(2**62), 2**62, np.int64) | 1
    x[500] = 0
    same(backend, up.scan(backend.put(x), op), ufunc.accumulate(x))
    same(backend, up.reduce(backend.put(x[:499]), ufunc), ufunc.reduce(x[:499]))
    same(backend, up.reduce(backend.put(x[:0]), op), identity)


def test_logaddexp(backend):
    x = np.r_[-np.inf, -np.inf, np.random.default_rng(0).normal(size=999) * 300]
    found = backend.get(up.scan(backend.put(x), up.logaddexp))
    np.testing.assert_allclose(found, np.logaddexp.accumulate(x), rtol=1e-13)


def test_a_twin_is_the_built_in_operator(backend):
    x = backend.put(np.array([200, 100, 250], np.uint8))
    for op in up.add, np.add, operator.add:
        same(backend, up.scan(x, op), np.array([200, 300, 550]))


@pytest.mark.parametrize("dtype", mostly_on_gpu(["int8", "int32", "int64"], ["int32", "int64"]))
def test_sizes_round_every_edge(backend, dtype):
    for n in sizes_round_edges(backend, np.dtype(dtype).itemsize):
        x = integers(n, dtype=dtype, seed=n)
        totals, array = np.cumsum(x, dtype=dtype), backend.put(x)
        same(backend, up.scan(array, dtype=dtype), totals)
        same(backend, up.scan(array, dtype=dtype, exclusive=True), totals - x)
        same(backend, up.reduce(array, dtype=dtype), totals[-1])


@given(vectors(np.int64), st.none() | st.integers(-99, 99), st.booleans(), st.booleans())
def test_init_exclusive_and_reverse(backend, x, init, exclusive, reverse):
    step = -1 if reverse else 1
    totals = np.cumsum(np.r_[np.int64(init or 0), x[::step]])
    found = up.scan(backend.put(x), init=init, exclusive=exclusive, reverse=reverse)
    same(backend, found, (totals[:-1] if exclusive else totals[1:])[::step])
    same(backend, up.reduce(backend.put(x), init=init), totals[-1])


def test_operands_keep_their_order(backend):
    x = np.zeros(20_000, np.int32)
    x[[0, 4095, 4096, 12_000]] = 9, 2, 7, 4
    expected = np.repeat(np.int32([9, 2, 7, 4]), [4095, 1, 7904, 8000])
    same(backend, up.scan(backend.put(x), lambda a, b: b if b != 0 else a), expected)
    same(backend, up.reduce(backend.put(x), lambda a, b: b if b != 0 else a), np.int32(4))


def test_an_operator_never_sees_padding(backend):
    for n in 1537, 2305, 4097, *sizes_round_edges(backend, 8):
        starts, ends = intervals(n)
        x = backend.put((starts, ends))
        same(backend, up.scan(x, join), (starts * 0, ends))
        same(backend, up.reduce(x, join), (0, n))


def test_init_is_the_leftmost_operand(backend):
    starts, ends = intervals(1000)
    x = backend.put((starts + 1, ends + 1))
    same(backend, up.scan(x, join, init=(0, 1)), (starts * 0, ends + 1))
    same(backend, up.scan(x, join, init=(0, 1), exclusive=True), (starts * 0, ends))
    same(backend, up.reduce(x, join, init=(0, 1)), (0, 1001))


def test_reverse_means_flip_scan_flip(backend):
    starts, ends = intervals(1000)
    found = up.scan(backend.put((starts[::-1].copy(), ends[::-1].copy())), join, reverse=True)
    same(backend, found, (starts * 0, ends[::-1]))


def test_a_custom_operator_needs_init_where_there_are_no_items(backend):
    x = backend.put(np.arange(3))
    with pytest.raises(ValueError, match="exclusive scan with a custom operator needs `init`"):
        up.scan(x, lambda a, b: a + b, exclusive=True)
    with pytest.raises(ValueError, match="empty reduction with a custom operator needs `init`"):
        up.reduce(x[:0], lambda a, b: a + b)
    same(backend, up.reduce(x[:0], lambda a, b: a + b, init=7), np.int64(7))


@pytest.mark.parametrize(
    ("source", "options", "total"),
    [
        ("int64", {"init": 0}, "int64"),
        ("int8", {"init": 0}, "int64"),
        ("int8", {"init": 0, "op": up.maximum}, "int8"),
        ("int8", {"init": 0.5}, "float64"),
        ("int8", {"init": np.float32(1)}, "float32"),
        ("int8", {"init": np.array(1, np.int16)}, "int64"),
        ("int8", {"init": np.array(1, np.int16), "op": up.maximum}, "int16"),
        ("int8", {"init": np.float32(1), "dtype": "int32"}, "int32"),
        ("int8", {"op": lambda a, b: a + b}, "int8"),
        ("float32", {"init": 0.5}, "float32"),
        ("float32", {"init": 1j}, "complex64"),
        ("float16", {"init": 1}, "float16"),
        ("float16", {"dtype": float}, "float64"),
    ],
)
def test_the_type_of_a_total(backend, source, options, total):
    expected = 3 if options.get("op") is up.maximum else 6 + options.get("init", 0)
    found = up.reduce(backend.put(np.array([1, 2, 3], source)), **options)
    same(backend, found, np.asarray(expected).astype(total))


def test_a_weak_init_narrows_nothing(backend):
    found = up.scan(backend.put(np.array([2**40, 3, 5])), init=0, exclusive=True)
    same(backend, found, np.array([0, 2**40, 2**40 + 3]))


def test_narrow_types_accumulate_in_wider_ones(backend):
    same(backend, up.reduce(backend.put(np.ones(1000, bool))), np.int64(1000))
    for half in np.float16, ml_dtypes.bfloat16:
        ones = backend.put(np.ones(6000, half))
        same(backend, up.reduce(ones), half(6000))
        same(backend, up.scan(ones), np.arange(1, 6001, dtype=np.float32).astype(half))


def test_extremes_have_no_false_identity_and_propagate_nan(backend):
    same(backend, up.reduce(backend.put(np.full(3, np.inf)), up.minimum), np.inf)
    found = backend.get(up.scan(backend.put(np.array([-4, -2, np.nan, 9])), up.maximum))
    np.testing.assert_array_equal(found, [-4, -2, np.nan, np.nan])


def test_dates_have_extremes_but_no_sum(backend):
    x = np.array(["2020-01-01", "2024-01-01", "2021-01-01", "NaT", "2030-01-01"], "M8[D]")
    same(backend, up.scan(backend.put(x), up.maximum), np.maximum.accumulate(x))
    with pytest.raises(TypeError, match=r"`op`.*add does not take datetime64"):
        up.reduce(backend.put(x))


def test_float_totals_repeat_and_are_accurate(backend):
    x = np.random.default_rng(0).random(20_011 if backend.name == "emulator" else 500_009, "f4")
    array = backend.put(x)
    totals, total = backend.get(up.scan(array)), backend.get(up.reduce(array))
    np.testing.assert_allclose(totals, np.cumsum(x, dtype=float), rtol=1e-5)
    np.testing.assert_allclose(total, x.sum(dtype=float), rtol=1e-6)
    for _ in range(3):
        same(backend, (up.scan(array), up.reduce(array)), (totals, total))


def test_operators_types_and_init_per_field(backend):
    a, b = integers(500), integers(500, dtype=np.float32, seed=1)
    found = up.scan(backend.put((a, b)), (up.add, max), init=(5, -50), dtype=("int16", None))
    expected = 5 + np.cumsum(a, dtype=np.int16), np.maximum.accumulate(np.maximum(b, -50))
    same(backend, found, expected)
    same(backend, up.reduce(backend.put((a, b))), (a.sum(), b.sum()))


def test_init_is_read_on_the_device(backend):
    x, init = backend.put(np.array([1, 2, 3])), backend.put(np.array(0.5))
    same(backend, up.scan(x, init=init), np.array([1.5, 3.5, 6.5]))


SHAPES = [((7, 90), 1), ((90, 7), 0), ((3, 4, 5), 1), ((1, 6), -1), ((6, 1), -1), ((1, 6, 1), 1)]


@pytest.mark.parametrize(("shape", "axis"), [*SHAPES, ((0, 4), 0), ((0, 4), 1), ((4, 0), 0)])
def test_along_an_axis(backend, shape, axis):
    x = integers(shape, dtype=np.int64)
    same(backend, up.scan(backend.put(x), axis=axis), np.cumsum(x, axis))
    same(backend, up.reduce(backend.put(x), axis=axis), x.sum(axis))
    same(backend, up.reduce(backend.put(x)), x.sum())


@pytest.mark.parametrize(("shape", "axis"), SHAPES[:4])
def test_each_row_has_its_own_init(backend, shape, axis):
    x = integers(shape, dtype=np.int64)
    init = integers(x.sum(axis).shape, dtype=np.int64, seed=1)
    options = {"init": backend.put(init), "axis": axis}
    backwards = np.flip(np.cumsum(np.flip(x, axis), axis), axis) + np.expand_dims(init, axis)
    same(backend, up.scan(backend.put(x), reverse=True, **options), backwards)
    same(backend, up.scan(backend.put(x), reverse=True, exclusive=True, **options), backwards - x)
    same(backend, up.reduce(backend.put(x), **options), x.sum(axis) + init)


def test_an_operator_never_joins_two_rows(backend):
    starts, ends = (np.tile(part, (9, 1)) for part in intervals(333))
    x = backend.put((starts, ends))
    same(backend, up.scan(x, join), (starts * 0, ends))
    same(backend, up.reduce(x, join, axis=1), ([0] * 9, [333] * 9))


def test_a_view_along_an_axis(backend):
    x = integers((5, 6), dtype=np.int64)
    view = up.views.map(operator.add, backend.put(x), up.views.counting(6))
    expected = np.cumsum((x + np.arange(6))[::-1], 0)[::-1]
    same(backend, up.scan(view, axis=0, reverse=True), expected)


def test_a_logical_total_is_0_or_1_in_any_type(backend):
    x = backend.put(np.array([3, 5, 0]))
    same(backend, up.scan(x, up.logical_and, dtype=np.int32), np.array([1, 1, 0], np.int32))
