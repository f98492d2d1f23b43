"""The rows of the core functions. They take NumPy arrays on the CPU, and tensors on a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

import upsweep as up
from benchmarks.rows.groups import numpy_totals, polars_totals, torch_totals
from benchmarks.wall.work import BINS, ROWS_OF, Sample, Work, of

Function = Callable[..., Any]


def row(
    title: str,
    inputs: Callable[[Sample], tuple[Any, ...]],
    ours: Function,
    canonical: Function | None = None,
    **peers: Function,
) -> Work:
    return Work(f"up.{title}", inputs, ours, peers, canonical)


def _sort(title: str, keys: str) -> Work:
    return row(
        title,
        of(keys),
        lambda x: up.sort(x),
        numpy=lambda np, x: np.sort(x),
        torch=lambda _, x: x.sort().values,
        polars=lambda _, x: x.arr.sort() if keys == "rows" else x.sort(),
    )


def _argsort(title: str, keys: str) -> Work:
    return row(
        title,
        of(keys),
        lambda x: up.argsort(x),
        numpy=lambda _, x: x.argsort(stable=True),
        torch=lambda _, x: x.argsort(stable=True),
        polars=lambda _, x: x.arg_sort(),
    )


def _in_order(*given: Any) -> Any:
    x = given[-1]
    return np.sort(x) if isinstance(x, np.ndarray) else x.sort().values


def _numpy_topk(_: Any, x: Any) -> Any:
    top = x.argpartition(-50)[-50:]
    top = top[x[top].argsort()[::-1]]
    return x[top], top


def _polars_topk(pl: Any, x: Any) -> Any:
    top = x.to_frame("x").with_row_index().top_k(50, by="x").sort("x", descending=True)
    return top["x"], top["index"]


def _nonzero_totals(keys: Any, values: Any, *result: Any) -> Any:
    """`bincount` gives no keys, and a zero for each that is absent."""
    kept = result[-1] != 0
    where = np.flatnonzero if isinstance(kept, np.ndarray) else lambda x: x.nonzero()[:, 0]
    return result[0][kept] if len(result) == 2 else where(kept), result[-1][kept]


def _dense_totals(title: str, keys: str) -> Work:
    return row(
        f"group_reduce, {title}",
        of(keys, "terms"),
        lambda keys, values: up.group_reduce(keys, values),
        _nonzero_totals,
        numpy=lambda np, keys, values: np.bincount(keys, values),
        torch=lambda _, keys, values: keys.bincount(values),
        polars=polars_totals,
    )


def _bincount(title: str, keys: str) -> Work:
    return row(
        f"bincount, {title}",
        of(keys),
        lambda x: up.bincount(x),
        numpy=lambda np, x: np.bincount(x),
        torch=lambda _, x: x.bincount(),
    )


def _isin(title: str, keys: str) -> Work:
    return row(
        f"isin, {title}",
        lambda s: (getattr(s, keys), getattr(s, keys)[: s.n // 64]),
        lambda x, others: up.isin(x, others),
        numpy=lambda np, x, others: np.isin(x, others),
        torch=lambda torch, x, others: torch.isin(x, others),
        polars=lambda _, x, others: x.is_in(others.implode()),
    )


def _numpy_runs(np: Any, x: Any) -> Any:
    starts = np.flatnonzero(np.concatenate(([True], x[1:] != x[:-1])))
    return x[starts], np.diff(starts, append=len(x))


def _numpy_add_at(np: Any, out: Any, at: Any, x: Any) -> Any:
    np.add.at(out, at, x)
    return out


def _numpy_place(np: Any, out: Any, mask: Any, x: Any) -> Any:
    np.place(out, mask, x)
    return out


_EDGES = list(range(BINS + 1))
_GENERATOR = np.random.default_rng(0)

_ORDER = (
    _sort("sort", "normal"),
    _sort("sort, ids", "labels"),
    _sort(f"sort, {ROWS_OF}", "rows"),
    _argsort("argsort", "normal"),
    _argsort("argsort, ids", "labels"),
    row(
        "sort_by_key",
        of("labels", "normal"),
        lambda keys, values: up.sort_by_key(keys, values),
        numpy=lambda _, keys, values: (keys[order := keys.argsort(stable=True)], values[order]),
        torch=lambda _, keys, values: ((by := keys.sort(stable=True))[0], values[by[1]]),
        polars=lambda _, keys, values: (keys[order := keys.arg_sort()], values[order]),
    ),
    row(
        "topk, 50",
        of("normal"),
        lambda x: up.topk(x, 50),
        lambda x, values, indices: (values, x[indices]),
        numpy=_numpy_topk,
        torch=lambda _, x: x.topk(50),
        polars=_polars_topk,
    ),
    row(
        "kth",
        lambda s: (s.normal, s.n // 3),
        lambda x, k: up.kth(x, k),
        lambda x, k, value, index: (value, x[index]),
        numpy=lambda _, x, k: (x[index := x.argpartition(k)[k]], index),
        torch=lambda _, x, k: x.kthvalue(k + 1),
    ),
    row(
        "searchsorted",
        of("ordered", "normal"),
        lambda among, x: up.searchsorted(among, x),
        numpy=lambda _, among, x: among.searchsorted(x),
        torch=lambda torch, among, x: torch.searchsorted(among, x),
        polars=lambda _, among, x: among.search_sorted(x, side="left"),
    ),
    row(
        "permutation",
        lambda s: (s.n, s.labels),
        lambda n, like: up.permutation(n, seed=n, like=like),
        _in_order,
        numpy=lambda _, n, like: _GENERATOR.permutation(n),
        torch=lambda torch, n, like: torch.randperm(n, device=like.device),
        polars=lambda pl, n, like: pl.int_range(n, eager=True).shuffle(n),
    ),
    row(
        "shuffle",
        lambda s: (s.n, s.normal),
        lambda n, x: up.shuffle(x, seed=n),
        _in_order,
        numpy=lambda _, n, x: _GENERATOR.permutation(x),
        torch=lambda torch, n, x: x[torch.randperm(n, device=x.device)],
        polars=lambda _, n, x: x.shuffle(n),
    ),
)

_TOTALS = (
    row(
        "scan",
        of("terms"),
        lambda x: up.scan(x),
        numpy=lambda _, x: x.cumsum(),
        torch=lambda _, x: x.cumsum(0),
        polars=lambda _, x: x.cum_sum(),
    ),
    row(
        f"scan, {ROWS_OF}",
        of("term_rows"),
        lambda x: up.scan(x),
        numpy=lambda _, x: x.cumsum(1),
        torch=lambda _, x: x.cumsum(1),
    ),
    row(
        "reduce",
        of("terms"),
        lambda x: up.reduce(x),
        numpy=lambda _, x: x.sum(),
        torch=lambda _, x: x.sum(),
        polars=lambda _, x: x.sum(),
    ),
    row(
        f"reduce, {ROWS_OF}",
        of("term_rows"),
        lambda x: up.reduce(x, axis=1),
        numpy=lambda _, x: x.sum(1),
        torch=lambda _, x: x.sum(1),
        polars=lambda _, x: x.arr.sum(),
    ),
    row(
        "reduce, segments",
        lambda s: (s.terms, s.offsets(s.n)),
        lambda x, offsets: up.reduce(x, offsets=offsets),
        numpy=lambda np, x, offsets: np.add.reduceat(x, offsets[:-1]),
        torch=lambda torch, x, offsets: torch.segment_reduce(x, "sum", offsets=offsets),
    ),
    row(
        "argmax",
        of("normal"),
        lambda x: up.argmax(x),
        numpy=lambda _, x: x.argmax(),
        torch=lambda _, x: x.argmax(),
        polars=lambda _, x: x.arg_max(),
    ),
    row(
        f"argmin, {ROWS_OF}",
        of("rows"),
        lambda x: up.argmin(x, axis=1),
        numpy=lambda _, x: x.argmin(1),
        torch=lambda _, x: x.argmin(1),
        polars=lambda _, x: x.arr.arg_min(),
    ),
    row(
        "minmax",
        of("normal"),
        lambda x: up.minmax(x),
        numpy=lambda _, x: (x.min(), x.max()),
        torch=lambda _, x: x.aminmax(),
        polars=lambda _, x: (x.min(), x.max()),
    ),
    row(
        "count",
        of("normal"),
        lambda x: up.count(x, lambda v: v > 0),
        numpy=lambda np, x: np.count_nonzero(x > 0),
        torch=lambda _, x: (x > 0).sum(),
        polars=lambda _, x: (x > 0).sum(),
    ),
    row(
        "any",
        of("normal"),
        lambda x: up.any(x, lambda v: v != v),
        numpy=lambda np, x: np.isnan(x).any(),
        torch=lambda _, x: x.isnan().any(),
        polars=lambda _, x: x.is_nan().any(),
    ),
    row(
        "all",
        of("labels"),
        lambda x: up.all(x, lambda v: v >= 0),
        numpy=lambda _, x: (x >= 0).all(),
        torch=lambda _, x: (x >= 0).all(),
        polars=lambda _, x: (x >= 0).all(),
    ),
    row(
        "equal",
        lambda s: (s.terms, s.terms + 0),
        lambda a, b: bool(up.equal(a, b)),  # as PyTorch's waits
        numpy=lambda np, a, b: np.array_equal(a, b),
        torch=lambda _, a, b: a.equal(b),
        polars=lambda _, a, b: a.equals(b),
    ),
)

_GROUPS = (
    row(
        "unique_values",
        of("labels"),
        lambda x: up.unique_values(x),
        numpy=lambda np, x: np.unique(x),
        torch=lambda _, x: x.unique(),
        polars=lambda _, x: x.unique().sort(),
    ),
    row(
        "unique_counts",
        of("hashes"),
        lambda x: up.unique_counts(x),
        numpy=lambda np, x: np.unique(x, return_counts=True),
        torch=lambda _, x: x.unique(return_counts=True),
        polars=lambda _, x: tuple(x.rename("x").value_counts().sort("x")),
    ),
    row(
        "unique_inverse",
        of("labels"),
        lambda x: up.unique_inverse(x),
        numpy=lambda np, x: np.unique(x, return_inverse=True),
        torch=lambda _, x: x.unique(return_inverse=True),
        polars=lambda _, x: (x.unique().sort(), x.rank("dense") - 1),
    ),
    row(
        "unique_consecutive",
        of("rising"),
        lambda x: up.unique_consecutive(x),
        numpy=lambda np, x: x.compress(np.concatenate(([True], x[1:] != x[:-1]))),
        torch=lambda _, x: x.unique_consecutive(),
        polars=lambda _, x: x.rle().struct.field("value"),
    ),
    row(
        "run_length_encode",
        of("rising"),
        lambda x: up.run_length_encode(x),
        numpy=_numpy_runs,
        torch=lambda _, x: x.unique_consecutive(return_counts=True),
        polars=lambda _, x: tuple(x.rle().struct.unnest())[::-1],
    ),
    _dense_totals("100 keys", "classes"),
    _dense_totals("dense ids", "labels"),
    row(
        "group_reduce, hashes",
        of("hashes", "terms"),
        lambda keys, values: up.group_reduce(keys, values),
        numpy=numpy_totals,
        torch=torch_totals,
        polars=polars_totals,
    ),
    row(
        "mode",
        of("labels"),
        lambda x: up.mode(x).values,
        lambda x, value: (x == value).sum(),  # any of the most frequent will do
        numpy=lambda np, x: np.bincount(x).argmax(),
        torch=lambda _, x: x.mode().values,
        polars=lambda _, x: x.mode().min(),
    ),
    _isin("narrow ids", "labels"),
    _isin("hashes", "hashes"),
    _bincount("100 bins", "classes"),
    _bincount("dense ids", "labels"),
    row(
        f"histogram, {BINS} bins",
        of("readings"),
        lambda x: up.histogram(x, BINS, range=(0, BINS)).counts,
        numpy=lambda np, x: np.histogram(x, BINS, (0, BINS))[0],
        torch=lambda _, x: x.histc(BINS, 0, BINS),
        polars=lambda _, x: x.hist(_EDGES, include_category=False)["count"],
    ),
    row(
        "scatter, add",
        lambda s: (s.zeros(s.groups), s.labels, s.terms),
        lambda out, at, x: up.scatter(out, at, x, op=up.add),
        numpy=_numpy_add_at,
        torch=lambda _, out, at, x: out.scatter_add_(0, at, x),
    ),
)

_MOVES = (
    row(
        "select, predicate",
        of("normal"),
        lambda x: up.select(x, lambda v: v > 0),
        numpy=lambda _, x: x.compress(x > 0),
        torch=lambda _, x: x[x > 0],
        polars=lambda _, x: x.filter(x > 0),
    ),
    row(
        "select, mask",
        of("normal", "flags"),
        lambda x, mask: up.select(x, mask),
        numpy=lambda _, x, mask: x.compress(mask),
        torch=lambda _, x, mask: x[mask],
        polars=lambda _, x, mask: x.filter(mask),
    ),
    row(
        "nonzero",
        of("flags"),
        lambda mask: up.nonzero(mask),
        numpy=lambda _, mask: mask.nonzero(),
        torch=lambda _, mask: mask.nonzero(as_tuple=True),
        polars=lambda _, mask: mask.arg_true(),
    ),
    row(
        "masked_scatter",
        lambda s: (s.zeros(s.n), s.flags, s.normal),
        lambda out, mask, x: up.masked_scatter(out, mask, x),
        numpy=_numpy_place,
        torch=lambda _, out, mask, x: out.masked_scatter_(mask, x),
    ),
    row(
        "repeat",
        lambda s: (s.normal[: len(s.counts)], s.counts),
        lambda x, counts: up.repeat(x, counts),
        numpy=lambda _, x, counts: x.repeat(counts),
        torch=lambda _, x, counts: x.repeat_interleave(counts),
        polars=lambda _, x, counts: x.repeat_by(counts).explode(empty_as_null=False),
    ),
    row(
        "gather",
        of("normal", "places"),
        lambda x, at: up.gather(x, at),
        numpy=lambda _, x, at: x.take(at),
        torch=lambda _, x, at: x[at],
        polars=lambda _, x, at: x.gather(at),
    ),
    row(
        f"take_along_axis, {ROWS_OF}",
        of("rows", "columns"),
        lambda x, at: up.take_along_axis(x, at),
        numpy=lambda np, x, at: np.take_along_axis(x, at, 1),
        torch=lambda _, x, at: x.gather(1, at),
    ),
    row(
        "transform",
        of("terms", "readings"),
        lambda x, y: up.transform(lambda a, b: 2 * a + b, x, y),
        numpy=lambda _, x, y: 2 * x + y,
        torch=lambda _, x, y: y.add(x, alpha=2),
        polars=lambda _, x, y: 2 * x + y,
    ),
    row(
        "adjacent_difference",
        of("terms"),
        lambda x: up.adjacent_difference(x),
        lambda x, steps: steps[1 - len(x) :],  # ours begins with the first item
        numpy=lambda np, x: np.diff(x),
        torch=lambda _, x: x.diff(),
        polars=lambda _, x: x.diff(null_behavior="drop"),
    ),
    row(
        "copy",
        of("normal"),
        lambda x: up.copy(x),
        numpy=lambda _, x: x.copy(),
        torch=lambda _, x: x.clone(),
    ),
)

ROWS = (*_ORDER, *_TOTALS, *_GROUPS, *_MOVES)

ONLY_ON_CPU = (
    _dense_totals("up to 10^4 keys", "many_classes"),
    _dense_totals("up to 10^6 keys", "most_classes"),
)
