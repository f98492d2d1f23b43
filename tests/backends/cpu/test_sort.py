from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import upsweep as up
from tests.backends.cpu import core
from tests.backends.cpu.core import assert_same_bits, checked, cpu, guarded, view
from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.runtime import compiler
from upsweep.backends.cpu.sort import dispatch
from upsweep.ir.access import POSITIONS, Length
from upsweep.ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, MACHINE_TYPES

pytestmark = pytest.mark.usefixtures("three_threads")

LARGE = tuning.PARTITION_FROM + 77


def stable_order(x, descending=False):
    with np.errstate(invalid="ignore"):
        keys = x.astype(np.float64) if x.dtype in FLOATS else x
    if descending:
        return len(x) - 1 - np.argsort(keys[::-1], kind="stable")[::-1]
    return np.argsort(keys, kind="stable")


def check(x, descending=False):
    order = stable_order(x, descending)
    for counted_from in tuning.COUNTED_FROM, len(x) + 1:  # narrow keys test the other routes too
        with patch.object(tuning, "COUNTED_FROM", counted_from):
            np.testing.assert_array_equal(core.argsort(x, descending), order)
            result, bits = core.sort(x, descending), f"u{x.itemsize}"
        np.testing.assert_array_equal(stable_order(result, descending), np.arange(len(x)))
        np.testing.assert_array_equal(np.sort(result.view(bits)), np.sort(x.view(bits)))


def any_bits(rng, n, dtype):
    if dtype == BOOL:
        return rng.random(n) < 0.5
    x = np.frombuffer(rng.bytes(n * dtype.itemsize), dtype).copy()
    if dtype in FLOATS:
        special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan], dtype)
    else:
        special = np.array([0, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    x[rng.integers(0, n, n // 10)] = rng.choice(special, n // 10)
    return x


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", MACHINE_TYPES, ids=str)
def test_every_type_and_bit_pattern(dtype, descending):
    rng = np.random.default_rng(1)
    for n in (1000, LARGE):
        check(any_bits(rng, n, dtype), descending)


@pytest.mark.parametrize("edge", [1, *tuning.EDGES])
def test_lengths_round_an_edge(edge):
    rng = np.random.default_rng(edge)
    for n in (edge - 1, edge, edge + 1):
        check(rng.standard_normal(n))


def wide(rng, n):
    return rng.integers(-(2**63), 2**63, n)


def with_one_changed(x, position, value):
    x[position] = value
    return x


SHAPES = {
    "uniform": wide,
    "zipf": lambda rng, n: rng.zipf(1.2, n),
    "all equal": lambda rng, n: np.full(n, 7),
    "two extremes": lambda rng, n: rng.choice([-(2**63), 2**63 - 1], n),
    "16 wide values": lambda rng, n: rng.choice(wide(rng, 16), n),
    "4 values": lambda rng, n: rng.choice(wide(rng, 4), n),
    "4 values but one": lambda rng, n: with_one_changed(rng.choice(wide(rng, 4), n), n - 2, 1),
    "sorted with ties": lambda rng, n: np.arange(n) // 3,
    "reversed": lambda rng, n: -np.arange(n),
    "reversed with ties": lambda rng, n: -np.arange(n) // 3,
    "reversed with one tie": lambda rng, n: with_one_changed(-np.arange(n), 1 << 15, 1 - (1 << 15)),
    "sorted but the last": lambda rng, n: with_one_changed(np.arange(n), -1, 5),
    "sorted but a seam": lambda rng, n: with_one_changed(np.arange(n), 1 << 15, 5),
    "equal but one": lambda rng, n: with_one_changed(np.zeros(n, np.int64), n // 2, -1),
    "one outlier": lambda rng, n: with_one_changed(rng.integers(0, 999, n), 9, 2**63 - 1),
    "shared prefix": lambda rng, n: rng.integers(0, 2**20, n) + (0x5A5A << 48),
    "far clusters": lambda rng, n: rng.choice(wide(rng, 5) >> 1, n) + rng.integers(0, 2**30, n),
    "ties in every digit": lambda rng, n: wide(rng, n) & 0x4001_0004_0010_0401,
    "every magnitude": lambda rng, n: wide(rng, n) >> rng.integers(0, 64, n),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_of_keys(shape):
    for n in (LARGE, tuning.PARTITION_FROM // 4):
        check(x := SHAPES[shape](np.random.default_rng(2), n))
    check(x[: tuning.RANGES_FROM - 1])


@pytest.mark.parametrize(
    "shape", ["zipf", "far clusters", "ties in every digit", "every magnitude"]
)
def test_shapes_of_32_bit_keys(shape):
    x = SHAPES[shape](np.random.default_rng(2), LARGE)
    for n in (tuning.PARTITION_FROM // 4, LARGE):
        check((x ^ x >> 33).astype(np.int32)[:n])


@pytest.mark.parametrize("n", [5000, LARGE])
def test_keys_that_mostly_repeat_go_to_numpy(monkeypatch, threads, n):
    threads(1)
    sort_at, sorts = dispatch._KeySort._sort_at, []
    monkeypatch.setattr(dispatch, "numpy_lanes", lambda: 8)
    monkeypatch.setattr(dispatch._KeySort, "_sort_at", lambda *a: sorts.append(sort_at(*a)))
    x = np.random.default_rng(0).integers(2**62, size=n)
    for keys, count in (x, 0), (np.where(x % 20, 0, x), 1):
        np.testing.assert_array_equal(core.sort(keys), np.sort(keys))
        assert len(sorts) == count


@pytest.mark.parametrize("lanes", tuning.TO_BEAT_NUMPY)
def test_the_route_for_each_kind_of_processor(monkeypatch, threads, lanes):
    monkeypatch.setattr(dispatch, "numpy_lanes", lambda: lanes)
    monkeypatch.setattr(dispatch, "key_sort", dispatch._KeySort)
    x = np.random.default_rng(0).standard_normal(LARGE, np.float32)
    for count in 1, 4:
        threads(count)
        for n in 1000, LARGE // 3, LARGE:
            np.testing.assert_array_equal(core.sort(x[:n]), np.sort(x[:n]))


@pytest.mark.parametrize(
    ("processor", "is_quick"),
    [(("znver3", "+avx2"), True), (("znver4", "+avx2"), False), (("x86-64", "-avx2"), False)],
)
def test_numpy_sorts_only_where_it_is_quick(monkeypatch, processor, is_quick):
    x = np.random.default_rng(0).standard_normal(1000, np.float32)
    core.sort(x)  # the compiler learns the true processor
    sorts = []
    monkeypatch.setattr(compiler, "processor", lambda: processor)
    monkeypatch.setattr(dispatch, "numpy_lanes", dispatch.numpy_lanes.__wrapped__)
    monkeypatch.setattr(dispatch, "key_sort", dispatch._KeySort)
    monkeypatch.setattr(dispatch._KeySort, "_sort_at", lambda *_: sorts.append("NumPy"))
    is_sorted = (core.sort(x) == np.sort(x)).all()
    assert (bool(sorts), is_sorted) == (is_quick, not is_quick)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("values", [100, 3000])
def test_many_copies_of_adjacent_keys_at_the_limits(dtype, values):
    steps = np.random.default_rng(8).integers(0, values, LARGE, dtype)
    check(np.iinfo(dtype).min + steps)
    check(np.iinfo(dtype).max - steps)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_bucket_that_spans_the_whole_type(dtype):
    # The sample sees only the two heavy keys, so all else shares the bucket of the lesser.
    limits = np.iinfo(dtype)
    x = np.random.default_rng(7).choice(np.array([limits.max - 1, limits.max], dtype), LARGE)
    x[1:100] = np.linspace(limits.min, limits.max // 2, 99)[::-1]
    check(x)


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1), st.integers(0, 2**32))
def test_keys_that_differ_in_any_set_of_bits(n, mask, seed):
    check(wide(np.random.default_rng(seed), n).view(np.uint64) & np.uint64(mask))


@pytest.mark.parametrize("n", [300, LARGE])
def test_keys_and_values_move_together_through_strides(n):
    rng = np.random.default_rng(3)
    keys = any_bits(rng, 2 * n, np.dtype(np.float32))[::2]
    values = rng.random(n), rng.integers(0, 99, n, np.int8)
    outs = guarded(3 * n, np.float32), guarded(n, np.float64), guarded(n, np.int8)
    cpu.sort(view(keys), view(*values), True, view(outs[0][::3]), view(*outs[1:]), Length(n))
    order = stable_order(keys, descending=True)
    assert_same_bits(checked(outs[0])[::3], keys[order])
    assert_same_bits(checked(outs[1]), values[0][order])
    assert_same_bits(checked(outs[2]), values[1][order])
    assert core.untouched(outs[0][1::3])


@pytest.mark.parametrize("n", [300, LARGE])
def test_an_output_that_served_as_scratch_ends_right(n):
    rng = np.random.default_rng(4)
    keys, values = rng.integers(0, 50, n), rng.random(n)
    out_keys, out_values = guarded(n, np.int64), guarded(n, np.float64)
    cpu.sort(view(keys), view(values), False, view(out_keys), view(out_values), Length(n))
    assert_same_bits(checked(out_keys), np.sort(keys))
    assert_same_bits(checked(out_values), values[stable_order(keys)])


@pytest.mark.parametrize("n", [300, LARGE])
@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_strided_outputs(dtype, n):
    keys = np.random.default_rng(5).integers(-999, 999, n).astype(dtype)
    out, indices = guarded(n, dtype), guarded(n, np.int64)
    cpu.sort(view(keys), None, False, view(out[::-1]), None, Length(n))
    cpu.sort(view(keys), POSITIONS, False, None, view(indices[::-1]), Length(n))
    assert_same_bits(checked(out)[::-1], np.sort(keys))
    assert_same_bits(checked(indices)[::-1], stable_order(keys))


def test_equal_keys_come_in_one_order_with_any_threads(threads):
    x = any_bits(np.random.default_rng(6), LARGE, np.dtype(np.float32))
    threads(1)
    alone = core.sort(x)
    threads(4)
    assert_same_bits(core.sort(x), alone)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("width", [2, 33, 1000])
@pytest.mark.parametrize("spoilt", [None, (0, 0), (-1, -2), (70, 0)])
def test_rows_in_order_but_for_one_pair(width, spoilt, descending):
    x = np.sort(np.random.default_rng(0).integers(0, 50, (150, width)).astype(np.float32))
    x[::3, -1] = np.nan
    if spoilt:
        x[spoilt[0], spoilt[1] + 1] = -1
    x = np.ascontiguousarray(x[:, ::-1]) if descending else x
    expected = np.stack([stable_order(row, descending) for row in x])
    keys, order = up.sort_by_key(x, up.views.counting(width), descending=descending)
    np.testing.assert_array_equal(order, expected)
    assert_same_bits(keys, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize("low", [-(2**63), -40, 2**63 - 100])
@pytest.mark.parametrize(
    ("n", "descending"), [(tuning.COUNTED_FROM, False), (tuning.PARTITION_FROM + 1, True)]
)
def test_narrow_keys_are_counted_unless_there_is_an_outlier(low, n, descending, three_threads):
    keys = np.random.default_rng(0).integers(100, size=n) + low
    values = np.arange(len(keys), dtype=np.int32)
    for outlier in low, ~low, low // 2 + 5000:
        keys[77] = outlier
        check(keys, descending)
        order = np.argsort(~keys if descending else keys, stable=True)
        out = np.empty((len(keys), 2), np.int32)[:, 1]
        found = up.sort_by_key(keys, values, descending=descending, out=(None, out))
        np.testing.assert_array_equal(found.keys, keys[order])
        np.testing.assert_array_equal(out, order)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", sorted({*MACHINE_TYPES} - {FLOAT32, FLOAT64}, key=str), ids=str)
def test_a_counting_sort_keeps_every_bit(dtype, descending, monkeypatch):
    for other in "sort_in_ranges", "sample":
        monkeypatch.setattr(dispatch, other, None)
    rng, n, bits = np.random.default_rng(0), 400_000, f"u{dtype.itemsize}"
    x = (
        any_bits(rng, n, dtype)
        if dtype.itemsize <= 2
        else rng.integers(-60_000, 0, n).astype(dtype)
    )
    order = stable_order(x, descending)
    for _ in range(3):  # the last is replayed
        keys, positions = up.sort_by_key(x, up.views.counting(n), descending=descending)
        np.testing.assert_array_equal(positions, order)
        assert_same_bits(keys, x[order])
        alone = up.sort(x, descending=descending)
        np.testing.assert_array_equal(stable_order(alone, descending), np.arange(n))
        np.testing.assert_array_equal(np.sort(alone.view(bits)), np.sort(x.view(bits)))


def test_one_plan_serves_narrow_and_wide_keys_in_place():
    rng = np.random.default_rng(0)
    for _ in range(60):
        n, low = int(2 ** rng.uniform(11, 17)), rng.integers(-(2**40), 2**40)
        keys, values = low + rng.integers(2 ** rng.integers(18), size=n), rng.random(n)
        order, alone = stable_order(keys), keys.copy()
        expected = keys[order], values[order]
        up.sort(alone, out=alone)
        up.sort_by_key(keys, values, out=(keys, values))
        np.testing.assert_array_equal(alone, expected[0])
        np.testing.assert_array_equal(keys, expected[0])
        np.testing.assert_array_equal(values, expected[1])
