"""The GPU rows for axes and segments."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import upsweep as up
import upsweep.torch as ut
from benchmarks.rows import Data, Row, in_rows

_SHORTEST, _LONGEST = 8, 2**22


def with_pareto_offsets(data: Data) -> tuple[Tensor, Tensor]:
    """Keys, and segments whose lengths follow Pareto's law with exponent 1."""
    draws = np.random.default_rng(0).pareto(1, data.n // _SHORTEST + 1)
    ends = np.minimum(_SHORTEST * (1 + draws), _LONGEST).astype(np.int64).cumsum()
    offsets = np.concatenate([[0], ends[ends < data.n], [data.n]])
    return data.keys("uint32"), torch.from_numpy(offsets).to(data.device)


def sorted_in_segments(keys: Tensor, offsets: Tensor) -> Tensor:
    words = torch.repeat_interleave(offsets.diff()) << 32 | keys.view(torch.int32).long() % 2**32
    return torch.sort(words).values.int().view(torch.uint32)


def cub_segmented_sort(cub: Any, keys: Tensor, offsets: Tensor) -> Any:
    return cub.bind("sort_segments", [keys, offsets, offsets[-1:]], [torch.empty_like(keys)])


def sort_rows(width: int, target: float) -> Row:
    return Row(
        f"sort-rows-{width}",
        f"sort with indices, rows of {width:,}",
        inputs=lambda data: (in_rows(data.keys("float32"), width),),
        expected=lambda x: torch.sort(x, stable=True),
        ours=lambda x: ut.sort(x),
        peers={"torch": lambda torch, x: torch.sort(x, stable=True)},
        traffic=16,
        target=target,
        rival="torch",
        distribution="normal",
    )


def with_uniform_offsets(data: Data) -> tuple[Tensor, Tensor]:
    """Scores, and segments whose lengths lie between 1,024 and 3,072, but for the last."""
    ends = np.random.default_rng(0).integers(1024, 3073, data.n // 1024).cumsum()
    offsets = np.concatenate([[0], ends[ends < data.n - 50], [data.n]])
    return data.keys("float32"), torch.from_numpy(offsets).to(data.device)


def top_of_padded(x: Tensor, offsets: Tensor) -> Tensor:
    places = offsets[:-1, None] + torch.arange(3072 + 50, device=x.device)
    padded = torch.where(places < offsets[1:, None], x[places.clamp(max=len(x) - 1)], -torch.inf)
    return padded.topk(50).values


def sum_along(axis: int) -> Row:
    return Row(
        f"sum-axis-{axis}",
        f"sum along axis {axis}, rows of 1,024",
        inputs=lambda data: (in_rows(data.addends(), 1024),),
        expected=lambda x: x.sum(axis),
        ours=lambda x: up.reduce(x, axis=axis),
        peers={"torch": lambda _, x: x.sum(axis)},
        traffic=4,
        rival="torch",
    )


ROWS = (
    sort_rows(32, 8),
    sort_rows(1024, 2),
    sort_rows(8192, 3),
    sort_rows(131_072, 2),
    Row(
        "sort-ragged",
        "ragged sort uint32, Pareto lengths",
        inputs=with_pareto_offsets,
        expected=sorted_in_segments,
        ours=lambda keys, offsets: up.sort(keys, offsets=offsets),
        peers={"cub": cub_segmented_sort},
        traffic=8,
        target=6,
        rival="cub",
        distribution="uniform",
    ),
    Row(
        "topk-ragged",
        "ragged topk 50, lengths near 2,048",
        inputs=with_uniform_offsets,
        expected=top_of_padded,
        ours=lambda x, offsets: up.topk(x, 50, offsets=offsets).values,
        peers={"torch": lambda _, x, offsets: top_of_padded(x, offsets)},
        traffic=4,
        rival="torch",
        distribution="normal",
    ),
    Row(
        "scan-rows-32",
        "scan, rows of 32",
        inputs=lambda data: (in_rows(data.addends(), 32),),
        expected=lambda x: torch.cumsum(x, 1),
        ours=lambda x: ut.cumsum(x, 1),
        peers={"torch": lambda torch, x: torch.cumsum(x, 1)},
        traffic=8,
        target=40,
        rival="torch",
    ),
    Row(
        "cummax-rows",
        "cummax, rows of 4,096",
        inputs=lambda data: (in_rows(data.addends(), 4096).cumsum(1),),
        expected=lambda x: torch.cummax(x, 1),
        ours=lambda x: ut.cummax(x, 1),
        peers={"torch": lambda torch, x: torch.cummax(x, 1)},
        traffic=16,
        rival="torch",
    ),
    sum_along(0),
    sum_along(1),
)
