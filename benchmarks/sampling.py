"""Device time from a CUDA graph, and wall time, of a draw or a top-k from each row of logits.

FlashInfer takes part if it is installed. Its compiled modules must be ready: they take minutes.
"""

import argparse
import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

import upsweep as up
from benchmarks.harness import choices, report
from benchmarks.harness.loops import Side, compare, time_in_turns
from benchmarks.harness.machines import Call, Contender, Machine, open_for_wall_time
from benchmarks.harness.measure import Refused

Draw = Callable[[int], Tensor]
"""Takes the number of a step."""
Times = dict[str, tuple[float | None, float]]
"""For each side, the seconds of a call on the device and by the wall."""

VOCABULARY = 131_072
BATCHES = {"cuda": (1, 16, 128), "cpu": (1, 16)}
STEPS = 16
"""In a graph or a loop. Each has other seeds, as the work of rejection depends on them."""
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


class TopRow(NamedTuple):
    title: str
    k: int
    shapes: dict[str, tuple[tuple[int, int], ...]]
    """For each device."""
    target: float
    """Against PyTorch, in device time."""


TOP = TopRow(
    "top-k 2,048", 2048, {"cuda": ((64, VOCABULARY), (4096, 32_768)), "cpu": ((16, 32_768),)}, 3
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


def with_flashinfer(x: Tensor, row: Row) -> dict[str, Draw]:
    try:
        fi = importlib.import_module("flashinfer.sampling")
        cake = importlib.import_module("flashinfer.cake_sampling")
    except ImportError as error:
        print(f"  FlashInfer is absent: {error}")
        return {}
    k, p = row.top_k, row.top_p
    if not p:
        return {"FlashInfer": lambda step: fi.sampling_from_logits(x, seed=step, offset=0)}
    if not k:
        nucleus = partial(fi.top_p_sampling_from_probs, offset=0)
        return {"FlashInfer": lambda step: nucleus(fi.softmax(x), p, seed=step)}
    ks, ps, ready = for_each_row(x, k), for_each_row(x, p), x.softmax(1)
    both = partial(fi.top_k_top_p_sampling_from_logits, x, offset=0)
    fused = partial(cake.top_k_top_p_sampling_from_probs, philox_offset=0)
    return {
        "FlashInfer, k for each row": lambda step: both(ks, ps, seed=step),
        "FlashInfer, one k": lambda step: both(k, p, seed=step),
        "FlashInfer's cake, one k": lambda step: fused(fi.softmax(x), k, p, philox_seed=step),
        "the same, its softmax not timed": lambda step: fused(ready, k, p, philox_seed=step),
    }


def with_upsweep(x: Tensor, row: Row) -> Draw:
    seeds = list(torch.arange(STEPS * len(x), device=x.device).view(STEPS, -1))
    ks, ps = for_each_row(x, row.top_k), for_each_row(x, row.top_p)
    return lambda step: up.sample(x, seed=seeds[step], top_k=ks, top_p=ps)


def contenders(logits: Tensor, row: Row) -> dict[str, Draw]:
    ours = with_upsweep(logits, row)
    compare([ours(0).cpu()], [with_upsweep(logits.cpu(), row)(0)], rounds=False)
    peers = with_flashinfer(logits, row) if logits.is_cuda else {}
    return {"Upsweep": ours, **peers, "PyTorch": lambda _: with_torch(logits, row)}


def checker(logits: Tensor, row: Row) -> Callable[[str, Tensor], None]:
    probabilities, tokens = kept_by_sorting(logits.double(), row, slack=1e-4)
    is_kept = torch.zeros_like(logits, dtype=torch.bool).scatter(1, tokens, probabilities > 0)

    def check(name: str, drawn: Tensor) -> None:
        if not is_kept.gather(1, drawn.long()[:, None]).all():
            raise Refused(f"wrong result: {name} drew a token that the filters drop")

    return check


def device_time(machine: Machine, calls: Sequence[Call]) -> float | None:
    if machine.name == "cpu":
        return None
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    graph.replay()
    return machine.time_briefly(Contender(graph.replay)) / len(calls)


def timed(machine: Machine, sides: dict[str, Side]) -> Times:
    walls = time_in_turns(machine, sides)
    return {name: (device_time(machine, sides[name].calls), walls[name].wall) for name in sides}


def measure(machine: Machine, row: Row, batch: int) -> Times:
    torch.manual_seed(0)
    logits = 3 * torch.randn(batch, VOCABULARY, device=machine.name)
    check, sides = checker(logits, row), {}
    for name, draw in contenders(logits, row).items():
        try:
            check(name, draw(0))
        except (RuntimeError, ValueError) as error:
            if name == "Upsweep":
                raise
            print(f"  {name} failed: {error}")
            continue
        sides[name] = Side([partial(draw, step) for step in range(STEPS)])
    return timed(machine, sides)


def measure_top(machine: Machine, k: int, shape: tuple[int, int]) -> Times:
    torch.manual_seed(0)
    x = torch.randn(shape, device=machine.name)
    values, indices = up.topk(x, k)
    compare([values, x.gather(1, indices)], [x.topk(k).values] * 2, rounds=False)
    calls = {"Upsweep": partial(up.topk, x, k), "PyTorch": partial(x.topk, k)}
    return timed(machine, {name: Side([call] * STEPS) for name, call in calls.items()})


def show(times: Times, rival: str, target: float) -> None:
    """The target stands beside the first side whose name starts with `rival`."""
    first = next((name for name in times if name.startswith(rival)), None)
    for name, own in times.items():
        cells = []
        for theirs, ours in zip(own, times["Upsweep"], strict=True):
            is_peer = theirs and ours and name != "Upsweep"
            cells += report.duration(theirs), f"{theirs / ours:.2f}x" if is_peer else ""
        print(_LINE.format(name, *cells, f"{target}x" * (name == first)), flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sampling", description=__doc__)
    choices.add_options(parser, "top-p")
    options = parser.parse_args(arguments)
    machine = open_for_wall_time(choices.device(parser, options), True)
    print(_LINE.format("", "Device", "Ratio", "Wall", "Ratio", "Target"))
    for row in choices.chosen(parser, (*ROWS, TOP), options.rows):
        if isinstance(row, TopRow):
            for shape in row.shapes[machine.name]:
                print(f"{row.title}: {shape[0]:,} x {shape[1]:,} float32")
                show(measure_top(machine, row.k, shape), "PyTorch", row.target)
        else:
            for batch in BATCHES[machine.name]:
                print(f"{row.title}: {batch} x {VOCABULARY:,} float32")
                show(measure(machine, row, batch), "FlashInfer", row.target)


if __name__ == "__main__":
    main()
