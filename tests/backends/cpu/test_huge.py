"""Every item of a result past 2^31 items. These need 5 GiB."""

import numpy as np
import pytest

import upsweep as up

pytestmark = pytest.mark.huge

N = 2**31 + 1
PERIOD = np.random.default_rng(0).integers(1, 100, 1_000_003, np.uint8)


def periods(x):
    return (x[start : start + len(PERIOD)] for start in range(0, len(x), len(PERIOD)))


@pytest.fixture(scope="module")
def x():
    return np.resize(PERIOD, N)


def test_scan(x):
    """Totals are 64-bit, but only a remainder of each is stored."""
    remainders = np.empty(N, np.uint8)
    up.scan(x, out=up.views.map_output(lambda total: total % 251, remainders))
    within, before = PERIOD.cumsum(dtype=np.int64), 0
    expected = (within % 251).astype(np.uint16)
    for found in periods(remainders):
        assert np.array_equal(found, (expected[: len(found)] + before % 251) % 251), before
        before += int(within[-1])


@pytest.mark.parametrize("limit", [0, 2], ids=["all", "nearly all"])
def test_select(x, limit):
    kept, count = up.select(x, lambda v: v >= limit), 0
    for items in periods(x):
        expected = items[items >= limit]
        assert np.array_equal(kept[count : count + len(expected)], expected), count
        count += len(expected)
    assert len(kept) == count


def test_positions_past_31_bits():
    x = np.zeros(N, np.int8)
    x[[0, N // 2, N - 1]] = 1
    assert up.nonzero(x)[0].tolist() == [0, N // 2, N - 1]
