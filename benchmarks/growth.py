"""How the CPU rows grow at ten times their size: `python -m benchmarks.growth [PATTERN...]`.

Times are of the processor, summed over threads, so other work on the machine hardly shows. The last
column is the longest time for which the large call would ignore Ctrl-C.
"""

import argparse
import signal
import time
import tracemalloc
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

import upsweep as up
from benchmarks.harness import report
from benchmarks.harness.machines import Cpu
from benchmarks.rows import Data, Row
from upsweep.backends.cpu.groups.keys import GOLDEN

FACTOR = 10
# Ten times the items, a few more levels of a sort or a search, and caches that no longer hold them.
MOST_TIME = 2.5 * FACTOR
MOST_MEMORY = 1.05 * FACTOR
LONGEST_LATENCY = 1.0


def _untimed(name: str, inputs: Callable[[Data], Any], ours: Callable[..., Any]) -> Row:
    return Row(name, name, inputs, ours, ours, {})


def _keys(data: Data) -> tuple[Any]:
    return (data.narrow(data.below(31), "int32"),)


def colliding(ids: Any) -> Any:
    """Distinct ids become distinct keys that a hash table's first hash sends to one slot."""
    inverse = np.uint64(pow(GOLDEN, -1, 2**64))
    mixed = ids.astype(np.uint64) * inverse
    return ((mixed ^ mixed >> np.uint64(32)) * inverse).view(np.int64)


def _in_tables(name: str, keys: Callable[[Data], Any]) -> tuple[Row, ...]:
    def inputs(data: Data) -> tuple[Any, ...]:
        return keys(data), data.addends()

    return (
        _untimed(f"group_reduce-{name}", inputs, up.group_reduce),
        _untimed(f"unique_inverse-{name}", inputs, lambda x, _: up.unique_inverse(x)),
        # Enough that their table is beyond the cache at both sizes: leaving it costs 3 times.
        _untimed(f"isin-{name}", inputs, lambda x, _: up.isin(x, x[: len(x) // 16])),
    )


def _repeated(data: Data) -> Any:
    return data.below(62) % (data.n // 16)


def _skewed(data: Data) -> tuple[Any, ...]:
    return np.random.default_rng(0).zipf(1.3, data.n), data.addends()


# The kernels that no timed row reaches.
OTHERS = (
    _untimed("merge", lambda data: (data.runs(),), lambda x: up.merge(x[::2], x[1::2])),
    _untimed("sort-less", _keys, partial(up.sort, less=lambda a, b: a < b)),
    _untimed("kth", _keys, lambda x: up.kth(x, len(x) // 2)),
    _untimed("shuffle", _keys, partial(up.shuffle, seed=1)),
    _untimed("bincount", lambda data: (data.ids(),), up.bincount),
    _untimed("reduce_by_key", lambda data: (data.runs(),), lambda x: up.reduce_by_key(x, x)),
    _untimed("sort_by_key-narrow", lambda data: (data.below(8), data.payload()), up.sort_by_key),
    *_in_tables("dense", Data.ids),
    *_in_tables("hashes", lambda data: data.words(_repeated(data))),
    _untimed("group_reduce-skewed", _skewed, up.group_reduce),
    *_in_tables("colliding", lambda data: colliding(_repeated(data))),
    *_in_tables("few-colliding", lambda data: colliding(data.below(14))),
)


class Cost(NamedTuple):
    seconds: float
    peak: int  # bytes, results included
    latency: float


def cost(call: Callable[[], Any]) -> Cost:
    handled = []
    handler = signal.signal(signal.SIGALRM, lambda *_: handled.append(time.process_time()))
    tracemalloc.start()
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        start = time.process_time()
        call()
        stop = time.process_time()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        tracemalloc.stop()
        signal.signal(signal.SIGALRM, handler)
    latency = max(later - earlier for earlier, later in pairwise([start, *handled, stop]))
    return Cost(stop - start, peak, latency)


def measure(row: Row, n: int) -> Cost:
    call = partial(row.ours, *row.inputs(Data(np, "cpu", n, 0, row.distribution)))
    # The first run may compile, or be the first to touch its pages.
    return Cost(*map(min, zip(*(cost(call) for _ in range(3)), strict=True)))


def misses(small: Cost, large: Cost) -> list[str]:
    limits = {
        "time": large.seconds > MOST_TIME * small.seconds,
        "memory": large.peak > MOST_MEMORY * small.peak + 2**20,
        "Ctrl-C": large.latency > LONGEST_LATENCY,
    }
    return [name for name, is_passed in limits.items() if is_passed]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--size", type=int, default=Cpu.usual_size, metavar="N")
    options = parser.parse_args(arguments)
    machine, missed = Cpu(wanted=()), False
    print(f"{report.hardware(machine.describe())}. From n = {options.size:,} to {FACTOR} times it.")
    print("| Work | Time | Grows | Peak MiB | Grows | Ctrl-C latency |\n|---|--:|--:|--:|--:|--:|")
    for row in (*machine.rows, *OTHERS):
        if row.per_call or not any(fnmatch(row.name, pattern) for pattern in options.patterns):
            continue
        small, large = measure(row, options.size), measure(row, FACTOR * options.size)
        over = misses(small, large)
        missed |= bool(over)
        cells = (
            row.title + "".join(f" (missed: {name})" for name in over),
            report.duration(large.seconds),
            report.times(large.seconds / small.seconds),
            f"{large.peak / 2**20:,.0f}",
            report.times(large.peak / small.peak),
            report.duration(large.latency),
        )
        print("|", " | ".join(cells), "|", flush=True)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
