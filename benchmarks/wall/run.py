"""Choose cells from the command line and run them."""

import argparse
import datetime
import os
import random
import time
from collections.abc import Sequence
from itertools import groupby, product

from benchmarks.harness import choices, report, results, summary
from benchmarks.harness.machines import new_processes, open_for_wall_time
from benchmarks.harness.measure import describe_failure
from benchmarks.harness.results import OURS, Result, Run
from benchmarks.wall import cell, functions, operators
from benchmarks.wall.work import Work

SIZES = {"cuda": [10**power for power in range(3, 8)], "cpu": [10**power for power in range(3, 7)]}
MOST_COMPILERS = 16
"""Each has a CUDA context, and its largest inputs."""

Case = tuple[int, str]
_LINE = "{:<58} {:>5} {:>9}  {:<18} {:>6}"


def rows_of(on_tensors: bool) -> dict[str, Work]:
    if on_tensors:
        chosen = (*operators.ROWS, *functions.ROWS)
    else:
        chosen = (*operators.ON_CPU, *functions.ROWS, *functions.ONLY_ON_CPU)
    return {work.title: work for work in chosen}


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 1 if anything failed or gave a wrong result."""
    parser = _parser()
    options = parser.parse_args(arguments)
    options.device = choices.device(parser, options)
    options.tensors |= options.device == "cuda"
    sizes = sorted(set(options.sizes or SIZES[options.device]))
    if options.profile and not (options.tensors and set(options.profile) <= set(sizes)):
        parser.error("--profile needs a GPU or --tensors, and sizes that are among --sizes")
    rows = list(rows_of(options.tensors).values())
    chosen = [row.title for row in choices.chosen(parser, rows, options.rows)]

    machine = open_for_wall_time(options.device, options.tensors)
    run = Run(f"{machine.name}-{cell.KIND}", datetime.date.today().isoformat(), machine.describe())
    run.commit = options.commit
    is_usual = sizes == SIZES[machine.name] and options.tensors == (machine.name == "cuda")
    run.is_whole = is_usual and len(chosen) == len(rows)
    print(report.provenance(run), flush=True)
    for name, reason in machine.absent.items():
        print(f"{report.LABELS[name]} is left out: {reason}")
    start = time.perf_counter()
    if machine.name == "cuda" and not options.compiled:
        compile_ahead(machine.name, chosen, sizes)
        print(f"Compiled in {time.perf_counter() - start:.0f} s.")
        start = time.perf_counter()

    print("\n" + _LINE.format("Work", "n", "Upsweep", "Best peer", "Ratio"), flush=True)
    run = _run(options, list(product(sizes, chosen)), run)
    run.is_finished = True
    _save(options, run)
    totals = summary.lines(summary.by_name_of_size(run.results))
    failed = sum(bool(result.errors) for result in run.results)
    totals.append(f"Cells that failed: {failed}. Timed in {time.perf_counter() - start:.0f} s.")
    if options.profile:
        # Last, as a profiler slows the launches that follow it; apart, in case a kernel faulted.
        with new_processes(1) as fresh:
            run = fresh.submit(_profile, options, run).result()
    print("", *totals, sep="\n")
    return int(failed > 0)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.wall", description="Wall time a call, over changing lengths."
    )
    choices.add_options(parser, "ut.sort or '*backward'")
    add = parser.add_argument
    add("--sizes", type=_sizes, metavar="N,10^K", help="default: 10^3 to 10^7, or 10^6 on the CPU")
    add("--profile", type=_sizes, metavar="N,10^K", help="also count launches at these sizes")
    add("--tensors", action="store_true", help="on the CPU, run the GPU's rows on tensors")
    add("--compiled", action="store_true", help="the kernels are in the cache: start at once")
    results.add_options(parser)
    return parser


def _sizes(text: str) -> list[int]:
    words = text.split(",")
    if not all(word.removeprefix("10^").isdecimal() for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 5000,10^6")
    sizes = [10 ** min(int(word[3:]), 9) if "^" in word else int(word) for word in words]
    if not all(10**3 <= size <= 10**8 for size in sizes):
        raise argparse.ArgumentTypeError("sizes run from 10^3 to 10^8")
    return sizes


def compile_ahead(device: str, titles: Sequence[str], sizes: Sequence[int]) -> None:
    """Fill the kernel cache from several processes."""
    with new_processes(min(len(titles), os.cpu_count() or 1, MOST_COMPILERS)) as pool:
        # Neighbours share kernels, which they would all compile at the same moment.
        for title in random.Random(0).sample(titles, len(titles)):
            pool.submit(_compile, device, title, sizes)


def _compile(device: str, title: str, sizes: Sequence[int]) -> None:
    machine = open_for_wall_time(device, True)
    cell.compile_kernels(machine, rows_of(True)[title], sizes)
    machine.tidy()


def _run(options: argparse.Namespace, cases: list[Case], run: Run) -> Run:
    machine, rows = open_for_wall_time(options.device, options.tensors), rows_of(options.tensors)
    done = 0
    for n, same_size in groupby(cases, lambda case: case[0]):
        inputs = cell.Inputs(machine, n)
        try:
            for _, title in same_size:
                run.results.append(cell.measure(inputs, rows[title]))
                print(*_lines(run.results[-1]), sep="\n", flush=True)
                done += 1
                if not (machine.has_free_memory() or machine.tidy()):
                    break
        finally:
            _save(options, run)
        if not machine.tidy() and cases[done:]:
            # A fault in a kernel ruins the CUDA context for the life of its process.
            with new_processes(1) as fresh:
                return fresh.submit(_run, options, cases[done:], run).result()
    return run


def _profile(options: argparse.Namespace, run: Run) -> Run:
    machine, rows = open_for_wall_time(options.device, options.tensors), rows_of(options.tensors)
    for n in options.profile:
        inputs = cell.Inputs(machine, n)
        print(f"\nA call at n = {report.power_of_ten(n)}")
        for result in summary.by_size(run.results)[n]:
            if not result.errors:
                try:
                    cell.profile(inputs, rows[result.title], result)
                    print(*_profile_lines(result), sep="\n", flush=True)
                except Exception as error:
                    print(f"{result.title}\n    FAILED to profile: {describe_failure(error)}")
        _save(options, run)
    return run


def _lines(result: Result) -> list[str]:
    title, ours, peer, ratio, *_ = report.cells(result)
    line = _LINE.format(title, report.power_of_ten(result.n), ours, peer, ratio)
    return [line, *report.failures(result)]


def _profile_lines(result: Result) -> list[str]:
    lines = [f"{result.title}: {report.times(summary.ratio(result))}"]
    for side, found in result.details.items():
        times = result.seconds[side], found["host"], found["device"]
        line = "    {:<8} wall {:>8}, host {:>8}, device {:>8} in {:.3g} launches".format(
            report.LABELS[side], *map(report.duration, times), found["launches"]
        )
        if side == OURS:
            kernels = found["kernels"].items()
            line += ": " + ", ".join(f"{name} {1e6 * each:.1f}" for name, (_, each) in kernels)
        lines.append(line)
    return lines


def _save(options: argparse.Namespace, run: Run) -> None:
    if options.json:
        run.save(options.json)
