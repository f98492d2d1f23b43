"""The CPU rows for axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

import upsweep as up
from benchmarks.rows import Row, in_rows


def sort_rows(width: int) -> Row:
    return Row(
        f"argsort-rows-{width}",
        f"stable argsort, rows of {width:,}",
        inputs=lambda data: (in_rows(data.keys("float32"), width),),
        expected=lambda x: np.argsort(x, stable=True),
        ours=lambda x: up.argsort(x),
        peers={
            "numpy": lambda np, x: np.argsort(x, stable=True),
            "torch": lambda torch, x: torch.argsort(x, stable=True),
        },
        traffic=12,
        distribution="normal",
    )


def along(name: str, ours: Callable[..., Any], theirs: str, axis: int, width: int) -> Row:
    def peer(_: Any, x: Any) -> Any:
        return getattr(x, theirs)(axis)

    return Row(
        f"{name}-axis-{axis}",
        f"{name} along axis {axis}, rows of {width:,}",
        inputs=lambda data: (in_rows(data.addends(), width),),
        expected=lambda x: peer(np, x),
        ours=lambda x: ours(x, axis=axis),
        peers={"numpy": peer, "torch": peer},
        traffic=4 if theirs == "sum" else 8,
    )


ROWS = (
    sort_rows(32),
    sort_rows(1024),
    along("scan", lambda x, axis: up.scan(x, axis=axis), "cumsum", 1, 32),
    along("sum", lambda x, axis: up.reduce(x, axis=axis), "sum", 1, 1024),
    along("sum", lambda x, axis: up.reduce(x, axis=axis), "sum", 0, 1024),
)
