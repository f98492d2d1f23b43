"""Trains a click model twice: as it is, and after `upsweep.torch.enable()`.

The model is plain PyTorch. Its ids follow Zipf's law, as real ones do, so a few rows of each
table get most of the gradient. Both runs must reach the same loss. On the CPU nothing is routed.
"""

import time

import torch
from torch import nn

import upsweep.torch as ut

HISTORY, WIDTH = 100, 128


class Recommender(nn.Module):
    """Scores an item against the mean of those that the user clicked before."""

    def __init__(self, items):
        super().__init__()
        self.history = nn.EmbeddingBag(items, WIDTH, mode="mean")
        self.candidate = nn.Embedding(items, WIDTH)
        self.head = nn.Sequential(nn.Linear(2 * WIDTH, 64), nn.Tanh(), nn.Linear(64, 1))

    def forward(self, history, candidate):
        features = torch.cat([self.history(history), self.candidate(candidate)], 1)
        return self.head(features).squeeze(1)


def train(batches, items, device):
    """The loss at each step, and the seconds a step once the kernels are compiled."""
    torch.manual_seed(0)
    with torch.device(device):
        model = Recommender(items)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

    def step(history, candidate, clicked):
        optimizer.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(model(history, candidate), clicked)
        loss.backward()
        optimizer.step()
        return loss.detach()

    first = [step(*batch).item() for batch in batches[:2]]
    start = time.perf_counter()
    rest = torch.stack([step(*batch) for batch in batches[2:]]).tolist()
    return first + rest, (time.perf_counter() - start) / len(rest)


def made_up_batch(size, items, device):
    ids = (items ** torch.rand(size, HISTORY + 1, device=device)).long() - 1  # Zipf, exponent 1
    history, candidate = ids[:, 1:].contiguous(), ids[:, 0].contiguous()
    return history, candidate, (candidate % 2).float()


def main(device):
    size, items = (65_536, 200_000) if device == "cuda" else (64, 200)
    torch.manual_seed(0)
    batches = [made_up_batch(size, items, device) for _ in range(20)]

    expected, before = train(batches, items, device)
    with ut.enabled(device):
        ut.routed_calls(reset=True)
        losses, after = train(batches, items, device)

    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)
    assert losses[-1] < losses[0]
    print(f"PyTorch:  loss {expected[-1]:.5f}, {1000 * before:.2f} ms a step")
    print(f"enable(): loss {losses[-1]:.5f}, {1000 * after:.2f} ms a step")
    print(f"routed:   {dict(ut.routed_calls())}")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
