"""Runs an audit: read the libraries, judge their symbols, trace the callers."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from upsweep.audit.callgraph import CallGraph
from upsweep.audit.collisions import find_collisions
from upsweep.audit.copies import mark_copies
from upsweep.audit.demangler import demangle
from upsweep.audit.dependencies import follow_dependencies
from upsweep.audit.elf import X86_64, ElfFile
from upsweep.audit.errors import InputError, Skipped, cause
from upsweep.audit.findings import Finding, Severity
from upsweep.audit.library import Library
from upsweep.audit.linkage import Scopes
from upsweep.audit.mangling import is_cub
from upsweep.audit.process import Process
from upsweep.audit.reading import read_libraries
from upsweep.audit.sources import Sources
from upsweep.audit.terminal import progress


@dataclass
class Survey:
    libraries: list[Library]
    findings: list[Finding]
    skipped: list[Skipped]
    traced_callers: bool
    live: bool

    @property
    def status(self) -> int:
        if any(each.unreadable for each in self.skipped):
            return 2
        return int(any(finding.fails for finding in self.findings))


def survey(
    paths: Sequence[Path] = (),
    *,
    environment: bool = False,
    pid: int | None = None,
    callers: bool = False,
    global_scope: bool = False,
    strict: bool = False,
    ignore: Sequence[str] = (),
) -> Survey:
    sources = Sources()
    with nullcontext() if pid is None else Process(pid, sources) as process:
        sources.add_paths(paths)
        if environment:
            sources.add_environment()
        given = read_libraries(sources, process)
        dependencies = follow_dependencies(given, sources)
        libraries = given + dependencies
        mark_copies(libraries)
        live = process is not None and not paths and not environment
        scopes = Scopes(libraries, all_global=global_scope, live=live)
        findings = find_collisions(libraries, scopes, strict=strict)
        # What a mere dependency might do to a stranger is no news about the given libraries.
        unasked = set(dependencies)
        findings = [
            finding
            for finding in findings
            if finding.fails or not unasked.issuperset(finding.libraries)
        ]
        for finding in findings:
            if not finding.reason and (pattern := matching(ignore, finding.symbol)):
                finding.severity, finding.reason = Severity.NOTE, f"it matches --ignore {pattern}"
        findings.sort(key=Finding.order)
        if callers:
            _trace_callers(findings, sources.skipped)
        return Survey(libraries, findings, sources.skipped, callers, live)


def matching(patterns: Sequence[str], symbol: str) -> str | None:
    """The first pattern found, as text or as a glob, in the symbol or its demangled name."""
    names = (symbol, demangle(symbol)) if patterns else ()
    for pattern in patterns:
        if any(pattern in name or fnmatchcase(name, f"*{pattern}*") for name in names):
            return pattern
    return None


def _trace_callers(findings: list[Finding], skipped: list[Skipped]) -> None:
    wanted: dict[Library, list[Finding]] = defaultdict(list)
    for finding in findings:
        for library in () if finding.reason else finding.statics:
            wanted[library].append(finding)
    display = cache(demangle)
    for library in progress(list(wanted), "Tracing", [each.source.size for each in wanted]):
        if library.machine != X86_64:
            skipped.append(Skipped(library.label, "callers are traced in x86-64 code only", False))
            continue
        statics = [library.statics[finding.symbol] for finding in wanted[library]]
        try:
            with library.source.open() as stream:
                graph = CallGraph(ElfFile(stream), statics)
                for finding, static in zip(wanted[library], statics, strict=True):
                    # The library's own entry points are what is left to migrate, so they lead.
                    found = sorted(
                        graph.callers_of(static), key=lambda c: (c.weak, is_cub(c.symbol))
                    )
                    names = (display(caller.symbol) for caller in found)
                    finding.callers[library] = list(dict.fromkeys(names))
        except (InputError, OSError) as error:
            skipped.append(Skipped(library.label, f"no callers: {cause(error)}"))
