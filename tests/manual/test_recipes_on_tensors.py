"""The manual's recipes give tensors what they give NumPy arrays. A GPU run may lack Polars."""

import numpy as np
import pytest
import torch

import upsweep as up
from tests.manual.pages import blocks_of

RANDOM = np.random.default_rng(0)
KEYS, X = RANDOM.integers(900, size=20_000) << 30, RANDOM.random(20_000)
INPUTS = {
    "aggregates": (KEYS, X),
    "running_sums": (KEYS, X),
    "top_n": (KEYS, X, 3),
    "quantiles": (KEYS, X, np.array([0.1, 0.5])),
    "ranks": (KEYS,),
    "inner_join": (KEYS, KEYS[:700]),
    "asof_join": (X, np.sort(X[:700])),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu_only)])
@pytest.mark.parametrize("name", INPUTS)
def test_a_recipe_takes_tensors(device, name):
    names = {"np": np, "up": up}
    for block in blocks_of("docs/recipes.md"):
        if block.language == "python":
            block.run(names)
    given = (torch.tensor(x, device=device) if np.ndim(x) else x for x in INPUTS[name])
    expected = names[name](*INPUTS[name])
    expected = (
        tuple(map(torch.tensor, expected)) if type(expected) is tuple else torch.tensor(expected)
    )
    torch.testing.assert_close(names[name](*given), expected, check_device=False)
