"""Float sums have one order, so the same bits on every back end, in any batch and layout."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import upsweep as up
from tests.conformance.oracle import mostly_on_gpu, same
from tests.conformance.sum_oracle import TYPES, noise, running_sums, scanned, summed
from tests.devices import Emulator, open_backend
from upsweep.backends.cpu.runtime import threads as settings
from upsweep.backends.cuda.tuning import HOPPER, TABLES, TileShape

LENGTHS = 1, 2, 3, 7, 8, 9, 33, 100, 255, 512, 513, 1025, 4099, 16_384, 16_385, 70_001
WIDTHS = 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 33, 64, 65, 100, 256, 257, 512, 1000, 1025, 2052, 20_001


def check(backend, x, axis=0):
    items, expected = backend.put(x), scanned(x, axis)
    same(backend, up.scan(items, axis=axis), expected)
    same(backend, up.reduce(items, axis=axis), expected.take(-1, axis))


def test_the_oracle_is_the_recursion():
    def by_halves(x):
        if len(x) == 1:
            return x
        half = 1 << (len(x) - 1).bit_length() - 1
        left = by_halves(x[:half])
        return np.concatenate([left, left[-1] + by_halves(x[half:])])

    x = noise(1000)
    assert running_sums(x).tobytes() == by_halves(x).tobytes() != x.cumsum().tobytes()


@pytest.mark.sanitize
def test_whole_arrays(backend):
    for n in LENGTHS:
        check(backend, noise(n))


@pytest.mark.parametrize("dtype", mostly_on_gpu(TYPES, ("float16", "float64", "complex64")))
def test_every_type(backend, dtype):
    check(backend, noise(20_001, dtype))
    for axis in 0, 1:
        check(backend, noise((301, 37), dtype), axis)


@pytest.mark.sanitize
def test_rows_of_any_width(backend):
    for width in WIDTHS:
        check(backend, noise((3 + 5000 // width, width)), 1)


def test_a_row_has_the_same_bits_at_any_place(backend):
    for width in 7, 65, 1025, 9001:
        row, count = noise(width), 3 + 40_000 // width
        batch, expected = np.tile(row, (count, 1)), np.tile(scanned(row), (count, 1))
        starts = 1 + width * np.arange(count + 1)
        flat, offsets = backend.put((np.append(row[:1], batch), np.append(0, starts)))
        for total, rows in (up.scan, expected), (up.reduce, expected[:, -1]):
            same(backend, total(backend.put(batch), axis=1), rows)
            same(backend, total(backend.put(batch.T.copy()), axis=0), rows.T)
            same(backend, total(flat, offsets=offsets), np.append(row[:1], rows))


def test_columns_of_any_height(backend):
    for height in 1, 2, 7, 8, 9, 100, 128, 129, 257, 1000, 16_384, 33_001:
        check(backend, noise((2, height, 3)), 1)
    check(backend, noise((300, 1100)))


def test_strides_and_alignment_change_nothing(backend):
    x = noise(40_001)
    check(backend, x[1:])
    check(backend, x[::3])
    check(backend, x[1:].reshape(200, 200), 1)
    check(backend, x[1:].reshape(200, 200).T, 0)
    check(backend, x[1:].reshape(200, 200)[:, :150], 0)
    transposed = x[1:].reshape(200, 200).T
    same(backend, up.reduce(backend.put(transposed), axis=None), summed(transposed.ravel()))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("exclusive", [False, True])
def test_init_is_added_last(backend, exclusive, reverse):
    options = {"exclusive": exclusive, "reverse": reverse}
    for shape, axis in ((20_001,), 0), ((700, 3), 1), ((5, 1201), 1), ((701, 5), 0):
        x = noise(shape)
        init = np.float32(0.3) + summed(x, axis)
        given, start = backend.put((x, init))
        found = up.scan(given, axis=axis, init=start, **options)
        same(backend, found, scanned(x, axis, init, **options))
        same(backend, up.reduce(given, axis=axis, init=start), summed(x, axis, init))


def test_a_bounded_sequence_sums_as_its_items_do(backend):
    x = noise(40_001)
    for n in 1, 777, 20_001:
        given = up.Bounded(backend.put(x), n)
        assert backend.get(up.scan(given).data)[:n].tobytes() == scanned(x[:n]).tobytes()
        same(backend, up.reduce(given), summed(x[:n]))


def test_records_and_functions_that_only_add(backend):
    x, counts = noise(5001), np.arange(5001)
    same(backend, up.scan(backend.put(x), lambda a, b: b + a), scanned(x))
    same(backend, up.scan(backend.put((x, counts))), (scanned(x), counts.cumsum()))
    same(backend, up.reduce(backend.put((x, x, x))), (summed(x),) * 3)


def test_a_product_is_rounded_before_it_is_added(backend):
    x, y = noise((2, 300, 8))
    products = up.views.map(np.multiply, *backend.put((x, y)))
    for axis in 0, 1:
        same(backend, up.scan(products, axis=axis), scanned(x * y, axis))
        same(backend, up.reduce(products, axis=axis), summed(x * y, axis))


def test_negative_zeros_keep_their_sign(backend):
    for shape, axis in ((1001,), 0), ((9, 5), 1), ((301, 5), 0):
        check(backend, np.full(shape, -0.0, np.float32), axis)
    zeros = backend.put(np.full(9, -0.0, np.float32))
    same(backend, up.reduce(up.Bounded(zeros, 5)), np.float32(-0.0))
    same(backend, up.reduce(up.Bounded(zeros, 0)), np.float32(0.0))


@given(n=st.integers(2, 40_000), seed=st.integers(0, 99), spread=st.integers(0, 20))
def test_sums_of_non_negative_items_never_fall_or_move_at_a_zero(backend, n, seed, spread):
    rng = np.random.default_rng(seed)
    x = (rng.random(n) ** (1 + spread) * rng.integers(0, 2, n)).astype(np.float32)
    rows = x[: n // 2 * 2]
    for items, axis in (x, 0), (rows.reshape(2, -1), 1), (rows.reshape(-1, 2), 0):
        steps = np.diff(backend.get(up.scan(backend.put(items), axis=axis)), axis=axis)
        assert (steps >= 0).all()
        assert not steps[np.delete(items, 0, axis) == 0].any()
    head = n // 3
    sums = backend.get(up.scan(backend.put(x), offsets=backend.put(np.array([0, head, n]))))
    steps = np.diff(sums[head:])
    assert (steps >= 0).all()
    assert not steps[x[head + 1 :] == 0].any()


def check_long(backend, n):
    x = noise(n)
    check(backend, x)
    for width in 3, 65, 1025, 1500, n // 3:
        for axis in 0, 1:
            check(backend, x[: n // width * width].reshape(-1, width), axis)


@pytest.mark.parametrize("threads", [1, 2])
def test_any_number_of_threads(threads, monkeypatch):
    monkeypatch.setattr(settings, "_count", threads)
    check_long(open_backend("cpu"), 600_001)


@pytest.mark.parametrize(
    ("shape", "batch_bytes", "level_bits"),
    [(TileShape(32, 16, 1), 16, 1), (TileShape(128, 128, 1), 32, 3), (HOPPER.sum_scan, 64, 5)],
    ids=["least", "middling", "hopper"],
)
def test_any_tile_shape(shape, batch_bytes, level_bits, monkeypatch):
    changes = dict.fromkeys(("sum_scan", "sum_scan_rows", "sum_reduce", "sum_columns"), shape)
    changes["short_tiles_below"] = 0
    table = dataclasses.replace(
        HOPPER, sum_batch_bytes=batch_bytes, sum_warps=16, level_bits=level_bits, **changes
    )
    monkeypatch.setitem(TABLES, 1, table)
    check_long(Emulator(architecture=1), 70_001)


@pytest.mark.gpu_only
@pytest.mark.parametrize("n", [2**20 + 1, 2**24 + 5, 2**26 - 1])
def test_long_arrays_of_odd_lengths(gpu, n):
    check(gpu, noise(n))


@pytest.mark.gpu_only
def test_long_batches(gpu):
    check_long(gpu, 2**22 - 3)
    check(gpu, noise((HOPPER.sum_warps + 1, 1025)), 1)
