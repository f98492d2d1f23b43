import re
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import integers, same, same_bounded, stable_order
from upsweep.backends.cpu.tuning import BLOCK
from upsweep.backends.cuda.merge import tile_of
from upsweep.backends.cuda.tuning import table_for

SETS = {
    "set_union": lambda in_a, matched: in_a or not matched,
    "set_intersection": lambda in_a, matched: in_a and matched,
    "set_difference": lambda in_a, matched: in_a and not matched,
    "set_symmetric_difference": lambda in_a, matched: not matched,
}


def size_pairs(backend):
    large = 1500 if backend.name == "emulator" else 140_000
    return [(0, 0), (0, 5), (5, 0), (1, 1), (80, 80), (3, large), (large, 2), (large, large + 7)]


def sorted_pair(m, n, spread=50):
    return np.sort(integers(m, 0, spread)), np.sort(integers(n, 5, spread + 5, seed=1))


def kept_by(name, a, b):
    """Positions in the concatenation, found by counting."""
    joined, counts = np.r_[a, b].tolist(), (Counter(b.tolist()), Counter(a.tolist()))
    seen, kept = Counter(), []
    for i in np.argsort(joined, kind="stable").tolist():
        in_b = i >= len(a)
        seen[in_b, joined[i]] += 1
        if SETS[name](not in_b, seen[in_b, joined[i]] <= counts[in_b][joined[i]]):
            kept.append(i)
    return np.array(kept, np.int64)


def numbered(m, n):
    return up.views.counting(m), up.views.counting(n, start=m)


def test_merges_are_stable_at_every_balance(backend):
    for m, n in size_pairs(backend):
        for spread in 6, 10**6:
            a, b = sorted_pair(m, n, spread)
            order, (first, second) = stable_order(np.r_[a, b]), numbered(m, n)
            same(backend, up.merge(backend.put(a), backend.put(b)), np.r_[a, b][order])
            found = up.merge_by_key(backend.put(a), first, backend.put(b), second)
            same(backend, found, (np.r_[a, b][order], order))


def test_merge_keeps_the_bits_of_zeros_and_nans(backend):
    a, b = np.array([np.nan, 0.0, -1.0]), np.float32([-np.nan, 2.0, -0.0])
    found = up.merge(backend.put(a), backend.put(b), descending=True)
    same(backend, found, np.array([np.nan, -np.nan, 2.0, 0.0, -0.0, -1.0]))


def test_merge_of_records_by_key_and_less(backend):
    a, b = backend.put((([3, 1], [True, False]), ([4, 3, 0], [False, False, True])))
    found = up.merge(a, b, key=lambda item: item[0], less=lambda x, y: x > y)
    same(backend, found, ([4, 3, 3, 1, 0], [False, True, False, False, True]))


def test_merge_by_key_moves_rows(backend):
    (a, b), rows = sorted_pair(200, 130), integers(990).reshape(330, 3)
    order = stable_order(np.r_[a, b])
    found = up.merge_by_key(*backend.put((a, rows[:200], b, rows[200:])))
    same(backend, found, (np.r_[a, b][order], rows[order]))


def test_merge_into_its_own_input(backend):
    joined = np.concatenate(sorted_pair(400, 300))
    x = backend.put(joined)
    up.merge(x[:400], x[400:], out=x)
    same(backend, x, np.sort(joined))


def test_bounded_sides(backend):
    data, b = backend.put((np.int32([1, 4, 4, *[-9] * 500]), np.int32([2, 4])))
    a = up.Bounded(data, backend.put(np.int64(3)))
    same_bounded(backend, up.merge(a, b), np.int32([1, 2, 4, 4, 4]), 505)
    same_bounded(backend, up.set_union(b, a), np.int32([1, 2, 4, 4]), 505)
    same_bounded(backend, up.set_difference(b, a), np.int32([2]), 2)
    cut = up.set_union(b, a, size=3, fill_value=7)
    same_bounded(backend, cut, np.int32([1, 2, 4]), 3, overflowed=True)
    same_bounded(backend, up.merge(cut, b), np.int32([1, 2, 2, 4, 4]), 5, overflowed=True)


@pytest.mark.parametrize("name", SETS)
def test_set_operations_match_equal_items_in_order(backend, name):
    for m, n in [*size_pairs(backend)[:-1], (700, 900)]:
        a, b = sorted_pair(m, n)
        kept = kept_by(name, a, b)
        found = getattr(up, name)(backend.put(a), backend.put(b), values=numbered(m, n))
        same(backend, found, (np.r_[a, b][kept], kept))


def test_set_operations_on_rows(backend):
    (a, b), rows = sorted_pair(60, 40), integers(200).reshape(100, 2)
    for name, second in ("set_union", backend.put(rows[60:])), ("set_difference", None):
        kept, values = kept_by(name, a, b), (backend.put(rows[:60]), second)
        found = getattr(up, name)(backend.put(a), backend.put(b), values=values, size=100)
        same_bounded(backend, found.values, rows[kept], 100)


def test_nans_match_in_set_operations(backend):
    a, b = backend.put(([-0.0, 1.0, np.nan, np.nan], [0.0, -np.nan]))
    same(backend, up.set_intersection(a, b), [-0.0, np.nan])


def test_a_comparison_sees_only_real_items(backend):
    ranks = backend.put(np.arange(60)[::-1].copy())
    a, b = (x[::-1] + 1000 for x in sorted_pair(300, 211))
    found = up.set_symmetric_difference(
        backend.put(a), backend.put(b), less=lambda x, y: ranks[x - 1000] < ranks[y - 1000]
    )
    up.synchronize()
    same(backend, found, np.r_[a, b][kept_by("set_symmetric_difference", -a, -b)])


def reported_fall(function, *sides, **options):
    """The side and the position that the error names."""

    def call_and_wait():
        function(*sides, **options)
        up.synchronize()

    with pytest.raises(ValueError, match="is not sorted") as caught:
        call_and_wait()
    with suppress(ValueError):  # a kernel that was still running may report another
        up.synchronize()
    pattern = rf"{function.__name__}: `(\w+)` is not sorted, as item (\d+) belongs before"
    name, position = re.match(pattern, str(caught.value)).groups()
    return name, int(position)


def edges_of_merge(backend):
    """The items of a thread's range and of a tile, or of a chain and a block on the CPU."""
    if not backend.is_gpu:
        return BLOCK // 4, BLOCK
    shape = table_for(backend.device.architecture).merge
    threads, items = tile_of(shape, shape.threads, (np.dtype(np.int32),))
    return items, threads * items


@pytest.mark.parametrize("name", ["merge", *SETS])
def test_unsorted_sides_are_an_error(backend, name):
    m, n = size_pairs(backend)[-1]
    sides = {"a": integers(m, 1, 50), "b": integers(n, 1, 50, seed=1)}
    side, at = reported_fall(getattr(up, name), *map(backend.put, sides.values()))
    assert sides[side][at] < sides[side][at - 1]


@pytest.mark.parametrize("other", ["between", "before", "after", "one item", "empty"])
def test_a_single_unsorted_item_is_found_anywhere(backend, other):
    per_thread, tile = edges_of_merge(backend)
    n = 3 * tile + 5
    rising = np.arange(0, 2 * n, 2, dtype=np.int32)
    others = {"between": rising + 1, "before": rising - 2 * n, "after": rising + 2 * n}
    good = backend.put((others | {"one item": rising[n // 2 :][:1], "empty": rising[:0]})[other])
    edges = {1, per_thread, 32 * per_thread, tile // 2, tile, 2 * tile, n - 1}
    edges |= {-n % tile, (-n - 1) % tile + tile, *integers(4, 1, n).tolist()}
    for at in {edge + step for edge in edges for step in (-1, 0, 1)} & set(range(1, n)):
        # Neighbours swap, one item is far off, or the end comes first, so that splits cross.
        swapped, low, high = rising.copy(), rising.copy(), rising.copy()
        swapped[[at - 1, at]], low[at], high[at - 1] = rising[[at, at - 1]], -(2**30), 2**30
        for bad in map(backend.put, (swapped, low, high, np.roll(rising, at))):
            assert reported_fall(up.merge, bad, good) == ("a", at)
            assert reported_fall(up.merge, good, bad) == ("b", at)


@pytest.mark.sanitize
def test_sides_must_be_sorted_in_the_order_that_is_given(backend):
    up_down, rising, falling = backend.put(([1, 5, 3], [-4, 2, 3], [3, 2, 1]))
    assert reported_fall(up.merge, falling, up_down, descending=True) == ("b", 1)
    assert reported_fall(up.merge, rising, rising[1:], key=abs) == ("a", 1)
    assert reported_fall(up.set_union, up_down, falling, less=lambda x, y: x > y) == ("a", 1)
    assert reported_fall(up.merge_by_key, rising, falling, up_down, falling) == ("b_keys", 2)
    ties = backend.put([7, 7, 7])
    assert reported_fall(up.set_difference, (ties, rising), (ties, up_down)) == ("b", 2)
    assert reported_fall(up.merge, *backend.put(([1.0, np.nan, 2.0], [0.5]))) == ("a", 2)
    padded = up.Bounded(backend.put([1, 5, 3, 0]), backend.put(np.int64(3)))
    assert reported_fall(up.set_intersection, rising, padded) == ("b", 2)


@pytest.mark.parametrize("name", ["merge", *SETS])
def test_unsorted_sides_leave_out_unwritten_on_the_cpu(name):
    a, b, out = np.arange(3 * BLOCK), np.arange(3 * BLOCK), np.full(6 * BLOCK, -1)
    b[-1] = 0
    assert reported_fall(getattr(up, name), a, b, out=out) == ("b", len(b) - 1)
    assert (out == -1).all()


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: up.merge([[1]], [1]), ValueError, "`a` must be 1-d"),
        (lambda: up.merge(([1], [2]), [1]), TypeError, "`b` holds"),
        (lambda: up.merge_by_key([1], [1, 2], [1], [1]), ValueError, "`a_values` has shape"),
        (lambda: up.merge_by_key([1], [[1, 2]], [1], [1]), ValueError, "rows of shape"),
        (lambda: up.set_union([1], [1], values=[1]), TypeError, "must be a tuple"),
        (lambda: up.set_union([1], [1], values=([1], None)), TypeError, r"`values\[1\]` is None"),
        (lambda: up.merge([1], [1], less=max, descending=(True,)), TypeError, "with `less`"),
    ],
)
def test_refusals(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
