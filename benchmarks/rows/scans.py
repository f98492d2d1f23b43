"""The GPU rows that scan and reduce."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import upsweep as up
import upsweep.torch as ut
from benchmarks.rows import Data, Row, capacity_for, in_rows
from benchmarks.rows.cub_peer import in_cub


def running_totals(x: Tensor) -> Tensor:
    return torch.cumsum(x, 0, dtype=torch.int64).to(x.dtype)


def totals_in_runs(keys: Tensor, values: Tensor) -> Tensor:
    totals = running_totals(values)
    return totals - (totals - values)[torch.searchsorted(keys, keys)]


def totals_of_runs(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    firsts, counts = torch.unique_consecutive(keys, return_counts=True)
    return firsts, totals_in_runs(keys, values)[torch.cumsum(counts, 0) - 1]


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
        ours=lambda keys, values: up.reduce_by_key(
            keys, values, size=capacity_for(len(keys) // run)
        ),
        peers={"cub": in_cub("reduce_by_key", counted=True)},
        traffic=8 + 8 / run,
        target=target,
        rival="cub",
    )


def signed_square(value: Any) -> Any:
    return value * abs(value)


def with_squares(data: Data) -> tuple[Tensor, Tensor]:
    x = data.addends()
    return x, signed_square(x)


def signs(data: Data) -> Tensor:
    """Factors of 1 and -1, whose products are exact in any order."""
    return 2 * data.mask().float() - 1


def recurrence_steps(data: Data) -> tuple[Tensor, Tensor]:
    """At the usual size, 8 x 1,536 rows of 4,096."""
    data = replace(data, n=data.n - data.n // 4)
    return in_rows(signs(data), 4096), in_rows(data.addends(), 4096)


def recurrence_of_signs(a: Tensor, b: Tensor) -> Tensor:
    products = a.cumprod(1)
    return products * (b / products).cumsum(1)


ROWS = (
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
    reduce_by_key("reduce-by-key-short", 1, 1),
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
    Row(
        "cumprod",
        "cumprod",
        inputs=lambda data: (signs(data),),
        expected=lambda x: torch.cumprod(x, 0),
        ours=lambda x: ut.cumprod(x, 0),
        peers={"torch": lambda torch, x: torch.cumprod(x, 0)},
        traffic=8,
    ),
    Row(
        "linear-recurrence",
        "linear_recurrence, 3 n / 4 in rows of 4,096",
        inputs=recurrence_steps,
        expected=recurrence_of_signs,
        ours=ut.linear_recurrence,
        peers={},
        traffic=12 * 3 / 4,
    ),
)
