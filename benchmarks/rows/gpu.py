"""The GPU rows. Inputs and expected results are PyTorch tensors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

import upsweep as up
import upsweep.torch as ut
from benchmarks import embedding_rows, gpu_segment_rows, group_rows, real_key_rows, selection_rows
from benchmarks.rows import Data, Row, is_positive, room_for

SIGNED = {torch.uint32: torch.int32, torch.uint64: torch.int64}


def signed(x: Tensor) -> Tensor:
    """The same bits, in a type that PyTorch can index and compare."""
    return x.view(SIGNED.get(x.dtype, x.dtype))


def sorted_by(keys: Tensor, *values: Tensor) -> tuple[Tensor, ...]:
    ranks = signed(keys) ^ torch.iinfo(SIGNED[keys.dtype]).min
    order = torch.argsort(ranks, stable=True)
    return tuple(signed(each)[order].view(each.dtype) for each in (keys, *values))


def running_totals(x: Tensor) -> Tensor:
    return torch.cumsum(x, 0, dtype=torch.int64).to(x.dtype)


def totals_in_runs(keys: Tensor, values: Tensor) -> Tensor:
    totals = running_totals(values)
    return totals - (totals - values)[torch.searchsorted(keys, keys)]


def totals_of_runs(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    firsts, counts = torch.unique_consecutive(keys, return_counts=True)
    return firsts, totals_in_runs(keys, values)[torch.cumsum(counts, 0) - 1]


@dataclass(frozen=True)
class Counted:
    data: Tensor
    count: Tensor

    def trim(self) -> Tensor:
        return self.data[: int(self.count)]


def in_cub(function: str, outputs: slice = slice(None), counted: bool = False) -> Any:
    """CUB's `function`, which writes arrays like this slice of its inputs, and maybe a count."""

    def bind(cub: Any, *inputs: Tensor) -> Callable[[], Any]:
        results = [torch.empty_like(each) for each in inputs[outputs]]
        count = [inputs[0].new_zeros((), dtype=torch.int32)] if counted else []
        call = cub.bind(function, inputs, results + count)
        if not counted:
            return call
        bounded = [Counted(each, *count) for each in results]

        def call_counted() -> list[Counted]:
            call()
            return bounded

        return call_counted

    return bind


def cupy_sort_by_key(cupy: Any, keys: Any, values: Any = None) -> tuple[Any, Any]:
    order = cupy.argsort(keys)
    return keys[order], order if values is None else values[order]


def sort(dtype: str, width: int, target: float) -> Row:
    return Row(
        f"sort-{dtype}",
        f"sort {dtype}",
        inputs=lambda data: (data.keys(dtype),),
        expected=sorted_by,
        ours=lambda x: up.sort(x),
        peers={
            "cub": in_cub(f"sort_{dtype}"),
            "cupy": lambda cupy, x: cupy.sort(x),
            "jax": lambda jax, x: jax.numpy.sort(x),
        },
        traffic=2 * width,
        target=target,
        rival="cub",
        distribution="uniform",
    )


def sort_by_key(dtype: str, width: int, target: float) -> Row:
    return Row(
        f"sort-by-key-{dtype}",
        f"sort_by_key {8 * width}/32 bits",
        inputs=lambda data: (data.keys(dtype), data.payload()),
        expected=sorted_by,
        ours=lambda keys, values: up.sort_by_key(keys, values),
        peers={
            "cub": in_cub(f"sort_by_key_{dtype}"),
            "cupy": cupy_sort_by_key,
            "jax": lambda jax, keys, values: jax.lax.sort_key_val(keys, values),
        },
        traffic=2 * (width + 4),
        target=target,
        rival="cub",
        distribution="uniform",
    )


def sort_with_indices(kind: str, width: int, target: float, **options: Any) -> Row:
    peers = {
        "torch": lambda torch, x: torch.sort(x, stable=True),
        "cupy": cupy_sort_by_key,
        "jax": lambda jax, x: jax.lax.sort_key_val(x, jax.numpy.arange(len(x))),
    }
    if kind == "bfloat16":
        del peers["cupy"]
    return Row(
        f"sort-indices-{kind}",
        f"sort with indices, {kind}",
        inputs=lambda data: (data.ids() if kind == "ids" else data.keys(kind),),
        expected=lambda x: torch.sort(x, stable=True),
        ours=lambda x: ut.sort(x),
        peers=peers,
        traffic=2 * width + 8,
        target=target,
        rival="torch",
        **options,
    )


def scan(dtype: str, target: float) -> Row:
    return Row(
        f"scan-{dtype}",
        f"scan {dtype}",
        inputs=lambda data: (data.addends(dtype),),
        expected=running_totals,
        ours=lambda x: up.scan(x) if dtype == "float32" else up.scan(x, dtype=x.dtype),
        peers={
            "cub": in_cub(f"scan_{dtype}"),
            "torch": lambda torch, x: torch.cumsum(x, 0, dtype=x.dtype),
            "cupy": lambda cupy, x: cupy.cumsum(x, dtype=x.dtype),
            "jax": lambda jax, x: jax.numpy.cumsum(x, dtype=x.dtype),
        },
        traffic=8,
        target=target,
        rival="cub",
    )


def reduce_by_key(name: str, power: int, target: float | None) -> Row:
    run = 2**power
    return Row(
        name,
        f"reduce_by_key, runs of about {run}",
        inputs=lambda data: (data.runs(power), data.addends()),
        expected=totals_of_runs,
        ours=lambda keys, values: up.reduce_by_key(keys, values, size=room_for(len(keys) // run)),
        peers={"cub": in_cub("reduce_by_key", counted=True)},
        traffic=8 + 8 / run,
        target=target,
        rival="cub",
    )


def per_call(row: Row, function: str, target: float) -> Row:
    peers = {name: row.peers[name] for name in ("torch", "cupy")}
    return replace(
        row, name=f"call-{function}", peers=peers, target=target, rival="torch", per_call=True
    )


def signed_square(value: Any) -> Any:
    return value * abs(value)


def with_squares(data: Data) -> tuple[Tensor, Tensor]:
    x = data.addends()
    return x, signed_square(x)


SELECT = Row(
    "select",
    "select by predicate, half kept",
    inputs=lambda data: (data.addends(),),
    expected=lambda x: x[x > 0],
    ours=lambda x: up.select(x, is_positive, size=room_for(len(x) // 2)),
    peers={
        "cub": in_cub("select_positive", counted=True),
        "torch": lambda torch, x: torch.masked_select(x, x > 0),
        "cupy": lambda _, x: x[x > 0],
    },
    traffic=6,
    target=1.0,
    rival="cub",
)
SORT_FLOAT32 = replace(
    sort("float32", 4, 1.0),
    expected=lambda x: torch.sort(x).values,
    peers={"torch": lambda torch, x: torch.sort(x).values, "cupy": lambda cupy, x: cupy.sort(x)},
    distribution="normal",
)

ROWS = (
    sort("uint32", 4, 1.5),
    sort("uint64", 8, 2.3),
    sort_by_key("uint32", 4, 1.2),
    sort_by_key("uint64", 8, 1.8),
    sort_with_indices("float32", 4, 1.6, distribution="normal", peak_limit_mib=1400),
    sort_with_indices("bfloat16", 2, 1.6, distribution="normal"),
    sort_with_indices("int64", 8, 2.5, distribution="uniform"),
    sort_with_indices("ids", 8, 4, distribution="uniform"),
    *real_key_rows.ROWS,
    scan("float32", 1.1),
    scan("int32", 1.2),
    Row(
        "sum",
        "sum float32",
        inputs=lambda data: (data.addends(),),
        expected=lambda x: running_totals(x)[-1].clone(),
        ours=lambda x: up.reduce(x),
        peers={
            "cub": lambda cub, x: cub.bind("sum_float32", [x], [x.new_zeros(())]),
            **dict.fromkeys(("torch", "cupy", "jax"), lambda _, x: x.sum()),
        },
        traffic=4,
        target=0.97,
        rival="cub",
    ),
    Row(
        "sum-map",
        "sum of a map view",
        inputs=with_squares,
        expected=lambda _, squares: running_totals(squares)[-1].clone(),
        ours=lambda x, _: up.reduce(up.views.map(signed_square, x)),
        peers={"plain": lambda up, _, squares: up.reduce(squares)},
        traffic=4,
        target=1 / 1.1,
        peak_limit_mib=1,
    ),
    Row(
        "scan-by-key",
        "scan_by_key, runs of about 64",
        inputs=lambda data: (data.runs(), data.addends()),
        expected=totals_in_runs,
        ours=lambda keys, values: up.scan_by_key(keys, values),
        peers={"cub": in_cub("scan_by_key", outputs=slice(1, None))},
        traffic=12,
        target=1.0,
        rival="cub",
    ),
    reduce_by_key("reduce-by-key", 6, 1.05),
    reduce_by_key("reduce-by-key-short", 1, None),
    SELECT,
    replace(
        SELECT,
        name="select-padded",
        title="select, half kept, padded to n",
        ours=lambda x: up.select(x, is_positive, size=len(x)),
        peers={"cub": SELECT.peers["cub"]},
        target=None,
    ),
    Row(
        "masked-select",
        "masked_select",
        inputs=lambda data: (data.addends(), data.mask()),
        expected=lambda x, mask: x[mask],
        ours=ut.masked_select,
        peers={
            "torch": lambda torch, x, mask: torch.masked_select(x, mask),
            "cupy": lambda _, x, mask: x[mask],
        },
        traffic=7,
        target=2.3,
        rival="torch",
    ),
    Row(
        "masked-scatter",
        "masked_scatter",
        inputs=lambda data: (data.positions().float(), data.mask(), data.addends()),
        expected=torch.masked_scatter,
        ours=ut.masked_scatter_,
        peers={"torch": lambda _, target, mask, source: target.masked_scatter_(mask, source)},
        traffic=5,
        target=2.5,
        rival="torch",
        in_place=True,
    ),
    Row(
        "cummax",
        "cummax",
        inputs=lambda data: (running_totals(data.addends()),),
        expected=lambda x: torch.cummax(x, 0),
        ours=lambda x: ut.cummax(x, 0),
        peers={"torch": lambda torch, x: torch.cummax(x, 0)},
        traffic=16,
        target=200,
        rival="torch",
    ),
    *selection_rows.GPU_ROWS,
    replace(
        sort("uint32", 4, 1.0),
        name="sort-less",
        title="sort with less=, uint32",
        ours=lambda x: up.sort(x, less=lambda a, b: a < b),
        peers={"cub": in_cub("merge_sort_uint32")},
    ),
    Row(
        "searchsorted",
        "searchsorted, n in n",
        inputs=lambda data: (torch.sort(data.keys("float32")).values, data.keys("float32")),
        expected=torch.searchsorted,
        ours=ut.searchsorted,
        peers={
            "torch": lambda torch, haystack, needles: torch.searchsorted(haystack, needles),
            "cupy": lambda cupy, haystack, needles: cupy.searchsorted(haystack, needles),
        },
        traffic=16,
        target=2.5,
        rival="torch",
        distribution="normal",
    ),
    *gpu_segment_rows.ROWS,
    *group_rows.ON_GPU,
    *embedding_rows.ROWS,
    per_call(SORT_FLOAT32, "sort", 1.0),
    per_call(scan("float32", 1.0), "scan", 1 / 1.5),
)
