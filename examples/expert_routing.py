"""A mixture-of-experts layer whose routing, experts and mixing are one CUDA graph.

How many tokens each expert gets depends on the data, and PyTorch's usual code waits to find out.
Here every shape is fixed. Each expert's rows are padded to whole blocks, so one batched product
serves all the experts. A loop over the experts checks the result.
"""

import torch

import upsweep.torch as ut

EXPERTS, CHOICES, WIDTH, BLOCK = 16, 2, 64, 32


def layer(tokens, router, experts, capacity):
    """The mixed outputs, and how many choices were dropped because their expert was full."""
    scores, chosen = ut.topk(tokens @ router, CHOICES)
    rows, offsets, slots = ut.moe_permute(tokens, chosen, EXPERTS, align=BLOCK, capacity=capacity)

    starts = torch.arange(0, len(rows), BLOCK, device=rows.device)
    owners = ut.searchsorted(offsets[1:-1], starts, right=True)
    outputs = (rows.view(-1, BLOCK, WIDTH) @ experts[owners]).tanh().flatten(0, 1)

    return ut.moe_unpermute(outputs, slots, scores.softmax(-1)), (slots < 0).sum()


def layer_by_loop(tokens, router, experts, capacity):
    scores, chosen = (tokens @ router).topk(CHOICES)
    mixed = torch.zeros_like(tokens)
    for expert, weight in enumerate(experts):
        token, choice = (chosen == expert).nonzero()[:capacity].T
        mixed[token] += (tokens[token] @ weight).tanh() * scores.softmax(-1)[token, choice, None]
    return mixed, (chosen.flatten().bincount() - capacity).clamp(min=0).sum()


def as_graph(function):
    """A function that replays it, on whatever its inputs hold by then."""
    function()  # compiles the kernels
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = function()
    return lambda: graph.replay() or results


def main(device):
    torch.manual_seed(0)
    count = 4096
    tokens = torch.randn(count, WIDTH, device=device)
    router = torch.randn(WIDTH, EXPERTS, device=device) / WIDTH**0.5
    experts = torch.randn(EXPERTS, WIDTH, WIDTH, device=device) / WIDTH**0.5
    capacity = count * CHOICES // EXPERTS

    def step():
        return layer(tokens, router, experts, capacity)

    run = as_graph(step) if device == "cuda" else step
    for _ in range(3):
        tokens.normal_()
        mixed, dropped = run()
        expected = layer_by_loop(tokens, router, experts, capacity)
        torch.testing.assert_close((mixed, dropped), expected)
    how = "one CUDA graph" if device == "cuda" else "the CPU"
    print(f"{count:,} tokens routed on {how}; {dropped} of {count * CHOICES:,} requests dropped")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
