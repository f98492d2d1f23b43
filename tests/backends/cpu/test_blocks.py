"""Transform, reduce, scan and compact."""

import math

import numpy as np
import pytest

import upsweep as up
from tests.backends.cpu import core
from tests.backends.cpu.core import (
    add,
    assert_same_bits,
    checked,
    cpu,
    guarded,
    join,
    untouched,
    view,
)
from upsweep.backends.cpu import tuning
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length
from upsweep.ir.code import Step
from upsweep.ir.dtypes import BOOL, INT64, MACHINE_TYPES

pytestmark = pytest.mark.usefixtures("three_threads")

LARGE = 2 * tuning.PARALLEL_FROM + 77
LENGTHS = [1, 2, *(edge + step for edge in tuning.EDGES for step in (-1, 0, 1)), LARGE]


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize("with_init", [False, True])
def test_operands_keep_their_order_and_are_never_padding(dtype, with_init):
    init = view(np.array([-5], dtype), np.array([0], dtype)) if with_init else None
    first = -5 if with_init else 0
    for n in LENGTHS:
        starts = np.arange(n, dtype=dtype)
        intervals = view(starts, starts + 1)
        total = guarded(1, dtype), guarded(1, dtype)
        cpu.reduce(intervals, join(dtype), init, view(*total), Length(n))
        assert [checked(field)[0] for field in total] == [first, n]
        for exclusive in {False, with_init}:
            out = guarded(n, dtype), guarded(n, dtype)
            cpu.scan(intervals, join(dtype), init, exclusive, view(*out), Length(n))
            assert (checked(out[0]) == first).all()
            assert_same_bits(checked(out[1]), starts if exclusive else starts + 1)


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_sums_count_every_item_once(dtype):
    for n in LENGTHS:
        x = np.random.default_rng(n).integers(1, 1000, n).astype(dtype)
        assert core.reduce(x, add(dtype)) == x.sum()
        assert_same_bits(core.scan(x, add(dtype)), x.cumsum())


def test_an_empty_total_is_init_or_zero():
    nothing = np.empty(0)
    assert core.reduce(nothing, add(np.float64)) == 0
    assert core.reduce(nothing, add(np.float64), access.constant(np.float64(2.5))) == 2.5


@pytest.mark.parametrize("commutative", [True, False])
def test_float32_sums_are_accurate(commutative):
    x = np.full(1 << 22, 0.1, np.float32)  # a serial sum is 4% out
    exact = float(x[0]) * np.arange(1, len(x) + 1)
    assert math.isclose(core.reduce(x, add(np.float32, commutative))[0], exact[-1], rel_tol=1e-6)
    np.testing.assert_allclose(core.scan(x, add(np.float32, commutative)), exact, rtol=5e-5)


@pytest.mark.parametrize("operation", [core.reduce, core.scan])
def test_floats_have_the_same_bits_with_any_threads(operation, threads):
    x = np.random.default_rng(0).standard_normal(4 * LARGE, np.float32)
    threads(1)
    alone = operation(x, add(np.float32))
    for count in (2, 3, 8, 8, 8):
        threads(count)
        assert_same_bits(operation(x, add(np.float32)), alone)


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
@pytest.mark.parametrize("exclusive", [False, True])
def test_scan_in_place(dtype, exclusive):
    x = np.ones(LARGE, dtype)
    cpu.scan(view(x), add(dtype), access.constant(dtype(0)), exclusive, view(x), Length(LARGE))
    assert_same_bits(x, np.arange(LARGE, dtype=dtype) + (not exclusive))


def test_lengths_past_32_bits():
    n = 2**32 + 5
    total = np.empty(1, np.int64)
    cpu.reduce(POSITIONS, add(np.int64), None, view(total), Length(n))
    assert int(total.view(np.uint64)[0]) == n * (n - 1) // 2


def test_a_scan_carries_on_after_returning_to_python(threads):
    n = tuning.BLOCKS_PER_CALL * tuning.BLOCK + 3
    ones, last = access.constant(np.int64(1)), np.zeros(3, np.int64)
    to_index = core.function(
        [INT64], Step("slot", INT64), Step("subtract", INT64, (0, 1)), results=(2,), slots=(n - 3,)
    )
    threads(1)
    out = access.gathered(view(last), access.mapped(to_index, POSITIONS))
    cpu.scan(ones, add(np.int64), None, False, out, Length(n))
    assert last.tolist() == [n - 2, n - 1, n]


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_compact_splits_in_order(share):
    for n in (0, *LENGTHS):
        keep, x = np.random.default_rng(n).random(n) < share, np.arange(n, dtype=np.int32)
        kept = int(keep.sum())
        for limit in (2**70, kept, kept // 2, 0):
            out, rejects = guarded(min(limit, kept), np.int32), guarded(n - kept, np.int32)
            count = guarded(1, np.int64)
            cpu.compact(view(keep, x), view(out), limit, view(rejects), view(count), Length(n))
            assert checked(count) == kept
            assert_same_bits(checked(out), x[keep][:limit])
            assert_same_bits(checked(rejects), x[~keep])


def test_compact_takes_any_non_zero_byte_as_true():
    keep = np.array([2, 0, 255, 128, 0, 1, 0, 0, 4], np.uint8).view(bool)
    out, count = guarded(5, np.int64), guarded(1, np.int64)
    cpu.compact(access.zipped(view(keep), POSITIONS), view(out), 9, None, view(count), Length(9))
    assert checked(out).tolist() == [0, 2, 3, 5, 8]


@pytest.mark.parametrize(("live", "visited"), [(-3, 0), (0, 0), (4, 4), (99, 6)])
def test_a_device_side_length_is_clamped_and_the_rest_left_alone(live, visited):
    x, length = np.arange(6, 0, -1), Length(6, core.buffer(np.array(live)))
    outs = [guarded(6, np.int64) for _ in range(4)]
    total, count = guarded(1, np.int64), guarded(1, np.int64)
    cpu.transform(view(x), view(outs[0]), length)
    cpu.scan(view(x), add(np.int64), None, False, view(outs[1]), length)
    cpu.sort(view(x), None, False, view(outs[2]), None, length)
    cpu.compact(view(x > 0, x), view(outs[3]), 6, None, view(count), length)
    cpu.reduce(view(x), add(np.int64), None, view(total), length)
    x = x[:visited]
    for out, expected in zip(outs, (x, x.cumsum(), np.sort(x), x), strict=True):
        assert_same_bits(out[:visited], expected)
        assert untouched(out[visited:])
    assert (total[0], cpu.read(core.buffer(count))) == (x.sum(), visited)


def test_constants_of_every_type():
    values = [np.array(-3).astype(dtype)[()] for dtype in MACHINE_TYPES]
    outs = [guarded(5, dtype) for dtype in MACHINE_TYPES]
    cpu.transform(access.zipped(*map(access.constant, values)), view(*outs), Length(5))
    for out, value in zip(outs, values, strict=True):
        assert_same_bits(checked(out), np.full(5, value))


def test_strides_of_several_axes():
    x = np.arange(4 * 6 * 10).reshape(4, 6, 10).transpose(2, 0, 1)[::-3, :, 1::2]
    out = np.zeros(x.shape[::-1], np.int64).T
    cpu.transform(view(x), view(out), Length(x.size))
    assert_same_bits(out, x)


def test_a_negative_index_reads_zeros_and_writes_nothing():
    x, indices = np.array([10, 20, 30]), np.array([2, -1, 0])
    read, gathered, scattered = (np.full(3, 7) for _ in range(3))
    cpu.transform(access.gathered(view(x), view(indices)), view(read), Length(3))
    cpu.transform(view(x), access.gathered(view(gathered), view(indices)), Length(3))
    cpu.transform(view(indices, x), access.scattered(view(scattered)), Length(3))
    assert read.tolist() == [30, 0, 10]
    assert gathered.tolist() == scattered.tolist() == [30, 7, 10]


def test_a_mapped_output_sees_what_lies_beside_it():
    x, out = np.array([10, 20, 30]), guarded(3, np.int64)
    subtract = core.function([INT64] * 2, Step("subtract", INT64, (0, 1)), results=(2,))
    writer = access.zipped(
        access.discarded((BOOL,)), access.mapped_output(subtract, view(out), POSITIONS)
    )
    cpu.transform(view(x > 0, x), writer, Length(3))
    assert checked(out).tolist() == [10, 19, 28]


def test_fields_swap_in_place():
    a, b = np.arange(LARGE), -np.arange(LARGE)
    cpu.transform(view(a, b), view(b, a), Length(LARGE))
    assert_same_bits(a, -np.arange(LARGE))
    assert_same_bits(b, np.arange(LARGE))


@pytest.mark.parametrize("rows", [5, 40, 3000])
def test_rows_are_not_fetched_past_the_last_offset(rows):
    table, picks = np.arange(48.0).reshape(6, 8), np.arange(rows + 20) % 6
    picks[rows:] = 99
    found = up.reduce(up.views.gather(table, picks), offsets=np.array([0, 2, rows]))
    expected = [table[picks[:2]].sum(0), table[picks[2:rows]].sum(0)]
    np.testing.assert_array_equal(found, expected)
