"""`less=`, in the functions that take one sequence."""

import math
import operator
from itertools import pairwise

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import integers, same, same_bounded, stable_order
from tests.devices import Emulator
from upsweep.backends.cpu.tuning import BLOCK, PARALLEL_FROM
from upsweep.backends.cuda.merge import tile_of
from upsweep.backends.cuda.tuning import table_for


def by_tens(a, b):
    return a // 10 < b // 10


def sizes(backend):
    if not backend.is_gpu:
        return [0, 1, 2, 3, 127, 128, 131, BLOCK, BLOCK + 1, 2 * PARALLEL_FROM + 5]
    table = table_for(backend.device.architecture)
    found = {0, 1, 2, 33, *(most + 1 for most in table.short_merges)}
    for shape in table.short_merges.values() or [table.merge]:
        for fields in [np.dtype(np.int32)], [np.dtype(np.int32)] * 2:
            tile = math.prod(tile_of(shape, shape.sort_threads, fields))
            found |= {tile - 1, tile, tile + 1, 2 * tile, 3 * tile - 1, 17 * tile + 7}
    return sorted(found)


def test_sorts_are_stable_at_every_size(backend):
    for n in sizes(backend):
        x = integers(n, -500, 500)
        order = stable_order(x // 10)
        same(backend, up.sort(backend.put(x), less=by_tens), x[order])
        same(backend, up.argsort(backend.put(x), less=by_tens), order)


def test_the_tiles_of_a_real_gpu():
    emulator, x = Emulator(architecture=90), integers(40_000, -(2**31), 2**31)
    same(emulator, up.sort(emulator.put(x), less=operator.lt), np.sort(x))


@pytest.mark.parametrize("axis", [0, 1])
def test_descending_along_an_axis(backend, axis):
    x = integers(7 * 131).reshape(7, 131)
    found = up.argsort(backend.put(x), less=by_tens, descending=True, axis=axis)
    same(backend, found, stable_order(x // 10, True, axis))


def test_wide_values_rows_and_keys(backend):
    x, rows = integers(700), integers(1400, dtype=np.int64).reshape(700, 2)
    order = stable_order(abs(x) // 10)
    found = up.sort_by_key(backend.put(x), backend.put(rows), key=abs, less=by_tens)
    same(backend, found, (x[order], rows[order]))


def test_complex_numbers(backend):
    z = integers(500) + 1j * integers(500, seed=1)
    found = up.sort(backend.put(z), less=lambda a, b: a.imag < b.imag)
    same(backend, found, z[stable_order(z.imag)])


def test_less_sees_only_real_items(backend):
    ranks, x = integers(50), integers(1000, 1000, 1050)
    table, live = backend.put(ranks), x[:777]
    part = up.Bounded(backend.put(np.r_[live, 0 * x[777:]]), backend.put(np.int64(777)))

    def less(a, b):
        return table[a - 1000] < table[b - 1000]

    ordered = up.sort(part, less=less)
    same_bounded(backend, ordered, live[stable_order(ranks[live - 1000])], 1000)
    same(backend, up.is_sorted(ordered, less=less), True)
    same(backend, up.argmin(part, less=less), np.argmin(ranks[live - 1000]))
    up.synchronize()


def test_an_inconsistent_less_loses_nothing(backend):
    for n in sizes(backend)[-6:]:
        for nans in 3, n // 50, n // 2:
            x = integers(n, -(10**6), 10**6, np.float32)
            x[integers(nans, 0, n, seed=1)] = np.nan
            order = backend.get(up.argsort(backend.put(x), less=operator.lt))
            np.testing.assert_array_equal(np.sort(order), np.arange(n))


def test_an_inconsistent_less_keeps_items_in_their_segments(backend):
    x, offsets = integers(900), np.array([0, 3, 3, 500, 870])
    found = up.argsort(
        backend.put(x), offsets=backend.put(offsets), less=lambda a, b: (a ^ b) & 4 > 0
    )
    for part, start in zip(np.split(backend.get(found), offsets[1:]), offsets, strict=True):
        np.testing.assert_array_equal(np.sort(part), start + np.arange(len(part)))


def test_segments(backend):
    x, offsets = integers(900), np.array([0, 3, 3, 500, 870])
    parts = [(start, x[start:stop] // 10) for start, stop in pairwise(offsets)]
    options = {"less": by_tens, "offsets": backend.put(offsets)}
    order = np.concatenate(
        [*(start + stable_order(part) for start, part in parts), range(870, 900)]
    )
    same(backend, up.argsort(backend.put(x), **options), order)
    greatest = [start + np.argmax(part) if len(part) else -1 for start, part in parts]
    same(backend, up.argmax(backend.put(x), **options), greatest)


def test_sortedness(backend):
    x = backend.put(np.int32([19, 11, 25, 20, 3]))
    same(backend, up.is_sorted(x, less=by_tens), False)
    same(backend, up.is_sorted_until(x, less=by_tens), 4)
    same(backend, up.is_sorted_until(x, less=by_tens, descending=True), 2)


@pytest.mark.parametrize("axis", [None, 0])
def test_the_first_extremes(backend, axis):
    x = integers(9 * 301).reshape(9, 301)
    least, greatest = np.argmin(x // 10, axis), np.argmax(x // 10, axis)
    same(backend, up.argmin(backend.put(x), less=by_tens, axis=axis), least)
    same(backend, up.argmax(backend.put(x), less=by_tens, axis=axis), greatest)
    items = tuple(x[at, range(301)] if axis == 0 else x.flat[at] for at in (least, greatest))
    same(backend, up.minmax(backend.put(x), less=by_tens, axis=axis), items)


def test_extremes_of_nothing():
    assert up.argmin(np.zeros(0), less=operator.lt) == -1
    with pytest.raises(ValueError, match="empty"):
        up.minmax(np.zeros(0), less=operator.lt)
