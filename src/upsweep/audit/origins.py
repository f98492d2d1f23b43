"""Tells which libraries were built and shipped together, and which stand in for each other."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from upsweep.audit.distributions import checkout_of, recorded_files
from upsweep.audit.files import absolute

_FLAVOUR = re.compile(r"cpu|gpu|xpu|hip|cuda[\d_.]*|cu\d+|rocm[\d_.]*")
_ABI_TAG = re.compile(r"\.(?:abi3|(?P<python>cpython-\d+[a-z]*|pypy\d+-pp\d+)[\w-]*)(?=\.so\Z)")
# Where setuptools lays out what it will install, as in build/lib.linux-x86_64-cpython-311.
_STAGING = re.compile(r"lib\.linux-[\w.-]+")


@dataclass(frozen=True)
class Origin:
    build: str
    """The wheel, installed distribution or package folder; for a loose file, the file itself."""
    module: PurePath
    """Its path without any ABI tag, relative to where Python imports it from if that is known."""
    python: str | None
    """The one version of Python that can import it, as its ABI tag tells."""
    project: str | None = None
    flavour: PurePath | None = None
    """The folder, if it is named for one kind of device, like Open3D's `cpu/` and `cuda/`."""
    installed: bool = False
    """Whether a wheel or a RECORD lists it."""
    checkout: Path | None = None
    """The local project that it was installed from."""

    def excludes(self, other: "Origin") -> bool:
        """Whether a process holds libraries of this origin or of the other, never both."""
        if self.python and other.python and self.python != other.python:
            return True
        strangers = self.installed and other.installed and self.build != other.build
        if self.module == other.module and not strangers:
            return True
        if self.build != other.build:
            return self.project is not None and self.project == other.project
        mine, theirs = self.flavour, other.flavour
        return bool(mine and theirs and mine != theirs and mine.parent == theirs.parent)


def packaged(build: Path, library: PurePath, *, installed: bool) -> Origin:
    """The origin of a library in a wheel, `.dist-info` folder or package named `build`."""
    project = re.sub(r"[_.]+", "-", build.name.partition("-")[0]).lower()
    flavour = library.parent if _FLAVOUR.fullmatch(library.parent.name) else None
    return Origin(str(build), *_untagged(library), project, flavour, installed)


class Origins:
    """Finds the distribution that installed a file, reading each RECORD once."""

    def __init__(self) -> None:
        self._installed: dict[Path, dict[str, Path]] = {}

    def of(self, path: Path, editable: Path | None = None) -> Origin:
        """`editable` is the `.dist-info` folder of an editable install that the file is part of."""
        path = absolute(path)
        for folder in path.parents:
            relative = path.relative_to(folder)
            if distribution := self._installed_in(folder).get(relative.as_posix()):
                origin = packaged(distribution, relative, installed=True)
                checkout = checkout_of(distribution)
                return replace(origin, checkout=checkout.folder) if checkout else origin
        root = _import_root(path)
        module = path.relative_to(root) if root else path
        if editable:
            return packaged(editable, module, installed=False)
        if root and len(module.parts) > 1:
            return packaged(root / module.parts[0], module, installed=False)
        return Origin(str(path), *_untagged(module))

    def _installed_in(self, folder: Path) -> dict[str, Path]:
        if folder not in self._installed:
            self._installed[folder] = {
                name: distribution
                for distribution in folder.glob("*.dist-info")
                for name in recorded_files(distribution, ".so")
            }
        return self._installed[folder]


def _import_root(path: Path) -> Path | None:
    if staged := [folder for folder in path.parents if _STAGING.fullmatch(folder.name)]:
        return staged[0]
    packages = [folder for folder in path.parents if os.access(folder / "__init__.py", os.F_OK)]
    if not packages:
        return None
    package = packages[0]
    while package.parent in packages and package.parent != package:
        package = package.parent
    return package.parent


def _untagged(library: PurePath) -> tuple[PurePath, str | None]:
    tag = _ABI_TAG.search(library.name)
    return library.parent / _ABI_TAG.sub("", library.name), tag["python"] if tag else None
