"""How the CPU rows gain from threads: `python -m benchmarks.scaling [ROWS] [--json FILE]`."""

import argparse
import datetime
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

import upsweep as up
from benchmarks.harness import report, results
from benchmarks.harness.machines import Cpu, median_of, wall_time
from benchmarks.harness.results import Result, Run
from benchmarks.rows import Data, Row

NAME = "threads"


def measure(row: Row, n: int, counts: Sequence[int]) -> Result:
    """`seconds` is keyed by the number of threads. Each must give what the first does."""
    first, *others = row.inputs(Data(np, "cpu", n, 0, row.distribution))
    result, expected = Result(row.name, row.title, NAME, n, row.distribution), None
    for count in counts:
        up.set_num_threads(count)
        call = partial(row.ours, first.copy() if row.in_place else first, *others)
        found = call()
        found = [np.array(part) for part in (found if isinstance(found, tuple) else [found])]
        expected = expected or found
        if not all(map(np.array_equal, found, expected)):
            raise SystemExit(f"{row.title}: the result changes with {count} threads")
        result.seconds[str(count)] = median_of(partial(wall_time, call), budget=0.1)
    return result


def cells(result: Result) -> tuple[str, ...]:
    """The time on one thread, then how many times as fast each other number is."""
    alone, *others = result.seconds.values()
    return result.title, report.duration(alone), *(report.times(alone / each) for each in others)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help="names or patterns (default: all)")
    parser.add_argument("--size", type=int, default=Cpu.usual_size, metavar="N")
    results.add_options(parser)
    options = parser.parse_args(arguments)
    machine, most = Cpu(wanted=()), up.get_num_threads()
    run = Run(NAME, datetime.date.today().isoformat(), machine.describe())
    timed = [row for row in machine.rows if row.target]
    rows = [row for row in timed if any(fnmatchcase(row.name, each) for each in options.rows)]
    run.commit, run.is_whole = options.commit, rows == timed
    counts = sorted({most, *(1 << power for power in range(most.bit_length()))})
    print(f"{report.provenance(run)} Threads: {counts}")
    try:
        for row in rows:
            run.results.append(measure(row, options.size, counts))
            run.is_finished = row is rows[-1]
            print(*cells(run.results[-1]), sep="  ", flush=True)
            if options.json:
                run.save(options.json)
    finally:
        up.set_num_threads(most)


if __name__ == "__main__":
    main()
