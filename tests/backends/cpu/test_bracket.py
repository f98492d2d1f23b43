"""`kth` of a long row, which a sample brackets."""

import math

import numpy as np
import pytest

import upsweep as up
from tests.backends.cpu.core import view
from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.bracket import bracket
from upsweep.backends.cpu.strata import place_in

pytestmark = pytest.mark.usefixtures("three_threads")

N = tuning.BRACKETED_FROM + 1001


def misleading(rng):
    """Small wherever the sample looks."""
    x, size = rng.integers(2**20, 2**30, N), 4 * math.isqrt(N)
    x[place_in(np.arange(size), N // size)] = np.arange(size)
    return x


ROWS = {
    "floats": lambda rng: np.where(rng.random(N) < 0.01, np.nan, rng.standard_normal(N)),
    "halves": lambda rng: rng.standard_normal(N).astype(np.float16),
    "any bits": lambda rng: rng.integers(2**64, size=N, dtype=np.uint64),
    "bytes": lambda rng: rng.integers(-128, 128, N, np.int8),
    "two values": lambda rng: rng.random(N) < 0.5,
    "rising": lambda rng: np.arange(N),
    "misleading": misleading,
}


@pytest.mark.parametrize("name", ROWS)
def test_the_item_is_that_of_the_stable_sort(name):
    rng = np.random.default_rng(0)
    x = ROWS[name](rng)
    order = np.argsort(x, kind="stable")
    for k in 0, 1, 50, N // 2, N - 50, N - 1, *rng.integers(N, size=20).tolist():
        value, index = up.kth(x, k)
        assert index == order[k]
        np.testing.assert_array_equal(value, x[index])


def test_most_words_are_left_out_unless_the_sample_misleads():
    rng = np.random.default_rng(0)
    assert bracket(view(ROWS["any bits"](rng)), N, N // 2).size < N // 7
    assert bracket(view(misleading(rng).view(np.uint64)), N, N // 2) is None
