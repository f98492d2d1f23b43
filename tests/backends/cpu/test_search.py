"""Needles that go down a tree; and those that are in order, or only seem so to the sample."""

import numpy as np
import pytest

import upsweep as up
from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.search import dispatch as search

LENGTH = tuning.ORDERED_NEEDLES_FROM + 37
RANDOM = np.random.default_rng(0)
RISING = np.sort(RANDOM.integers(-1000, 101_000, LENGTH)).astype(np.float32)


def with_strays(needles):
    """Past the sample's last range, in every needle of a batch and on both sides of its pivots."""
    needles = needles.copy()
    needles[-8000::67] = RANDOM.integers(-1000, 101_000, len(needles[-8000::67]))
    return needles


NEEDLES = {
    "rising": RISING,
    "falling": RISING[::-1],
    "equal": np.full(LENGTH, 777, np.float32),
    "nan tail": np.where(RISING > 90_000, np.float32("nan"), RISING),
    "rising, with strays": with_strays(RISING),
    "falling, with strays": with_strays(RISING[::-1]),
}


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
@pytest.mark.parametrize("extent", [512, 513, 527, 767, 4095, 4096, 4097, 32_767, 32_768, 32_799])
def test_a_tree_whose_last_nodes_are_partly_filled(extent, dtype, monkeypatch):
    monkeypatch.setattr(search, "_bisect", None)
    random = np.random.default_rng(extent)
    items = np.sort(random.integers(-20_000, 20_000, extent + 5)).astype(dtype)
    for haystack in items[:-5], items[5:]:  # so that one at least starts within a cache line
        needles = random.permutation(np.concatenate([items - 1, items[-40:], items[-40:] + 1]))
        for side in "left", "right":
            found = up.searchsorted(haystack, needles, side=side)
            np.testing.assert_array_equal(found, np.searchsorted(haystack, needles, side))


@pytest.fixture
def pivoted(monkeypatch):
    """The launches of the kernel under test."""
    launches, kernel = [], search._between_pivots
    monkeypatch.setattr(search, "_between_pivots", lambda *f: launches.append(f) or kernel(*f))
    return launches


@pytest.mark.parametrize("extent", [1, 2, 1000, 300_001])
@pytest.mark.parametrize("name", NEEDLES)
def test_ordered_needles(three_threads, pivoted, name, extent):
    haystack = np.sort(np.random.default_rng(extent).integers(0, 100_000, extent)).astype("f4")
    haystack[extent - extent // 500 :] = np.nan
    for side in "left", "right":
        found = up.searchsorted(haystack, NEEDLES[name], side=side)
        np.testing.assert_array_equal(found, np.searchsorted(haystack, NEEDLES[name], side))
    assert len(pivoted) == 2


def test_needles_in_no_order_are_searched_without_pivots(pivoted):
    needles = np.random.default_rng(1).permutation(RISING)
    np.testing.assert_array_equal(up.searchsorted(RISING, needles), RISING.searchsorted(needles))
    assert not pivoted


def test_a_haystack_with_no_items_or_no_order(pivoted):
    empty = up.Bounded(RISING, np.array(0))
    assert not up.searchsorted(empty, RISING).any()
    found = up.searchsorted(np.random.default_rng(1).permutation(RISING)[:999], RISING)
    assert 0 <= found.min() <= found.max() <= 999
    assert len(pivoted) == 2


def test_the_result_may_overwrite_the_needles(pivoted):
    haystack, needles = np.arange(0, 100_000, 3), RISING.astype(np.int64)
    expected = np.searchsorted(haystack, needles)
    np.testing.assert_array_equal(up.searchsorted(haystack, needles, out=needles), expected)
    assert pivoted
