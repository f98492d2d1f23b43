"""Routing for a mixture of experts, beside TransformerEngine and plain PyTorch.

TransformerEngine takes part if it is installed. Its Triton kernels are called directly, on a mask
and a table of gates that are made beforehand. Device times come from CUDA graphs.
"""

import argparse
import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

import upsweep.torch as ut
from benchmarks.harness import choices, report
from benchmarks.harness.loops import Side, compare, time_in_turns
from benchmarks.harness.machines import Contender, Machine, open_for_wall_time

Work = Callable[[], Sequence[Tensor]]
Sides = Iterator[tuple[str, Work]]

EXPERTS, CHOICES = 128, 8
WIDTHS = {"cuda": 7168, "cpu": 32}
CALLS = 10
"""In a graph, or between two waits."""
_LINE = "{:<26} {:<7} {:>9} {:>18} {:>9} {:>7} {:>7}"


class Batch(NamedTuple):
    x: Tensor
    experts: Tensor
    gates: Tensor


def batch_of(tokens: int, device: str) -> Batch:
    """Small whole numbers, so that no order of the sums rounds, even in bfloat16."""
    torch.manual_seed(0)
    x = torch.randint(-1, 2, (tokens, WIDTHS[device]), device=device).bfloat16()
    experts = torch.rand(tokens, EXPERTS, device=device).topk(CHOICES).indices
    return Batch(x, experts, torch.randint(1, 5, experts.shape, device=device).float())


def plain_permute(x: Tensor, experts: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """`moe_permute` in plain PyTorch, with no wait."""
    rising, order = experts.flatten().sort(stable=True)
    offsets = torch.searchsorted(rising, torch.arange(count + 1, device=x.device))
    slots = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return x.index_select(0, order // experts.shape[1]), offsets, slots.view_as(experts)


def _row_map(engine: ModuleType, batch: Batch) -> Callable[[], Tensor]:
    mask = batch.x.new_zeros(len(batch.x), EXPERTS, dtype=torch.int32).scatter_(1, batch.experts, 1)
    return partial(engine.make_row_id_map, mask, len(mask), EXPERTS)


def permutes(batch: Batch, engine: ModuleType | None) -> Sides:
    x, experts, _ = batch
    yield "PyTorch", lambda: plain_permute(x, experts, EXPERTS)[:1]
    yield "Upsweep", lambda: ut.moe_permute(x, experts, EXPERTS)[:1]
    if engine:
        row_map, sizes = _row_map(engine, batch), (len(x), EXPERTS, experts.numel(), x.shape[1])
        move = engine.permute_with_mask_map
        yield "TransformerEngine", lambda: move(x, row_map(), None, None, None, *sizes, None)[:1]


def unpermutes(batch: Batch, engine: ModuleType | None) -> Sides:
    x, experts, gates = batch
    rows, _, slots = plain_permute(x, experts, EXPERTS)
    rows, weights = rows.roll(1, 0), gates.to(x.dtype)[..., None]
    yield "PyTorch", lambda: [(rows[slots] * weights).sum(1)]
    yield "Upsweep", lambda: [ut.moe_unpermute(rows, slots, gates)]
    if engine:
        table = gates.new_zeros(len(x), EXPERTS).scatter_(1, experts, gates)
        given = rows, _row_map(engine, batch)(), table, None, None, len(x), EXPERTS, x.shape[1]
        yield "TransformerEngine", lambda: engine.unpermute_with_mask_map(*given)[:1]


def layer(x: Tensor, experts: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
    """The mixed tokens and the end of each expert's rows. The experts themselves do nothing."""
    rows, offsets, slots = ut.moe_permute(x, experts, EXPERTS)
    return ut.moe_unpermute(rows, slots, gates), offsets[1:]


def plain_layer(x: Tensor, experts: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
    flat = experts.flatten()
    order = flat.argsort(stable=True)
    tokens, ends = order // CHOICES, flat.bincount(minlength=EXPERTS).cumsum(0)
    rows = x.index_select(0, tokens) * gates.flatten()[order, None]
    return torch.zeros_like(x).index_add_(0, tokens, rows), ends


def layers(batch: Batch, _: object) -> Sides:
    x, gates = batch.x.requires_grad_(), batch.gates.to(batch.x.dtype).requires_grad_()
    grad = x.detach().roll(1, 0)

    def both_passes(forward: Callable[..., tuple[Tensor, Tensor]]) -> Sequence[Tensor]:
        mixed, ends = forward(x, batch.experts, gates)
        return mixed.detach(), ends, *torch.autograd.grad(mixed, (x, gates), grad)

    yield "PyTorch", partial(both_passes, plain_layer)
    yield "Upsweep", partial(both_passes, layer)


class Row(NamedTuple):
    name: str
    sides: Callable[[Batch, ModuleType | None], Sides]
    """The reference, ours, and any specialist."""
    tokens: int
    targets: dict[str, float | None]
    """For each clock that is read."""

    @property
    def title(self) -> str:
        return f"{self.name}, {self.tokens:,} tokens"


ROWS = (
    Row("permute", permutes, 32, {"device": 1.25, "wall": 5}),
    Row("permute", permutes, 512, {"device": 1.25, "wall": 5}),
    Row("permute", permutes, 4096, {"device": 1.25, "wall": None}),
    Row("unpermute", unpermutes, 32, {"device": None, "wall": 4}),
    Row("unpermute", unpermutes, 512, {"device": None, "wall": 4}),
    Row("unpermute", unpermutes, 4096, {"device": 1.1, "wall": None}),
    Row("layer", layers, 64, {"wall": 1.5}),
    Row("layer", layers, 16_384, {"wall": 1.5}),
)


def transformer_engine(device: str) -> ModuleType | None:
    if device == "cpu":
        return None
    try:
        return importlib.import_module("transformer_engine.pytorch.triton.permutation")
    except ImportError:
        return None


def device_time(machine: Machine, work: Work) -> float:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(CALLS):
            work()
    return machine.time(Contender(graph.replay)) / CALLS


def measure(machine: Machine, row: Row) -> Iterator[tuple[str, dict[str, float]]]:
    """Each clock, with the seconds a call of ours and of the last peer."""
    batch = batch_of(row.tokens, machine.name)
    sides = dict(row.sides(batch, transformer_engine(machine.name)))
    expected = sides["PyTorch"]()
    for work in sides.values():
        for _ in range(3):  # the later calls are replayed
            compare(work(), expected, rounds=False)
    if len(sides) > 2:
        del sides["PyTorch"]
    if "device" in row.targets and machine.name == "cuda":
        yield "device", {name: device_time(machine, work) for name, work in sides.items()}
    loops = time_in_turns(machine, {name: Side([work] * CALLS) for name, work in sides.items()})
    yield "wall", {name: timing.wall for name, timing in loops.items()}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.experts", description=__doc__)
    choices.add_options(parser, "layer")
    options = parser.parse_args(arguments)
    machine = open_for_wall_time(choices.device(parser, options), True)
    print(f"Top {CHOICES} of {EXPERTS} experts, rows of {WIDTHS[machine.name]:,} bfloat16")
    print(_LINE.format("", "Time", "Upsweep", "Peer", "", "Ratio", "Target"))
    for row in choices.chosen(parser, ROWS, options.rows):
        for clock, seconds in measure(machine, row):
            ours, (peer, theirs) = seconds.pop("Upsweep"), seconds.popitem()
            is_set = machine.name == "cuda" and (peer != "PyTorch" or row.name == "layer")
            target = f"{row.targets[clock]}x" * bool(is_set and row.targets[clock])
            times = report.duration(ours), peer, report.duration(theirs), f"{theirs / ours:.2f}x"
            print(_LINE.format(row.title, clock, *times, target), flush=True)


if __name__ == "__main__":
    main()
