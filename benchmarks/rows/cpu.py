"""The CPU rows. Inputs are NumPy arrays, and targets are against the fastest peer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

import upsweep as up
from benchmarks.rows import Data, Row, cpu_segments, groups, is_positive, selection


def sort(dtype: str, distribution: str) -> Row:
    peers = {
        "numpy": lambda np, x: np.sort(x),
        "torch": lambda torch, x: torch.sort(x).values,
        "polars": lambda _, x: x.sort(),
    }
    if dtype == "uint32":
        del peers["torch"]  # which raises for a long array of this type
    return Row(
        f"sort-{dtype}",
        f"sort {dtype}",
        inputs=lambda data: (data.keys(dtype),),
        expected=np.sort,
        ours=lambda x: up.sort(x),
        peers=peers,
        traffic=2 * np.dtype(dtype).itemsize,
        target=1.4,
        distribution=distribution,
    )


def argsort(
    kind: str, make: Callable[[Data], Any], width: int, target: float, distribution: str | None
) -> Row:
    return Row(
        f"argsort-{kind}",
        f"stable argsort {kind}",
        inputs=lambda data: (make(data),),
        expected=lambda x: np.argsort(x, stable=True),
        ours=lambda x: up.argsort(x),
        peers={
            "numpy": lambda np, x: np.argsort(x, stable=True),
            "torch": lambda torch, x: torch.argsort(x, stable=True),
            "polars": lambda _, x: x.arg_sort(),
        },
        traffic=width + 8,
        target=target,
        distribution=distribution,
    )


def scan(dtype: str, target: float) -> Row:
    return Row(
        f"scan-{dtype}",
        f"scan {dtype}",
        inputs=lambda data: (data.addends(dtype),),
        expected=np.cumsum,
        ours=lambda x: up.scan(x),
        peers={
            "numpy": lambda np, x: np.cumsum(x),
            "torch": lambda torch, x: torch.cumsum(x, 0),
            "polars": lambda _, x: x.cum_sum(),
        },
        traffic=2 * np.dtype(dtype).itemsize,
        target=target,
    )


def per_call(row: Row, function: str) -> Row:
    return replace(
        row,
        name=f"call-{function}",
        target=None,
        allowance=15e-6,
        rival="numpy",
        per_call=True,
    )


ARGSORT_FLOAT32 = argsort("float32", lambda data: data.keys("float32"), 4, 15, "normal")
SELECT = Row(
    "select",
    "select by predicate, half kept",
    inputs=lambda data: (data.addends(),),
    expected=lambda x: x[x > 0],
    ours=lambda x: up.select(x, is_positive),
    peers={
        "numpy": lambda np, x: np.compress(x > 0, x),
        "torch": lambda torch, x: torch.masked_select(x, x > 0),
        "polars": lambda _, x: x.filter(x > 0),
    },
    traffic=6,
    target=0.9,
)

ROWS = (
    sort("uint32", "uniform"),
    sort("float32", "normal"),
    sort("int64", "uniform"),
    ARGSORT_FLOAT32,
    argsort("int64", lambda data: data.keys("int64"), 8, 6, "uniform"),
    argsort("ids", Data.ids, 8, 10, "uniform"),
    scan("float32", 2.5),
    scan("int64", 1.0),
    SELECT,
    Row(
        "masked-select",
        "select by mask, half kept",
        inputs=lambda data: (data.addends(), data.mask()),
        expected=lambda x, mask: x[mask],
        ours=lambda x, mask: up.select(x, mask),
        peers={
            "numpy": lambda np, x, mask: np.compress(mask, x),
            "torch": lambda torch, x, mask: torch.masked_select(x, mask),
            "polars": lambda _, x, mask: x.filter(mask),
        },
        traffic=7,
        target=0.9,
    ),
    *selection.CPU_ROWS,
    Row(
        "searchsorted",
        "searchsorted, n / 4 in n",
        inputs=lambda data: (np.sort(data.keys("float32")), data.keys("float32")[::4].copy()),
        expected=np.searchsorted,
        ours=lambda haystack, needles: up.searchsorted(haystack, needles),
        peers={
            "numpy": lambda np, haystack, needles: np.searchsorted(haystack, needles),
            "torch": lambda torch, haystack, needles: torch.searchsorted(haystack, needles),
            "polars": lambda _, haystack, needles: haystack.search_sorted(needles, side="left"),
        },
        traffic=7,
        target=12,
        distribution="normal",
    ),
    *cpu_segments.ROWS,
    *groups.ON_CPU,
    per_call(sort("float32", "normal"), "sort"),
    per_call(ARGSORT_FLOAT32, "argsort"),
    per_call(scan("float32", 1.0), "scan"),
    per_call(SELECT, "select"),
)
