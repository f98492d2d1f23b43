"""The CPU combines updates strictly in order, as `numpy.ufunc.at` does, at every size."""

import numpy as np
import pytest

import upsweep as up
from tests.backends.cpu.core import assert_same_bits, checked, guarded
from upsweep.backends.cpu import tuning

SHAPES = [(2**20, 1), (2**18, 7), (2**17 + 1, 8), (2**14 + 5, 67), (70, 2 * tuning.BLOCK + 3)]


def updates(rows, width, dtype):
    random = np.random.default_rng(width)
    places = np.minimum(random.zipf(1.2, rows) - 1, 39)
    return places, (100 * random.standard_normal((rows, width))).astype(dtype)


def ones(width, dtype):
    target = guarded(41 * width, dtype)
    target[:] = 1
    return target.reshape(41, width)


@pytest.mark.parametrize("count", [1, 3, 5])
@pytest.mark.parametrize(("rows", "width"), SHAPES)
def test_float_sums_have_the_bits_of_numpy(threads, rows, width, count):
    threads(count)
    places, values = updates(rows, width, np.float32)
    expected = ones(width, np.float32)
    np.add.at(expected, places, values)
    found = up.scatter(ones(width, np.float32), places, values, op=up.add)
    assert_same_bits(checked(found), expected)


@pytest.mark.parametrize(("rows", "width"), SHAPES)
def test_an_operator_need_not_be_associative(three_threads, rows, width):
    places, values = updates(rows, width, np.int32)
    expected = ones(width, np.int32)
    np.subtract.at(expected, places, values)
    found = up.scatter(ones(width, np.int32), places, values, op=lambda a, b: a - b)
    assert_same_bits(found, expected)


@pytest.mark.parametrize(("rows", "width"), SHAPES)
def test_the_last_wanted_row_wins(three_threads, rows, width):
    places, values = updates(rows, width, np.int32)
    wanted, expected = np.arange(rows) % 3 > 0, ones(width, np.int32)
    for place in np.unique(places[wanted]):
        expected[place] = values[wanted & (places == place)][-1]
    found = up.scatter(np.asfortranarray(ones(width, np.int32)), places, values, where=wanted)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("width", "count"), [(1, 1), (1, tuning.FEWEST_OWNERS), (64, 3)])
def test_rows_keep_their_order_from_one_kernel_call_to_the_next(threads, width, count):
    threads(count)
    rng, rows = np.random.default_rng(0), tuning.UPDATES_PER_CALL // width + 999
    places, values = rng.integers(2000, size=rows), rng.random((rows, width), np.float32)
    expected = np.zeros((width, 2000), np.float32)
    for totals, column in zip(expected, values.T, strict=True):
        np.add.at(totals, places, column)
    found = up.scatter(np.zeros((2000, width), np.float32), places, values, op=up.add)
    np.testing.assert_array_equal(found, expected.T)


@pytest.mark.parametrize("width", [1, 3])
def test_narrow_rows_of_a_large_target_are_shared_in_order(threads, width):
    threads(tuning.FEWEST_OWNERS + 1)
    rng, rows = np.random.default_rng(0), 21 * tuning.BLOCK + 5
    places, values = rng.zipf(1.2, rows) % 5000, rng.integers(99, size=(rows, width), dtype="i4")
    wanted, expected = np.arange(rows) % 3 > 0, np.zeros((5000, width), np.int32)
    expected[places[wanted]] = values[wanted]
    targets = np.zeros_like(expected), np.zeros(expected.shape, bool)
    up.scatter(targets, places, (values, values > 50), where=wanted)
    np.testing.assert_array_equal(targets, [expected, expected > 50])
    places[-7] = 5000
    with pytest.raises(IndexError, match="5000"):
        up.scatter(expected, places, values, op=up.add)
    np.testing.assert_array_equal(expected, targets[0])


@pytest.mark.parametrize("count", [1025, 4096, 4097 + 15])
def test_shared_sums_keep_their_bits_through_a_transposed_copy(threads, count):
    threads(tuning.FEWEST_OWNERS)
    rng, rows = np.random.default_rng(0), 21 * tuning.BLOCK + 5
    places, values = rng.integers(-count, count, rows), rng.random(rows, np.float32)
    target = guarded(2 * count, np.float32)
    target[:] = np.arange(2 * count)
    expected = target.copy()
    np.add.at(expected[::2], places, values)
    up.scatter(target[::2], places, values, op=up.add)
    assert_same_bits(checked(target), expected)


def test_private_tables_last_from_one_kernel_call_to_the_next(threads):
    threads(2)
    x = np.random.default_rng(0).integers(99, size=2 * tuning.UPDATES_PER_CALL + 9, dtype=np.uint8)
    np.testing.assert_array_equal(up.bincount(x), np.bincount(x))


def test_a_bad_value_in_a_wide_row_writes_nothing(three_threads):
    target, picks = np.zeros((9000, 16)), np.r_[np.zeros(8999, int), 4]
    with pytest.raises(IndexError, match="4"):
        up.scatter(target, np.arange(9000), up.views.gather(np.ones((4, 16)), picks), op=up.add)
    assert not target.any()


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("rows", [0, 1, 31, 32, 33, 41, 2**19 + 3])
def test_a_table_beyond_the_cache(rows, width):
    places = np.random.default_rng(0).integers(-(2**17), 2**17, rows)
    values, expected = updates(rows, width, np.float32)[1], np.ones((2**17, width), np.float32)
    found = up.scatter(expected.copy(), places, values, op=up.add)
    np.add.at(expected, places, values)
    assert_same_bits(found, expected)


def test_reading_ahead_still_reports_the_first_bad_index():
    target, places = np.zeros(2**17, np.float32), np.zeros(2**19, int)
    places[[5, 33]] = 500_005, 500_033
    with pytest.raises(IndexError, match="500005"):
        up.scatter(target, places, 1.0, op=up.add)
    assert not target.any()


def test_wide_rows_of_a_view_may_not_be_the_same_memory(three_threads):
    places, values = updates(2**14, 67, np.int32)
    memory = np.zeros((1, 67), np.int32)
    with pytest.raises(ValueError, match="more than once"):
        up.scatter(up.views.gather(memory, np.zeros(41, int)), places, values)
    assert not memory.any()


@pytest.mark.parametrize("width", [1, 3, 16])
def test_an_operator_that_captures_a_number_updates_records(width):
    places, values = updates(500, width, np.int32)
    limit, expected = 700, ones(width, np.int32)
    for place, row in zip(places, values, strict=True):
        expected[place] = np.minimum(expected[place] + row, limit)
    target = ones(width, np.int32), np.asfortranarray(ones(width, np.int32))
    up.scatter(
        target,
        places,
        (values, values),
        op=lambda a, b: (np.minimum(a[0] + b[0], limit), np.minimum(a[1] + b[1], limit)),
    )
    np.testing.assert_array_equal(target, (expected, expected))
