"""One use of each public function that must not wait, and inputs to run it on."""

from types import SimpleNamespace

import numpy as np

import upsweep as up


def draw_inputs(n: int, seed: int) -> dict[str, np.ndarray]:
    """Each seed changes every result, yet all results are exact on every back end."""
    random = np.random.default_rng(seed)
    x = random.integers(-(2**30), 2**30, n, np.int32)
    settled = random.integers(n // 2, n)
    return {
        "x": x,
        "rising": np.concatenate([np.sort(x[:settled]), x[settled:]]) if seed % 2 else np.sort(x),
        "twin": np.concatenate([x[:settled], x[settled:] + seed % 2]),
        "runs": np.cumsum(random.random(n) < 0.1).astype(np.int32),
        "mask": random.random(n) < 0.5,
        "rare": np.arange(n) == (settled if seed % 2 else -1),
        "common": np.arange(n) != (settled if seed % 2 else -1),
        "indices": random.integers(-n, n, n),
        "target": np.zeros(n, np.int32),
        "limit": np.array(random.integers(2**29), np.int32),
    }


def _masked_scatter(a):
    up.copy(a.runs, out=a.target)
    up.masked_scatter(a.target, a.mask, a.x)
    return a.target


def _counts(a):
    return up.views.map(lambda v: v & 3, a.x)


def _sample(a):
    return up.sample(up.views.map(lambda v: v / 2**28, a.x), seed=a.limit, top_k=70, top_p=0.9)


def _scatter(a):
    up.copy(a.runs, out=a.target)
    return up.scatter(a.target, a.indices, a.x, op=up.add)


def _select(a):
    limit = a.limit
    return up.select(a.x, lambda v: v > limit, size=len(a.x))


def _with_evens(name):
    def call(a):
        return getattr(up, name)(a.runs, up.views.map(lambda v: v + v, a.runs), size=len(a.x))

    return call


CALLS = {
    "adjacent_difference": lambda a: up.adjacent_difference(a.x),
    "all": lambda a: up.all(a.common),
    "any": lambda a: up.any(a.rare),
    "argmax": lambda a: up.argmax(a.x),
    "argmin": lambda a: up.argmin(a.x),
    "argsort": lambda a: up.argsort(a.x),
    "bincount": lambda a: up.bincount(a.runs, length=len(a.x)),
    "copy": lambda a: up.copy(up.views.reverse(a.x)),
    "count": lambda a: up.count(a.mask),
    "equal": lambda a: up.equal(a.x, a.twin),
    "expand": lambda a: up.expand(_counts(a), size=len(a.x)),
    "find": lambda a: up.find(a.rare),
    "gather": lambda a: up.gather(a.x, a.indices),
    "group_reduce": lambda a: up.group_reduce(a.indices, a.x, size=len(a.x)),
    "histogram": lambda a: up.histogram(a.x, 10),
    "is_sorted": lambda a: up.is_sorted(a.rising),
    "is_sorted_until": lambda a: up.is_sorted_until(a.rising),
    "kth": lambda a: up.kth(a.x, len(a.x) // 2),
    "index_of": lambda a: up.index_of(a.runs, a.indices),
    "isin": lambda a: up.isin(a.indices, a.runs),
    "masked_scatter": _masked_scatter,
    "merge": lambda a: up.merge(a.runs, up.sort(a.x, less=lambda v, w: v < w)),
    "merge_by_key": lambda a: up.merge_by_key(a.runs, a.x, a.runs, a.twin),
    "minmax": lambda a: up.minmax(a.x),
    "mismatch": lambda a: up.mismatch(a.x, a.twin),
    "mode": lambda a: up.mode(a.runs),
    "nonzero": lambda a: up.nonzero(a.mask, size=len(a.x)),
    "offsets_from_counts": lambda a: up.offsets_from_counts(_counts(a)),
    "partition": lambda a: up.partition(a.x, a.mask),
    "permutation": lambda a: up.permutation(len(a.x), seed=a.limit),
    "reduce": lambda a: up.reduce(a.x),
    "reduce_by_key": lambda a: up.reduce_by_key(a.runs, a.x, size=len(a.x)),
    "repeat": lambda a: up.repeat(a.x, _counts(a), size=2 * len(a.x)),
    "run_length_encode": lambda a: up.run_length_encode(a.runs, size=len(a.x)),
    "sample": _sample,
    "scan": lambda a: up.scan(a.x, init=a.limit),
    "scan_by_key": lambda a: up.scan_by_key(a.runs, a.x),
    "scatter": _scatter,
    "searchsorted": lambda a: up.searchsorted(a.runs, a.indices),
    "select": _select,
    "shuffle": lambda a: up.shuffle(a.x, seed=a.limit),
    "set_difference": _with_evens("set_difference"),
    "set_intersection": _with_evens("set_intersection"),
    "set_symmetric_difference": _with_evens("set_symmetric_difference"),
    "set_union": _with_evens("set_union"),
    "sort": lambda a: up.sort(a.x),
    "sort_by_key": lambda a: up.sort_by_key(a.runs, a.x, descending=True),
    "take_along_axis": lambda a: up.take_along_axis(a.x, a.indices),
    "topk": lambda a: up.topk(a.x, min(len(a.x), 10)),
    "transform": lambda a: up.transform(lambda v, w: v // 3 + w, a.x, a.runs),
    "unique_all": lambda a: up.unique_all(a.runs, size=len(a.x)),
    "unique_by_key": lambda a: up.unique_by_key(a.runs, a.x, size=len(a.x)),
    "unique_consecutive": lambda a: up.unique_consecutive(a.runs, size=len(a.x)),
    "unique_counts": lambda a: up.unique_counts(a.runs, size=len(a.x)),
    "unique_inverse": lambda a: up.unique_inverse(a.x, size=len(a.x)),
    "unique_values": lambda a: up.unique_values(a.runs, size=len(a.x)),
}


def place(inputs: dict[str, np.ndarray], put) -> SimpleNamespace:
    return SimpleNamespace(**{name: put(array) for name, array in inputs.items()})


def arrays_of(result) -> tuple:
    if isinstance(result, tuple):
        return tuple(array for part in result for array in arrays_of(part))
    if isinstance(result, up.Bounded):
        return result.data, result.count, result.overflowed
    return (result,)


def assert_matches_cpu(name: str, inputs: dict[str, np.ndarray], result, get) -> None:
    """The CPU back end is the oracle here; the conformance suite holds it to NumPy."""
    expected = arrays_of(CALLS[name](place(inputs, np.copy)))
    for found, wanted in zip(arrays_of(result), expected, strict=True):
        np.testing.assert_array_equal(get(found), wanted, strict=True)
