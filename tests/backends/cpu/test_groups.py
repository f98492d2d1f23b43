"""Every route of grouping by tables gives what a sort gives."""

import math
from itertools import product

import numpy as np
import pytest

import upsweep as up
from benchmarks.growth import colliding
from tests.backends.cpu.processes import run_python
from tests.conformance.oracle import join
from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.emitter import Emitter
from upsweep.backends.cpu.groups import dispatch, hashed
from upsweep.backends.cpu.groups.keys import HashIndex
from upsweep.backends.cpu.runtime.compiler import callable_at, from_module
from upsweep.backends.cpu.runtime.memory import view_of
from upsweep.ir.access import POSITIONS, zipped
from upsweep.ir.dtypes import UINT16

SHORT, LONG = 5000, 300_001


def draw(n, keys, seed=0):
    return np.random.default_rng(seed).integers(keys, size=n)


def spread(ids):
    return (ids * 0x2545F4914F6CDD1D ^ ids << 7) * 0x2545F4914F6CDD1D


KEYS = {
    "one key": lambda n: np.full(n, -7),
    "few and narrow": lambda n: draw(n, 100) - 50,
    "narrow with gaps": lambda n: draw(n, n // 3) * 2 + (2**63 - 1 - n),
    "a permutation": lambda n: np.random.default_rng(0).permutation(n),
    "few and wide": lambda n: spread(draw(n, 100)),
    "many and wide": lambda n: spread(draw(n, n // 6)),
    "in runs": lambda n: np.arange(n) // 500 << 40,
    "mostly distinct": lambda n: spread(draw(n, n)),
    "distinct but for one": lambda n: np.where(draw(n, 3, 1) == 0, 5, spread(np.arange(n))),
    "skewed": lambda n: spread(np.random.default_rng(0).zipf(1.3, n)),
    "colliding": lambda n: colliding(draw(n, n // 6)),
}


@pytest.fixture(params=product(KEYS, (SHORT, LONG)), ids=str)
def keys(request):
    name, n = request.param
    return KEYS[name](n)


def same(found, expected):
    for array, right in zip(found, expected, strict=True):
        np.testing.assert_array_equal(array, right, strict=True)


def test_distinct_keys(keys, three_threads):
    same(up.unique_all(keys), expected := np.unique(keys, True, True, True))
    value = expected[0][expected[3].argmax()]
    same(up.mode(keys), (value, np.flatnonzero(keys == value)[-1]))


def test_an_operator_with_no_identity_gets_its_operands_in_order(keys, three_threads):
    ranks = np.empty(len(keys), np.int32)
    ranks[np.argsort(keys, stable=True)] = np.arange(len(keys))
    ends = np.unique_counts(keys).counts.cumsum(dtype=np.int32)
    starts = np.insert(ends[:-1], 0, 0)
    same(up.group_reduce(keys, (ranks, ranks + 1), join).values, (starts, ends))


def test_sums_have_the_same_bits_with_any_number_of_threads(keys, threads):
    values, found = np.random.default_rng(1).normal(size=len(keys)), []
    for count in 1, 2, 5:
        threads(count)
        found.append(up.group_reduce(keys, values))
        same(found[-1], found[0])
    distinct, groups = np.unique_inverse(keys)
    np.testing.assert_array_equal(found[0].keys, distinct)
    np.testing.assert_allclose(found[0].values, np.bincount(groups, values), atol=1e-9)


def test_membership(keys, three_threads):
    others = np.r_[keys[: len(keys) // 20], keys[:9] + 1]
    x = np.r_[keys, keys[:99] - 1, -(2**63), 2**63 - 1, 0]
    same([up.isin(x, others)], [np.isin(x, others, kind="sort")])
    distinct, firsts = np.unique(others, return_index=True)
    at = distinct.searchsorted(x).clip(max=len(distinct) - 1)
    same([up.index_of(others, x)], [np.where(distinct[at] == x, firsts[at], -1)])
    none = up.Bounded(others, 0)
    assert not up.isin(x, none).any()


@pytest.mark.parametrize("n", [SHORT, LONG])
def test_a_total_that_equals_the_identity_is_a_group_too(n):
    keys = np.arange(n - n % 8) % 4 * 3
    signs = np.where(np.arange(len(keys)) < len(keys) // 2, 1, -1) * (keys > 0)
    same(up.group_reduce(keys, signs), (np.arange(4) * 3, np.zeros(4, np.int64)))
    totals = up.group_reduce(keys, np.where(keys > 3, -0.0, signs * 1.0)).values
    assert np.signbit(totals).tolist()[1:] == [False, True, True]


@pytest.mark.parametrize("scale", [1, 2**40])
def test_float32_sums_round_once_beside_other_totals(scale):
    keys, x = draw(LONG, 2) * scale, np.random.default_rng(0).random(LONG, np.float32)
    found = up.group_reduce(keys, (1, x, x), (up.add, up.add, up.maximum)).values
    groups = x[keys == 0], x[keys > 0]
    sums = np.float32([math.fsum(each) for each in groups])
    same(found, (np.array([len(each) for each in groups]), sums, np.float32([*map(max, groups)])))


@pytest.mark.parametrize("name", ["one key", "few and wide", "distinct but for one"])
def test_float64_sums_lose_nothing_to_a_long_chain(name):
    keys = KEYS[name](LONG)
    totals = up.group_reduce(keys, np.full(LONG, 0.1)).values
    np.testing.assert_array_equal(totals, np.unique_counts(keys).counts * 0.1)


def test_sums_that_are_not_finite():
    values = np.array([np.inf, 1, 1e308, 1e308, np.inf, -np.inf, 1e30, 1, -1e30])
    totals = up.group_reduce(np.array([0, 0, 1, 1, 2, 2, 3, 3, 3]), values).values
    np.testing.assert_array_equal(totals, [np.inf, np.inf, np.nan, 1])


@pytest.mark.parametrize("power", [1.1, 1.3, 2])
def test_the_estimates_enclose_the_number_of_skewed_keys(power):
    keys = np.random.default_rng(0).zipf(power, LONG)
    low, high = hashed._distinct_keys(zipped(view_of(keys), POSITIONS), LONG)
    assert low <= len(np.unique(keys)) <= high


def test_a_small_stack_is_enough():
    run_python(
        """
        import threading, numpy as np, upsweep as up
        threading.stack_size(128 * 1024)
        up.set_num_threads(3)
        for _ in range(20):
            assert len(up.unique_values(np.arange(300_000) * 7 % 5000 << 40)) == 5000
        """
    )


def test_other_operators_that_round_keep_their_tree():
    keys, x = np.zeros(LONG, np.int64), np.full(LONG, 0.1, np.float32)
    (total,) = up.group_reduce(keys, x, lambda a, b: np.sqrt(a * a + b * b)).values
    assert total == pytest.approx(0.1 * math.sqrt(LONG), rel=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_float_keys(dtype):
    kinds = np.array([-0.0, 0.0, np.nan, -np.nan, np.inf, -np.inf, 1, 1, 1], dtype)
    keys = np.r_[kinds, kinds[[0, 1, 4, 5, 6]][draw(900, 5)], kinds]
    counts = [(keys == value).sum() for value in (-np.inf, 0, 1, np.inf)]
    for equal_nan, nans in (False, [1] * 4), (True, [4]):
        found = up.group_reduce(keys, np.ones(len(keys)), equal_nan=equal_nan)
        assert found.values.tolist() == counts + nans
        assert found.keys.tobytes() == kinds[[5, 0, 6, 4, 2, 3, 2, 3][: 4 + len(nans)]].tobytes()


@pytest.mark.parametrize("dtype", ["int8", "uint32", "uint64"])
def test_long_inputs_at_the_ends_of_a_type(dtype):
    limits, ids = np.iinfo(dtype), draw(LONG, 100).astype(dtype)
    for keys in limits.max - ids, limits.min + ids, np.where(ids & 1, limits.max - ids, ids):
        same(up.unique_counts(keys), np.unique_counts(keys))


def test_threads_that_own_parts_of_a_table(threads):
    keys, values = draw(LONG, LONG), np.random.default_rng(1).normal(size=LONG)
    threads(4)
    found = up.group_reduce(keys, values)
    threads(1)
    same(found, up.group_reduce(keys, values))


def test_the_colliding_keys_do_collide():
    emitter = Emitter(parameters=1)
    slots, bits = emitter.array((UINT16,), 1), emitter.word(20)
    index = HashIndex(emitter, slots, UINT16, bits, lambda number: number)
    emitter.returns(index.home(*emitter.arguments))
    home = callable_at(from_module(emitter.module), 1)
    assert set(map(home, colliding(np.arange(1000)).tolist())) == {0}
    assert len(set(map(home, range(1000)))) > 990


def test_records_that_fit_a_word():
    a, b = (draw(SHORT, 9, seed).astype(dtype) - 4 for seed, dtype in enumerate(["i4", "i2"]))
    (first, second), counts = up.group_reduce((a, b), np.ones(SHORT, int))
    same((first * 9 + second, counts), np.unique_counts(a * 9 + b))


@pytest.mark.parametrize("distinct", [3000, LONG // 5, LONG * 9])
@pytest.mark.parametrize("high", [1, tuning.FEW_KEYS + 1])
def test_a_sample_that_shows_too_few_keys(distinct, high, monkeypatch):
    monkeypatch.setattr(hashed, "_distinct_keys", lambda *_: (1, high))
    x = spread(draw(LONG, distinct))
    same(up.unique_counts(x), expected := np.unique_counts(x))
    same(up.group_reduce(x, np.ones(LONG)), (expected.values, expected.counts * 1.0))


@pytest.mark.parametrize("name", ["few and narrow", "few and wide", "many and wide", "colliding"])
def test_repeated_keys_are_not_sorted(name, monkeypatch):
    monkeypatch.setattr(dispatch, "reduce_by_sorting", None)
    for n in SHORT, tuning.ONE_TABLE_UP_TO, tuning.ONE_TABLE_UP_TO + 1, LONG:
        assert up.group_reduce(KEYS[name](n), np.ones(n)).values.sum() == n


@pytest.mark.parametrize("step", [1, 2**40 + 1])
@pytest.mark.parametrize("count", [2**16 - 1, 2**16])
def test_the_last_position_fits_a_slot_of_the_table(count, step):
    keys = np.arange(count) * step
    np.testing.assert_array_equal(up.index_of(keys, keys), np.arange(count))
