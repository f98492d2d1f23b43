"""A long histogram partitions its indices, and is right even if the partitions overflow."""

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import integers, same, same_bounded
from upsweep.backends.cuda.tuning import table_for


def shape_of(gpu):
    return table_for(gpu.device.architecture).partitions


def crowded(n, bins, shape):
    """Too many distinct indices for the cache, and all in a few partitions."""
    groups = np.arange(bins) // 8
    skews = (groups >> shape.bits) * 0x9E3779B9 % 2**32 >> 32 - shape.bits
    chosen = np.flatnonzero((groups + skews) % 2**shape.bits < 3)
    return chosen[integers(n, 0, len(chosen))].astype(np.int32)


def inputs(n, bins, shape):
    spread = integers(n, 0, bins)
    hot = np.where(spread % 3 > 0, bins - 1, spread)
    return spread, hot, np.sort(spread), crowded(n, bins, shape), spread % 2**shape.cache_bits


@pytest.mark.sanitize
def test_counts_and_firsts(gpu):
    shape = shape_of(gpu)
    n = max(shape.shortest, 2**13) + shape.tile_size + 5
    for x in inputs(n, n // 2, shape):
        same(gpu, up.bincount(gpu.put(x), length=n), np.bincount(x, minlength=n))
        same(gpu, up.unique_all(gpu.put(x), like=gpu.like), tuple(np.unique(x, True, True, True)))


def test_partitions_with_more_slots_than_a_block_counts(gpu):
    shape = shape_of(gpu)
    bins = (shape.slots << shape.bits) + 1001
    x = np.append(integers(bins, 0, bins), np.int32([0, bins - 1] * 2))
    same(gpu, up.bincount(gpu.put(x), length=bins), np.bincount(x))
    same(gpu, up.unique_all(gpu.put(x), like=gpu.like), tuple(np.unique(x, True, True, True)))


def test_an_input_that_is_partitioned_in_several_rounds_and_is_partly_valid(gpu):
    shape = shape_of(gpu)
    bins = 20_000
    x = np.resize(integers(100_003, 0, bins), shape.longest + 3 * shape.tile_size)
    x[shape.longest + 7 :: 2] += 1
    on_device = gpu.put(x)
    for live in 0, shape.tile_size + 1, shape.longest + shape.tile_size + 1:
        counts = up.bincount(up.Bounded(on_device, live), length=bins + 1)
        same(gpu, counts, np.bincount(x[:live], minlength=bins + 1))


def test_a_first_position_in_a_later_round(gpu):
    shape = shape_of(gpu)
    x = np.zeros(shape.longest + 5000, np.int32)
    x[-5000:] = np.arange(5000, 0, -1)
    indices = up.unique_all(gpu.put(x), size=5001).indices
    same_bounded(gpu, indices, np.r_[0, len(x) - np.arange(1, 5001)], 5001)


def test_the_partitions_are_used(gpu):
    if gpu.name != "emulator":
        pytest.skip("only the emulator lists its launches")
    shape, launched = shape_of(gpu), gpu.device.launched
    for n in shape.shortest - 1, shape.shortest:
        launched.clear()
        up.bincount(gpu.put(integers(n, 0, 5000)), length=5000)
        assert ("upsweep_histogram_partitions" in launched) == (n == shape.shortest)
