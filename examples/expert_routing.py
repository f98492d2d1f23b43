"""A mixture-of-experts layer whose routing, experts and mixing are one CUDA graph.

How many tokens each expert gets depends on the data, and PyTorch's usual code waits to find out.
Here every shape is fixed: each expert has `capacity` slots, and later tokens are dropped.
A loop over the experts checks the result.
"""

import torch

import upsweep.torch as ut

EXPERTS, CHOICES, WIDTH = 16, 2, 64


def layer(tokens, router, experts, capacity):
    """The mixed outputs, and how many tokens chose each expert."""
    scores, chosen = ut.topk(tokens @ router, CHOICES)
    gates = scores.softmax(-1)

    # A stable sort lines up the requests by expert, in the order of their tokens.
    expert, request = ut.sort(chosen.flatten(), stable=True)
    demand = ut.bincount(expert, length=EXPERTS)
    rank = torch.arange(len(expert), device=expert.device) - (ut.cumsum(demand, 0) - demand)[expert]
    slot = rank.clamp(max=capacity)  # dropped tokens share a spare slot
    token, gate = request // CHOICES, gates.flatten()[request] * (rank < capacity)

    slots = tokens.new_zeros(EXPERTS, capacity + 1, WIDTH)
    outputs = (ut.index_put_(slots, (expert, slot), tokens[token]) @ experts).tanh()
    mixed = ut.index_add(torch.zeros_like(tokens), 0, token, outputs[expert, slot] * gate[:, None])
    return mixed, demand


def layer_by_loop(tokens, router, experts, capacity):
    scores, chosen = (tokens @ router).topk(CHOICES)
    mixed = torch.zeros_like(tokens)
    for expert, weight in enumerate(experts):
        token, choice = (chosen == expert).nonzero()[:capacity].T
        mixed[token] += (tokens[token] @ weight).tanh() * scores.softmax(-1)[token, choice, None]
    return mixed, chosen.flatten().bincount(minlength=EXPERTS)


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
        mixed, demand = run()
        expected = layer_by_loop(tokens, router, experts, capacity)
        torch.testing.assert_close((mixed, demand), expected)
    dropped = (demand - capacity).clamp(min=0).sum()
    how = "one CUDA graph" if device == "cuda" else "the CPU"
    print(f"{count:,} tokens routed on {how}; {dropped} of {count * CHOICES:,} requests dropped")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
