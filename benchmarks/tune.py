"""Searches the shapes of `upsweep.cuda.tuning` on the card at hand.

    python -m benchmarks.tune 'pass-*' scan-float32

For each search it checks every candidate's result against the current table's, then lists the
candidates from fastest to slowest, with the milliseconds of each launch. Copy the winners into a
table for the card.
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
from unittest import mock

import torch
from torch import Tensor

import upsweep as up
from benchmarks.gpu_rows import ROWS
from benchmarks.rows import Data, Row
from upsweep.arrays.torch import LIBRARY
from upsweep.cuda.backend import CudaBackend
from upsweep.cuda.runtime import CudaError, open_device
from upsweep.cuda.runtime.compiler import Compiler
from upsweep.cuda.runtime.device import Kernel, KernelSource
from upsweep.cuda.tuning import (
    HOPPER,
    TABLES,
    FinishShape,
    MergeShape,
    NetworkShape,
    PassShape,
    PileShape,
    RowsShape,
    Table,
    TileShape,
    table_for,
)

OPERATIONS = (
    "transform",
    "reduce",
    "scan",
    "compact",
    "sort",
    "reduce_runs",
    "sort_segments",
    "merge_sort",
    "total_rows",
    "scan_runs",
    "compact_and_pad",
    "fold_segments",
    "tally",
)
ROUNDS = 7


class Job:
    """The core operations of one public call, to be run again under other tables."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.operations: list[tuple[Callable[..., None], tuple[Any, ...]]] = []
        recorders = {name: self._recorder(getattr(CudaBackend, name)) for name in OPERATIONS}
        with mock.patch.multiple(CudaBackend, **recorders):
            returned = call()
        parts = returned if isinstance(returned, tuple) else [returned]
        arrays = [part if isinstance(part, Tensor) else part.data for part in parts]
        self.results = [array.reshape(-1).view(torch.uint8) for array in arrays]
        self.expected = [result.clone() for result in self.results]

    def _recorder(self, operation: Callable[..., None]) -> Callable[..., None]:
        def record(backend: CudaBackend, *arguments: Any) -> None:
            self.operations.append((operation, arguments))
            operation(backend, *arguments)

        return record

    def run(self, trial: "Trial") -> None:
        for operation, arguments in self.operations:
            operation(CudaBackend(trial, 0, LIBRARY), *arguments)


class Search(NamedTuple):
    row: Row
    field: str  # of the table
    entry: tuple[int, int] | int | None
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

    def lap(self, job: Job) -> list[float]:
        """The milliseconds of each launch."""
        self.is_timing = True
        self.events.clear()
        torch.cuda._sleep(2_000_000)  # lets the host get ahead
        self.mark()
        job.run(self)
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


BLOCKS = ((256, 2), (256, 3), (256, 4), (384, 2), (512, 2), (512, 1))  # threads, occupancy


SHORT_SHAPES = [  # search these with a --size below the table's `short_sort_below`
    PassShape(threads, items, 2, 1, look_back)
    for threads, items, look_back in itertools.product((256, 512), (4, 8, 12), (4, 16))
]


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


def tile_shapes(bytes_each: Iterable[int], resident_threads: int) -> list[TileShape]:
    return [
        TileShape(threads, size, resident_threads // threads)
        for threads, size in itertools.product((256, 512), bytes_each)
    ]


def look_back_shapes(bytes_each: Iterable[int]) -> list[TileShape]:
    """As many blocks as fill the shared memory."""
    return [
        TileShape(threads, size, min(1536, 220_000 // size) // threads)
        for threads, size in itertools.product((128, 256, 512), bytes_each)
    ]


def pile_shapes(shape: PileShape) -> Iterator[PileShape]:
    """A pile has room for an eighth more than its even share of a tile."""
    for dealing, tile_size in itertools.product(tile_shapes((64, 128), 1024), (8192, 16384, 32768)):
        depth = (tile_size >> shape.bits) * 9 // 8
        yield shape._replace(dealing=dealing, tile_size=tile_size, depth=depth)


def few_bins(row: Row) -> Row:
    return dataclasses.replace(
        row, inputs=lambda data: (data.below(8),), ours=lambda x: up.bincount(x, length=256)
    )


def with_wide_values(row: Row) -> Row:
    def inputs(data: Data) -> tuple[Tensor, Tensor]:
        keys, values = row.inputs(data)
        return keys, values.long()

    return dataclasses.replace(row, inputs=inputs)


def segment_searches(rows: dict[str, Row]) -> dict[str, Search]:
    networks = [NetworkShape(32, occupancy) for occupancy in (16, 20, 24, 28)]
    tiles = [
        PassShape(threads, 8192 // threads, occupancy, ballot_every)
        for (threads, occupancy), ballot_every in itertools.product(((256, 2), (512, 2)), (1, 2))
    ]
    ragged, long = rows["sort-ragged"], rows["sort-rows-131072"]
    return {
        "rows-32": Search(rows["sort-rows-32"], "row_sorts", 4, networks),
        "rows-1024": Search(rows["sort-rows-1024"], "row_sorts", 4, networks),
        "tiles-rows": Search(rows["sort-rows-8192"], "segment_sorts", 4, tiles),
        "tiles-ragged": Search(ragged, "segment_sorts", 4, tiles),
        "long-survey": Search(long, "long_survey", None, tile_shapes((32, 64), 1024)),
    }


def merge_searches(row: Row) -> dict[str, Search]:
    """A search of short merges needs a --size that the table gives to its entry."""
    long = [
        MergeShape(threads, 136, 1024 // threads, 512, lanes)
        for threads, lanes in itertools.product((128, 256), (1, 2, 4))
    ]
    short = [
        MergeShape(256, size, 4, sort_threads, 16, finds_splits)
        for size, sort_threads, finds_splits in itertools.product(
            (20, 36, 68), (256, 512, 1024), (False, True)
        )
    ]
    entries = HOPPER.short_merges
    found = {f"merge-{most}": Search(row, "short_merges", most, short) for most in entries}
    return found | {"merge": Search(row, "merge", None, long)}


def searches() -> dict[str, Search]:
    rows = {row.name: row for row in ROWS}
    found = {
        "reduce": Search(rows["sum"], "reduce", None, tile_shapes((64, 128), 1024)),
        "survey": Search(rows["sort-uint32"], "survey", None, tile_shapes((64, 128), 1024)),
        "compact": Search(rows["select"], "compact", None, look_back_shapes((96, 192, 288))),
    }
    chunks = [RowsShape(128, *shape) for shape in itertools.product((16, 32, 64), (2, 4, 8))]
    found["total-rows"] = Search(rows["embedding-backward-float32"], "total_rows", None, chunks)
    for name, field in (
        ("scan-float32", "scan"),
        ("cummax", "record_scan"),
        ("scan-by-key", "scan_runs"),
        ("scan-rows-32", "fold_segments"),
        ("reduce-by-key", "reduce_runs"),
    ):
        found[name] = Search(rows[name], field, None, look_back_shapes((112, 144, 208, 304, 400)))
    found["piles"] = Search(rows["bincount"], "piles", None, [*pile_shapes(HOPPER.piles)])
    found["tally"] = Search(few_bins(rows["bincount"]), "tally", None, tile_shapes((64, 128), 1024))
    for name in (
        "scan-float32",
        "select",
        "reduce-by-key",
    ):  # with a --size below `short_tiles_below`
        found[f"shallow-{name}"] = Search(
            rows[name], "short_tile", None, tile_shapes((16, 48, 112), 512)
        )
    for name, entry, row in (
        ("4-0", (4, 0), rows["sort-uint32"]),
        ("4-4", (4, 4), rows["sort-by-key-uint32"]),
        ("4-8", (4, 8), with_wide_values(rows["sort-by-key-uint32"])),
        ("8-0", (8, 0), rows["sort-uint64"]),
        ("8-4", (8, 4), rows["sort-by-key-uint64"]),
        ("8-8", (8, 8), with_wide_values(rows["sort-by-key-uint64"])),
        ("float", (4, 4), rows["sort-indices-float32"]),
        ("ids", (8, 4), rows["sort-indices-ids"]),
    ):
        found[f"pass-{name}"] = Search(row, "passes", entry, [*pass_shapes(sum(entry))])
        found[f"short-{name}"] = Search(row, "short_pass", None, SHORT_SHAPES)
        if name[0].isdigit():
            found[f"finish-{name}"] = Search(row, "finishes", entry, [*finish_shapes(sum(entry))])
    return found | segment_searches(rows) | merge_searches(rows["sort-less"])


def explore(search: Search, n: int) -> Iterator[str]:
    table, row = table_for(open_device(0).architecture), search.row
    inputs = row.inputs(Data(torch, "cuda", n, 0, row.distribution))
    job = Job(lambda: row.ours(*inputs))
    setting = getattr(table, search.field)
    current = setting.get(search.entry, search.shapes[0]) if search.entry else setting

    def prepare(shape: Any) -> Trial | None:
        value = dict(sorted((setting | {search.entry: shape}).items())) if search.entry else shape
        trial = Trial(dataclasses.replace(table, **{search.field: value}))
        try:
            job.run(trial)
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
        trial.lap(job)
        is_right = all(map(torch.equal, job.results, job.expected))
        notes[shape] = " WRONG" * (not is_right) + " (current)" * (shape == current)
        notes[shape] += "".join(f" ({kernel} spills)" for kernel in sorted(trial.spills))

    # Candidates take turns, so that a card whose clock drifts treats them alike.
    rounds = [{shape: trial.lap(job) for shape, trial in trials.items()} for _ in range(ROUNDS)]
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
