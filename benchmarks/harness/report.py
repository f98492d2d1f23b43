"""Results in words, for the terminal and for the documentation."""

from typing import Any

from benchmarks.harness.results import OURS, Result, Run

LABELS = {
    "cub": "CUB",
    "cuda": "CUDA",
    "cupy": "CuPy",
    "jax": "JAX",
    "numpy": "NumPy",
    "plain": "our plain sum",
    "polars": "Polars",
    "python": "Python",
    "torch": "PyTorch",
    "torch_geometric": "torch-geometric",
    "torchmetrics": "torchmetrics",
    "transformers": "transformers",
    OURS: "Upsweep",
}
COLUMNS = ("Work", "Upsweep", "Best peer", "Ratio", "Target", "Met", "Of copy")
JOB_COLUMNS = ("Job", "PyTorch", "Routed", "Ratio", "Routed calls")
_LINE = "{:<50} {:>9}  {:<23} {:>6}  {:<25} {:<6} {:>7}"
HEADING = _LINE.format(*COLUMNS)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{figure(seconds * scale)} {unit}"


def times(ratio: float | None) -> str:
    if ratio is None:
        return ""
    if ratio < 0.01:
        return f"{ratio:.3f}x"
    return f"{ratio:.2f}x" if ratio < 10 else f"{figure(ratio)}x"


def size(n: int) -> str:
    return f"2^{n.bit_length() - 1}" if n.bit_count() == 1 else f"{n:,}"


def power_of_ten(n: int) -> str:
    return f"10^{len(str(n)) - 1}" if str(n).rstrip("0") == "1" else f"{n:,}"


def case(result: Result) -> str:
    return ", ".join(filter(None, (size(result.n), result.distribution)))


def target(result: Result) -> str:
    rival = result.rival
    if result.allowance is not None:
        return (f"{LABELS[rival]} + " if rival else "") + duration(result.allowance)
    if result.least_copy_share is not None:
        return f"{result.least_copy_share:.0%} of a copy"
    if result.target is None:
        return ""
    text = f"{round(result.target, 2):g}x"
    if rival and rival != result.best_peer:
        return f"{text} {LABELS[rival]} ({times(result.ratio(rival)) or 'absent'})"
    return text


def cells(result: Result) -> tuple[str, ...]:
    best = result.best_peer
    return (
        result.title,
        duration(result.seconds.get(OURS)) or "failed",
        f"{LABELS[best]} {duration(result.seconds[best])}" if best else "",
        times(result.ratio(best)),
        target(result),
        {True: "yes", False: "NO", None: ""}[result.met],
        "" if result.copy_share is None else f"{result.copy_share:.0%}",
    )


def job_cells(result: Result) -> tuple[str, ...]:
    routed = result.details.get(OURS, {}).get("routed", {})
    return (
        result.title,
        *(duration(result.seconds.get(side)) or "failed" for side in ("torch", OURS)),
        times(result.ratio("torch")),
        ", ".join(f"{count} {name}" for name, count in routed.items()) or "none",
    )


def lines(result: Result) -> list[str]:
    title, *rest = cells(result)
    if result.kind in ("sweep", "call"):
        title += f" ({case(result)})"
    found = [_LINE.format(title, *rest).rstrip()]
    if result.peak_mib and (
        result.peak_limit_mib or (result.kind == "usual" and "torch" in result.peak_mib)
    ):
        peaks = ", ".join(f"{LABELS[name]} {mib:,.1f}" for name, mib in result.peak_mib.items())
        limit = f"; at most {result.peak_limit_mib:,}" if result.peak_limit_mib else ""
        found.append(f"    peak MiB: {peaks}{limit}")
    return found + failures(result)


def failures(result: Result) -> list[str]:
    return [f"    FAILED {name}: {error}" for name, error in result.errors.items()]


def hardware(machine: dict[str, Any]) -> str:
    cpu = f"{machine['cpu']}, {machine['threads']} threads"
    return f"{machine['gpu']} (host: {cpu})" if "gpu" in machine else cpu


def provenance(run: Run) -> str:
    known = run.machine["versions"].items()
    versions = ", ".join(f"{LABELS[name]} {version}" for name, version in known if version)
    return (
        f"{hardware(run.machine)}. {versions}. Commit {run.commit or 'unknown'}, run on {run.date}."
    )
