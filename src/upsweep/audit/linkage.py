"""A model of glibc's dynamic linker: when do two definitions of a name become one?

A library looks a name up only where it has a relocation for it. UNIQUE definitions then meet in
one table for the whole process, whatever their scope or version. Any other definition replaces a
later one only within one lookup scope.
"""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from enum import IntEnum
from pathlib import Path, PurePath
from typing import NamedTuple

from upsweep.audit.files import absolute
from upsweep.audit.library import Library, Symbol

# How many builds, and libraries of each, stand for all that define a name in the same way.
DELEGATE_BUILDS, DELEGATES_PER_BUILD = 4, 2
_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")


class Sharing(IntEnum):
    NEVER = 0
    IF_SCOPED = 1
    """Only in a common lookup scope, and none is known."""
    SHARED = 2


class Meeting(NamedTuple):
    """Two libraries in one process, `first` ahead of `second` if they have a scope in common."""

    first: Library
    second: Library
    scoped: bool


def sharing(first: Symbol | None, second: Symbol | None, scoped: bool) -> Sharing:
    """Whether the second library ends up using the same copy as the first."""
    if not (first and second and first.exported and second.exported):
        return Sharing.NEVER
    if first.bound_to is not None and second.bound_to is not None:
        return Sharing.SHARED if first.bound_to == second.bound_to else Sharing.NEVER
    if always_merged(first, second):
        return Sharing.SHARED
    versions_differ = first.version and second.version and first.version != second.version
    if versions_differ or not second.looked_up:
        return Sharing.NEVER
    return Sharing.SHARED if scoped else Sharing.IF_SCOPED


def always_merged(*symbols: Symbol | None) -> bool:
    return all(symbol and symbol.unique and symbol.looked_up for symbol in symbols)


def manner(symbol: Symbol | None) -> Hashable:
    """All that a verdict can depend on. Libraries alike in it can stand for each other."""
    return symbol and (
        (symbol.unique, symbol.exported, symbol.looked_up, symbol.version, symbol.bound_to),
        (symbol.size, symbol.initial) if symbol.writable else None,
    )


class Scopes:
    """The lookup scopes that the audited files are known to form."""

    def __init__(self, libraries: list[Library], *, all_global: bool, live: bool) -> None:
        self._all_global, self.live = all_global, live
        self._needed = {name for library in libraries for name in library.needed}
        self._providers: dict[tuple[str, str | None], Library] = {}
        for library in libraries:
            for name in library.names:
                self._providers.setdefault((name, library.source.origin.build), library)
                self._providers.setdefault((name, None), library)
        self._places: dict[Library, dict[Library, int]] = defaultdict(dict)
        self._loaded_by: dict[Library, set[Library]] = {}
        for root in libraries:
            for place, library in enumerate(self._load_order(root, imported_too=True)):
                self._places[library][root] = place
            self._loaded_by[root] = set(self._load_order(root, imported_too=root.is_executable))

    def meetings(self, holders: Mapping[Library, Hashable]) -> Iterator[Meeting]:
        """Enough pairs to give each holder its verdict, in time linear in their number.

        `holders` maps the libraries that define a name to the manner in which they do.
        """
        for one, other in _pairs(list(holders), holders):
            # A program is ahead of all that it loads, however it loads them.
            if not other.is_executable:
                yield Meeting(one, other, self._all_global or one.is_executable)
        members: dict[Library, list[Library]] = defaultdict(list)
        for library in holders:
            for root in self._places[library]:
                members[root].append(library)
        for root, scope in members.items():
            for one, other in _pairs(scope, holders):
                ahead = self._places[one][root] < self._places[other][root]
                # One that was loaded before the root keeps looking in its first scope first.
                if ahead and other in self._loaded_by[root]:
                    yield Meeting(one, other, scoped=True)

    def are_linked(self, one: Library, other: Library) -> bool:
        """Whether either needs the other, directly or not."""
        return one in self._places[other] or other in self._places[one]

    def loaded_by_both(self, one: Library, other: Library) -> set[Library]:
        """Each counts as loading itself."""
        return self._loaded_by[one] & self._loaded_by[other]

    def why_never_together(self, one: Library, other: Library) -> str | None:
        if one.live and other.live:
            return None
        if one.machine != other.machine:
            return "they are for different processors"
        mine, theirs = one.source.origin, other.source.origin
        if mine.excludes(theirs) and not self.are_linked(one, other):
            return "they are alternative builds, never loaded together"
        same_soname = one.soname is not None and one.soname == other.soname
        if same_soname and (mine.build == theirs.build or one.soname in self._needed):
            return "they have one SONAME, so only one of them is loaded"
        return None

    def _load_order(self, root: Library, *, imported_too: bool) -> list[Library]:
        """Breadth first through DT_NEEDED, as the dynamic linker searches."""
        order, seen = [root], {root}
        for library in order:
            for needed in library.needed:
                name = PurePath(needed).name
                beside = self._providers.get((name, library.source.origin.build))
                found = library.found.get(needed) or beside or self._providers.get((name, None))
                if not found or found in seen:
                    continue
                if (
                    imported_too
                    or needed in library.found
                    or _can_load(library, needed, found)
                    or _can_load(root, needed, found)
                ):
                    seen.add(found)
                    order.append(found)
        return order


def _can_load(library: Library, needed: str, provider: Library) -> bool:
    """False if the provider must have been imported first, as PyTorch is before its extensions.

    That is so when it lies in another Python package, to which the library knows no path.
    """
    origin = provider.source.origin
    if origin.project is None or origin.build == library.source.origin.build or "/" in needed:
        return True
    here, there = Path(library.label).parent, Path(provider.label).parent
    for entry in (*library.rpath, *library.runpath):
        if relative := _ORIGIN.match(entry):
            # By its last part alone, since the two may be audited before they are installed.
            folder = absolute(Path(f"{here}{entry[relative.end() :]}"))
            if folder.name == absolute(there).name:
                return True
        elif os.access(PurePath(entry, needed), os.F_OK):
            return True
    return False


def _pairs(
    group: list[Library], manners: Mapping[Library, Hashable]
) -> Iterator[tuple[Library, Library]]:
    """Each library with a few delegates of every manner, in both orders."""
    if len(group) < 2:
        return
    chosen: dict[Hashable, dict[Hashable, list[Library]]] = defaultdict(dict)
    for library in group:
        origin = library.source.origin
        kind = library.machine, library.is_executable, origin.flavour, origin.python
        builds = chosen[manners[library], kind]
        # Alternatives of one project count once, or a folder of them would crowd out the rest.
        key = origin.project or library.soname or origin.build
        if key in builds or len(builds) < DELEGATE_BUILDS:
            alike = builds.setdefault(key, [])
            if len(alike) < DELEGATES_PER_BUILD:
                alike.append(library)
    delegates = {each for builds in chosen.values() for alike in builds.values() for each in alike}
    ordered = [library for library in group if library in delegates]
    for library in group:
        for delegate in ordered:
            if delegate is not library:
                yield delegate, library
                if library not in delegates:
                    yield library, delegate
