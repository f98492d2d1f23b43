"""Calls with each kind of argument, and inputs whose lengths, layouts and numbers all change."""

import numpy as np

import upsweep as up
from tests.backends.cuda import calls
from upsweep import views


def draw_inputs(n: int, seed: int, width: int = 6) -> dict[str, object]:
    """As in `calls`, with more arrays and some numbers."""
    random = np.random.default_rng(seed)
    return calls.draw_inputs(n, seed) | {
        "floats": random.standard_normal(n, np.float32),
        "matrix": random.integers(-9, 9, (n, width), np.int32),
        "wide": random.integers(-9, 9, (width, n), np.int32),
        "cube": random.integers(-9, 9, (2, n, width), np.int32),
        "columns": random.integers(width, size=(n, width)),
        "offsets": np.array([0, *np.sort(random.integers(n, size=width + 3)), n]),
        "count": np.array(random.integers(n + 1)),
        "flag": np.array(False),
        "out": np.zeros(n, np.int32),
        "number": int(random.integers(1, 2**20)),
        "real": float(random.random()),
        "k": int(random.integers(min(n, 12))) + 1,
    }


def _bounded(a):
    return up.Bounded(a.x, a.count, overflowed=a.flag)


def _above(a):
    number, real = a.number, a.real
    return lambda v: v * real > number


def _looked_up(a):
    table = a.x
    return lambda i: table[i]


def _larger(v, w):
    return np.maximum(v, w)


def _totals_by_key(a):
    return up.reduce_by_key((a.runs, a.mask), (a.x, a.twin), (up.add, up.maximum))


MORE = {
    "scan of rows": lambda a: up.scan(a.matrix, axis=1),
    "scan of columns": lambda a: up.scan(a.matrix, axis=0, exclusive=True),
    "scan of long rows": lambda a: up.scan(a.wide, axis=-1),
    "products of columns": lambda a: up.scan(a.matrix, up.multiply, axis=0, dtype=np.float32),
    "products of long rows": lambda a: up.scan(a.wide, up.multiply, reverse=True, dtype=np.float32),
    "scan by offsets": lambda a: up.scan(a.x, offsets=a.offsets),
    "scan of rows by offsets": lambda a: up.scan(a.matrix, axis=0, offsets=a.offsets),
    "scan with a function": lambda a: up.scan(a.x, _larger, init=a.number),
    "scan of records": lambda a: up.scan((a.x, a.floats)),
    "scan to out": lambda a: up.scan(a.x, dtype=np.int32, out=a.out),
    "scan of a Bounded": lambda a: up.scan(_bounded(a)),
    "reduce of the middle axis": lambda a: up.reduce(a.cube, axis=1),
    "reduce of all axes": lambda a: up.reduce(a.cube, up.minimum),
    "reduce by offsets": lambda a: up.reduce(a.floats, offsets=a.offsets, init=a.real),
    "reduce of rows by offsets": lambda a: up.reduce(a.matrix, axis=0, offsets=a.offsets),
    "reduce of a Bounded": lambda a: up.reduce(_bounded(a)),
    "reduce of a slice": lambda a: up.reduce(views.reverse(a.x)[a.k - 1 :: 2]),
    "argmax of rows": lambda a: up.argmax(a.matrix, axis=1),
    "sort of rows": lambda a: up.sort(a.matrix),
    "sort of long rows": lambda a: up.sort(a.wide),
    "sort of columns": lambda a: up.argsort(a.matrix, axis=0),
    "sort by offsets": lambda a: up.sort(a.floats, offsets=a.offsets),
    "sort with a key": lambda a: up.sort(a.x, key=_above(a)),
    "sort of records": lambda a: up.sort((a.mask, a.x), descending=(True, False)),
    "sort to out": lambda a: up.sort(a.x, out=a.out),
    "sort of a Bounded": lambda a: up.sort(_bounded(a)),
    "sort of rows by key": lambda a: up.sort_by_key(a.x, a.matrix),
    "topk of any k": lambda a: up.topk(a.floats, a.k),
    "topk of long rows": lambda a: up.topk(a.wide, a.k),
    "kth of rows": lambda a: up.kth(a.wide, a.k - 1),
    "mode of rows": lambda a: up.mode(a.matrix),
    "select that waits": lambda a: up.select(a.x, _above(a)),
    "select of rows": lambda a: up.select(a.matrix, a.mask),
    "select to out": lambda a: up.select(a.x, a.mask, out=a.out),
    "select with a fill": lambda a: up.select(a.x, a.mask, size=a.k, fill_value=a.number),
    "select to a Bounded": lambda a: up.select(
        a.x, a.mask, out=up.Bounded(a.out, a.count, overflowed=a.flag)
    ),
    "nonzero of a matrix": lambda a: up.nonzero(a.matrix),
    "unique that waits": lambda a: up.unique_all(a.runs),
    "unique with a fill": lambda a: up.unique_counts(a.runs, size=a.k, fill_value=a.number),
    "unique rows": lambda a: up.unique_counts(a.matrix, axis=0),
    "runs of records": _totals_by_key,
    "group_reduce that waits": lambda a: up.group_reduce(a.indices, a.x),
    "group_reduce of rows": lambda a: up.group_reduce(a.runs, a.matrix),
    "bincount that waits": lambda a: up.bincount(a.runs),
    "repeat that waits": lambda a: up.repeat(a.x, views.map(lambda v: v & 3, a.x)),
    "set_union that waits": lambda a: up.set_union(a.runs, a.runs),
    "histogram in a range": lambda a: up.histogram(a.floats, a.k, range=(-a.real, 1 + a.real)),
    "searchsorted of an int": lambda a: up.searchsorted(a.runs, a.number),
    "searchsorted of a float": lambda a: up.searchsorted(a.runs, a.real),
    "transform with numbers": lambda a: up.transform(
        lambda v, i, r: v * r + i, a.floats, a.number, a.real
    ),
    "transform that broadcasts": lambda a: up.transform(np.add, a.wide, a.x),
    "transform with a table": lambda a: up.transform(_looked_up(a), a.indices),
    "transform to out": lambda a: up.transform(np.add, a.x, a.twin, out=a.out),
    "copy to a view": lambda a: (up.copy(a.x, out=views.reverse(a.out)), a.out)[1],
    "copy of counting": lambda a: up.copy(views.counting(len(a.x), start=a.number), like=a.x),
    "copy of a constant": lambda a: up.copy(views.constant(a.real, len(a.x)), like=a.x),
    "gather of rows": lambda a: up.gather(a.matrix, a.indices),
    "take along rows": lambda a: up.take_along_axis(a.matrix, a.columns, axis=1),
    "scatter of a number": lambda a: up.scatter(a.out, a.indices, a.number),
    "scatter of rows": lambda a: up.scatter(a.matrix, a.indices, a.matrix, op=up.add),
    "scatter of floats": lambda a: up.scatter(a.floats, a.indices, a.real, op=up.add),
    "sample with numbers": lambda a: up.sample(
        a.floats, seed=a.number, top_k=a.k, temperature=a.real**2
    ),
    "sample of rows": lambda a: up.sample(views.map(np.sin, a.wide), seed=a.number, top_p=0.5),
    "shuffle with an int": lambda a: up.shuffle(a.matrix, seed=a.number),
    "permutation with an int": lambda a: up.permutation(len(a.x), seed=a.number, like=a.x),
}

CALLS = calls.CALLS | MORE
