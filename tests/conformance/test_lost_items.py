"""An overflow of `size=` is never silent: a result carries its flag, or it is an error."""

from types import SimpleNamespace

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import raised_by, same, same_bounded
from upsweep import views


def first_three(backend, n):
    """0, 1, 2 of the numbers below `n`."""
    return up.select(backend.put(np.arange(n)), lambda v: v >= 0, size=3)


# `short` is a Bounded and `whole` an array, both of 0, 1, 2. `target` is an array of zeros.
WITHOUT_A_FLAG = {
    "total": lambda a: up.reduce(a.short),
    "total far downstream": lambda a: up.reduce(up.unique_values(up.merge(a.short, a.whole))),
    "total of a record": lambda a: up.reduce((a.whole, a.short)),
    "total of a view": lambda a: up.reduce(views.map(np.negative, views.reverse(a.short))),
    "total of a gather": lambda a: up.reduce(views.gather(a.short, a.whole)),
    "total of a nested Bounded": lambda a: up.reduce(up.Bounded(a.short, 2)),
    "totals of segments": lambda a: up.reduce(a.short, offsets=a.whole),
    "extremes": lambda a: up.minmax(a.short),
    "position": lambda a: up.argmax(a.short),
    "find": lambda a: up.find(a.short, lambda v: v > 5),
    "count": lambda a: up.count(a.short),
    "any": lambda a: up.any(a.short),
    "equal": lambda a: up.equal(a.whole, a.short),
    "mismatch": lambda a: up.mismatch(a.short, a.whole),
    "is_sorted": lambda a: up.is_sorted(a.short),
    "kth": lambda a: up.kth(a.short, 1),
    "mode": lambda a: up.mode(a.short),
    "haystack": lambda a: up.searchsorted(a.short, a.whole),
    "others": lambda a: up.isin(a.whole, a.short),
    "unordered haystack": lambda a: up.index_of(a.short, a.whole),
    "bincount": lambda a: up.bincount(a.short, length=3),
    "weights": lambda a: up.bincount(a.whole, weights=a.short, length=3),
    "histogram": lambda a: up.histogram(a.short, 2),
    "source of a gather": lambda a: up.gather(a.short, a.whole),
    "source of take_along_axis": lambda a: up.take_along_axis(a.short, a.whole),
    "item of a view": lambda a: views.reverse(a.short)[0],
    "offsets of a scan": lambda a: up.scan(a.whole[:2], offsets=a.short),
    "offsets of a sort": lambda a: up.sort(a.whole[:2], offsets=a.short),
    "indices of a scatter": lambda a: up.scatter(a.target, a.short, 7),
    "values of a scatter": lambda a: up.scatter(a.target, a.whole, a.short, op=up.add),
    "mask of masked_scatter": lambda a: up.masked_scatter(a.target, a.short, a.whole),
    "source of masked_scatter": lambda a: up.masked_scatter(a.target, a.whole, a.short),
    "out": lambda a: up.gather(a.short, a.whole, out=a.target),
    "another Bounded as out": lambda a: up.gather(a.short, a.whole, out=up.Bounded(a.target, 3)),
    "another Bounded as target": lambda a: up.scatter(up.Bounded(a.target, 3), a.short, 7),
}
WITH_A_FLAG = {
    "plain out": lambda a: up.copy(a.short, out=a.target),
    "where": lambda a: up.transform(np.negative, a.whole, where=a.short, out=a.target),
    "select": lambda a: up.select(a.whole, a.short),
    "partition": lambda a: up.partition(a.short, a.whole)[0],
    "unique": lambda a: up.unique_all(a.short).counts,
    "group_reduce": lambda a: up.group_reduce(a.whole, a.short).values,
    "merge": lambda a: up.merge(a.whole, a.short),
    "set": lambda a: up.set_difference(a.whole, a.short),
    "topk": lambda a: up.topk(a.short, 2).values,
    "shuffle": lambda a: up.shuffle(a.short, seed=1),
    "repeat": lambda a: up.repeat(a.short, a.whole),
    "expand": lambda a: up.expand(a.short)[0],
    "offsets_from_counts": lambda a: up.offsets_from_counts(a.short),
    "totals by offsets": lambda a: up.reduce(a.whole[:2], offsets=a.short),
    "haystack": lambda a: up.searchsorted(a.short, up.Bounded(a.whole, 2)),
    "others": lambda a: up.isin(up.Bounded(a.whole, 2), a.short),
    "slice": lambda a: up.copy(views.reverse(a.short)[-2:]),
    "target": lambda a: up.scatter(a.short, a.whole, 7, op=up.add),
}


def arguments(backend, short):
    whole, target = backend.put((np.arange(3), np.zeros(3, np.int64)))
    return SimpleNamespace(short=short, whole=whole, target=target)


def values(backend, result):
    if isinstance(result, tuple):
        return [values(backend, part) for part in result]
    return backend.get(result.trim() if isinstance(result, up.Bounded) else result).tolist()


@pytest.mark.parametrize("name", WITHOUT_A_FLAG)
def test_an_overflow_that_no_result_carries_is_an_error(backend, name):
    call, cut = WITHOUT_A_FLAG[name], arguments(backend, first_three(backend, 10))
    raised_by(lambda: call(cut), OverflowError, r"were cut off.*truncated\(\)")
    if backend.name == "cpu":
        assert not cut.target.any()
    fitted = values(backend, call(arguments(backend, first_three(backend, 3))))
    assert values(backend, call(arguments(backend, cut.short.truncated()))) == fitted
    up.synchronize()


@pytest.mark.parametrize("name", WITH_A_FLAG)
def test_an_overflow_that_a_result_carries_is_no_error(backend, name):
    result = WITH_A_FLAG[name](arguments(backend, first_three(backend, 10)))
    up.synchronize()
    assert backend.get(result.overflowed)


def test_truncated_has_the_same_rows_and_leaves_the_original(backend):
    short = first_three(backend, 10)
    same_bounded(backend, short.truncated(), np.arange(3), 3)
    same_bounded(backend, short, np.arange(3), 3, overflowed=True)
    same(backend, up.reduce(short.truncated()), 3)
    same(backend, up.reduce(up.Bounded((short, short), 2).truncated()), (1, 1))


def test_a_slice_that_outgrows_its_room_is_an_error(backend):
    """Of four live rows, [-3:2] is one. Of ten it is none, so that is the view's capacity."""
    rows = views.reverse(up.Bounded(backend.put(np.arange(10)), 4))
    raised_by(lambda: up.reduce(rows[-3:2]), OverflowError, "cut off")


def test_a_future_has_the_error(backend):
    with pytest.raises(OverflowError, match="reduce: items of `x` were cut off"):
        up.submit(up.reduce, first_three(backend, 10)).result()


def test_each_replay_of_a_graph_is_checked(gpu):
    x = gpu.put(np.array([1, 2, 0, 0]))
    total, replay = gpu.capture(lambda: up.reduce(up.select(x, x, size=2)))
    replay()
    up.synchronize()
    same(gpu, total, 3)
    gpu.assign(x, [1, 2, 3, 0])
    replay()
    with pytest.raises(OverflowError, match="cut off"):
        up.synchronize()
