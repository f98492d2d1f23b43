"""Turns the paths a user names into the libraries to read."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from upsweep.audit.environment import editable_folders, is_foreign, package_folders
from upsweep.audit.errors import InputError, Skipped, cause
from upsweep.audit.files import is_folder, open_regular, walk
from upsweep.audit.origins import Origin, Origins, packaged
from upsweep.audit.wheels import inflated_library, naming_damage

is_library_name = re.compile(r"\.so(\.[0-9][\w.]*)?(?<!\.py)(?<!\.hmac)(?<!\.debug)\Z").search


@dataclass(eq=False)
class Source:
    label: str
    location: Path | tuple[Path, zipfile.ZipInfo]
    origin: Origin
    size: int
    named: bool = False
    """Whether the user asked for this very file."""

    @property
    def path(self) -> Path | None:
        """None for a member of a wheel."""
        return self.location if isinstance(self.location, Path) else None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if isinstance(self.location, Path):
            with open_regular(self.location) as file:
                yield file
        else:
            path, member = self.location
            with _open_wheel(path) as wheel, inflated_library(wheel, member) as file:
                yield file


class Sources:
    """Collects libraries, each once. It keeps no file open, since a folder can hold thousands."""

    def __init__(self) -> None:
        self.found: list[Source] = []
        self.skipped: list[Skipped] = []
        self._origins = Origins()
        self._seen: dict[tuple[int, int], Source | None] = {}
        self._folders: dict[Path, list[Path]] = {}

    def add_paths(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if is_folder(path):
                self._folders[path] = list(walk(path, _is_library_or_wheel, self.skipped))
                for file in self._folders[path]:
                    self.add_file(file)
            else:
                self.add_file(path, named=True)

    def add_environment(self) -> None:
        """The running Python's packages. Wheels among them are data, and never loaded."""
        folders = package_folders()
        for folder in folders:
            for file in walk(folder, is_library_name, self.skipped):
                self.add_file(file)
        for packages in folders:
            for folder, distribution in editable_folders(packages, self.skipped).items():
                for file in walk(folder, is_library_name, self.skipped, is_foreign):
                    self.add_file(file, editable=distribution)

    def add_file(
        self, path: Path, *, named: bool = False, label: str = "", editable: Path | None = None
    ) -> Source | None:
        """Returns the file's source, new or not, unless it is a wheel or unreadable."""
        label = label or str(path)
        try:
            status = path.stat()
            identity = status.st_dev, status.st_ino
            if identity in self._seen:
                return self._seen[identity]
            self._seen[identity] = None
            if path.suffix == ".whl":
                self._add_wheel(path)
                return None
            source = Source(label, path, self._origins.of(path, editable), status.st_size, named)
        except (OSError, InputError) as error:
            self.skipped.append(Skipped(label, cause(error)))
            return None
        self._seen[identity] = source
        self.found.append(source)
        return source

    def refuse_empty_folders(self) -> None:
        """Once all are read: a job that was pointed at the wrong folder must not pass."""
        no_libraries = {each.path for each in self.skipped if not each.unreadable}
        failed = {each.path for each in self.skipped if each.unreadable}
        for folder, files in self._folders.items():
            if no_libraries.issuperset(map(str, files)) and str(folder) not in failed:
                self.skipped.append(Skipped(str(folder), "it holds no shared library or wheel"))

    def _add_wheel(self, path: Path) -> None:
        with _open_wheel(path) as wheel:
            members = wheel.infolist()
        for member in members:
            if is_library_name(member.filename):
                origin = packaged(path.absolute(), PurePosixPath(member.filename), installed=True)
                label = f"{path}/{member.filename}"
                self.found.append(Source(label, (path, member), origin, member.file_size))


@contextmanager
def _open_wheel(path: Path) -> Iterator[zipfile.ZipFile]:
    with open_regular(path) as file:
        with naming_damage():
            wheel = zipfile.ZipFile(file)
        yield wheel


def _is_library_or_wheel(name: str) -> bool:
    return name.endswith(".whl") or bool(is_library_name(name))
