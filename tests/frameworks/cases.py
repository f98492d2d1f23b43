"""Calls of every function, written for any framework and any length.

Each takes floats `x` and `y`, a matrix `m` with a row for each, keys `k` below 3, and offsets `o`
that have an empty segment and leave an item out. A name starts with the function that it is for.
"""

import inspect

import numpy as np
import pytest

import upsweep as up
from upsweep import views

NO_ARRAYS = {"get_num_threads", "set_num_threads", "synchronize", "use_allocator"}
NEED_MEMORY = {"asarray", "empty", "submit"}
INSIDE_FUNCTIONS = {"bitcast", "cast"}
FUNCTIONS = sorted(
    name
    for name in set(up.__all__) - NO_ARRAYS - NEED_MEMORY - INSIDE_FUNCTIONS
    if inspect.isfunction(getattr(up, name))
)


def inputs(n=7, seed=0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    floats = [
        (rng.uniform(0.3, 1.3, shape) * rng.choice([-1, 1], shape)) for shape in (n, n, (n, 3))
    ]
    cut = 1 + seed % 2
    keys = rng.permutation(np.arange(n) % 3)
    return *(x.astype(dtype) for x in floats), keys, np.array([0, cut, cut, 4, n - 1 - seed % 2])


def on_devices(names):
    """Pairs of a device and a case. Each kernel takes a GPU long to compile, so it gets a few."""
    few = ("reduce softmax", "scan recurrence", "select", "sort bounded", "transform")
    on_gpu = [pytest.param("cuda", name, marks=pytest.mark.gpu_only) for name in few]
    return [*(("cpu", name) for name in names), *on_gpu]


def flat(result):
    """The arrays of a result, with the padding and state of each `Bounded`."""
    if isinstance(result, up.Bounded):
        return [result.data, result.count, result.overflowed]
    return [x for part in result for x in flat(part)] if isinstance(result, tuple) else [result]


def recurrence(first, then):
    return first[0] * then[0], then[0] * first[1] + then[1]


def matrix_product(a, b):
    return (
        a[0] * b[0] + a[1] * b[2],
        a[0] * b[1] + a[1] * b[3],
        a[2] * b[0] + a[3] * b[2],
        a[2] * b[1] + a[3] * b[3],
    )


def online_softmax(a, b):
    """Items are `(greatest logit, sum of weights, weighted sum)`."""
    top = np.maximum(a[0], b[0])
    left, right = np.exp(a[0] - top), np.exp(b[0] - top)
    return top, a[1] * left + b[1] * right, a[2] * left + b[2] * right


def some(x, k):
    """A `Bounded` whose count depends on the data."""
    return up.select(x, k > 0, size=x.shape[0])


def written(function, target, *arguments, **options):
    return function(target * 1, *arguments, **options)


def ordered(x, y):
    return up.sort(x), up.sort(y[1:])


CASES = {
    "adjacent_difference": lambda x, y, m, k, o: up.adjacent_difference((x, y)),
    "adjacent_difference op": lambda x, y, m, k, o: up.adjacent_difference(x, lambda a, b: a / b),
    "all": lambda x, y, m, k, o: up.all(m, lambda v: v > -1, axis=0),
    "any": lambda x, y, m, k, o: up.any(x, lambda v: v > y[0], offsets=o),
    "argmax": lambda x, y, m, k, o: up.argmax(m, offsets=o),
    "argmin": lambda x, y, m, k, o: up.argmin(m, key=lambda v: v * y[0]),
    "argsort": lambda x, y, m, k, o: up.argsort(x, offsets=o, dtype=np.int32),
    "bincount": lambda x, y, m, k, o: up.bincount(k, weights=m, length=4),
    "copy": lambda x, y, m, k, o: up.copy((some(x, k), y)),
    "copy views": lambda x, y, m, k, o: up.copy(
        (
            views.reverse(views.map(np.sin, x))[1:],
            views.gather(y, k[1:]),
            views.constant(m[0, 0], x.shape[0] - 1),
        )
    ),
    "count": lambda x, y, m, k, o: up.count(some(x, k), lambda v: v > 0),
    "equal": lambda x, y, m, k, o: up.equal(x > 0, y > 0),
    "expand": lambda x, y, m, k, o: up.expand(k, size=5, fill_value=-1),
    "find": lambda x, y, m, k, o: up.find(x, lambda v: v > 0, offsets=o),
    "gather": lambda x, y, m, k, o: up.gather(m, k - 1, where=lambda i: i < 1, fill_value=-2),
    "gather both": lambda x, y, m, k, o: up.gather(views.map_both(np.exp, np.log, x), 1),
    "gather bounded": lambda x, y, m, k, o: up.gather(some(x, k), some(k, k)),
    "group_reduce": lambda x, y, m, k, o: up.group_reduce(k, m, up.multiply, size=4),
    "histogram": lambda x, y, m, k, o: up.histogram(x, 3, range=(-1, 1), weights=y),
    "is_sorted": lambda x, y, m, k, o: up.is_sorted(x[:2]),
    "is_sorted_until": lambda x, y, m, k, o: up.is_sorted_until(x, descending=True),
    "index_of": lambda x, y, m, k, o: up.index_of(k[1:], k + 1, dtype=np.int32),
    "isin": lambda x, y, m, k, o: up.isin(k, k[:2]),
    "kth": lambda x, y, m, k, o: up.kth(m, 2, axis=0),
    "masked_scatter": lambda x, y, m, k, o: written(up.masked_scatter, x, k > 0, y),
    "merge": lambda x, y, m, k, o: up.merge(*ordered(x, y)),
    "merge_by_key": lambda x, y, m, k, o: up.merge_by_key(up.sort(x), m, up.sort(y), m * 2),
    "minmax": lambda x, y, m, k, o: up.minmax(m, offsets=o),
    "mismatch": lambda x, y, m, k, o: up.mismatch(x > 0, y > 0),
    "mode": lambda x, y, m, k, o: up.mode(m),
    "nonzero": lambda x, y, m, k, o: up.nonzero(m > 0, size=10),
    "offsets_from_counts": lambda x, y, m, k, o: up.offsets_from_counts(k),
    "partition": lambda x, y, m, k, o: up.partition(m, k > 0),
    "permutation": lambda x, y, m, k, o: up.permutation(5, seed=k[0]),
    "reduce": lambda x, y, m, k, o: up.reduce(
        views.map(lambda a, b: a * b, m, x[:, None]), init=y[0]
    ),
    "reduce axis": lambda x, y, m, k, o: up.reduce(m, up.logaddexp, axis=0),
    "reduce bounded": lambda x, y, m, k, o: up.reduce(some(x, k), up.multiply),
    "reduce ragged": lambda x, y, m, k, o: up.reduce(m, offsets=o, init=y[:3]),
    "reduce softmax": lambda x, y, m, k, o: up.reduce(
        (x, abs(y), m[:, 0]), online_softmax, offsets=o, init=(-9.0, m[0, 1], m[:4, 2])
    ),
    "reduce_by_key": lambda x, y, m, k, o: up.reduce_by_key(
        x, (y, m[:, 0]), recurrence, equal=lambda a, b: a * b > 0, size=3
    ),
    "repeat": lambda x, y, m, k, o: up.repeat(m, k, size=6),
    "run_length_encode": lambda x, y, m, k, o: up.run_length_encode(
        x, equal=lambda a, b: a * b > 0, size=5
    ),
    "sample": lambda x, y, m, k, o: up.sample(m, seed=2**63 + 3, temperature=2.0, top_p=0.8),
    "sample by row": lambda x, y, m, k, o: up.sample(m, seed=k, top_k=k, temperature=abs(x)),
    "scan": lambda x, y, m, k, o: up.scan(m, axis=0, exclusive=True, init=y[0]),
    "scan bounded": lambda x, y, m, k, o: up.scan(some(x, k), up.maximum, reverse=True),
    "scan matrices": lambda x, y, m, k, o: up.scan((x, y, m[:, 0], m[:, 1]), matrix_product),
    "scan recurrence": lambda x, y, m, k, o: up.scan(
        (x[:, None], m), recurrence, axis=0, init=(1.0, m[0])
    )[1],
    "scan ragged": lambda x, y, m, k, o: up.scan(
        m, up.multiply, offsets=o, exclusive=True, init=y[:4, None]
    ),
    "scan_by_key": lambda x, y, m, k, o: up.scan_by_key(k > 0, (x, y), (up.add, up.multiply)),
    "scatter": lambda x, y, m, k, o: written(up.scatter, x, k, y, where=lambda i: i > 0),
    "scatter add": lambda x, y, m, k, o: written(up.scatter, m, k, x[:, None], op=up.add),
    "scatter init": lambda x, y, m, k, o: written(up.scatter, x, k, y, op=up.maximum, init=m[:, 0]),
    "scatter op": lambda x, y, m, k, o: written(up.scatter, x, k - 1, y, op=up.multiply),
    "searchsorted": lambda x, y, m, k, o: up.searchsorted(up.sort(x), m),
    "select": lambda x, y, m, k, o: up.select(m, lambda v: v > y[0], size=12),
    "set_difference": lambda x, y, m, k, o: up.set_difference(*ordered(x, y), size=9),
    "set_intersection": lambda x, y, m, k, o: up.set_intersection(
        up.sort(k), up.sort(k[2:]), values=(m, None), size=6
    ),
    "set_symmetric_difference": lambda x, y, m, k, o: up.set_symmetric_difference(
        *ordered(x, y), key=lambda v: v > 0, size=9
    ),
    "set_union": lambda x, y, m, k, o: up.set_union(
        up.sort(k), up.sort(k + 1), values=(x, y), size=9
    ),
    "shuffle": lambda x, y, m, k, o: up.shuffle(m, seed=3),
    "sort": lambda x, y, m, k, o: up.sort(m, axis=0, key=abs, descending=True),
    "sort bounded": lambda x, y, m, k, o: up.sort(some(x, k), less=lambda a, b: a > b),
    "sort_by_key": lambda x, y, m, k, o: up.sort_by_key(x, m, offsets=o),
    "sort_by_key rows": lambda x, y, m, k, o: up.sort_by_key(y, m),
    "sort_by_key shared": lambda x, y, m, k, o: up.sort_by_key(m, x, axis=0),
    "take_along_axis": lambda x, y, m, k, o: up.take_along_axis(m, k[:, None]),
    "topk": lambda x, y, m, k, o: up.topk(m, 2, axis=0),
    "topk ragged": lambda x, y, m, k, o: up.topk(x, 2, offsets=o),
    "transform": lambda x, y, m, k, o: up.transform(
        lambda v, i, p: (np.sqrt(v) * m[i, 1] if v > 0 else p * y[-1], i), x, k, 2.5
    ),
    "transform where": lambda x, y, m, k, o: up.transform(np.log, m, where=lambda v: v > 0),
    "unique_all": lambda x, y, m, k, o: up.unique_all(m, size=25),
    "unique_by_key": lambda x, y, m, k, o: up.unique_by_key(k, m, size=4),
    "unique_consecutive": lambda x, y, m, k, o: up.unique_consecutive(some(x, k)),
    "unique_counts": lambda x, y, m, k, o: up.unique_counts(x, size=5, fill_value=np.inf),
    "unique_inverse": lambda x, y, m, k, o: up.unique_inverse((k, x), size=8),
    "unique_values": lambda x, y, m, k, o: up.unique_values(x, size=8),
}

RARER = {
    "copy counting": lambda x, y, m, k, o: up.copy(
        views.counting(4, start=x[0], step=y[0], dtype=np.float64)
    ),
    "gather fill": lambda x, y, m, k, o: up.gather(m, k, where=k > 0, fill_value=x[0]),
    "group_reduce keys": lambda x, y, m, k, o: up.group_reduce(x, y, equal_nan=True, size=5),
    "histogram edges": lambda x, y, m, k, o: up.histogram(x, 3).edges,
    "histogram given": lambda x, y, m, k, o: up.histogram(x, up.sort(y), weights=m),
    "kth bounded": lambda x, y, m, k, o: up.kth(some(x, k), -1),
    "reduce rows": lambda x, y, m, k, o: up.reduce(some(m, k), up.multiply, axis=1),
    "scan captured": lambda x, y, m, k, o: up.scan(
        x, lambda a, b: a + b + y[0] * a * b, offsets=o, reverse=True
    ),
    "select fill": lambda x, y, m, k, o: up.select(m, k > 0, size=6, fill_value=x[0]),
    "unique_values columns": lambda x, y, m, k, o: up.unique_values(m[:2], axis=0, size=3),
}
"""Under `vmap` these make a call for each sample."""
