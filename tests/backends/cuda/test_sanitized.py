"""Every kernel, on inputs small enough for compute-sanitizer, which sanitize.py runs."""

import numpy as np
import pytest

import upsweep as up
from benchmarks.distributions import keys

pytestmark = [pytest.mark.gpu_only, pytest.mark.sanitize]


@pytest.mark.parametrize(
    ("dtype", "distribution", "n"),
    [
        ("uint32", "uniform", 777),
        ("uint32", "uniform", 3001),
        ("uint32", "uniform", 6001),
        ("uint32", "uniform", 70_001),
        ("uint32", "zipf", 70_001),
        ("int64", "one-outlier", 40_001),
        ("int64", "normal", 40_001),
    ],
)
def test_sort(gpu, dtype, distribution, n):
    x = keys(distribution, dtype, n)
    np.testing.assert_array_equal(gpu.get(up.sort(gpu.put(x))), np.sort(x))
    np.testing.assert_array_equal(gpu.get(up.argsort(gpu.put(x))), np.argsort(x, kind="stable"))


@pytest.mark.parametrize("offset", [0, 1], ids=["aligned", "misaligned"])
def test_scan_reduce_select_and_transform(gpu, offset):
    x = keys("uniform", "int32", 600_001)[offset:]
    array = gpu.put(x)
    totals = gpu.get(up.scan(array, dtype=np.int32))
    np.testing.assert_array_equal(totals, x.cumsum(dtype=np.int32))
    assert gpu.get(up.reduce(array)) == x.sum()
    np.testing.assert_array_equal(gpu.get(up.select(array, lambda v: v > 0)), x[x > 0])
    np.testing.assert_array_equal(gpu.get(up.transform(lambda v: v >> 3, array)), x >> 3)


def test_merges_and_search(gpu):
    x = keys("uniform", "int32", 70_001)
    array, expected = gpu.put(x), np.sort(x)
    ordered = up.sort(array, less=lambda a, b: a < b)
    np.testing.assert_array_equal(gpu.get(up.merge(ordered, ordered)), expected.repeat(2))
    np.testing.assert_array_equal(
        gpu.get(up.searchsorted(ordered, array)), expected.searchsorted(x)
    )


def test_runs(gpu):
    runs = gpu.put(np.arange(50_000, dtype=np.int32) // 100)
    distinct, totals = gpu.get(up.reduce_by_key(runs, runs))
    np.testing.assert_array_equal(distinct, np.arange(500))
    np.testing.assert_array_equal(totals, 100 * distinct)
