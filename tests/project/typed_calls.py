"""Typical calls, which test_types.py gives to mypy. Each ignored error must really occur."""

from typing import Any, assert_type

import jax
import numpy as np
import torch
from numpy.typing import NDArray

import upsweep as up
import upsweep.torch as ut
from upsweep.typing import Operator, Predicate


def calls(t: torch.Tensor, n: NDArray[np.float32], j: jax.Array, a: up.Array) -> None:
    assert_type(up.sort(t, descending=True), torch.Tensor)
    assert_type(up.sort(torch.nn.Parameter(t)), torch.Tensor)
    assert_type(up.argsort(n, key=abs), NDArray[Any])
    assert_type(up.scan(j, up.maximum, axis=0), jax.Array)
    assert_type(up.reduce(a, lambda left, right: left + right, init=0), up.Array)
    assert_type(up.searchsorted(t, 2.5, side="right"), torch.Tensor)
    assert_type(up.sort([3, 1, 2]), Any)

    assert_type(up.topk(t, 3), up.ValuesIndices[torch.Tensor])
    assert_type(up.unique_counts(t).counts, torch.Tensor)
    keys, totals = up.group_reduce(n, n, dtype=np.float64)
    assert_type((keys, totals), tuple[NDArray[Any], NDArray[Any]])

    assert_type(up.select(t, t > 0), torch.Tensor)
    assert_type(up.select(t, lambda v: v > 0, size=8, fill_value=-1), up.Bounded)
    assert_type(up.select((t, t), t > 0, size=8), Any)
    up.sort(up.views.map(lambda v: -v, t), out=t)

    assert_type(ut.cumsum(t, 0), torch.Tensor)
    assert_type(ut.topk(t, 3).indices, torch.Tensor)


def mistakes(t: torch.Tensor) -> None:
    up.scan(t, "add")  # type: ignore[arg-type]
    up.sort(t, less=lambda only: only)  # type: ignore[arg-type,misc]
    up.topk(t, 3).index_of  # type: ignore[attr-defined]  # noqa: B018
    up.searchsorted(t, t, side="middle")  # type: ignore[arg-type]
    ut.cumsum([1, 2], 0)  # type: ignore[arg-type]


def passed_on(t: torch.Tensor, op: Operator, where: Predicate) -> torch.Tensor:
    return up.scan(up.select(t, where), op)
