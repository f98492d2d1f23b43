"""The loops that are arranged for vectors, at the ends of their batches and blocks."""

import numpy as np
import pytest

import upsweep as up
from tests.backends.cpu.core import assert_same_bits
from upsweep.backends.cpu import tuning

pytestmark = pytest.mark.usefixtures("three_threads")

N = tuning.SHARE + tuning.BATCH + 3
PLACES = [0, 1, tuning.BATCH - 1, tuning.BATCH, tuning.BLOCK - 1, tuning.BLOCK, N - 2, N - 1]

CHECKED = {
    "gather": lambda at: up.gather(np.zeros(9), at),
    "total": lambda at: up.reduce(up.views.gather(np.zeros(9, int), at)),
    "select": lambda at: up.nonzero(up.views.gather(np.zeros(9, bool), at)),
    "scatter": lambda at: up.scatter(np.zeros(9), at, np.ones(N), op=up.add),
    "rows": lambda at: up.reduce(up.views.gather(np.zeros((9, 600), np.int8), at), up.maximum),
}


@pytest.mark.parametrize("name", CHECKED)
def test_one_bad_index_is_found_anywhere(name):
    for place in PLACES:
        at = np.zeros(N, int)
        at[place] = 9 + place
        with pytest.raises(IndexError, match=f"index {9 + place} is out"):
            CHECKED[name](at)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_the_first_of_equal_extremes_is_found_anywhere(dtype):
    highest = np.inf if dtype == np.float32 else np.iinfo(dtype).max
    assert up.argmin(np.full(N, highest, dtype)) == 0
    for place in PLACES:
        x = np.ones(N, dtype)
        x[place::7] = 0
        assert up.argmin(x) == place
        assert up.argmin(x, offsets=[0, 0, place + 1]).tolist() == [-1, x[: place + 1].argmin()]


def test_one_flag_decides_anywhere():
    for place in PLACES:
        flags = np.arange(N) == place
        assert (up.any(flags), up.all(~flags), up.count(flags)) == (True, False, 1)
    assert (up.any(np.zeros(N, bool)), up.all(np.ones(N, bool))) == (False, True)


@pytest.mark.parametrize("n", [1, 2, 3, 4, tuning.BLOCK + 1, tuning.BLOCK + 2, N])
def test_neighbours_are_read_across_blocks(n):
    x = np.random.default_rng(n).integers(3, size=n)
    assert_same_bits(up.adjacent_difference(x), np.diff(x, prepend=0))
    keys, counts = up.run_length_encode(x)
    assert_same_bits(keys.repeat(counts), x)
    assert np.diff(keys).all()


@pytest.mark.parametrize("counts", [[0, 1], [0, 7, 8, 9], [0] * 50 + [600], [0, 0, tuning.BLOCK]])
def test_repeat_reads_no_item_that_has_no_copies(counts):
    counts = np.random.default_rng(0).choice(counts, N // max(1, sum(counts) // len(counts)) + 9)
    x = np.arange(len(counts), dtype=np.int16)
    items = up.views.gather(x, np.where(counts, np.arange(len(x)), 10**9))
    found, flags = up.repeat((items, x % 3 == 0), counts)
    assert_same_bits(found, x.repeat(counts))
    assert_same_bits(flags, found % 3 == 0)
