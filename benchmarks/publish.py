"""Write the figures in `benchmarks/results/` into the documentation.

Draws the charts, and replaces each block between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import chart, report, scaling
from benchmarks.results import OURS, Result, Run

ROOT = Path(__file__).parent.parent
PAGES = ("README.md", "docs/performance.md")
BLOCK = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
DEVICES = {"cuda": "GPU", "cpu": "CPU"}
HEADLINES = {
    "cuda": ("sort-uint32", "sort-uint64", "sort-indices-float32", "scan-float32", "sum"),
    "cpu": ("sort-float32", "argsort-float32", "scan-float32"),
}
MOST_SWEEP_COLUMNS = 6
UNMEASURED = "No run is recorded."


def load_runs(root: Path) -> list[Run]:
    return [Run.load(path) for path in sorted((root / "benchmarks" / "results").glob("*.json*"))]


def rewrite(page: str, runs: Sequence[Run]) -> str:
    blocks = {device: _section(device, runs) for device in DEVICES}
    blocks["headline"] = _headline(runs)
    blocks[scaling.NAME] = _scaling(_main_run(scaling.NAME, runs))
    return BLOCK.sub(lambda found: f"{found[1]}{blocks[found[2]]}\n{found[3]}", page)


def publish(root: Path) -> None:
    runs = load_runs(root)
    for page in (root / name for name in PAGES):
        page.write_text(rewrite(page.read_text(encoding="utf-8"), runs), encoding="utf-8")
    for device in DEVICES:
        if (run := _main_run(device, runs)) and (usual := _of_kind(run, "usual")):
            chart.draw(usual, report.hardware(run.machine), root / "docs" / _chart_name(device))


def _chart_name(device: str) -> str:
    return f"performance-{device}.svg"


def _of_kind(run: Run, *kinds: str) -> list[Result]:
    return [result for result in run.results if result.kind in kinds]


def _main_run(device: str, runs: Sequence[Run]) -> Run | None:
    """The shortest of the runs with the most rows. The others supply only sweeps."""

    def merit(run: Run) -> tuple[int, int]:
        return len({each.name for each in run.results}), -len(run.results)

    return max((run for run in runs if run.device == device), key=merit, default=None)


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows))


def _provenance(run: Run) -> str:
    return f"{report.hardware(run.machine)}. {report.versions(run.machine)}. Run on {run.date}."


def _headline(runs: Sequence[Run]) -> str:
    tables = []
    for device, names in HEADLINES.items():
        run = _main_run(device, runs)
        if run and (shown := [each for each in _of_kind(run, "usual") if each.name in names]):
            where = run.machine.get("gpu") or report.hardware(run.machine)
            columns = (f"{where}, n = {report.size(shown[0].n)}", *report.COLUMNS[1:4])
            tables.append(_table(columns, (report.cells(each)[:4] for each in shown)))
    return "\n\n".join(tables) or UNMEASURED


def _section(device: str, runs: Sequence[Run]) -> str:
    run = _main_run(device, runs)
    if run is None:
        return UNMEASURED
    parts = [_provenance(run)]
    if usual := _of_kind(run, "usual"):
        parts += [
            f"![Speed against the best peer on the {DEVICES[device]}]({_chart_name(device)})",
            f"n = {report.size(usual[0].n)}.",
            _table(report.COLUMNS, map(report.cells, usual)),
            "### Every peer",
            _every_peer(usual),
        ]
    if bounded := [each for each in usual if each.peak_limit_mib or "torch" in each.peak_mib]:
        columns = ("Work", "Upsweep", "PyTorch", "Target")
        parts += ["### Peak memory in MiB, results included", _table(columns, map(_peaks, bounded))]
    if calls := _of_kind(run, "call"):
        rows = (report.cells(each)[:6] for each in calls)
        parts += [f"### Wall time a call, n = {calls[0].n:,}", _table(report.COLUMNS[:6], rows)]
    if starts := _of_kind(run, "start"):
        rows = ((*cells[:2], *cells[4:6]) for cells in map(report.cells, starts))
        columns = ("Work", "Upsweep", "Target", "Met")
        parts += [f"### Start-up, n = {report.size(starts[0].n)}", _table(columns, rows)]
    if sweeps := _sweeps(device, runs):
        parts.append("### Other sizes and distributions")
    for swept in sweeps:
        parts += [_provenance(swept), _sweep(swept)]
    return "\n\n".join(parts)


def _sweeps(device: str, runs: Sequence[Run]) -> list[Run]:
    """Longest first. A shorter sweep measured some rows anew, so the longer ones lose those."""
    sweeps: list[Run] = []
    taken: set[str] = set()
    for run in sorted(runs, key=lambda run: len(run.results)):
        own = replace(run, results=[each for each in run.results if each.name not in taken])
        if run.device == device and _of_kind(own, "sweep"):
            sweeps.insert(0, own)
            taken |= {each.name for each in own.results}
    return sweeps


def _scaling(run: Run | None) -> str:
    if run is None:
        return UNMEASURED
    first = run.results[0]
    table = _table(("Work", "1 thread", *list(first.seconds)[1:]), map(scaling.cells, run.results))
    return f"{_provenance(run)} n = {report.size(first.n)}.\n\n{table}"


def _every_peer(results: Sequence[Result]) -> str:
    present = {name for each in results for name in each.seconds | each.errors}
    names = [OURS, *(name for name in report.LABELS if name in present - {OURS})]

    def cell(result: Result, name: str) -> str:
        return "failed" if name in result.errors else report.duration(result.seconds.get(name))

    return _table(
        ("Work", *(report.LABELS[name] for name in names)),
        ((each.title, *(cell(each, name) for name in names)) for each in results),
    )


def _peaks(result: Result) -> tuple[str, ...]:
    peaks = (result.peak_mib.get(name) for name in (OURS, "torch"))
    cells = ("" if peak is None else f"{peak:,.1f}" for peak in peaks)
    return (
        result.title,
        *cells,
        f"at most {result.peak_limit_mib:,}" if result.peak_limit_mib else "",
    )


def _sweep(run: Run) -> str:
    """For each row and range of sizes, the ratio where we do worst."""
    results = _of_kind(run, "usual", "sweep")
    sizes = sorted({each.n for each in results})
    width = -(-len(sizes) // MOST_SWEEP_COLUMNS)
    bands = [sizes[first : first + width] for first in range(0, len(sizes), width)]
    heads = (" to ".join(map(report.size, sorted({band[0], band[-1]}))) for band in bands)
    rows = []
    for title in dict.fromkeys(each.title for each in results):
        own = [each for each in results if each.title == title]
        rows.append((title, *(_worst([each for each in own if each.n in band]) for band in bands)))
    tried = ", ".join(dict.fromkeys(each.distribution for each in results if each.distribution))
    verdicts = [each.met for each in _of_kind(run, "sweep") if each.met is not None]
    return (
        f"The lowest ratio to the target's peer. A cell that names a distribution is the worst of: "
        f"{tried}. "
        f"Of {len(verdicts):,} cases with a target, {verdicts.count(False):,} miss it; "
        f"the worst of each cell is in bold.\n\n{_table(('Work', *heads), rows)}"
    )


def _worst(cases: Sequence[Result]) -> str:
    if any(OURS not in each.seconds for each in cases):
        return "failed"

    def ratio(result: Result) -> float | None:
        return result.ratio(result.rival) or result.ratio(result.best_peer)

    worst = min(filter(ratio, cases), key=ratio, default=None)
    if worst is None:
        return ""
    words = [report.times(ratio(worst))]
    if len({each.distribution for each in cases}) > 1:
        words.append(worst.distribution)
    if worst.kind != "sweep" or worst.met is not False:
        return " ".join(words)
    return f"**{' '.join(words)}** at {report.size(worst.n)}"


if __name__ == "__main__":
    publish(ROOT)
