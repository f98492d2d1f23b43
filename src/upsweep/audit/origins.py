"""Tells which libraries were built and shipped together."""

import csv
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePath

_FLAVOUR = re.compile(r"cpu|gpu|xpu|hip|cuda[\d_.]*|cu\d+|rocm[\d_.]*")


@dataclass(frozen=True)
class Origin:
    build: str
    """The wheel, installed distribution or package folder; for a loose file, the file itself."""
    project: str | None = None
    flavour: PurePath | None = None
    """The folder, if it is named for one kind of device, like Open3D's `cpu/` and `cuda/`."""

    def excludes(self, other: "Origin") -> bool:
        """Whether a process holds libraries of this origin or of the other, never both."""
        if self.build != other.build:
            return self.project is not None and self.project == other.project
        mine, theirs = self.flavour, other.flavour
        return bool(mine and theirs and mine != theirs and mine.parent == theirs.parent)


def packaged(build: Path, library: PurePath) -> Origin:
    """The origin of a library in a wheel, `.dist-info` folder or package named `build`."""
    project = re.sub(r"[_.]+", "-", build.name.partition("-")[0]).lower()
    flavour = library.parent if _FLAVOUR.fullmatch(library.parent.name) else None
    return Origin(str(build), project, flavour)


class Origins:
    """Finds the distribution that installed a file, reading each RECORD once."""

    def __init__(self) -> None:
        self._installed: dict[Path, dict[str, Path]] = {}

    def of(self, path: Path) -> Origin:
        path = Path(os.path.normpath(path.absolute()))
        for folder in path.parents:
            if distribution := self._installed_in(folder).get(path.relative_to(folder).as_posix()):
                return packaged(distribution, path)
        packages = [folder for folder in path.parents if os.access(folder / "__init__.py", os.F_OK)]
        if not packages:
            return Origin(str(path))
        package = packages[0]
        while package.parent in packages and package.parent != package:
            package = package.parent
        return packaged(package, path)

    def _installed_in(self, folder: Path) -> dict[str, Path]:
        if folder not in self._installed:
            self._installed[folder] = {
                name: distribution
                for distribution in folder.glob("*.dist-info")
                for name in _recorded_libraries(distribution / "RECORD")
            }
        return self._installed[folder]


def _recorded_libraries(record: Path) -> list[str]:
    try:
        lines = record.read_text("utf-8", "replace").splitlines() if record.is_file() else []
        return [row[0] for row in csv.reader(line for line in lines if ".so" in line)]
    except (OSError, csv.Error):
        return []  # its libraries then count as separate builds, which hides nothing
