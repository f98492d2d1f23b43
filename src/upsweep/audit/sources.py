"""Turns the paths a user names into the libraries to read."""

import os
import re
import site
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from upsweep.audit.errors import InputError, Skipped, cause
from upsweep.audit.files import open_regular, walk
from upsweep.audit.origins import Origin, Origins, packaged
from upsweep.audit.wheels import inflated_library, naming_damage

is_library_name = re.compile(r"\.so(\.[0-9][\w.]*)?(?<!\.py)(?<!\.hmac)(?<!\.debug)\Z").search


@dataclass(frozen=True, eq=False)
class Source:
    label: str
    location: Path | tuple[Path, zipfile.ZipInfo]
    origin: Origin
    size: int
    named: bool = False
    """Whether the user asked for this very file."""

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
        self._seen: set[tuple[int, int]] = set()

    def add_paths(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on what it may not read)
                for file in walk(path, _is_library_or_wheel, self.skipped):
                    self.add_file(file)
            else:
                self.add_file(path, named=True)

    def add_environment(self) -> None:
        """The running Python's packages. Wheels among them are data, and never loaded."""
        standard = {*site.getsitepackages(), site.getusersitepackages()}
        extra = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        standard.update(str(Path(entry).absolute()) for entry in extra if entry)
        for entry in sys.path:
            folder = Path(entry)
            holds_packages = entry in standard or folder.name in ("site-packages", "dist-packages")
            if holds_packages and folder.is_dir():
                for file in walk(folder, is_library_name, self.skipped):
                    self.add_file(file)

    def add_file(self, path: Path, *, named: bool = False, label: str = "") -> Source | None:
        """Returns the file's source, unless it is a wheel, a repeat or unreadable."""
        label = label or str(path)
        try:
            status = path.stat()
            if (status.st_dev, status.st_ino) in self._seen:
                return None
            self._seen.add((status.st_dev, status.st_ino))
            if path.suffix == ".whl":
                self._add_wheel(path)
                return None
            source = Source(label, path, self._origins.of(path), status.st_size, named)
        except (OSError, InputError) as error:
            self.skipped.append(Skipped(label, cause(error)))
            return None
        self.found.append(source)
        return source

    def _add_wheel(self, path: Path) -> None:
        with _open_wheel(path) as wheel:
            members = wheel.infolist()
        for member in members:
            if is_library_name(member.filename):
                origin = packaged(path.absolute(), PurePosixPath(member.filename))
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
