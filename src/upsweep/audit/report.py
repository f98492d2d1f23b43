"""Presents an audit, as text for people and as JSON for programs."""

from collections import Counter

from upsweep.audit.collisions import ONE_BUILD
from upsweep.audit.demangler import demangle
from upsweep.audit.findings import Finding, Kind, Severity
from upsweep.audit.library import Library, Symbol
from upsweep.audit.survey import Survey
from upsweep.audit.terminal import count, paragraph, say

COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}
NAMES_SHOWN, CALLERS_SHOWN, NAME_WIDTH = 3, 10, 160


def print_text(survey: Survey, *, everything: bool) -> None:
    groups: dict[object, list[Finding]] = {}
    for finding in _listed(survey, everything):
        holders = tuple(
            (_describe(finding, library), *finding.callers.get(library, ()))
            for library in finding.libraries
        )
        key = finding.kind, finding.severity, finding.problem, finding.remedy, finding.reason
        groups.setdefault((key, holders), []).append(finding)
    for group in groups.values():
        _print_group(group, everything)

    severities = Counter(finding.severity for finding in survey.findings if not finding.reason)
    totals = ", ".join(count(severities[severity], severity) for severity in Severity)
    summary = f"{count(len(survey.libraries), 'library', 'libraries')}: {totals}."
    if quiet := len(survey.findings) - severities.total():
        summary += f" {quiet} more {'is' if quiet == 1 else 'are'} harmless or ignored"
        summary += "." if everything else " (--all lists them)."
    if unread := sum(each.unreadable for each in survey.skipped):
        summary += f" {count(unread, 'input')} could not be read."
    say(summary)
    paragraph(f"This audit cannot see: {'; '.join(_blind_spots(survey))}.")


def as_json(survey: Survey, *, everything: bool) -> dict[str, object]:
    return {
        "libraries": [
            {
                "path": library.label,
                "machine": library.machine,
                "project": library.source.origin.project,
                "cub": [vars(build) for build in library.cub_builds],
            }
            for library in survey.libraries
        ],
        "findings": [_finding_json(finding) for finding in _listed(survey, everything)],
        "skipped": [vars(each) for each in survey.skipped],
        "cannot_see": _blind_spots(survey),
    }


def shorten(name: str) -> str:
    """Cuts the middle: a template's arguments lie between the two parts worth reading."""
    return name if len(name) <= NAME_WIDTH else f"{name[: NAME_WIDTH - 45]} ... {name[-40:]}"


def print_names(names: list[str], limit: int | None, indent: str, rest: str = "") -> None:
    """Demangles only what it shows, since the rest may be thousands."""
    for name in map(demangle, names[:limit]):
        say(indent + (name if limit is None else shorten(name)))
    if limit is not None and len(names) > limit:
        say(f"{indent}and {len(names) - limit} more{rest}")


def _listed(survey: Survey, everything: bool) -> list[Finding]:
    return [finding for finding in survey.findings if everything or not finding.reason]


def _blind_spots(survey: Survey) -> list[str]:
    if survey.live:
        spots = ["libraries that the process has yet to load"]
    else:
        spots = [
            "libraries neither given nor needed, and files in folders and wheels not named *.so",
            "loading with RTLD_GLOBAL (--global-scope assumes it, --pid observes it)",
        ]
    spots.append("whether the code that uses a static ever runs, and what it stores")
    if any(finding.reason == ONE_BUILD for finding in survey.findings):
        spots.append("whether one package's libraries agree on what they share (--strict lists it)")
    if survey.traced_callers:
        spots.append("calls through pointers, virtual functions or another library")
    return spots


def _print_group(group: list[Finding], everything: bool) -> None:
    first = group[0]
    if first.reason:
        say(f"harmless: {first.reason}", colour="green")
    else:
        say(f"{first.severity}: {first.kind}", colour=COLOURS[first.severity])
    # Every static that fails the audit is named. Kernels and notes come by the hundred.
    limit = len(group) if first.fails and first.kind != Kind.INTERPOSED_KERNEL else NAMES_SHOWN
    rest = " (--all lists them)"
    print_names([finding.symbol for finding in group], None if everything else limit, "  ", rest)
    for library in first.libraries:
        say(f"    in {_describe(first, library)}")
        if (callers := first.callers.get(library)) is not None:
            heading = "reached from:" if callers else "no exported function calls it directly"
            say(f"      {heading}")
            print_names(callers, None if everything else CALLERS_SHOWN, " " * 8, rest)
    if not first.reason:
        paragraph(first.problem, "  ")
        paragraph(f"Remedy: {first.remedy}", "  ")
    say()


def _describe(finding: Finding, library: Library) -> str:
    facts = [str(build) for build in library.cub_builds]
    parts = _parts(finding, library)
    if finding.kind == Kind.SPLIT_GUARD:
        exported = [part for part, symbol in parts.items() if symbol.exported]
        facts.append("exports guard and data" if "data" in exported else "exports the guard only")
    for part, symbol in parts.items():
        if symbol.owner:
            owner = "its own" if symbol.owner == library.label else f"owned by {symbol.owner}"
            facts.append(f"{part} {owner}")
    return library.label + (f" ({'; '.join(facts)})" if facts else "")


def _parts(finding: Finding, library: Library) -> dict[str, Symbol]:
    if finding.symbol in library.kernels and finding.kind == Kind.INTERPOSED_KERNEL:
        return {"function": library.kernels[finding.symbol]}
    static = library.statics[finding.symbol]
    return {part: half for part, half in (("guard", static.guard), ("data", static.data)) if half}


def _finding_json(finding: Finding) -> dict[str, object]:
    callers = (name for names in finding.callers.values() for name in names)
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "symbol": finding.symbol,
        "name": demangle(finding.symbol),
        "libraries": [library.label for library in finding.libraries],
        "callers": list(dict.fromkeys(callers)),
        "remedy": finding.remedy,
        "problem": finding.problem,
        "reason": finding.reason,
        "definitions": [_definition_json(finding, library) for library in finding.libraries],
    }


def _definition_json(finding: Finding, library: Library) -> dict[str, object]:
    parts = _parts(finding, library)
    return {
        "library": library.label,
        "exports": [part for part, symbol in parts.items() if symbol.exported],
        "owners": {part: symbol.owner for part, symbol in parts.items() if symbol.owner},
        "callers": finding.callers.get(library),
    }
