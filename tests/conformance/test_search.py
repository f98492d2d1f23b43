import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import (
    EVERY_TYPE,
    integers,
    mostly_on_gpu,
    same,
    same_bounded,
    stable_order,
)

NAN = np.nan


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_at_every_depth_of_the_tree(backend, side):
    large = [] if backend.name == "emulator" else [2**16, 2**19 - 1, 2**19, 2**21 + 13]
    for n in 0, 1, 7, 63, 64, 65, 511, 512, 513, 4096, 5003, *large:
        haystack = np.sort(integers(n, 0, n + 1))
        rising = np.arange(-1, n + 2, dtype=np.int32)
        for needles in rising, np.random.default_rng(n).permutation(rising), integers(3, 0, n + 1):
            found = up.searchsorted(backend.put(haystack), backend.put(needles), side=side)
            same(backend, found, np.searchsorted(haystack, needles, side))


def test_searchsorted_wherever_the_haystack_starts_in_a_cache_line():
    items = np.arange(2**16 + 16, dtype=np.int32) // 3
    needles = np.random.default_rng(0).permutation(items - 1)
    for start in range(16):
        haystack = items[start : start + 2**16]
        for side in "left", "right":
            found = up.searchsorted(haystack, needles, side=side)
            np.testing.assert_array_equal(found, np.searchsorted(haystack, needles, side))


@pytest.mark.parametrize("dtype", mostly_on_gpu(EVERY_TYPE, ["bool", "bfloat16", "float64"]))
def test_searchsorted_follows_the_order_of_sort(backend, dtype):
    n, size = 700 if backend.name == "emulator" else 70_000, np.dtype(dtype).itemsize
    x = np.frombuffer(np.random.default_rng(0).bytes(n * size), dtype)
    x = x.view(np.uint8) > 99 if dtype == "bool" else x
    with np.errstate(invalid="ignore"):
        wide = x.astype(np.float32) if "float16" in dtype else x
    order = stable_order(wide)
    found = up.searchsorted(backend.put(x[order[::-1]]), backend.put(x), descending=True)
    same(backend, found, n - np.searchsorted(wide[order], wide, "right"))


def test_search_meets_a_nan_tail(backend):
    haystack, needles = backend.put(([10, 20, NAN, -NAN, NAN], [5, 15, np.inf, NAN]))
    same(backend, up.searchsorted(haystack, needles), [0, 1, 2, 2])
    same(backend, up.searchsorted(haystack, needles, side="right"), [0, 1, 2, 5])
    same(backend, up.searchsorted(*backend.put(([-0.0, 0.0, -0.0], [0.0]))), [0])


def test_searchsorted_row_by_row(backend):
    haystack = np.sort(integers(6 * 37).reshape(2, 3, 37))
    for needles in integers(6 * 5, seed=1).reshape(2, 3, 5), integers(5, seed=2):
        pairs = zip(haystack.reshape(6, -1), np.resize(needles, (6, 5)), strict=True)
        expected = np.reshape([np.searchsorted(*pair) for pair in pairs], (2, 3, 5))
        same(backend, up.searchsorted(backend.put(haystack), backend.put(needles)), expected)
    same(backend, up.searchsorted(backend.put(haystack), 0), (haystack < 0).sum(-1))


def test_searchsorted_by_key_less_and_records(backend):
    haystack, needles = backend.put(([9, -7, 7, 2], [[7, -2], [-10, 0]]))
    options = {"key": abs, "less": lambda a, b: a < b, "descending": True, "dtype": np.int8}
    found = up.searchsorted(haystack, needles, side="right", **options)
    same(backend, found, np.int8([[3, 4], [0, 4]]))
    records = backend.put(([0, 0, 1, 1], [5.0, 2.0, 9.0, 3.0]))
    same(backend, up.searchsorted(records, (1, 4), descending=(False, True)), 3)


def test_needles_of_another_type_are_not_rounded(backend):
    same(backend, up.searchsorted(*backend.put((np.int8([1, 2, 3]), [2.5, 300]))), [2, 3])
    huge = backend.put(np.uint64([2**63, 2**63 + 1, 2**63 + 2]) - np.uint64(9))
    same(backend, up.searchsorted(huge, 2**63 - 8), 1)


def test_uint64_is_compared_with_signed_integers_exactly():
    signed, unsigned = np.array([-1, 2**62, 2**62 + 2]), np.uint64([2**62 + 1, 2**64 - 1, 2**62])
    assert up.searchsorted(signed, unsigned).tolist() == [2, 3, 1]
    assert up.isin(unsigned, signed).tolist() == [False, False, True]
    with pytest.raises(TypeError, match="no one type holds"):
        up.merge(signed, unsigned)


def test_searches_read_no_padding(backend):
    data = np.r_[np.arange(100), np.full(40_000, -5)].astype(np.int32)
    haystack = up.Bounded(backend.put(data), backend.put(np.int64(100)))
    wanted = np.r_[-5, 50, 200, np.ones(997)].astype(np.int32)
    needles = up.Bounded(backend.put(wanted), backend.put(np.int64(3)))
    same_bounded(backend, up.searchsorted(haystack, needles), [0, 50, 100], 1000)
    same_bounded(backend, up.isin(needles, haystack), [False, True, False], 1000)


def test_an_unsorted_haystack_gives_positions_within_it(backend):
    x = backend.put(integers(3001 if backend.name == "emulator" else 70_001))
    found = backend.get(up.searchsorted(x, x))
    assert 0 <= found.min() <= found.max() <= len(found)


def test_isin(backend):
    x = integers(3000, 0, 900).reshape(3, -1)
    for n in 0, 1, 400:
        others = integers(n, 0, 900, seed=1)
        same(backend, up.isin(backend.put(x), backend.put(others)), np.isin(x, others))


def test_isin_of_nans_and_zeros(backend):
    x, others = backend.put(([NAN, 0.0, 1.0, np.inf], [-0.0, -NAN, 2.0]))
    same(backend, up.isin(x, others), [False, True, False, False])
    same(backend, up.isin(x, others, equal_nan=True), [True, True, False, False])


def test_isin_of_wide_items(backend):
    x, others = (integers(n, 0, 20) + 1j * integers(n, 0, 20, seed=n) for n in (500, 600))
    same(backend, up.isin(backend.put(x), backend.put(others)), np.isin(x, others))


def first_positions(haystack, needles):
    firsts = {item: at for at, item in reversed(list(enumerate(haystack.tolist())))}
    found = [firsts.get(item, -1) for item in needles.ravel().tolist()]
    return np.reshape(found, needles.shape)


@pytest.mark.parametrize("scale", [1, 2**21, 1j])
def test_index_of(backend, scale):
    needles = integers(3000, -50, 900).reshape(3, -1) * scale
    for n in 0, 1, 700:
        haystack = integers(n, 0, 900, seed=1) * scale
        found = up.index_of(*backend.put((haystack, needles)))
        same(backend, found, first_positions(haystack, needles))


def test_index_of_nans_zeros_and_a_bounded_haystack(backend):
    haystack, needles = backend.put(([2.0, -NAN, -0.0, NAN, 1.0], [NAN, 0.0, 1.0, 3.0]))
    same(backend, up.index_of(haystack, needles), [-1, 2, 4, -1])
    same(backend, up.index_of(haystack, needles, equal_nan=True), [1, 2, 4, -1])
    same(backend, up.index_of(up.Bounded(haystack, 4), needles), [-1, 2, -1, -1])
    same(backend, up.index_of(up.Bounded(haystack, 0), needles), [-1] * 4)


def test_index_of_a_scalar_in_a_long_haystack_and_bad_arguments():
    haystack = np.arange(2**20 + 1)[::-1] // 2
    assert np.array_equal(up.index_of(haystack, haystack)[1::2], np.arange(1, 2**20, 2))
    found = up.index_of(haystack, 7, dtype=np.int32)
    assert (found.shape, found.dtype, found) == ((), np.int32, 2**20 - 15)
    with pytest.raises(ValueError, match="`haystack` must be 1-d"):
        up.index_of([[1]], [1])
    with pytest.raises(TypeError, match="`dtype` must be signed"):
        up.index_of([1], [1], dtype=np.uint32)


def test_searches_of_times_in_different_units():
    days = np.array(["2020-01-01", "2020-01-03", "NaT"], "M8[D]")
    hours = np.array(["2020-01-01T05", "2020-01-03T00", "NaT"], "M8[h]")
    assert up.searchsorted(days, hours).tolist() == [1, 1, 2]
    assert up.isin(hours, days).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("haystack", "needles", "options", "kind", "message"),
    [
        ([1], [1], {"side": "up"}, ValueError, "`side`"),
        (np.array(1), [1], {}, ValueError, "`haystack` is 0-d"),
        (np.ones((2, 3)), np.ones((3, 3)), {}, ValueError, "`needles` has shape"),
        (([1], [2]), [1], {}, TypeError, "`haystack` holds"),
        (np.zeros(1, "M8[D]"), [1], {}, TypeError, "`needles` holds"),
        ([1j], [1], {}, TypeError, "no order"),
        ([1], [1], {"less": 3}, TypeError, "`less` must be a function"),
        ([1], [1], {"less": np.subtract}, TypeError, "`less` must return a bool"),
        (np.zeros(128), [1], {"dtype": np.int8}, ValueError, "cannot index"),
    ],
)
def test_searchsorted_refuses(haystack, needles, options, kind, message):
    with pytest.raises(kind, match=message):
        up.searchsorted(haystack, needles, **options)


def test_python_ints_in_a_record_take_the_types_of_its_fields():
    ids, parts = np.array([1, 2**63, 2**63], np.uint64), np.array([1, 2, 4], np.uint8)
    assert up.searchsorted((ids, parts), (2, 1)) == 1
    assert up.searchsorted((ids, parts), (2**63, 300)) == 3


@pytest.mark.parametrize("function", [up.searchsorted, up.isin, up.merge, up.set_union])
def test_fields_of_different_names_are_not_compared(function):
    xy, yx = (np.zeros(2, [(name, np.int32) for name in names]) for names in ("xy", "yx"))
    with pytest.raises(TypeError, match=r"x.*y.* and .*y.*x.*no one type"):
        function(xy, yx)
