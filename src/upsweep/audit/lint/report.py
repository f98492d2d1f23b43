"""Presents a lint, as text for people and as JSON for programs."""

from upsweep.audit.lint.run import Result
from upsweep.audit.terminal import count, say


def print_text(result: Result) -> None:
    for file, uses in result.uses.items():
        for use in uses:
            say(f"{file}:{use.line}:{use.column}: {use.kind}: {use.name}: use {use.replacement}")
    for entry in result.stale:
        place = f"{entry.function} in {entry.file}" if entry.function else entry.file
        verb = "pruned" if result.pruned else "stale"
        say(f"{result.baseline}: {verb}: {entry.name}{entry.arguments}, from {place}")

    files = count(len(result.uses), "file")
    if result.written:
        summary = f"Wrote {count(result.accepted, 'use')} in {files} to {result.written}"
    elif result.accepted:
        summary = f"{count(result.total, 'new use')} in {files}; {result.accepted} in the baseline"
    else:
        summary = f"{count(result.total, 'use')} in {files}"
    say(f"{summary}; {result.suppressed} suppressed." if result.suppressed else f"{summary}.")

    stale = count(len(result.stale), "stale entry", "stale entries")
    if result.pruned:
        say(f"Pruned {stale} from {result.baseline}.")
    elif result.prune_command:
        say(f"{stale} could excuse a new use. To prune: {result.prune_command}")


def as_json(result: Result) -> dict[str, object]:
    return {
        "files": len(result.uses),
        "findings": [
            {
                "file": str(file),
                "line": use.line,
                "column": use.column,
                "kind": use.kind,
                "name": use.name,
                "function": use.function,
                "replacement": use.replacement,
            }
            for file, uses in result.uses.items()
            for use in uses
        ],
        "in_baseline": result.accepted,
        "suppressed": result.suppressed,
        "stale": [entry._asdict() for entry in result.stale],
        "prune_command": result.prune_command,
        "skipped": [vars(each) for each in result.skipped],
    }
