"""The partition and the row moves under `ut.moe_permute` and `ut.moe_unpermute`."""

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import integers, raised_by, same
from upsweep.compose.experts import combine, dots, permute, spread
from upsweep.ir.dtypes import BFLOAT16


def routed(experts, number, align, capacity):
    """The offsets and the slots, by a loop over the experts."""
    offsets, slots = [0], np.full(experts.size, -1, experts.dtype)
    for expert in range(number):
        kept = np.flatnonzero(experts == expert)[:capacity]
        slots[kept] = offsets[-1] + np.arange(len(kept))
        offsets.append(offsets[-1] + -(-len(kept) // align) * align)
    return np.array(offsets, experts.dtype), slots.reshape(experts.shape)


def permuted(backend, x, experts, number, align, capacity, size):
    like = (size, x.shape[1]), x.dtype
    out = np.ones(*like), np.ones(number + 1, experts.dtype), np.ones_like(experts)
    permute(*backend.put((x, experts)), align, capacity, out := backend.put(out))
    return out


def check_permute(backend, x, experts, number, align, capacity, spare=3):
    offsets, slots = routed(experts, number, align, capacity)
    rows = np.zeros((offsets[-1] + spare, x.shape[1]), x.dtype)
    rows[slots[slots >= 0]] = x[np.nonzero(slots >= 0)[0]]
    found = permuted(backend, x, experts, number, align, capacity, len(rows))
    for array, expected in zip(found, (rows, offsets, slots), strict=True):
        same(backend, array, expected)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("tokens", "k", "number"),
    [(1, 1, 1), (33, 2, 64), (100, 9, 5), (90, 3, 64), (700, 3, 31), (20, 2, 1024), (50, 3, 1025)],
)
@pytest.mark.parametrize(("align", "capacity"), [(1, 9999), (8, 9999), (1, 7), (3, 70)])
def test_tokens_are_grouped_by_expert_in_order(backend, tokens, k, number, align, capacity):
    x, experts = integers((tokens, 8), 1, 99, np.int16), integers((tokens, k), -2, number, "i8")
    check_permute(backend, x, experts, number, align, capacity)
    check_permute(backend, x, experts * 0 + number - 1, number, align, capacity, spare=0)


@pytest.mark.gpu_only
@pytest.mark.parametrize("number", [3, 128, 600])
@pytest.mark.parametrize("tokens", [1000, 1500, 4096, 32_000, 33_000])
def test_long_inputs(backend, tokens, number):
    x, experts = integers((tokens, 8), 1, 99, np.int16), integers((tokens, 8), -1, number, "i8")
    check_permute(backend, x, experts, number, 4, tokens // 17)


@pytest.mark.parametrize(("dtype", "width"), [(np.uint8, 48), (np.complex64, 3), (np.bool_, 1)])
def test_strided_rows_of_any_type(backend, dtype, width):
    x = integers((width, 40), 0, 9, np.int64).astype(dtype).T
    check_permute(backend, x, integers((40, 4), 0, 6, np.int32)[:, ::2], 6, 2, 80)


@pytest.mark.parametrize(
    ("shape", "width", "capacity"), [((0, 2), 8, 9), ((3, 0), 8, 9), ((3, 2), 0, 9), ((3, 2), 8, 0)]
)
def test_nothing_to_move(backend, shape, width, capacity):
    x, experts = np.ones((shape[0], width), np.int16), integers(shape, 0, 3, np.int64)
    check_permute(backend, x, experts, 3, 2, capacity, spare=0)


@pytest.mark.parametrize("number", [3, 2000])
def test_an_expert_out_of_bounds_is_reported(backend, number):
    x, experts = np.ones((2, 8), np.int16), np.array([[0, number], [1, 0]])
    message = f"expert {number} is out of bounds for {number} experts"
    raised_by(lambda: permuted(backend, x, experts, number, 1, 4, 4), IndexError, message)


def factors(tokens, k, width, dtype):
    """Small integers, whose sums do not round. A dropped slot's gate is NaN."""
    count = tokens * k + 5
    slots = np.random.default_rng(0).permutation(count)[: tokens * k].reshape(tokens, k)
    slots[integers(slots.shape, 0, 5, np.int64) == 0] = -1
    gates = np.where(slots < 0, np.nan, integers(slots.shape, -2, 3, np.int64)).astype(np.float32)
    x, rows = (integers((n, width), -2, 3, np.int64).astype(dtype) for n in (tokens, count))
    return x, rows, slots, gates


SHAPES = [(9, 1, 16), (21, 2, 1400), (5, 6, 2064), (4, 19, 16), (3, 3, 1), (3, 0, 16), (2, 2, 0)]


@pytest.mark.sanitize
@pytest.mark.parametrize(("tokens", "k", "width"), SHAPES)
def test_the_three_products(backend, tokens, k, width):
    x, rows, slots, gates = factors(tokens, k, width, BFLOAT16)
    is_kept, weights = slots >= 0, np.nan_to_num(gates)[..., None]
    picked, wide = (
        np.where(is_kept[..., None], rows[slots].astype("f4"), 0),
        x.astype("f4")[:, None],
    )
    scaled = np.zeros_like(rows)
    scaled[slots[is_kept]] = (wide * weights)[is_kept]
    for function, given, expected in (
        (combine, (rows, slots, gates), (picked * weights).sum(1).astype(BFLOAT16)),
        (spread, (x, slots, gates), scaled),
        (dots, (x, rows, slots), (picked * wide).sum(2)),
    ):
        function(*backend.put(given), out := backend.put(np.ones_like(expected)))
        assert np.array_equal(backend.get(out), expected), function.__name__


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_without_gates(backend, dtype):
    x, rows, slots, _ = factors(30, 3, 12, dtype)
    combine(*backend.put((rows, slots)), None, out := backend.put(x))
    same(backend, out, np.where(slots[..., None] < 0, 0, rows[slots]).sum(1, dtype))


@pytest.mark.parametrize(("k", "width"), [(7, 1100), (17, 2052)])
def test_sums_have_the_one_order_of_float_sums(backend, k, width):
    random, slots = np.random.default_rng(0), np.arange(3 * k)[::-1].reshape(3, k)
    x, rows, gates = (random.random(shape, "f4") for shape in ((3, width), (3 * k, width), (3, k)))
    combine(*backend.put((rows, slots, gates)), out := backend.put(x * 0))
    same(backend, out, up.reduce(rows[slots] * gates[..., None], axis=1))
    dots(*backend.put((x, rows, slots)), out := backend.put(gates * 0))
    same(backend, out, up.reduce(rows[slots] * x[:, None], axis=2))


def test_narrow_floats_are_rounded_once(backend):
    rows = np.repeat(np.array([[256], [1], [1], [0]], BFLOAT16), 16, 1)
    given = rows, np.array([[0, 1, 2]]), np.ones((1, 3), np.float32)
    combine(*backend.put(given), out := backend.put(rows[:1] * rows[3]))
    assert backend.get(out).astype(int).tolist() == [[258] * 16]


def test_bad_slots_are_reported(backend):
    x, rows, _, gates = backend.put(factors(2, 2, 16, BFLOAT16))
    beyond, twice = backend.put((np.array([[0, 9], [1, 2]]), np.array([[0, 2], [1, 2]])))
    raised_by(lambda: combine(rows, beyond, gates, x), IndexError, "slot 9 .* 9 rows")
    raised_by(lambda: spread(x, beyond, gates, rows), IndexError, "slot 9 .* 9 rows")
    raised_by(lambda: spread(x, twice, gates, rows), ValueError, "row 2 more than once")
