import numpy as np
import pytest
from numpy.exceptions import AxisError

import upsweep as up
from benchmarks.distributions import DISTRIBUTIONS, is_first_sampled, keys
from tests.conformance.oracle import (
    EVERY_TYPE,
    FLOAT_TYPES,
    integers,
    mostly_on_gpu,
    raised_by,
    same,
    same_bounded,
    stable_order,
)


def first_of_sort(x, k, largest=True, axis=-1):
    order = np.take(stable_order(x, largest, axis), k if np.ndim(k) else np.arange(k), axis)
    return np.take_along_axis(x, order, axis), order


def check_topk(backend, x, k, largest=True, axis=-1):
    found = up.topk(backend.put(x), k, largest=largest, axis=axis)
    same(backend, found, first_of_sort(x, k, largest, axis))


def check_kth(backend, x, k, axis=-1):
    expected = tuple(part.squeeze(axis) for part in first_of_sort(x, [k], False, axis))
    same(backend, up.kth(backend.put(x), k, axis=axis), expected)


@pytest.mark.parametrize("dtype", mostly_on_gpu(EVERY_TYPE, ["int8", "bfloat16", "float64"]))
def test_any_bits_of_every_type(backend, dtype):
    size = np.dtype(dtype).itemsize
    bits = integers(3000 * size, 0, 2 if dtype == "bool" else 256, np.uint8)
    with np.errstate(invalid="ignore"):
        check_topk(backend, bits.view(dtype), 40)


@pytest.mark.parametrize("dtype", mostly_on_gpu(FLOAT_TYPES, ["bfloat16"]))
@pytest.mark.parametrize("zeros", [0, 100])
def test_nan_is_greatest(backend, dtype, zeros):
    x = backend.put(np.array([-2, np.nan, -0.5, np.inf, -np.inf, 3] + [0] * zeros, dtype))
    same(backend, up.topk(x, 3).indices, [1, 3, 5])
    same(backend, up.topk(x, 3, largest=False).indices, [4, 0, 2])


def test_zeros_tie_and_so_do_nans_and_both_keep_their_signs(backend):
    x = np.tile(np.float32([0.0, -np.nan, -0.0, np.nan]), 50)
    check_topk(backend, x, 100)
    for k in 0, 1, 99, 100, 199:
        check_kth(backend, x, k)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_every_distribution(backend, distribution):
    n = 5000 if backend.name == "emulator" else 600_001
    x = keys(distribution, "float32", n)
    values, order = first_of_sort(x, n)
    for k in 1, 100, 257, n // 2:
        same(backend, up.topk(backend.put(x), k), (values[:k], order[:k]))
    check_kth(backend, x, n // 3)


def test_ties_at_the_edges_of_tiles_and_parts(backend):
    edges = (64, 128, 256, 768) if backend.name == "emulator" else (64, 2048, 4096, 16384, 32768)
    for n in (edge + step for edge in edges for step in (-1, 0, 1)):
        x = integers(n, 0, 3, np.float32, seed=n)
        for k in 1, n // 2, n:
            check_topk(backend, x, k)
            check_kth(backend, x, k - 1)


@pytest.mark.parametrize("places", [(0, 1023, 1024), (5000, 5001, 5002), (9, 12_288, 12_299), ()])
def test_a_small_k_finds_items_in_one_group_in_several_and_after_the_last(backend, places):
    x = integers(12_300, 0, 2, np.float32)
    x[list(places)] = 5
    check_topk(backend, x, 3)
    check_kth(backend, -x, 2)


@pytest.mark.parametrize("shape", [(26_005,), (3, 25_601)])
def test_a_few_of_wide_rows_with_ties_between_groups(backend, shape):
    x = integers(shape, 0, 2, np.float32)
    x[..., [127, 128, 5000, 5001, -1]] = 5
    for k in 3, 100:
        check_topk(backend, x, k)


@pytest.mark.parametrize(
    ("k", "period", "n"), [(16, 32, 2000), (100, 256, 8000), (256, 1024, 9000)]
)
def test_a_few_that_all_lie_in_a_few_columns(backend, k, period, n):
    positions = np.arange(n, dtype=np.float32)
    for trend in positions, -positions, integers(n, 0, n, np.float32):
        check_topk(backend, np.where(positions % period < k - 1, n + trend, -n), k)


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", mostly_on_gpu(["float32", "int64", "bfloat16"], ["float32"]))
def test_a_large_k_of_rows_that_mislead_a_sample(backend, dtype):
    """Its threshold lets too few items of one row pass, and too many of the other."""
    k, width = 500, 6001
    bias = np.outer([100, -100], is_first_sampled(np.arange(width), k))
    check_topk(backend, (integers((2, width), 0, 100) + bias).astype(dtype), k)


def test_each_side_of_the_limits_on_k(backend):
    limits = (16, 128, 520) if backend.name == "emulator" else (16, 128, 520, 1040, 2080, 4160)
    for limit in limits:
        for width in limit + 1, 4 * limit + 3:
            x = integers((2, width), 0, limit, np.float32)
            check_topk(backend, x, limit)
            check_topk(backend, x, limit + 1)


def test_a_large_k_of_rows_with_group_maxima(backend):
    x = integers((2, 35_003), 0, 5000, np.float32)
    x[:, [0, -1]] = 5000
    check_topk(backend, x, 130)


@pytest.mark.parametrize("items_below", [0, 2**18])
def test_places_in_short_sorted_rows(backend, monkeypatch, items_below):
    monkeypatch.setattr("upsweep.algorithms.topk._SORT_ITEMS_BELOW", items_below)
    x = integers((70, 33), -9, 9)
    for k in 1, 8, 32:
        check_topk(backend, x, k)
        check_kth(backend, x, k)


def test_rows_in_parts_whose_counters_fit_the_workspace_or_not(gpu):
    for rows in (1, 3, 1) if gpu.name == "emulator" else (1, 3, 4, 100, 1):
        x = np.random.default_rng(rows).integers(
            -(2**40), 2**40, (rows, 1500 if gpu.name == "emulator" else 40_000)
        )
        check_kth(gpu, x, 700)
        check_topk(gpu, x, 700)


def test_groups_of_groups(backend):
    if backend.name == "emulator":
        pytest.skip("too long to emulate")
    x = integers(2**23 + 1025, dtype=np.int8)
    x[[2**22 + 5, -1026]] = 120
    same(backend, up.topk(backend.put(x), 2), ([120, 120], [2**22 + 5, len(x) - 1026]))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((40, 9), -1), ((7, 100), 1), ((2, 700), 1), ((2, 8192), 1), ((3, 90, 2), 1), ((90, 1), 0)],
)
def test_along_an_axis(backend, shape, axis):
    x = integers(shape, -20, 20, np.float32)
    check_topk(backend, x, 2, largest=False, axis=axis)
    check_kth(backend, x, 1, axis)


@pytest.mark.parametrize("dtype", [np.int16, np.int64])
def test_records_with_a_direction_for_each_field(backend, dtype):
    a, b = integers(300, 0, 4, dtype), integers(300, seed=1)
    order = np.lexsort((b, -a))[:9]
    found = up.topk(backend.put((a, b)), 9, largest=(True, False))
    same(backend, found, ((a[order], b[order]), order))


def test_times():
    x = np.array(["2024-01-02", "NaT", "1969-01-01"] * 30, "M8[D]")
    assert up.topk(x, 31).indices.tolist() == [*range(1, 90, 3), 0]
    assert up.kth(x, 29).indices == 89


def test_a_view_into_an_out_that_overlaps_it(backend):
    x = integers(200)
    placed, indices = backend.put(x), backend.empty(5, np.uint8)
    up.topk(up.views.reverse(placed), 5, dtype=np.uint8, out=(placed[::40], indices))
    values, order = first_of_sort(x[::-1], 5)
    x[::40] = values
    same(backend, (placed, indices), (x, order.astype(np.uint8)))


def test_a_bounded_gives_at_most_its_live_items(backend):
    x = np.tile(np.uint8([0, 255, 0]), 70)
    for count in 0, 3, 9, 210:
        live = up.Bounded(backend.put(x), backend.put(np.int64(count)))
        expected = first_of_sort(x[:count], min(count, 7))
        for found, wanted in zip(up.topk(live, 7), expected, strict=True):
            same_bounded(backend, found, wanted, 7)
        if count:
            last = stable_order(x[:count])[-1]
            same(backend, up.kth(live, count - 1), (x[last], last))
    short = up.Bounded(backend.put(x), backend.put(np.int64(3)))
    raised_by(lambda: up.kth(short, 3), ValueError, "`k` is 3, but there are only 3 items")


@pytest.mark.parametrize("axis", [0, 1])
def test_bounded_rows(backend, axis):
    x = integers((8, 6))
    found = up.topk(up.Bounded(backend.put(x), backend.put(np.int64(3))), 4, axis=axis)
    expected = first_of_sort(x[:3], (3, 4)[axis], axis=axis)
    for part, wanted in zip(found, expected, strict=True):
        same_bounded(backend, part, wanted, (4, 8)[axis])


def check_segments(backend, x, k, lengths, largest=True):
    offsets = np.cumsum([0, *lengths])
    expected = np.full((len(lengths), k), -1)
    for row, start, stop in zip(expected, offsets, offsets[1:], strict=False):
        row[: stop - start] = start + stable_order(x[start:stop], largest)[:k]
    found = up.topk(backend.put(x), k, largest=largest, offsets=backend.put(offsets))
    same(backend, found, (np.where(expected < 0, 0, x[expected]), expected))


@pytest.fixture
def no_sort(monkeypatch):
    monkeypatch.delattr("upsweep.algorithms.topk.sort_segmented")


@pytest.mark.sanitize
@pytest.mark.parametrize("k", [1, 3, 40, 130])
def test_segments_of_mixed_lengths(backend, no_sort, k):
    """The longest have group maxima, and their greatest lie at their ends, beside greater ones."""
    lengths = [0, 1, 3, 31, k - 1, k, k + 1, 400, 0, 128 * k + 100, 128 * k + 256, 17_000, 2]
    x = integers(sum(lengths) + 5, 1, 50, np.float32)
    for number, end in enumerate(np.cumsum(lengths)):
        x[end - 1 : end + 1] = 50 + number % 3
    check_segments(backend, x, k, lengths)


@pytest.mark.parametrize("dtype", mostly_on_gpu(["uint8", "float64", "bfloat16"], ["uint8"]))
def test_segments_of_the_least_words_are_not_taken_for_padding(backend, no_sort, dtype):
    for largest in True, False:
        check_segments(backend, (integers(900, 0, 2) * 255).astype(dtype), 5, [4, 800, 7], largest)


def test_segments_on_several_threads(backend, no_sort):
    if backend.name == "emulator":
        pytest.skip("too long to emulate")
    lengths = [*integers(200, 0, 3000), 700_000, 0, 0]
    for k in 8, 300:
        check_segments(backend, np.arange(sum(lengths), dtype=np.float32) % 99_991, k, lengths)


def test_items_after_the_last_offset_are_not_read(backend):
    x, indices = np.arange(20_000, dtype=np.float32), np.arange(20_000)
    indices[1000:] = 10**7
    gathered = up.views.gather(backend.put(x), backend.put(indices))
    found = up.topk(gathered, 2, offsets=backend.put(np.array([0, 10, 1000])))
    same(backend, found.indices, [[9, 8], [999, 998]])


def test_a_large_k_and_segments_in_a_graph(gpu):
    x, offsets = gpu.put(np.zeros(17_000, np.float32)), gpu.put(np.array([0, 0, 0]))
    found, replay = gpu.capture(lambda: (up.topk(x, 300), up.topk(x, 3, offsets=offsets)))
    gpu.assign(x, drawn := integers(17_000, 0, 9000, np.float32))
    gpu.assign(offsets, [0, 16_000, 16_000])
    replay()
    same(gpu, found[0], first_of_sort(drawn, 300))
    same(gpu, found[1].indices, [first_of_sort(drawn[:16_000], 3)[1], [-1] * 3])


def test_segments_that_are_sorted_for_a_very_large_k(backend):
    check_segments(backend, integers(5600, 1, 50, np.float32), 5000, [0, 7, 5500])


def test_bounded_offsets_and_segments_of_nothing():
    offsets = up.Bounded(np.array([0, 1, 3, 99]), np.array(3))
    found = up.topk(np.float32([5, 6, 4]), 4, offsets=offsets).indices
    assert found.trim().tolist() == [[0, -1, -1, -1], [1, 2, -1, -1]]
    assert up.topk(np.float32([]), 1, offsets=[0, 0]).indices.tolist() == [[-1]]
    assert up.topk(np.float32([1]), 2, offsets=[0]).indices.shape == (0, 2)


def test_degenerate_calls(backend):
    for shape, k in ((0,), 0), ((500,), 0), ((3, 0), 0), ((0, 3), 2):
        check_topk(backend, integers(shape), k)
    check_kth(backend, integers((0, 3)), 2)
    same(backend, up.topk(backend.put(np.float32(4)), 1), ([4], [0]))
    same(backend, up.kth(backend.put(np.float32(4)), 0), (4, 0))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: up.topk([1, 2], 3), ValueError, "`k` is 3, but there are only 2 items"),
        (lambda: up.kth([1, 2], 2), ValueError, "`k` is 2, but there are only 2 items"),
        (lambda: up.kth([1, 2], -99), ValueError, "`k` is -99, but"),
        (lambda: up.topk([1, 2], 1.0), TypeError, "`k` must be an integer"),
        (lambda: up.topk([1, 2], 1, largest="no"), TypeError, "`largest` must be True or False"),
        (lambda: up.topk([1, 2], 1, axis=1), AxisError, "axis 1"),
        (lambda: up.topk([1, 2], 1, offsets=[0, 3]), ValueError, "out of bounds for length 2"),
        (lambda: up.topk([1], 1, offsets=[0, 1], dtype="u4"), TypeError, "cannot hold the -1"),
        (lambda: up.topk([1j], 1), TypeError, "complex numbers have no order"),
        (lambda: up.topk([1], 1, out=np.zeros(1)), TypeError, r"tuple \(values, indices\)"),
    ],
)
def test_bad_arguments(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
