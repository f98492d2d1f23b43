"""Sorts of short rows of one length."""

import numpy as np
import pytest

import upsweep as up
from tests.backends.cpu.core import assert_same_bits
from tests.backends.cpu.test_sort import any_bits, stable_order
from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.sort import segments

pytestmark = pytest.mark.usefixtures("three_threads")

LONGEST = tuning.NETWORK_BYTES // 8


@pytest.fixture(autouse=True)
def _no_other_route(monkeypatch):
    monkeypatch.setattr(segments, "_sort_batch", None)


def test_every_short_width_and_the_longest():
    rng = np.random.default_rng(0)
    for width in *range(2, 140), 255, 257, LONGEST - 1, LONGEST:
        x = rng.integers(-width, width, (8 + width % 13, width), np.int32)
        x[1, ::2] = np.iinfo(x.dtype).max  # as are the columns past the end
        np.testing.assert_array_equal(up.sort(x), np.sort(x))
        np.testing.assert_array_equal(up.argsort(x), x.argsort(stable=True))
    x = rng.standard_normal((9, 2 * LONGEST), np.float32)
    np.testing.assert_array_equal(up.sort(x), np.sort(x))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "u4", "f4", "i8", "f8"])
def test_types_and_bit_patterns(dtype, descending):
    x = any_bits(np.random.default_rng(1), 1001 * 27, np.dtype(dtype)).reshape(-1, 27)
    order = np.stack([stable_order(row, descending) for row in x])
    expected, bits = np.take_along_axis(x, order, 1), f"u{x.itemsize}"
    found = up.sort(x, descending=descending)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.sort(found.view(bits)), np.sort(x.view(bits)))
    if x.itemsize <= 4:
        keys, values = up.sort_by_key(x, np.indices(x.shape)[1], descending=descending)
        assert_same_bits(keys, expected)
        np.testing.assert_array_equal(values, order)


def test_one_pair_out_of_order_is_found_anywhere():
    for row in range(11):
        for column in range(18):
            x = np.tile(np.arange(19, dtype=np.int32), (11, 1))
            expected = x.copy()
            x[row, column : column + 2] = column + 1, column
            np.testing.assert_array_equal(up.sort(x), expected)
            np.testing.assert_array_equal(up.argsort(x), x)


def test_in_place_and_down_columns():
    x = np.random.default_rng(2).standard_normal((37, 999), np.float32)
    np.testing.assert_array_equal(up.argsort(x, axis=0), x.argsort(0, stable=True))
    for axis in 0, 1:
        expected = np.sort(x, axis)
        up.sort(x, axis=axis, out=x)
        np.testing.assert_array_equal(x, expected)
