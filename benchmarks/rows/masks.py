"""The GPU rows that select by a predicate or a mask."""

from dataclasses import replace

import torch

import upsweep as up
import upsweep.torch as ut
from benchmarks.rows import Row, capacity_for, is_positive
from benchmarks.rows.cub_peer import in_cub

SELECT = Row(
    "select",
    "select by predicate, half kept",
    inputs=lambda data: (data.addends(),),
    expected=lambda x: x[x > 0],
    ours=lambda x: up.select(x, is_positive, size=capacity_for(len(x) // 2)),
    peers={
        "cub": in_cub("select_positive", counted=True),
        "torch": lambda torch, x: torch.masked_select(x, x > 0),
        "cupy": lambda _, x: x[x > 0],
    },
    traffic=6,
    target=1.0,
    rival="cub",
)

ROWS = (
    SELECT,
    replace(
        SELECT,
        name="select-padded",
        title="select, half kept, padded to n",
        ours=lambda x: up.select(x, is_positive, size=len(x)),
        peers={"cub": SELECT.peers["cub"]},
        target=1,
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
)
