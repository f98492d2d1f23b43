"""Finds second copies of libstdc++, whether bundled or linked in statically."""

from collections.abc import Iterator

from upsweep.audit import advice
from upsweep.audit.findings import Finding, Kind, Severity
from upsweep.audit.library import Library, Symbol
from upsweep.audit.linkage import Scopes, Sharing, always_merged, manner, sharing

# std::numpunct<char>::id. Its template is declared extern, so only the runtime itself defines it.
FACET_ID = "_ZNSt8numpunctIcE2idE"
SYSTEM_SONAME = "libstdc++.so.6"


def duplicate_runtimes(libraries: list[Library], scopes: Scopes) -> Iterator[Finding]:
    copies: dict[Library, Symbol] = {}
    for library in libraries:
        if (static := library.statics.get(FACET_ID)) and static.data and static.data.exported:
            copies[library] = static.data

    merged: dict[Sharing, set[Library]] = {level: set() for level in Sharing}
    for first, second, scoped in scopes.meetings({each: manner(copies[each]) for each in copies}):
        # Two packages that bundle one SONAME have both been loaded, each by its own path.
        elsewhere = first.source.origin.build != second.source.origin.build
        bundled_twice = elsewhere and first.soname == second.soname == SYSTEM_SONAME
        apart = scopes.why_never_together(first, second)
        if not apart or (bundled_twice and first.machine == second.machine):
            merged[sharing(copies[first], copies[second], scoped)].update((first, second))

    def finding(severity: Severity, involved: set[Library], problem: str) -> Finding:
        kind = Kind.LATENT if problem == advice.LATENT_RUNTIME else Kind.DUPLICATE_RUNTIME
        ordered = [library for library in libraries if library in involved]
        return Finding(kind, severity, FACET_ID, ordered, problem, advice.RUNTIME_REMEDY)

    private = {
        each for each in copies if each.soname != SYSTEM_SONAME or each.source.origin.project
    }
    merging = {library for library in private if always_merged(copies[library])}
    bundlers = {each.source.origin.build for each in private if each.soname == SYSTEM_SONAME}
    needs_system = any(
        SYSTEM_SONAME in each.needed and each.source.origin.build not in bundlers
        for each in libraries
    )
    system_is_unseen = len(private) == len(copies) and not scopes.live
    if merged[Sharing.SHARED]:
        yield finding(Severity.WARNING, merged[Sharing.SHARED], advice.DUPLICATE_RUNTIME)
    elif merging and system_is_unseen and needs_system:
        yield finding(Severity.WARNING, merging, advice.DUPLICATE_RUNTIME + advice.SYSTEM_RUNTIME)
    elif merged[Sharing.IF_SCOPED]:
        problem = advice.DUPLICATE_RUNTIME + advice.IF_SCOPED
        yield finding(Severity.NOTE, merged[Sharing.IF_SCOPED], problem)
    elif private:
        yield finding(Severity.NOTE, private, advice.LATENT_RUNTIME)
