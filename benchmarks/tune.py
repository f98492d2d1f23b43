"""Searches the shapes of `upsweep.cuda.tuning` on the card at hand.

    python -m benchmarks.tune 'pass-*' scan

For each search it checks every candidate's result, then lists the candidates from fastest to
slowest, with the milliseconds of each launch. Copy the winners into a table for the card.
"""

import argparse
import dataclasses
import fnmatch
import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks.distributions import keys
from upsweep.arrays.dtypes import FLOAT32
from upsweep.arrays.torch import LIBRARY
from upsweep.cuda.backend import CudaBackend
from upsweep.cuda.runtime import CudaError, open_device
from upsweep.cuda.runtime.compiler import Compiler
from upsweep.cuda.runtime.device import Kernel, KernelSource
from upsweep.cuda.tuning import TABLES, FinishShape, PassShape, Table, TileShape, table_for
from upsweep.expr import operators
from upsweep.expr.access import POSITIONS, Length, View, mapped, stored
from upsweep.expr.templates import template

ROUNDS = 7


class Job(NamedTuple):
    run: Callable[[CudaBackend, Length], None]
    results: Sequence[Tensor]
    expected: Sequence[Tensor]


class Search(NamedTuple):
    job: Callable[[int], Job]
    field: str  # of the table
    entry: tuple[int, int] | None
    shapes: Sequence[Any]


class Trial:
    """The card under another table, with an event after each launch."""

    _architectures = itertools.count(10_000)
    _kernels: dict[KernelSource, Kernel] = {}  # noqa: RUF012
    _compiling: defaultdict[KernelSource, threading.Lock] = defaultdict(threading.Lock)  # noqa: RUF012

    def __init__(self, table: Table) -> None:
        self.architecture = next(self._architectures)
        self.zero = open_device(0).zero
        self.events: list[Any] = []
        self.spills: set[str] = set()
        self.is_timing = False  # until then it only compiles, so trials can do so at once
        TABLES[self.architecture] = table

    def load(self, source: KernelSource) -> "TimedKernel":
        with self._compiling[source]:
            if source not in self._kernels:
                self._kernels[source] = open_device(0).load(source)
        binary = Compiler(open_device(0).architecture).compile(source)
        if binary.spilled_bytes:
            self.spills.add(source.name.removeprefix("upsweep_"))
        return TimedKernel(self._kernels[source], self)

    def mark(self) -> None:
        self.events.append(torch.cuda.Event(enable_timing=True))
        self.events[-1].record()

    def run(self, job: Job, n: int) -> None:
        job.run(CudaBackend(self, 0, LIBRARY), Length(n))

    def lap(self, job: Job, n: int) -> list[float]:
        """The milliseconds of each launch."""
        self.is_timing = True
        self.events.clear()
        torch.cuda._sleep(2_000_000)  # lets the host get ahead
        self.mark()
        self.run(job, n)
        torch.cuda.synchronize()
        return [a.elapsed_time(b) for a, b in itertools.pairwise(self.events)]


class TimedKernel:
    def __init__(self, kernel: Kernel, trial: Trial) -> None:
        self._kernel, self._trial = kernel, trial
        self.resident_blocks = kernel.resident_blocks

    def launch(self, stream: int, blocks: int, slots: Sequence[int]) -> None:
        if self._trial.is_timing:
            self._kernel.launch(stream, blocks, slots)
            self._trial.mark()


def view(tensor: Tensor) -> View:
    return stored(LIBRARY.describe(tensor, "tensor"))


def sort_job(dtype: str, payload: str | None, distribution: str = "uniform") -> Any:
    def job(n: int) -> Job:
        x = keys(distribution.replace("ids", "uniform"), dtype, n, xp=torch, device="cuda")
        if distribution == "ids":
            x &= 2**20 - 1
        ordered, order = torch.sort(x, stable=True)
        if payload not in (None, "positions"):
            order = order.to(getattr(torch, payload))
        out, moved = torch.empty_like(x), torch.empty_like(order)
        values = None
        if payload:
            carried = torch.arange(n, dtype=order.dtype, device="cuda")
            values = POSITIONS if payload == "positions" else view(carried)
        views = (view(x), values, False, view(out), values and view(moved))
        parts = 2 if payload else 1
        return Job(
            lambda gpu, n: gpu.sort(*views, n), (out, moved)[:parts], (ordered, order)[:parts]
        )

    return job


def addends(n: int) -> Tensor:
    """Small integers, whose float totals are exact in any order."""
    return torch.randint(-1, 2, (n,), device="cuda").float()


def scan_job(n: int) -> Job:
    x, add = addends(n), operators.add.function(FLOAT32)
    out = torch.empty_like(x)
    views = (view(x), add, None, False, view(out))
    return Job(lambda gpu, n: gpu.scan(*views, n), [out], [x.cumsum(0)])


def reduce_job(n: int) -> Job:
    x, add = addends(n), operators.add.function(FLOAT32)
    out = x.new_empty(())
    views = (view(x), add, None, view(out))
    return Job(lambda gpu, n: gpu.reduce(*views, n), [out], [x.sum()])


def compact_job(n: int) -> Job:
    x = torch.randn(n, device="cuda")
    kept, count = x[x > 0], x.new_empty((), dtype=torch.int64)
    out, flag = torch.empty_like(kept), template(lambda v: (v > 0, v), (FLOAT32,)).bind()
    views = (mapped(flag, view(x)), view(out), len(kept), None, view(count))
    return Job(lambda gpu, n: gpu.compact(*views, n), [out], [kept])


BLOCKS = ((256, 2), (256, 3), (256, 4), (384, 2), (512, 2), (512, 1))  # threads, occupancy


def pass_shapes(entry_bytes: int) -> Iterator[PassShape]:
    for threads, occupancy in BLOCKS:
        registers = min(168, 65536 // (threads * occupancy))
        for reserved, ballot_every in itertools.product((42, 54), (1, 2)):
            items = min(56, (registers - reserved) * 4 // (entry_bytes + 1))
            yield PassShape(threads, items, occupancy, ballot_every)


def finish_shapes(entry_bytes: int) -> Iterator[FinishShape]:
    for threads, occupancy in (*BLOCKS[1:-1], (512, 3)):
        registers = 65536 // (threads * occupancy)
        for bin_share, most in itertools.product((0.6, 1), (20, 28)):
            item_bytes = entry_bytes + 2 * (entry_bytes > 4) + 4 * bin_share
            fitting = int(210_000 / (threads * occupancy * item_bytes))
            items = min(fitting, (registers - 26) * 4 // entry_bytes, most)
            yield FinishShape(threads, items, int(items * bin_share) // 8 * 8 + 4, occupancy)


def tile_shapes(bytes_each: Iterable[int], resident_threads: Iterable[int] = ()) -> list[TileShape]:
    """Without `resident_threads`, as many blocks as fill the shared memory."""
    return [
        TileShape(threads, size, max(1, resident // threads))
        for threads, size in itertools.product((128, 256, 512), bytes_each)
        for resident in resident_threads or [min(1536, 220_000 // size)]
    ]


def searches() -> dict[str, Search]:
    found = {
        "scan": Search(scan_job, "scan", None, tile_shapes((112, 144, 208, 240, 272))),
        "reduce": Search(reduce_job, "reduce", None, tile_shapes((64, 128), (1024,))),
        "compact": Search(compact_job, "compact", None, tile_shapes((96, 192, 288))),
    }
    for dtype, distribution in ("float32", "normal"), ("int64", "ids"):
        shapes = tile_shapes((64, 128), (1024, 1536))[4:]
        found[f"survey-{dtype}"] = Search(
            sort_job(dtype, None, distribution), "survey", None, shapes
        )
    for name, entry, job in (
        ("4-0", (4, 0), sort_job("int32", None)),
        ("4-4", (4, 4), sort_job("int32", "int32")),
        ("4-8", (4, 8), sort_job("int32", "int64")),
        ("8-0", (8, 0), sort_job("int64", None)),
        ("8-4", (8, 4), sort_job("int64", "positions")),
        ("8-8", (8, 8), sort_job("int64", "int64")),
        ("float", (4, 4), sort_job("float32", "positions", "normal")),
        ("ids", (8, 4), sort_job("int64", "positions", "ids")),
    ):
        found[f"pass-{name}"] = Search(job, "passes", entry, [*pass_shapes(sum(entry))])
        if name[0].isdigit():
            found[f"finish-{name}"] = Search(job, "finishes", entry, [*finish_shapes(sum(entry))])
    return found


def explore(search: Search, n: int) -> Iterator[str]:
    table, job = table_for(open_device(0).architecture), search.job(n)
    setting = getattr(table, search.field)
    current = setting[search.entry] if search.entry else setting

    def prepare(shape: Any) -> Trial | None:
        value = setting | {search.entry: shape} if search.entry else shape
        trial = Trial(dataclasses.replace(table, **{search.field: value}))
        try:
            trial.run(job, n)
        except CudaError:  # the shape does not fit this card
            return None
        return trial

    shapes = list(dict.fromkeys([current, *search.shapes]))
    with ThreadPoolExecutor(os.cpu_count()) as compilers:
        prepared = zip(shapes, compilers.map(prepare, shapes), strict=True)
        trials = {shape: trial for shape, trial in prepared if trial}

    notes = {}
    for shape, trial in trials.items():
        for result in job.results:
            result.zero_()
        trial.lap(job, n)
        is_right = all(map(torch.equal, job.results, job.expected))
        notes[shape] = " WRONG" * (not is_right) + " (current)" * (shape == current)
        notes[shape] += "".join(f" ({kernel} spills)" for kernel in sorted(trial.spills))

    # Candidates take turns, so that a card whose clock drifts treats them alike.
    rounds = [{shape: trial.lap(job, n) for shape, trial in trials.items()} for _ in range(ROUNDS)]
    best = {shape: min((laps[shape] for laps in rounds), key=sum) for shape in trials}
    for shape, laps in sorted(best.items(), key=lambda item: sum(item[1])):
        each = " ".join(f"{lap:.3f}" for lap in laps)
        yield f"  {sum(laps):.4f} {tuple(shape)}{notes[shape]}: {each}"


def main() -> None:
    known = searches()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help=", ".join(known))
    parser.add_argument("--size", type=int, default=2**26)
    arguments = parser.parse_args()
    print(torch.cuda.get_device_name())
    for pattern in arguments.patterns:
        for name in fnmatch.filter(known, pattern):
            print(name, *explore(known[name], arguments.size), sep="\n", flush=True)


if __name__ == "__main__":
    main()
