"""Device time from a CUDA graph, and wall time, of a draw from each row of logits.

FlashInfer takes part if it is installed. Its compiled modules must be ready: they take minutes.
"""

import argparse
import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

import upsweep as up
from benchmarks.harness import choices, report
from benchmarks.harness.loops import Side, compare, time_in_turns
from benchmarks.harness.machines import Call, Contender, Machine, open_for_wall_time
from benchmarks.harness.measure import Refused

VOCABULARY = 131_072
BATCHES = {"cuda": (1, 16, 128), "cpu": (1, 16)}
CALLS = 10  # in a graph, or in a loop
_LINE = "  {:<44} {:>9} {:>7} {:>9} {:>7} {:>7}"


class Row(NamedTuple):
    title: str
    top_k: int | None
    top_p: float | None
    target: float
    """Against FlashInfer's first route, in device time."""


ROWS = (
    Row("top-k, then top-p", 50, 0.9, 5),
    Row("top-p", None, 0.9, 2),
    Row("plain", None, None, 1.5),
)


def for_each_row(logits: Tensor, value: float | None) -> Tensor | None:
    if value is None:
        return None
    dtype = torch.int32 if isinstance(value, int) else torch.float32
    return torch.full(logits.shape[:1], value, dtype=dtype, device=logits.device)


def kept_by_sorting(logits: Tensor, row: Row, slack: float = 0) -> tuple[Tensor, Tensor]:
    """Probabilities from the greatest, with zeros for those that top-p drops; and their tokens."""
    likeliest, tokens = logits.topk(row.top_k) if row.top_k else logits.sort(descending=True)
    probabilities = likeliest.softmax(1)
    before = probabilities.cumsum(1) - probabilities
    return probabilities * (before < (row.top_p or 1) + slack), tokens


def with_torch(logits: Tensor, row: Row) -> Tensor:
    """An exponential race, as in `multinomial` but without its wait."""
    weights, tokens = kept_by_sorting(logits, row) if row.top_p else (logits.softmax(1), None)
    drawn = (weights / torch.empty_like(weights).exponential_()).argmax(1)
    return drawn if tokens is None else tokens.gather(1, drawn[:, None])[:, 0]


def with_flashinfer(x: Tensor, row: Row) -> Iterator[tuple[str, Call]]:
    try:
        fi = importlib.import_module("flashinfer.sampling")
        cake = importlib.import_module("flashinfer.cake_sampling")
    except ImportError:
        return
    k, p, seed = row.top_k, row.top_p, {"seed": 1, "offset": 0}
    if not p:
        yield "FlashInfer", partial(fi.sampling_from_logits, x, **seed)
    elif not k:
        yield "FlashInfer", lambda: fi.top_p_sampling_from_probs(fi.softmax(x), p, **seed)
    else:
        ks, ps, ready = for_each_row(x, k), for_each_row(x, p), x.softmax(1)
        from_logits = partial(fi.top_k_top_p_sampling_from_logits, x, **seed)
        fused = partial(cake.top_k_top_p_sampling_from_probs, philox_seed=1, philox_offset=0)
        yield "FlashInfer, k for each row", partial(from_logits, ks, ps)
        yield "FlashInfer, one k", partial(from_logits, k, p)
        yield "FlashInfer's cake, one k", lambda: fused(fi.softmax(x), k, p)
        yield "FlashInfer's cake, one k, softmax not timed", partial(fused, ready, k, p)


def contenders(logits: Tensor, row: Row) -> dict[str, Call]:
    options = {
        "seed": torch.arange(len(logits), device=logits.device),
        "top_k": for_each_row(logits, row.top_k),
        "top_p": for_each_row(logits, row.top_p),
    }
    calls = {"Upsweep": partial(up.sample, logits, **options)}
    on_host = {name: x if x is None else x.cpu() for name, x in options.items()}
    compare([calls["Upsweep"]().cpu()], [up.sample(logits.cpu(), **on_host)], rounds=False)
    if logits.is_cuda:
        calls.update(with_flashinfer(logits, row))
    return calls | {"PyTorch": partial(with_torch, logits, row)}


def checker(logits: Tensor, row: Row) -> Callable[[str, Tensor], None]:
    probabilities, tokens = kept_by_sorting(logits.double(), row, slack=1e-4)
    is_kept = torch.zeros_like(logits, dtype=torch.bool).scatter(1, tokens, probabilities > 0)

    def check(name: str, drawn: Tensor) -> None:
        if not is_kept.gather(1, drawn.long()[:, None]).all():
            raise Refused(f"wrong result: {name} drew a token that the filters drop")

    return check


def device_time(machine: Machine, call: Call) -> float | None:
    if machine.name == "cpu":
        return None
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            call()
    graph.replay()
    return machine.time_briefly(Contender(graph.replay)) / CALLS


def measure(machine: Machine, row: Row, batch: int) -> dict[str, tuple[float | None, float]]:
    """Seconds a call, on the device and by the wall."""
    torch.manual_seed(0)
    logits = 3 * torch.randn(batch, VOCABULARY, device=machine.name)
    calls, check = contenders(logits, row), checker(logits, row)
    for name, call in calls.items():
        check(name, call())
    walls = time_in_turns(machine, {name: Side([call] * CALLS) for name, call in calls.items()})
    return {name: (device_time(machine, call), walls[name].wall) for name, call in calls.items()}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sampling", description=__doc__)
    choices.add_options(parser, "top-p")
    options = parser.parse_args(arguments)
    machine = open_for_wall_time(choices.device(parser, options), True)
    print(_LINE.format("", "Device", "Ratio", "Wall", "Ratio", "Target"))
    for row in choices.chosen(parser, ROWS, options.rows):
        for batch in BATCHES[machine.name]:
            print(f"{row.title}: {batch} x {VOCABULARY:,} float32")
            times = measure(machine, row, batch)
            first = next((name for name in times if name.startswith("FlashInfer")), None)
            for name, own in times.items():
                cells = []
                for theirs, ours in zip(own, times["Upsweep"], strict=True):
                    is_peer = theirs and ours and name != "Upsweep"
                    cells += report.duration(theirs), f"{theirs / ours:.2f}x" if is_peer else ""
                print(_LINE.format(name, *cells, f"{row.target}x" * (name == first)), flush=True)


if __name__ == "__main__":
    main()
