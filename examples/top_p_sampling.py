"""Draw a language model's next token from the likeliest ones that make up a share p of the mass.

Each step works on every row of the batch at once, and none waits for the device. A seed gives the
same tokens on every run. PyTorch checks them, by masking and normalising as is usual.
"""

import torch

import upsweep as up


def sample(probabilities, p, draws):
    """A token for each row, given a column of numbers drawn from [0, 1)."""
    vocabulary = up.views.counting(probabilities.shape[1])
    likeliest, tokens = up.sort_by_key(probabilities, vocabulary, descending=True)
    mass = up.scan(likeliest, dtype=torch.float64)
    last = up.find(mass[:, :-1], lambda total: total >= p, axis=1)  # none found: the last of all
    nucleus = up.take_along_axis(mass, last[:, None])
    return up.take_along_axis(tokens, up.searchsorted(mass, draws * nucleus, side="right"))


def sample_with_torch(probabilities, p, draws):
    likeliest, tokens = probabilities.double().sort(descending=True, stable=True)
    likeliest[likeliest.cumsum(1) - likeliest >= p] = 0
    mass = (likeliest / likeliest.sum(1, keepdim=True)).cumsum(1)
    return tokens.gather(1, (mass <= draws).sum(1, keepdim=True))


def main(device):
    logits = 3 * torch.randn(32, 50_257, generator=torch.Generator().manual_seed(0))
    probabilities = logits.to(device).softmax(1)
    draws = up.copy(up.views.uniform(len(logits), seed=1), like=probabilities)[:, None]

    tokens = sample(probabilities, 0.9, draws)

    torch.testing.assert_close(tokens, sample_with_torch(probabilities, 0.9, draws))
    print(
        f"Tokens {tokens[:4, 0].tolist()} and {len(tokens) - 4} more on {device}, as with PyTorch"
    )


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
