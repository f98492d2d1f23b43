"""The rows of top-k and of random orders, on both devices.

Peers settle ties and draw orders in ways of their own, so each result is first made canonical.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

import upsweep as up
from benchmarks.rows import Data, Row, in_rows, operators

K = 100


def _sorted(x: Any) -> Any:
    return np.sort(x) if isinstance(x, np.ndarray) else x.sort().values


def _is_mixed(x: Any) -> Any:
    """Whether about half the neighbours rise: within five standard deviations."""
    return abs((x[1:] > x[:-1]).sum() - (len(x) - 1) / 2) < 5 * ((len(x) + 1) / 12) ** 0.5


def _as_shuffled(_: Any, order: Any) -> tuple[Any, Any]:
    return _sorted(order), _is_mixed(order)


def _shuffled(x: Any) -> tuple[Any, Any]:
    return x, x[0] == x[0]


def _as_top(x: Any, values: Any, indices: Any) -> tuple[Any, Any, Any]:
    """The values, those that the indices name, and whether an index comes twice."""
    named = x[indices] if x.ndim == 1 else x.gather(-1, indices)
    rising = _sorted(indices)
    return _sorted(values), _sorted(named), (rising[..., 1:] == rising[..., :-1]).any()


def _top(k: int) -> Any:
    def expected(x: Any) -> tuple[Any, Any, Any]:
        values = _sorted(x)[..., -k:]
        return values, values, (values != values).any()

    return expected


def _numpy_topk(np: Any, x: Any) -> tuple[Any, Any]:
    indices = np.argpartition(x, -K)[-K:]
    return x[indices], indices


def _polars_topk(polars: Any, x: Any) -> tuple[Any, Any]:
    top = x.rename("x").to_frame().with_row_index().top_k(K, by="x")
    return top["x"], top["index"]


def _cub_topk(cub: Any, x: Any) -> Any:
    import torch

    return cub.bind("top_100_float32", [x], [x.new_empty(K), x.new_empty(K, dtype=torch.int64)])


def top_of_rows(name: str, draw: Callable[[Data], Any], k: int, target: float) -> Row:
    """If the rows are shorter than k, all of each."""
    return Row(
        name,
        name,
        inputs=lambda data: (draw(data),),
        expected=_top(k),
        ours=lambda x: operators().topk(x, min(k, x.shape[1])),
        peers={"torch": lambda torch, x: torch.topk(x, min(k, x.shape[1]))},
        canonical=_as_top,
        target=target,
        rival="torch",
    )


def _top_of_normal_rows(name: str, k: int, width: int, share: float, target: float) -> Row:
    """On this `share` of the usual number of items."""

    def draw(data: Data) -> Any:
        resized = replace(data, n=max(int(data.n * share), min(data.n, width)))
        return in_rows(resized.keys("float32"), width)

    title = f"topk {k:,}, rows of {width:,}" + (f", {share:g} n items" if share != 1 else "")
    row = top_of_rows(name, draw, k, target)
    return replace(row, title=title, traffic=4 * share, distribution="normal")


TOPK = Row(
    "topk",
    "topk 100",
    inputs=lambda data: (data.keys("float32"),),
    expected=_top(K),
    ours=lambda x: up.topk(x, K),
    peers={"cub": _cub_topk, "torch": lambda torch, x: torch.topk(x, K)},
    canonical=_as_top,
    traffic=4,
    target=1.0,
    rival="cub",
    distribution="normal",
)
RANDPERM = Row(
    "randperm",
    "randperm",
    inputs=lambda data: (data.positions(),),
    expected=_shuffled,
    ours=lambda x: operators().randperm(len(x), device=x.device),
    peers={"torch": lambda torch, x: torch.randperm(len(x), device=x.device)},
    canonical=_as_shuffled,
    traffic=8,
    target=12,
    rival="torch",
    peak_limit_mib=513,
)

GPU_ROWS = (
    TOPK,
    _top_of_normal_rows("topk-rows", 8, 1024, share=1, target=6),
    _top_of_normal_rows("topk-2048-long-rows", 2048, 131_072, share=1 / 8, target=3),
    _top_of_normal_rows("topk-2048-many-rows", 2048, 32_768, share=2, target=3),
    Row(
        "shuffle",
        "shuffle 32-bit items",
        inputs=lambda data: (data.payload(),),
        expected=_shuffled,
        ours=lambda x: up.shuffle(x, seed=0),
        peers={
            "cub": lambda cub, x: cub.bind("thrust_shuffle", [x], [x.new_empty(len(x))]),
            "torch": lambda torch, x: x[torch.randperm(len(x), device=x.device)],
        },
        canonical=_as_shuffled,
        traffic=8,
        target=1.0,
        rival="cub",
    ),
    RANDPERM,
    replace(
        RANDPERM,
        name="randperm-odd",
        title="randperm of n / 2 + 1",
        inputs=lambda data: (data.positions()[: data.n // 2 + 1],),
        traffic=4,
        peak_limit_mib=257,
    ),
)

CPU_ROWS = (
    replace(
        RANDPERM,
        name="permutation",
        title="permutation",
        ours=lambda x: up.permutation(len(x), seed=0, like=x),
        peers={
            "numpy": lambda np, x: np.random.default_rng(0).permutation(len(x)),
            "torch": lambda torch, x: torch.randperm(len(x)),
            "polars": lambda _, x: x.shuffle(seed=0),
        },
        target=8,
        rival=None,
        peak_limit_mib=None,
    ),
    replace(
        TOPK,
        peers={"numpy": _numpy_topk, "torch": TOPK.peers["torch"], "polars": _polars_topk},
        target=10,
        rival=None,
    ),
)
