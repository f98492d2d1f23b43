"""Recognises the copies of a project's libraries that its build folder holds."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from upsweep.audit.files import absolute
from upsweep.audit.library import Library
from upsweep.audit.origins import Origin
from upsweep.audit.sources import Source

_BUILD_FOLDER = re.compile(r"_?build(dir)?([-_.].*)?|_skbuild|cmake-build-.*")


def mark_copies(libraries: list[Library]) -> None:
    """Gives each library in a build folder the origin of its one namesake in the project.

    The two are then never taken to meet, and the copy meets the rest as its namesake does.
    """
    namesakes: dict[str, dict[Path, Source]] = defaultdict(dict)
    for source in (library.source for library in libraries if not library.live):
        if source.path:
            namesakes[source.origin.module.name][absolute(source.path)] = source
    for sources in namesakes.values():
        for path, copy in sources.items():
            if not copy.origin.installed and (build := _build_folder(path)):
                originals = {
                    other.origin.module: other.origin
                    for place, other in sources.items()
                    if _is_of_project(build.parent, place, other.origin)
                    and _could_be(copy.origin, other.origin)
                }
                if len(originals) == 1:
                    copy.origin = replace(*originals.values(), python=copy.origin.python)


def _build_folder(path: Path) -> Path | None:
    return next((folder for folder in path.parents if _BUILD_FOLDER.fullmatch(folder.name)), None)


def _is_of_project(project: Path, path: Path, origin: Origin) -> bool:
    """Whether a library was installed from the project, or built in place."""
    if origin.installed:
        return origin.checkout == project
    return path.is_relative_to(project) and not _build_folder(path.relative_to(project))


def _could_be(copy: Origin, original: Origin) -> bool:
    """Many packages have a `_C`, so a copy that tells its package must match in that too."""
    parts = copy.module.parts
    return copy.module.is_absolute() or original.module.parts[-len(parts) :] == parts
