"""Inputs for the tests of indexing, embeddings and segments."""

import torch


def small_integers(*shape, dtype=torch.float32, device="cpu"):
    """Their totals are exact in any order."""
    return torch.randint(-3, 4, shape, device=device).to(dtype)


def zipf(n, count, device):
    return torch.multinomial(1 / torch.arange(1.0, count + 1), n, replacement=True).to(device)


def ragged_offsets(n, device):
    """Segments of very different lengths, some of them empty, over `n` items."""
    ends = (torch.rand(n // 20) ** 4 * n / 2).long().sort().values
    return torch.cat([ends.new_zeros(2), ends, ends.new_full((2,), n)]).to(device)
