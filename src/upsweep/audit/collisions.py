"""Judges every name that the audited libraries define, a pair of libraries at a time."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from upsweep.audit import advice
from upsweep.audit.catalog import is_stateless, why_sharing_is_harmless
from upsweep.audit.findings import Finding, Kind, Severity
from upsweep.audit.library import Library
from upsweep.audit.linkage import Meeting, Scopes, Sharing, always_merged, manner, sharing
from upsweep.audit.mangling import cub_build, is_cub
from upsweep.audit.runtime import duplicate_runtimes

ONE_BUILD = "they come from one build"
SEPARATE = "each library uses its own copy"


class Verdict(NamedTuple):
    kind: Kind
    severity: Severity = Severity.NOTE
    problem: str = ""
    remedy: str = ""
    reason: str | None = None


def find_collisions(
    libraries: list[Library], scopes: Scopes, *, strict: bool = False
) -> list[Finding]:
    """With `strict`, being of one build excuses nothing."""
    statics: dict[str, dict[Library, Hashable]] = defaultdict(dict)
    kernels: dict[str, dict[Library, Hashable]] = defaultdict(dict)
    for library in libraries:
        whole = tuple(library.cub_builds), library.architectures
        for name, each in library.statics.items():
            parts = manner(each.data), manner(each.guard), manner(each.accessor)
            statics[name][library] = whole, parts
        for name, kernel in library.kernels.items():
            kernels[name][library] = whole, manner(kernel)

    findings = list(duplicate_runtimes(libraries, scopes))
    for name, holders in statics.items():
        judge = partial(_judge_static, name, why_sharing_is_harmless(name))
        found = list(_judge_all(name, holders, scopes, judge, strict))
        findings += found
        if all(finding.reason for finding in found):
            findings += _latent(name, list(holders))
    for name, holders in kernels.items():
        findings += _judge_all(name, holders, scopes, partial(_judge_kernel, name), strict)
    return findings


def _judge_all(
    symbol: str,
    holders: Mapping[Library, Hashable],
    scopes: Scopes,
    judge: Callable[[Meeting, bool], Verdict],
    strict: bool,
) -> Iterator[Finding]:
    """The worst verdict of each kind, with every library it falls on."""
    if len(holders) < 2:
        return
    verdicts: dict[Verdict, set[Library]] = defaultdict(set)
    judged: dict[Hashable, Verdict] = {}
    for meeting in scopes.meetings(holders):
        trusted = not strict and _is_trusted(symbol, meeting, scopes)
        case = holders[meeting.first], holders[meeting.second], meeting.scoped, trusted
        verdict = judged.get(case) or judged.setdefault(case, judge(meeting, trusted))
        if not verdict.reason and (apart := scopes.why_never_together(*meeting[:2])):
            verdict = Verdict(verdict.kind, reason=apart)
        verdicts[verdict].update(meeting[:2])

    def finding(alike: list[Verdict]) -> Finding:
        involved = set().union(*(verdicts[verdict] for verdict in alike))
        libraries = [library for library in holders if library in involved]
        return Finding(symbol=symbol, libraries=libraries, **alike[0]._asdict())

    harmful = [verdict for verdict in verdicts if not verdict.reason]
    for kind in {verdict.kind for verdict in harmful}:
        of_kind = [verdict for verdict in harmful if verdict.kind == kind]
        worst = min((verdict.severity for verdict in of_kind), key=list(Severity).index)
        yield finding([verdict for verdict in of_kind if verdict.severity == worst])
    if not harmful:
        yield from (finding([verdict]) for verdict in verdicts)


def _judge_static(
    symbol: str, known_harmless: str | None, meeting: Meeting, trusted: bool
) -> Verdict:
    first, second = meeting.first.statics[symbol], meeting.second.statics[symbol]
    guard = sharing(first.guard, second.guard, meeting.scoped)
    data = sharing(first.data, second.data, meeting.scoped)
    accessor = sharing(first.accessor, second.accessor, meeting.scoped)
    patchable = partial(advice.rebuild_or_isolate, symbol, accessor_exported=bool(accessor))

    if guard > data:
        if is_stateless(symbol):
            return Verdict(Kind.SPLIT_GUARD, reason=known_harmless)
        severity = Severity.ERROR if guard == Sharing.SHARED else Severity.NOTE
        condition = _condition(guard, always_merged(first.guard, second.guard))
        return Verdict(
            Kind.SPLIT_GUARD, severity, advice.split_guard(symbol) + condition, patchable()
        )

    shared = max(data, accessor)
    if not (first.data and second.data and shared):
        return Verdict(Kind.SHARED_CACHE, reason=SEPARATE)
    if not (first.data.writable or second.data.writable):
        return Verdict(Kind.SHARED_CACHE, reason="it is read-only")
    if known_harmless:
        return Verdict(Kind.SHARED_CACHE, reason=known_harmless)
    sizes_differ = bool(data) and first.data.size != second.data.size
    values_differ = not sizes_differ and first.data.initial != second.data.initial
    if trusted and not (sizes_differ or values_differ):
        return Verdict(Kind.SHARED_CACHE, reason=ONE_BUILD)

    severity = Severity.ERROR if sizes_differ else Severity.WARNING
    problem = advice.shared_cache(symbol) + (advice.SIZES_DIFFER if sizes_differ else "")
    problem += advice.VALUES_DIFFER if values_differ else ""
    problem += advice.BUILDS_DIFFER if _cub_builds_differ(symbol, meeting) else ""
    problem += "" if data else advice.THROUGH_ACCESSOR
    problem += _condition(shared, always_merged(first.data, second.data))
    remedy = patchable() if data else advice.rebuild(symbol)
    if not is_cub(symbol) and not sizes_differ:
        remedy += " If it is meant to be shared, pass --ignore."
    return Verdict(
        Kind.SHARED_CACHE, severity if shared == Sharing.SHARED else Severity.NOTE, problem, remedy
    )


def _judge_kernel(symbol: str, meeting: Meeting, trusted: bool) -> Verdict:
    first, second = meeting.first.kernels[symbol], meeting.second.kernels[symbol]
    shared = sharing(first, second, meeting.scoped)
    if not shared:
        return Verdict(Kind.INTERPOSED_KERNEL, reason=SEPARATE)
    if trusted:
        return Verdict(Kind.INTERPOSED_KERNEL, reason=ONE_BUILD)
    return Verdict(
        Kind.INTERPOSED_KERNEL,
        Severity.WARNING if shared == Sharing.SHARED else Severity.NOTE,
        advice.INTERPOSED_KERNEL + _condition(shared, always=False),
        advice.rebuild(symbol),
    )


def _latent(symbol: str, holders: list[Library]) -> list[Finding]:
    exposed = [library for library in holders if library.statics[symbol].is_hazard(symbol)]
    if not exposed:
        return []
    statics = [library.statics[symbol] for library in exposed]
    lone = any(static.has_lone_guard for static in statics)
    accessor = any(static.accessor and static.accessor.exported for static in statics)
    problem = advice.LATENT_GUARD if lone else advice.LATENT_CACHE
    remedy = advice.rebuild_or_isolate(symbol, accessor_exported=accessor, alone=True)
    return [Finding(Kind.LATENT, Severity.NOTE, symbol, exposed, problem, remedy)]


def _is_trusted(symbol: str, meeting: Meeting, scopes: Scopes) -> bool:
    """Whether they come from one build, and nothing casts doubt on their sharing this name."""
    first, second, _ = meeting
    if first.source.origin.build != second.source.origin.build:
        return False
    if _cub_builds_differ(symbol, meeting):
        return False
    if not (first.live and second.live and symbol in first.statics):
        return True
    # What a process shares is reported, but for the singletons of a library that both link to.
    common = scopes.loaded_by_both(first, second)
    return not is_cub(symbol) and any(symbol in library.statics for library in common)


def _cub_builds_differ(symbol: str, meeting: Meeting) -> bool:
    """Whether they differ in CUB's version or in their GPUs, and the name is blind to that."""
    first, second, _ = meeting
    versions_differ = (
        first.cub_builds and second.cub_builds and first.cub_builds != second.cub_builds
    )
    # One may also hold a static library such as cuBLAS, which brings lists of its own.
    mine, theirs = first.architectures, second.architectures
    if not ((versions_differ or (mine - theirs and theirs - mine)) and is_cub(symbol)):
        return False
    named = cub_build(symbol)
    return not (named and named.architectures)


def _condition(shared: Sharing, always: bool) -> str:
    if shared == Sharing.IF_SCOPED:
        return advice.IF_SCOPED
    return "" if always else advice.BY_LINKING
