"""Lengths that stay on the device: every function treats a `Bounded` as its live rows."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import upsweep as up
from tests.conformance.oracle import integers, raised_by, runs_of, same, same_bounded
from upsweep import views

CAPACITY = 900

# Each takes int32 keys in runs, and int64 values that are valid indices or rows of them.
ON_ITEMS = {
    "sort": lambda k, v: up.sort(v),
    "sort records": lambda k, v: up.argsort((k, v)),
    "argsort": lambda k, v: up.argsort(v),
    "is_sorted": lambda k, v: (up.is_sorted(k), up.is_sorted_until(k)),
    "scan": lambda k, v: up.scan(v, exclusive=True, reverse=True),
    "reduce": lambda k, v: up.reduce(v, up.minimum),
    "extremes": lambda k, v: (up.argmin(v), up.argmax(v), up.minmax(v)),
    "queries": lambda k, v: (up.count(k), up.all(k), up.any(k), up.find(k, lambda key: key > 5)),
    "compare": lambda k, v: (up.equal(k, k), up.mismatch(k, k)),
    "select": lambda k, v: up.select(v, lambda value: value > 0),
    "nonzero": lambda k, v: up.nonzero(k),
    "runs": lambda k, v: (up.unique_consecutive(k), up.run_length_encode(k)),
    "transform": lambda k, v: up.transform(np.add, k, v, where=k),
    "adjacent_difference": lambda k, v: up.adjacent_difference(v),
    "take_along_axis": lambda k, v: up.take_along_axis(v, v),
}
ON_ITEMS_OR_ROWS = {
    "sort_by_key": up.sort_by_key,
    "scan_by_key": up.scan_by_key,
    "reduce_by_key": up.reduce_by_key,
    "unique_by_key": up.unique_by_key,
    "select by mask": lambda k, v: up.select(v, k),
    "partition": lambda k, v: up.partition(v, k),
    "gather": lambda k, v: up.gather(k, v),
    "reverse": lambda k, v: up.copy(views.reverse(v)),
}
ON_ROWS = {
    "scan down": lambda k, v: up.scan(v, axis=0, reverse=True),
    "scan across": lambda k, v: up.scan(v, axis=1),
    "sort down": lambda k, v: up.sort(v, axis=0),
    "reduce": lambda k, v: (up.reduce(v), up.reduce(v, axis=0), up.reduce(v, axis=1)),
    "find down": lambda k, v: up.find(v, lambda value: value > 10**6, axis=0),
}
CASES = [
    *(pytest.param(f, (), id=name) for name, f in (ON_ITEMS | ON_ITEMS_OR_ROWS).items()),
    *(pytest.param(f, (2,), id=f"rows {name}") for name, f in (ON_ITEMS_OR_ROWS | ON_ROWS).items()),
]


def check(backend, found, expected):
    if isinstance(found, tuple):
        for part, wanted in zip(found, expected, strict=True):
            check(backend, part, wanted)
    elif isinstance(found, up.Bounded):
        same_bounded(backend, found, expected, CAPACITY)
    else:
        same(backend, found, expected)


@pytest.mark.parametrize(("function", "row_shape"), CASES)
def test_a_bounded_acts_as_its_live_rows(backend, function, row_shape):
    """The oracle is the same call on plain NumPy arrays, which other tests hold to NumPy."""
    for count in 0, 1, 451, CAPACITY:
        keys = runs_of(CAPACITY)
        values = integers((CAPACITY, *row_shape), -count, max(count, 1), np.int64)
        keys[count:], values[count:] = 2**31 - 1, -(2**62)
        length, overflowed = backend.put((np.array(count), np.array(False)))
        bounded = (
            up.Bounded(backend.put(part), length, overflowed=overflowed) for part in (keys, values)
        )
        check(backend, function(*bounded), function(keys[:count], values[:count]))


@pytest.mark.parametrize(("function", "row_shape"), CASES)
def test_an_overflow_is_carried_or_raised(backend, function, row_shape):
    keys, values = runs_of(CAPACITY), integers((CAPACITY, *row_shape), 0, 451, np.int64)
    length, overflowed = backend.put((np.array(451), np.array(True)))
    cut = [up.Bounded(backend.put(part), length, overflowed=overflowed) for part in (keys, values)]
    try:
        found = function(*cut)
        up.synchronize()
    except OverflowError:
        with suppress(OverflowError):  # of a case's other calls, on a GPU
            up.synchronize()
        assert not all(map(carries, parts(function(*(part.truncated() for part in cut)))))
    else:
        assert any(map(carries, parts(found)))
        assert all(backend.get(part.overflowed) for part in parts(found) if carries(part))


def parts(result):
    return [p for part in result for p in parts(part)] if isinstance(result, tuple) else [result]


def carries(result):
    return isinstance(result, up.Bounded)


def test_aligned_inputs_use_the_smallest_length(backend):
    x = backend.put(np.arange(6))
    longer, shorter = (
        up.Bounded(x, 5, overflowed=True),
        up.Bounded(x, backend.put(np.array(3, np.uint8))),
    )
    same_bounded(backend, up.transform(max, longer, shorter, x), np.arange(3), 6, overflowed=True)
    same_bounded(backend, up.sort_by_key(x, shorter).keys, np.arange(3), 6)
    longer = longer.truncated()
    same(backend, (up.mismatch(longer, shorter), up.equal(longer, shorter)), (3, False))
    same(backend, (up.mismatch(longer, x[:4]), up.equal(shorter, x[:3])), (4, True))
    with pytest.raises(ValueError, match=r"`values` has shape \(5,\)"):
        up.sort_by_key(longer, x[:5])


@given(st.integers(0, 8), st.slices(8))
def test_a_slice_is_of_the_live_rows(backend, count, index):
    view = views.map(np.positive, up.Bounded(backend.put(np.arange(8)), count))[index]
    expected = np.arange(count)[index]
    same_bounded(
        backend, up.copy(view), expected[: len(view)], len(view), len(expected) > len(view)
    )


def test_trim_refuses_to_lose_items_silently(backend):
    kept = up.select(backend.put(np.arange(9)), lambda v: v > 0, size=3)
    for result in kept, up.scan(kept), up.select(kept, lambda v: v > 2, size=9):
        with pytest.raises(OverflowError, match="truncate=True"):
            result.trim()
    same(backend, kept.trim(truncate=True), [1, 2, 3])


def test_a_bounded_out_implies_size_and_gets_the_length(backend):
    x = backend.put(np.arange(9))
    out = up.Bounded(backend.empty(4, np.int64), 0)
    assert up.select(x, lambda v: v > 6, out=out) is out
    same_bounded(backend, out, np.array([7, 8]), 4)
    up.select(out, lambda v: v > 7, out=out)
    same_bounded(backend, out, np.array([8]), 4)
    up.select(x, lambda v: v > 0, out=out)
    same_bounded(backend, out, np.array([1, 2, 3, 4]), 4, overflowed=True)
    up.scan(x[:4], out=out)
    same_bounded(backend, out, np.array([0, 1, 3, 6]), 4)


@pytest.mark.parametrize("count", [-1, 5, 2**62])
def test_a_bad_count_is_an_error_in_the_data(backend, count):
    x = up.Bounded(backend.put(np.arange(4)), backend.put(np.array(count)))
    raised_by(lambda: up.sort(x), ValueError, f"sort: .* count {count}, but its capacity is 4")
    raised_by(x.trim, ValueError, f"count {count}")


def test_a_bad_bounded_is_refused(backend):
    x = backend.put(np.arange(4))
    with pytest.raises(ValueError, match="`count` is 5, but `data` has only 4 rows"):
        up.Bounded(x, 5)
    with pytest.raises(ValueError, match="`count` must be 0-d"):
        up.Bounded(x, x)
    with pytest.raises(TypeError, match=r"`x\.count` cannot have dtype float64"):
        up.sort(up.Bounded(x, backend.put(np.array(1.0))))


def test_padding_cannot_be_indexed(backend):
    x = up.Bounded(backend.put(np.array([5, 6, 99])), 2)
    same(backend, up.gather(x, backend.put(np.array([-1]))), [6])
    raised_by(lambda: up.gather(x, backend.put(np.array([2]))), IndexError, "index 2 .* length 2")
    with pytest.raises(TypeError, match="cannot capture a Bounded"):
        up.transform(lambda i: x[i], x)


def test_an_empty_reduction_with_a_custom_operator_is_found_on_the_device(backend):
    x = backend.put(np.array([5, 6]))
    same(backend, up.reduce(up.Bounded(x, 1), max), 5)
    raised_by(lambda: up.reduce(up.Bounded(x, 0), max), ValueError, "needs `init`")


def test_masked_scatter_between_bounded_sequences(backend):
    target, mask, source = backend.put((np.zeros(4, int), np.ones(4, bool), np.arange(1, 5)))
    up.masked_scatter(up.Bounded(target, 2), mask, up.Bounded(source, 2))
    same(backend, target, [1, 2, 0, 0])
    short = up.Bounded(source, 3)
    raised_by(lambda: up.masked_scatter(target, mask, short), ValueError, "selects 4.*only 3")
    same(backend, target, [1, 2, 3, 0] if backend.is_gpu else [1, 2, 0, 0])


def test_a_bounded_may_be_limited_further(backend):
    x = backend.put(np.arange(4))
    same(backend, up.Bounded(up.Bounded(x, 3), 2).trim(), np.arange(2))
    same(backend, up.Bounded(up.Bounded(x, 1), 2).trim(), np.arange(1))


def test_an_overflow_shows_in_the_repr():
    assert "overflowed=array(True)" in repr(up.select(np.ones(2), [True, True], size=1))
