"""The GPU rows that sort keys as programs make them. CUB is told how many bits they have."""

import sysconfig
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import upsweep as up
from benchmarks.distributions import keys
from benchmarks.rows import Data, Row
from examples.word_index import read_corpus

CORPUS = Path(sysconfig.get_path("stdlib"))
_COLUMNS, _ROWS = 120, 68  # a screen of 1920 x 1080, in tiles of 16 x 16


_read_once = cache(read_corpus)


def words(data: Data) -> tuple[Tensor, Tensor]:
    """The demo's word ids and their lines: Python's standard library, as often as it takes."""
    corpus = _read_once(CORPUS)
    tokens = data.positions() % len(corpus.ids)
    return tuple(torch.from_numpy(x).to(data.device)[tokens] for x in (corpus.ids, corpus.lines))


def splats(data: Data) -> tuple[Tensor, Tensor]:
    """A key for each tile that a Gaussian touches: the tile above the bits of its depth.

    That is the layout of Kerbl et al., "3D Gaussian Splatting", 2023. The scene is made up: the
    Gaussians crowd the middle of the screen, lie about a floor that recedes towards its top, and
    cover more tiles the nearer they are.
    """

    def normal(seed: int) -> Tensor:
        return keys("normal", "float32", data.n // 2 + 1, seed=seed, xp=torch, device=data.device)

    column = (_COLUMNS * (0.5 + normal(1) / 4)).long() % _COLUMNS
    row = (_ROWS * (0.5 + normal(2) / 4)).long() % _ROWS
    depth = torch.exp(3 - 2.5 * row / _ROWS + normal(3) / 4)
    side = (torch.exp(normal(4) / 2) * 8 / depth).long().clamp(1, 15) + 1
    widths, heights = side.minimum(_COLUMNS - column), side.minimum(_ROWS - row)

    ends = torch.cumsum(widths * heights, 0)
    positions = data.positions() % ends[-1]
    owner = torch.searchsorted(ends, positions, right=True)
    within = positions - (ends - widths * heights)[owner]
    tile = (
        (row[owner] + within // widths[owner]) * _COLUMNS + column[owner] + within % widths[owner]
    )
    return tile << 32 | depth.view(torch.int32)[owner], owner.int()


def _sorted_by(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    keys, order = torch.sort(keys, stable=True)
    return keys, values[order]


def _in_cub(cub: Any, keys: Tensor, values: Tensor) -> Callable[[], Any]:
    results = [torch.empty_like(keys), torch.empty_like(values)]
    bits = max(1, int(keys.max()).bit_length())
    return cub.bind("sort_by_low_bits", [keys, values], results, keys.element_size(), bits)


WORDS = Row(
    "sort-by-key-words",
    "sort_by_key, word ids",
    inputs=words,
    expected=_sorted_by,
    ours=lambda keys, values: up.sort_by_key(keys, values),
    peers={"cub": _in_cub, "torch": lambda _, keys, values: _sorted_by(keys, values)},
    traffic=16,
    target=1.4,
    rival="cub",
)
ROWS = (
    WORDS,
    replace(
        WORDS,
        name="sort-by-key-splats",
        title="sort_by_key, tile and depth",
        inputs=splats,
        traffic=24,
    ),
)
