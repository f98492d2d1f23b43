"""Draw a language model's next token for a batch of requests, each with its own options and seed.

It is one call, which sorts nothing and never waits for the device. PyTorch checks that each token
is in its nucleus, and each request is then served alone, to show that the batch does not matter.
"""

import torch

import upsweep as up


def nucleus(logits, temperature, top_p):
    """The tokens that top-p keeps, by sorting as is usual."""
    likeliest, tokens = logits.double().sort(descending=True, stable=True)
    probabilities = (likeliest / temperature[:, None]).softmax(1)
    is_kept = probabilities.cumsum(1) - probabilities < top_p[:, None]
    return torch.zeros_like(is_kept).scatter(1, tokens, is_kept)


def main(device):
    logits = 3 * torch.randn(32, 50_257, generator=torch.Generator().manual_seed(0))
    logits = logits.to(device, torch.bfloat16)
    seeds = torch.arange(32, device=device)
    temperature = torch.linspace(0.5, 1.2, 32, device=device)
    top_p = torch.linspace(0.5, 0.95, 32, device=device)

    tokens = up.sample(logits, seed=seeds, temperature=temperature, top_p=top_p)

    assert nucleus(logits, temperature, top_p).gather(1, tokens[:, None]).all()
    for row, seed, heat, p, token in zip(logits, seeds, temperature, top_p, tokens, strict=True):
        assert up.sample(row[None], seed=seed, temperature=heat, top_p=p) == token
    print(f"Tokens {tokens[:4].tolist()} and {len(tokens) - 4} more on {device}, as when alone")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
