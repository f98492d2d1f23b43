"""Follows DT_NEEDED entries to the libraries that the given ones would load."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from upsweep.audit import loader
from upsweep.audit.errors import Skipped
from upsweep.audit.library import Library
from upsweep.audit.reading import read_library_of
from upsweep.audit.sources import Source, Sources
from upsweep.audit.terminal import count

# Every system has these, and their copies here say nothing of those where the libraries will run.
_RUNTIME = re.compile(r"(ld-linux[\w-]*|lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+))\.so\.\d+")


def follow_dependencies(given: list[Library], sources: Sources) -> list[Library]:
    """Reads and returns the other libraries that they load. Names those that are not found."""
    search = _Search(given, sources)
    for root in given:
        if not root.live:  # a process has made its own search
            search.load(root)
    missing: dict[str, list[Library]] = defaultdict(list)
    for library in (*given, *search.added):
        for name in () if library.live else library.needed:
            if not (name in library.found or search.is_known(library, name)):
                missing[name].append(library)
    for name, (first, *others) in missing.items():
        more = f" and {count(len(others), 'other')}" if others else ""
        reason = f"not found, but needed by {first.label}{more}"
        sources.skipped.append(Skipped(name, reason, unreadable=False))
    return search.added


class _Search:
    def __init__(self, given: list[Library], sources: Sources) -> None:
        self.added: list[Library] = []
        self._sources = sources
        self._libraries: dict[Source, Library | None] = dict.fromkeys(sources.found)
        self._names: set[tuple[str, str]] = set()
        self._searched: set[tuple[Library, tuple[Path, ...]]] = set()
        self._library_path = loader.library_path()
        for library in given:
            self._note(library)

    def load(self, root: Library) -> None:
        """Breadth first. A library hands its RPATH, but not its RUNPATH, to those it loads."""
        loaded: dict[str, Library] = {}
        queue: list[tuple[Library, tuple[Path, ...]]] = [(root, ())]
        for library, inherited in queue:
            if (library, inherited) in self._searched:
                continue
            self._searched.add((library, inherited))
            rpath = tuple(dict.fromkeys([*_expand(library.rpath, library), *inherited]))
            folders = [
                *(() if library.runpath else rpath),
                *loader.expand(self._library_path, library.machine, None),
                *_expand(library.runpath, library),
            ]
            for name in library.needed:
                if name not in loaded and (found := self._find(library, name, folders)):
                    loaded[name] = library.found[name] = library.found.get(name) or found
                    queue.append((loaded[name], rpath))

    def is_known(self, library: Library, name: str) -> bool:
        """Whether it needs no search of the system: the runtime, or one that has been read."""
        return bool(_RUNTIME.fullmatch(name)) or (Path(name).name, library.machine) in self._names

    def _find(self, library: Library, name: str, folders: list[Path]) -> Library | None:
        known = self.is_known(library, name)
        if _RUNTIME.fullmatch(name) or (known and not library.source.path):
            return None  # a wheel's $ORIGIN is not on disk, so names are all there is to go by
        if "/" in name:
            paths = list(_expand([name], library))
        else:
            paths = [folder / name for folder in folders]
            paths += [] if known else loader.system_paths(name, library.machine)
        path = loader.first_loadable(paths, library.machine)
        source = self._sources.add_file(path) if path else None
        if source and source not in self._libraries:
            self._libraries[source] = None
            self._names.add((Path(name).name, library.machine))
            if dependency := read_library_of(source, self._sources.skipped):
                self.added.append(dependency)
                self._note(dependency)
        return self._libraries[source] if source else None

    def _note(self, library: Library) -> None:
        self._libraries[library.source] = library
        self._names.update((name, library.machine) for name in library.names)


def _expand(entries: list[str], library: Library) -> Iterable[Path]:
    path = library.source.path
    # A program's links are resolved before it starts, but a library's are not.
    origin = path and (path.resolve() if library.is_executable else path.absolute()).parent
    return loader.expand(entries, library.machine, origin)
