"""The rows for groups, histograms and scatters, on a GPU and on the CPU."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import upsweep as up
from benchmarks.distributions import ZIPF_VALUES
from benchmarks.rows import Data, Row, operators

IDS = 1 << 20


def zipf_ids(data: Data) -> Any:
    weights = data.xp.cumsum(1 / data.floats(replace(data, n=ZIPF_VALUES).positions() + 1), 0)
    return data.xp.searchsorted(weights, data.unit() * weights[-1])


def fraction(data: Data, divisor: int) -> Data:
    return replace(data, n=max(1, data.n // divisor))


def unique(x: Any, **options: Any) -> tuple[Any, ...]:
    values, _, inverse, counts = up.unique_all(x, **options)
    return values, inverse, counts


def torch_unique(x: Any) -> Any:
    return x.unique(return_inverse=True, return_counts=True)


def numpy_unique(xp: Any, x: Any) -> Any:
    return xp.unique(x, return_inverse=True, return_counts=True)


def polars_unique(_: Any, x: Any) -> Any:
    values, counts = x.alias("x").value_counts().sort("x")
    return values, x.rank("dense") - 1, counts


def unique_on_gpu(kind: str, make: Callable[[Data], Any], target: float, **options: Any) -> Row:
    return Row(
        f"unique-{kind}",
        f"unique + inverse + counts, {kind}",
        inputs=lambda data: (make(data),),
        expected=torch_unique,
        ours=lambda x: operators().unique(x, return_inverse=True, return_counts=True),
        peers={"torch": lambda _, x: torch_unique(x), "cupy": numpy_unique},
        traffic=16,
        target=target,
        rival="torch",
        **options,
    )


def unique_with_inverse(
    name: str, title: str, make: Callable[[Data], Any], axis: int | None, **options: Any
) -> Row:
    return Row(
        name,
        title,
        inputs=lambda data: (make(data),),
        expected=lambda x: x.unique(dim=axis, return_inverse=True),
        peers={"torch": lambda _, x: x.unique(dim=axis, return_inverse=True)},
        rival="torch",
        **options,
    )


def triples(data: Data) -> Any:
    return replace(data, n=3 * fraction(data, 16).n).below(7).reshape(-1, 3)


def with_clear_mode(x: Any, every: int) -> Any:
    """Libraries differ on ties, so one value of each row is made the most frequent."""
    x[..., ::every] = x[..., :1].clone()
    return x


def rows_of(width: int) -> Callable[[Data], Any]:
    def make(data: Data) -> Any:
        x = replace(data, n=max(1, data.n // 16 // width) * width).below(20) % 100
        return with_clear_mode(x.reshape(-1, width), 16)

    return make


def mode(name: str, title: str, make: Callable[[Data], Any], traffic: float, target: float) -> Row:
    return Row(
        f"mode-{name}",
        f"mode, {title}",
        inputs=lambda data: (make(data),),
        expected=lambda x: x.mode().values,
        ours=lambda x: operators().mode(x).values,
        peers={"torch": lambda _, x: x.mode().values},
        traffic=traffic,
        target=target,
        rival="torch",
    )


def _scatter_add(indices: Any, values: Any) -> Any:
    return up.scatter(values.new_zeros(IDS), indices, values, op=up.add)


def scatter_on_gpu(kind: str, make: Callable[[Data], Any], target: float) -> Row:
    def index_put(indices: Any, values: Any) -> Any:
        return values.new_zeros(IDS).index_put_((indices,), values, accumulate=True)

    return Row(
        f"scatter-{kind}",
        f"scatter-add, n / 4 into 2^20, {kind}",
        inputs=lambda data: (make(fraction(data, 4)), fraction(data, 4).addends()),
        expected=index_put,
        ours=_scatter_add,
        peers={"torch": lambda _, indices, values: index_put(indices, values)},
        traffic=12 / 4,
        target=target,
        rival="torch",
    )


def against_atomics(dtype: str, target: float) -> Row:
    def index_add(indices: Any, values: Any) -> Any:
        return values.new_zeros(IDS).index_add_(0, indices, values)

    return Row(
        f"index-add-{dtype}",
        f"index_add_, n / 16 {dtype} into 2^20",
        inputs=lambda data: (fraction(data, 16).ids(), fraction(data, 16).addends(dtype)),
        expected=index_add,
        ours=_scatter_add,
        peers={"torch": lambda _, indices, values: index_add(indices, values)},
        traffic=12 / 16,
        target=target,
        rival="torch",
    )


def add_at(indices: Any, values: Any) -> Any:
    target = np.zeros(IDS, values.dtype)
    np.add.at(target, indices, values)
    return target


def polars_add_at(polars: Any, indices: Any, values: Any) -> Any:
    places, sums = polars.DataFrame({"at": indices, "add": values}).group_by("at").sum()
    return polars.zeros(IDS, values.dtype, eager=True).scatter(places, sums)


def polars_totals(pl: Any, keys: Any, values: Any) -> Any:
    totals = pl.LazyFrame({"key": keys, "value": values}).group_by("key").sum().sort("key")
    return tuple(totals.collect(engine="streaming"))


def numpy_totals(np: Any, keys: Any, values: Any) -> Any:
    distinct, groups = np.unique_inverse(keys)
    return distinct, np.bincount(groups, values)


def torch_totals(_: Any, keys: Any, values: Any) -> Any:
    distinct, groups = keys.unique(return_inverse=True)
    return distinct, values.new_zeros(distinct.shape).index_add_(0, groups, values)


def counted_totals(xp: Any, keys: Any, values: Any) -> Any:
    (present,) = xp.where(xp.bincount(keys) > 0)
    return present, xp.bincount(keys, values)[present]


def keyed(count: int, are_spread: bool, dtype: str, data: Data) -> tuple[Any, Any]:
    ids = data.below(62) % count
    return data.words(ids) if are_spread else ids, data.addends(dtype)


def totals_by_key(title: str, count: int, are_spread: bool) -> Row:
    kind = "hashes" if are_spread else "ids"
    return Row(
        f"group-{count}-{kind}",
        f"group_reduce, {title} {kind}",
        inputs=partial(keyed, count, are_spread, "float64"),
        expected=lambda keys, values: numpy_totals(np, keys, values),
        ours=lambda keys, values: up.group_reduce(keys, values),
        peers={
            "numpy": numpy_totals if are_spread else counted_totals,
            "torch": torch_totals if are_spread else counted_totals,
            "polars": polars_totals,
        },
        rival="polars",
        traffic=16,
        target=1.5,
    )


def few_groups(count: int, are_spread: bool) -> Row:
    kind = "hashes" if are_spread else "ids"
    return Row(
        f"group-{count}-{kind}",
        f"group_reduce, {count:,} {kind}",
        inputs=partial(keyed, count, are_spread, "float32"),
        expected=lambda keys, values: torch_totals(None, keys, values),
        ours=lambda keys, values: up.group_reduce(keys, values),
        peers={"torch": torch_totals if are_spread else counted_totals},
        traffic=12,
        least_copy_share=0.5,
    )


HISTOGRAM = Row(
    "histogram",
    "histogram, 80 bins, n / 7.5",
    inputs=lambda data: (replace(data, n=2 * data.n // 15).below(20) % 80 + 0.5,),
    expected=lambda x: x.long().bincount(minlength=80),
    ours=lambda x: up.histogram(x, 80, range=(0, 80)).counts,
    peers={"torch": lambda _, x: x.histc(80, 0, 80)},
    traffic=4 / 7.5,
    target=2,
    rival="torch",
)

ON_GPU = (
    few_groups(10, are_spread=False),
    few_groups(1000, are_spread=False),
    few_groups(1000, are_spread=True),
    unique_on_gpu("ids", Data.ids, 6, distribution="uniform", peak_limit_mib=2574 + 16),
    unique_on_gpu("int64", lambda data: data.keys("int64"), 2, distribution="uniform"),
    unique_with_inverse(
        "unique-rows",
        "unique rows, n / 16 x 3",
        triples,
        0,
        ours=lambda x: operators().unique(x, dim=0, return_inverse=True),
        traffic=2,
        target=4,
    ),
    Row(
        "bincount",
        "bincount, ids",
        inputs=lambda data: (data.ids(),),
        expected=lambda x: x.bincount(minlength=IDS),
        ours=lambda x: operators().bincount(x, length=IDS),
        peers={"torch": lambda _, x: x.bincount(minlength=IDS)},
        traffic=8,
        target=1.2,
        rival="torch",
        distribution="uniform",
    ),
    HISTOGRAM,
    mode("ids", "1-d ids", lambda data: with_clear_mode(data.ids(), 512), 8, 4),
    mode("rows-4096", "n / 16 in rows of 4,096", rows_of(4096), 8 / 16, 400),
    mode("rows-1024", "n / 16 in rows of 1,024", rows_of(1024), 8 / 16, 1.5),
    scatter_on_gpu("uniform", Data.ids, 4),
    scatter_on_gpu("zipf", zipf_ids, 100),
    against_atomics("int32", 0.9),
    against_atomics("float32", 0.4),
    unique_with_inverse(
        "call-unique",
        "unique + inverse",
        Data.ids,
        None,
        ours=lambda x: up.unique_inverse(x),
        target=1,
        per_call=True,
    ),
)

ON_CPU = (
    Row(
        "unique-ids",
        "unique + inverse + counts, ids",
        inputs=lambda data: (data.ids(),),
        expected=lambda x: numpy_unique(np, x),
        ours=unique,
        peers={
            "numpy": numpy_unique,
            "torch": lambda _, x: torch_unique(x),
            "polars": polars_unique,
        },
        traffic=16,
        target=8,
        distribution="uniform",
    ),
    *(
        totals_by_key(title, count, are_spread)
        for title, count in (("100", 100), ("10^4", 10**4), ("10^6", 10**6))
        for are_spread in (False, True)
    ),
    Row(
        "scatter-zipf",
        "scatter-add, Zipf",
        inputs=lambda data: (zipf_ids(data), data.addends()),
        expected=add_at,
        ours=lambda indices, values: up.scatter(np.zeros(IDS, "f4"), indices, values, op=up.add),
        peers={
            "numpy": lambda _, indices, values: add_at(indices, values),
            "torch": lambda _, at, values: values.new_zeros(IDS).scatter_add_(0, at, values),
            "polars": polars_add_at,
        },
        traffic=12,
        target=1.0,
    ),
)
