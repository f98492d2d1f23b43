"""The GPU's sorts of segments, at the lengths and bit patterns where each changes what it does."""

import dataclasses
import math
from itertools import islice, pairwise

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import mostly_on_gpu, same, stable_order
from upsweep.backends.cuda.tuning import TABLES, table_for

NAMES = [
    "float32 indices",
    "uint32 bare",
    "int64 carried",
    "float64 indices",
    "int8 indices",
    "int16 bare",
]
CASES = mostly_on_gpu(NAMES, NAMES[:3])


def patterns(dtype, n):
    """Keys in which few, many or no bits vary, and keys that only their lowest bits tell apart."""
    rng, size = np.random.default_rng(n), np.dtype(dtype).itemsize
    words = rng.integers(0, 2**64, n, np.uint64)
    top = np.uint64(1 << 8 * size - 1)
    clustered = words & np.uint64(63) | np.where(rng.random(n) < 0.1, top >> np.uint64(1), 0)
    tied = words[rng.integers(0, min(n, 5), n)]
    masks = 0, 0xFF00, 0xFF0FF0, 0x0100_0000_0000_FFFF, 2**64 - 1
    for bits in (
        *(words & np.uint64(mask) for mask in masks),
        clustered,
        tied,
        words | ~(words >> 61),
    ):
        yield bits.astype(f"u{size}").view(dtype)
    if np.dtype(dtype).kind == "f":
        yield rng.choice(np.array([0, -0.0, np.nan, -np.nan, np.inf, -1], dtype), n)
        yield rng.normal(size=n).astype(dtype)


def check(gpu, keys, payload, order, **where):
    """`order` has the positions in the flattened keys."""
    given, expected = gpu.put(keys), keys.ravel()[order]
    if payload == "bare":
        same(gpu, up.sort(given, **where), expected)
    elif payload == "indices":
        found = up.sort_by_key(given, up.views.counting(keys.shape[-1]), descending=True, **where)
        same(gpu, found, (expected, order % keys.shape[-1]))
    else:
        values = ~np.arange(keys.size, dtype=np.int32).reshape(keys.shape)
        found = up.sort_by_key(given, gpu.put(values), **where)
        same(gpu, found, (expected, values.ravel()[order]))


def limits(gpu, dtype):
    """The longest rows that are sorted in registers, and in shared memory."""
    table, size = table_for(gpu.device.architecture), max(4, np.dtype(dtype).itemsize)
    return 32 * table.row_sorts[size].items, math.prod(table.segment_sorts[size][:2])


def check_rows(gpu, case, count, width):
    dtype, payload = case.split()
    for keys in patterns(dtype, count * width):
        rows = keys.reshape(count, width)
        order = stable_order(rows, payload == "indices") + width * np.arange(count)[:, None]
        check(gpu, rows, payload, order)


def check_segments(gpu, case, lengths):
    (dtype, payload), offsets = case.split(), np.cumsum([0, *lengths])
    for keys in patterns(dtype, offsets[-1]):
        parts = [a + stable_order(keys[a:b], payload == "indices") for a, b in pairwise(offsets)]
        check(gpu, keys, payload, np.concatenate(parts), offsets=gpu.put(offsets))


@pytest.mark.parametrize("case", CASES)
def test_rows(gpu, case):
    network, tile = limits(gpu, case.split()[0])
    least = max(network, table_for(gpu.device.architecture).short_segments_up_to)
    for width in 1, 3, 8, 32, 33, network // 2, network - 1, network, network + 1, tile, tile + 1:
        check_rows(gpu, case, 2 + least // width, width)


@pytest.mark.parametrize("case", mostly_on_gpu(NAMES[:3], NAMES[:1]))
def test_too_few_items_to_fill_the_gpu(gpu, case):
    table = table_for(gpu.device.architecture)
    ranked = table.rank_sort_up_to
    check_segments(gpu, case, [0, 1, ranked // 2, 31, 0, ranked // 2 - 32])
    check_segments(gpu, case, [7, ranked - 6])
    for shape in table.one_block_sorts:
        width = shape.threads * shape.items
        check_rows(gpu, case, 2 + ranked // width, width)


@pytest.mark.parametrize("case", CASES)
def test_long_segments_among_short_ones(gpu, case):
    table, (_, tile) = table_for(gpu.device.architecture), limits(gpu, case.split()[0])
    long = max(4 * tile, table.short_sort_below) + 5
    check_segments(gpu, case, [3, tile + 1, long, 0, tile, 2 * tile, 70, *[1] * 130, tile + 9])


def test_64_bit_offsets(gpu, monkeypatch):
    architecture = gpu.device.architecture
    table = dataclasses.replace(table_for(architecture), wide_offsets_from=0)
    monkeypatch.setitem(TABLES, architecture, table)
    check_rows(gpu, "int16 indices", 3, 2 * limits(gpu, "int16")[1] + 1)

    haystack = np.arange(table.search_tree_from + 77, dtype=np.int32) // 3
    needles = np.arange(-1, haystack[-1] + 2, dtype=np.int32)
    same(gpu, up.searchsorted(*gpu.put((haystack, needles))), haystack.searchsorted(needles))


def test_more_segments_than_one_block_lists(gpu):
    _, tile = limits(gpu, "uint32")
    check_segments(gpu, "uint32 bare", [2 * tile + 1, *[0, 1] * 600, tile + 1])


def test_a_graph_follows_the_offsets_that_it_finds(gpu):
    _, tile = limits(gpu, "uint32")
    n = 4 * tile
    keys, offsets = next(islice(patterns("uint32", n), 4, None)), gpu.put(np.array([0, 5, n]))
    given = gpu.put(keys)
    found, replay = gpu.capture(lambda: up.sort(given, offsets=offsets))
    for middle, end in (2 * tile, n), (tile, tile + 9), (0, n - 1):
        gpu.assign(offsets, np.array([0, middle, end]))
        replay()
        first, second, rest = np.split(keys, [middle, end])
        same(gpu, found, np.concatenate([np.sort(first), np.sort(second), rest]))
