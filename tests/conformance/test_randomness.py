"""Statistics over consecutive seeds. They run on the CPU: a GPU is held to the same bits."""

import math
from functools import cache

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import FLOAT_TYPES
from upsweep.compose import random_numbers

SEEDS = {2: 2000, 3: 2000, 5: 2000, 16: 4000, 17: 4000, 32: 4000, 33: 4000}
SEEDS |= dict.fromkeys([255, 256, 1000, 1024], 600) | {4097: 200, 8192: 200}
sizes = pytest.mark.parametrize("n", SEEDS)


@cache
def permutations(n, seeds=None):
    return np.array([up.permutation(n, seed=seed) for seed in range(seeds or SEEDS[n])])


@cache
def cycle_counts(n):
    """A cycle is counted at its least member, which pointer doubling finds."""
    jumps = permutations(n)
    least = np.minimum(jumps, np.arange(n))
    for _ in range(n.bit_length()):
        least = np.minimum(least, np.take_along_axis(least, jumps, 1))
        jumps = np.take_along_axis(jumps, jumps, 1)
    return (least == np.arange(n)).sum(1)


def chi_square(counts, expected=None):
    expected = counts.mean() if expected is None else expected
    return ((counts - expected) ** 2 / expected).sum()


def assert_plausible(statistic, freedom):
    """Five sigma either way, after Wilson and Hilferty's cube root."""
    variance = 2 / (9 * freedom)
    assert abs((statistic / freedom) ** (1 / 3) - 1 + variance) < 5 * math.sqrt(variance)


def assert_mean(values, mean, variance):
    assert abs(np.mean(values) - mean) <= 5 * math.sqrt(variance / np.size(values))


def test_all_24_orders_of_four_are_as_likely():
    _, counts = np.unique(permutations(4, 48_000) @ 4 ** np.arange(4), return_counts=True)
    assert len(counts) == 24
    assert chi_square(counts) < 60


@sizes
def test_half_are_odd(n):
    assert_mean((n - cycle_counts(n)) % 2, 1 / 2, 1 / 4)


@sizes
def test_cycles(n):
    shares = 1 / np.arange(1, n + 1)
    assert_mean(cycle_counts(n), shares.sum(), (shares - shares**2).sum())


@sizes
def test_fixed_points(n):
    fixed = permutations(n) == np.arange(n)
    assert_mean(fixed.sum(1), 1, 1)
    assert_mean(fixed[:, -1], 1 / n, 1 / n)  # the last item may be alone in its row


@sizes
def test_any_item_may_take_any_position(n):
    """Long permutations are counted by their high digits and by their low ones."""
    found, side = permutations(n), min(n, 64)
    for group in np.arange(n) * side // n, np.arange(n) % side:
        counts = np.bincount((group * side + group[found]).ravel(), minlength=side**2)
        expected = np.outer(np.bincount(group), np.bincount(group)).ravel() * len(found) / n
        assert_plausible(chi_square(counts, expected) * (n - 1) / n, (side - 1) ** 2)


@pytest.mark.parametrize("n", [n for n in SEEDS if n >= 16])
def test_neighbours_are_parted(n):
    """Those beside each other in the grid, and those above each other."""
    found = permutations(n)
    assert_mean((np.diff(found) > 0).sum(1), (n - 1) / 2, (n + 1) / 12)
    for distance in 1, 1 << (n - 1).bit_length() // 2:
        gaps = (found[:, distance:] - found[:, :-distance]) % n
        assert_plausible(chi_square(np.bincount(gaps.ravel(), minlength=n)[1:]), n - 2)


@sizes
def test_the_next_seed_is_unrelated(n):
    found = permutations(n)
    assert_mean((found[1:] == found[:-1]).sum(1), 1, 1)


@pytest.mark.parametrize("n", [2**22, 2**21 + 1])
def test_one_long_permutation(n):
    found = up.permutation(n, seed=0)
    assert np.bincount(found).max() == 1
    assert_mean((np.diff(found) > 0).sum(), n / 2, n / 12)
    for digits in found % 256, found * 256 // n:
        assert_plausible(chi_square(np.bincount(digits[1:] * 256 + digits[:-1])), 255**2)


def test_philox_gives_its_authors_known_answer():
    def words(key, counter):
        return tuple(random_numbers.philox(key, counter, 0x13198A2E, 0x03707344))

    key, counter = np.uint64([0x299F31D0A4093822]), np.uint64([0x85A308D3243F6A88])
    found = np.concatenate(up.transform(words, key, counter))
    assert found.tolist() == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_uniform_fills_the_interval_but_for_its_end(dtype):
    found = up.copy(up.views.uniform(2**20, seed=0, dtype=dtype))
    assert found.dtype == dtype
    cells = (found.astype(float) * 64).astype(int)
    assert (cells.min(), cells.max()) == (0, 63)
    assert_plausible(chi_square(np.bincount(cells[::2] * 64 + cells[1::2])), 64**2 - 1)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_normal_has_the_right_moments_and_tails(dtype):
    found = up.copy(up.views.normal(2**20, seed=0, dtype=dtype)).astype(float)
    for power, mean, variance in (1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96):
        assert_mean(found**power, mean, variance)
    for limit in -4, -3, -1, 0, 0.5, 3, 4:
        share = math.erfc(-limit / math.sqrt(2)) / 2
        assert_mean(found < limit, share, share * (1 - share))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normal_is_box_and_mullers_to_within_rounding(dtype):
    words = up.transform(lambda i: tuple(random_numbers.philox(i & 0, i, 1)), np.arange(100_000))
    a, b, c, d = (word.astype(np.uint64) for word in words)
    fraction = ((a << 32 | b) >> 1 | 1).astype(dtype).astype(float) / 2.0**63
    angle = (c << 32 | d | 1).view(np.int64) * (np.pi / 2.0**64)
    found = up.copy(up.views.normal(100_000, seed=0, dtype=dtype))
    expected = np.sqrt(-2 * np.log(fraction)) * np.sin(angle)
    np.testing.assert_allclose(found, expected, rtol=5 * np.finfo(dtype).eps)


def test_views_and_seeds_are_independent():
    views = up.views.uniform, up.views.normal, up.views.permutation
    found = [up.copy(view(2**16, seed=seed)) for view in views for seed in (0, 1, 2**32)]
    assert np.abs(np.corrcoef(found) - np.eye(9)).max() < 5 / 2**8
