"""Decides which statics `isolate` hides. Hiding one that is meant to be shared breaks a program."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from upsweep.audit.catalog import why_sharing_is_harmless
from upsweep.audit.collisions import find_collisions
from upsweep.audit.errors import InputError
from upsweep.audit.library import Library
from upsweep.audit.linkage import Scopes, sharing
from upsweep.audit.survey import matching


@dataclass
class Patch:
    library: Library
    hidden: list[str] = field(default_factory=list)
    undecided: list[str] = field(default_factory=list)
    """Writable statics that may be singletons, shared on purpose."""
    imported: list[str] = field(default_factory=list)
    """Hazards that another library needs, and would fail to load without."""
    leaks: list[str] = field(default_factory=list)
    """Inline functions, still exported, that reach a hidden static."""


def plan(
    libraries: list[Library], others: list[Library], hide: Sequence[str], ignore: Sequence[str]
) -> list[Patch]:
    """`others` are the libraries that they will meet, if any are known."""
    for pattern in hide:
        if not any(matching([pattern], name) for each in libraries for name in each.statics):
            raise InputError(f"--hide {pattern} matches no exported static")
    everyone = libraries + others
    scopes = Scopes(everyone, all_global=True, live=False)
    colliding = {
        (library, finding.symbol)
        for finding in (find_collisions(everyone, scopes) if others else ())
        if finding.fails
        for library in finding.statics
    }
    imported = {name for library in everyone for name in library.imported_data}
    holders: dict[str, list[Library]] = defaultdict(list)
    for library in everyone:
        for symbol in library.statics:
            holders[symbol].append(library)

    patches = [Patch(library) for library in libraries]
    for patch in patches:
        library = patch.library
        for symbol, static in sorted(library.statics.items()):
            if not any(half.exported for half in static.halves) or matching(ignore, symbol):
                continue
            collides = (library, symbol) in colliding
            accident = collides and not any(
                _may_be_meant(symbol, library, other, scopes) for other in holders[symbol]
            )
            unknown = static.data and static.data.writable and not why_sharing_is_harmless(symbol)
            if accident or static.is_hazard(symbol) or matching(hide, symbol):
                (patch.imported if symbol in imported else patch.hidden).append(symbol)
            elif collides or (unknown and not others):
                patch.undecided.append(symbol)
    return patches


def _may_be_meant(symbol: str, library: Library, other: Library, scopes: Scopes) -> bool:
    """Whether two libraries that were made for each other share the static, whole."""
    mine, theirs = library.statics[symbol].data, other.statics[symbol].data
    if other is library or not (mine and theirs) or mine.size != theirs.size:
        return False
    related = (
        library.source.origin.build == other.source.origin.build
        or scopes.are_linked(library, other)
        # It may have found another copy of the library, such as the installed one.
        or any(name in other.needed for name in library.names)
    )
    return related and any(sharing(*pair, scoped=True) for pair in ((mine, theirs), (theirs, mine)))
