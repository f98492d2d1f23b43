"""The chart of ratios."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.harness import report
from benchmarks.harness.results import OURS, Result

FASTER, SLOWER, INK = "#2a78b5", "#d9822b", "#333333"


def draw(results: Sequence[Result], hardware: str, path: Path) -> None:
    """Bars grow from 1x on a log scale, so that twice and half as fast look alike."""
    # The fixed salt and missing date make the file depend on the figures alone.
    with mpl.rc_context({"svg.hashsalt": "upsweep", "svg.fonttype": "none", "font.size": 9}):
        figure = Figure(figsize=(8, 1.1 + 0.27 * len(results)), layout="constrained")
        axes = figure.subplots()
        ratios = [each.ratio(each.best_peer) for each in results]
        for place, (result, ratio) in enumerate(zip(results, ratios, strict=True)):
            label = "failed" if OURS in result.errors else "no peer"
            if ratio:
                axes.barh(place, ratio - 1, 0.65, left=1, color=FASTER if ratio >= 1 else SLOWER)
                label = f"{report.times(ratio)} {report.LABELS[result.best_peer]}"
            end = (max(ratio or 1, 1), place)
            axes.annotate(label, end, (4, 0), textcoords="offset points", va="center", color=INK)

        known = [1, *filter(None, ratios)]
        low, high = min(known) / 1.1, max(known)
        axes.set_xscale("log", base=2)
        axes.set_xlim(low, high * (high / low) ** 0.25)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set_xlabel("The best peer's time over Upsweep's")
        axes.set_yticks(range(len(results)), [each.title for each in results])
        axes.set_ylim(len(results) - 0.4, -0.6)
        axes.tick_params(axis="y", length=0)
        axes.axvline(1, color=INK, linewidth=0.8)
        axes.spines[["top", "right", "left"]].set_visible(False)
        figure.suptitle(f"{hardware}, n = {report.size(results[0].n)}")
        figure.savefig(path, metadata={"Date": None})
