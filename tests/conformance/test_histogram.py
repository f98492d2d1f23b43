"""Counts and weights in bins."""

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import integers, mostly_on_gpu, raised_by, same


@pytest.mark.sanitize
@pytest.mark.parametrize("n", [0, 1, 255, 256, 4097, 300_001])
def test_bincount_of_few_many_and_hot_values(backend, n):
    n = min(n, 20_001) if backend.name == "emulator" else n
    spread = integers(n, 0, 20_000)
    hot = np.where(spread % 3 > 0, 17_777, spread)
    for x in spread, spread % 5, hot, np.sort(spread):
        same(backend, up.bincount(backend.put(x)), np.bincount(x))
    same(backend, up.bincount(backend.put(hot), length=20_001), np.bincount(hot, minlength=20_001))


def test_bincount_reads_no_padding_and_takes_its_length_from_out(backend):
    x = up.Bounded(backend.put(np.array([1, 1, -7], np.int32)), 2)
    same(backend, up.bincount(x), [0, 2])
    same(backend, up.bincount(x, out=backend.empty(3, np.int64)), [0, 2, 0])


@pytest.mark.parametrize(("bad", "length"), [(-1, None), (-1, 4), (4, 4), (2, 0)])
def test_a_value_without_a_bin_is_an_error(backend, bad, length):
    x = backend.put(np.array([bad], np.int32))
    raised_by(lambda: up.bincount(x, length=length), ValueError, f"bincount: `x` holds {bad}")


def test_weights_are_added_in_double_precision_and_repeat(backend):
    x, weights = integers(20_000, 0, 7), np.random.default_rng(0).random(20_000, np.float32)
    expected = np.bincount(x, weights).astype(np.float32)
    for _ in range(3):
        same(backend, up.bincount(backend.put(x), weights=backend.put(weights)), expected)


def test_rows_of_integer_weights(backend):
    x, weights = backend.put((np.array([2, 0, 2], np.int32), np.full((3, 2), 100, np.int8)))
    same(backend, up.bincount(x, weights=weights), np.array([[100, 100], [0, 0], [200, 200]]))


def test_the_width_of_a_bin_is_not_truncated(backend):
    found = up.histogram(backend.put(np.arange(10, dtype=np.int32)), 4, range=(0, 10))
    same(backend, found, ([3, 2, 3, 2], [0, 2.5, 5, 7.5, 10]))


@pytest.mark.parametrize(
    "dtype", mostly_on_gpu(["float16", "float32", "float64", "int32"], ["float32", "float64"])
)
def test_items_on_and_beside_every_edge_fall_as_in_numpy(backend, dtype):
    for bins, ends in (1, (0.0, 1.0)), (7, (-0.1, 0.7)), (49, (1 / 3, 9.9)), (300, (-70.0, 3.3)):
        edges = np.linspace(*ends, bins + 1).astype(dtype)
        x = np.concatenate([edges, *(np.nextafter(edges, way) for way in (-99, 99))]).astype(dtype)
        same(backend, up.histogram(backend.put(x), bins), np.histogram(x, bins))
        if x.dtype.kind == "f":
            x = np.append(x, np.array([np.nan, np.inf, -np.inf], dtype))
        same(backend, up.histogram(backend.put(x), bins, range=ends), np.histogram(x, bins, ends))


@pytest.mark.parametrize(
    ("dtype", "bins", "end"), [("float16", 10, 60_000), ("float16", 3000, 1), ("float32", 6, 3e38)]
)
def test_items_lie_between_their_edges_where_their_own_type_is_too_narrow(
    backend, dtype, bins, end
):
    x = np.linspace(-end, end, 5001).astype(dtype)
    edges = np.linspace(-end, end, bins + 1).astype(dtype)
    same(backend, up.histogram(backend.put(x), bins, range=(-end, end)), np.histogram(x, edges))


@pytest.mark.parametrize("end", [10**400, np.inf, np.float32("nan")], ids=["huge", "inf", "nan"])
def test_a_range_must_be_finite(end):
    with pytest.raises(ValueError, match="`range` must be finite"):
        up.histogram(np.ones(2), 2, range=(0, end))


@pytest.mark.parametrize("x", [[], [3, 3], [[1, 5], [2, 2]]])
def test_degenerate_ranges_and_shapes(backend, x):
    x = np.array(x, np.float32)
    weights = np.full(x.shape, 0.25, np.float32)
    found = up.histogram(backend.put(x), 3, weights=backend.put(weights))
    same(backend, found, np.histogram(x, 3, weights=weights))


def test_given_edges(backend):
    x = np.append(integers(2000, -5, 25, np.float32) / 2, np.float32([np.nan, np.inf]))
    for edges in [0, 1, 1, 2.5, 10], [-np.inf, 0, np.inf], [3, 3], [3]:
        edges = np.array(edges, np.float64)
        same(backend, up.histogram(*backend.put((x, edges))), np.histogram(x, edges))
    falling = backend.put((x, np.array([0, 2, 1.0])))
    raised_by(lambda: up.histogram(*falling), ValueError, "`bins` must rise.*position 2")


def test_the_range_of_a_bounded_ignores_its_padding(backend):
    x = np.array([1, 2, 4, np.nan], np.float32)
    same(backend, up.histogram(up.Bounded(backend.put(x), 3), 2), np.histogram(x[:3], 2))
    raised_by(lambda: up.histogram(backend.put(x), 2), ValueError, "NaN or infinity")
    close = backend.put(np.array([1, 1 + 2**-23], np.float32))
    raised_by(lambda: up.histogram(close, 9), ValueError, "too narrow.*9 equal bins")


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: up.histogram([1.0], 0), ValueError, "`bins`"),
        (lambda: up.histogram([1.0], "auto"), TypeError, "`bins`"),
        (lambda: up.histogram([1.0], 2, range=(1, 0)), ValueError, "`range`"),
        (lambda: up.histogram([1.0], 2, range=(0, np.inf)), ValueError, "`range`"),
        (lambda: up.histogram([1.0], 2, range=3), TypeError, "`range`"),
        (lambda: up.histogram([1j], 2), TypeError, "`x`"),
        (lambda: up.bincount([1.0]), TypeError, "`x`"),
        (lambda: up.bincount(np.uint64([2**63])), ValueError, f"`x` holds {2**63},"),
        (lambda: up.bincount([[1]]), ValueError, "`x`"),
        (lambda: up.bincount([1], weights=[1, 2]), ValueError, "`weights`"),
        (lambda: up.bincount([1], length=-1), ValueError, "`length`"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_minlength(backend):
    x = backend.put(np.array([2, 0, 2]))
    same(backend, up.bincount(x, minlength=5), [1, 0, 2, 0, 0])
    same(backend, up.bincount(x, minlength=1), [1, 0, 2])
    with pytest.raises(ValueError, match=r"`minlength` is 5, .* only 4"):
        up.bincount(x, length=4, minlength=5)


@pytest.mark.parametrize(
    ("dtype", "low", "high", "bins"),
    [("f2", -0.0739, 0.2462, 1000), ("f4", 0, 2e-42, 100), ("f8", 0, 7e-321, 100)],
)
def test_counts_follow_the_edges_where_the_step_is_rounded_coarsely(
    backend, dtype, low, high, bins
):
    x = np.linspace(low, high, 2001).astype(dtype)
    counts, edges = backend.get(up.histogram(backend.put(x), bins))
    np.testing.assert_array_equal(counts, np.histogram(x, edges)[0])
