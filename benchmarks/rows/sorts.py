"""The GPU rows that sort, merge and search."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import upsweep as up
import upsweep.torch as ut
from benchmarks.rows import Data, Row
from benchmarks.rows.cub_peer import in_cub

SIGNED = {torch.uint32: torch.int32, torch.uint64: torch.int64}


def signed(x: Tensor) -> Tensor:
    """The same bits, in a type that PyTorch can index and compare."""
    return x.view(SIGNED.get(x.dtype, x.dtype))


def sorted_by(keys: Tensor, *values: Tensor) -> tuple[Tensor, ...]:
    ranks = signed(keys) ^ torch.iinfo(SIGNED[keys.dtype]).min
    order = torch.argsort(ranks, stable=True)
    return tuple(signed(each)[order].view(each.dtype) for each in (keys, *values))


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


def sorted_halves(data: Data) -> tuple[Tensor, Tensor]:
    x = data.keys("float32")
    return x[::2].sort().values.contiguous(), x[1::2].sort().values.contiguous()


def sorted_together(a: Tensor, b: Tensor) -> Tensor:
    return torch.cat((a, b)).sort().values


SORT_FLOAT32 = replace(
    sort("float32", 4, 1.0),
    expected=lambda x: torch.sort(x).values,
    peers={"torch": lambda torch, x: torch.sort(x).values, "cupy": lambda cupy, x: cupy.sort(x)},
    distribution="normal",
)

ROWS = (
    sort("uint32", 4, 2.2),
    sort("uint64", 8, 2.3),
    sort_by_key("uint32", 4, 1.2),
    sort_by_key("uint64", 8, 1.8),
    sort_with_indices("float32", 4, 1.6, distribution="normal", peak_limit_mib=1400),
    sort_with_indices("bfloat16", 2, 1.6, distribution="normal"),
    sort_with_indices("int64", 8, 2.5, distribution="uniform"),
    sort_with_indices("ids", 8, 4, distribution="uniform"),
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
    Row(
        "merge",
        "merge float32, n / 2 and n / 2",
        inputs=sorted_halves,
        expected=sorted_together,
        ours=lambda a, b: up.merge(a, b),
        peers={"torch": lambda _, a, b: sorted_together(a, b)},
        traffic=8,
        distribution="normal",
    ),
)
