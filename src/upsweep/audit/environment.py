"""Finds the folders from which the running Python imports its packages."""

import json
import os
import site
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from upsweep.audit.errors import InputError, Skipped, cause
from upsweep.audit.files import absolute, is_folder, open_regular
from upsweep.audit.origins import recorded_files


def package_folders() -> list[Path]:
    """`site-packages` and `PYTHONPATH`, but not the standard library or the script's folder."""
    standard = {*site.getsitepackages(), site.getusersitepackages()}
    extra = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    standard.update(str(absolute(Path(entry))) for entry in extra if entry)
    return [
        Path(entry)
        for entry in sys.path
        if entry in standard or Path(entry).name in ("site-packages", "dist-packages")
        if is_folder(Path(entry))
    ]


def editable_folders(packages: Path, skipped: list[Skipped]) -> dict[Path, Path | None]:
    """The folders that installs in `packages` point to, each with its `.dist-info` if it has one.

    An editable install is a `.pth` file that lists folders or starts an import hook. Asking a hook
    can start a build, so the whole of its project is taken.
    """
    listed = {path: list(_listed_folders(path, skipped)) for path in sorted(packages.glob("*.pth"))}
    folders: dict[Path, Path | None] = {each: None for path in listed for each in listed[path]}
    for link in sorted(packages.glob("*.dist-info/direct_url.json")):
        if project := _editable_project(link, skipped):
            files = (packages / name for name in recorded_files(link.parent, ".pth"))
            own = [folder for file in files for folder in listed.get(file, ())]
            if not own and not is_folder(project):
                reason = f"{link.parent.name} is an editable install of it, but it is gone"
                skipped.append(Skipped(str(project), reason, unreadable=False))
            else:
                folders |= dict.fromkeys(own or [project], link.parent)
    return folders


def is_foreign(path: Path, folder: bool) -> bool:
    """Whether a project's folder holds what no import of the project reaches."""
    markers = (path / name for name in ("pyvenv.cfg", "conda-meta"))
    return folder and (path.name.startswith(".") or any(map(os.path.lexists, markers)))


def _listed_folders(path_file: Path, skipped: list[Skipped]) -> Iterator[Path]:
    for line in _read(path_file, skipped).splitlines():
        folder = absolute(path_file.parent / line.rstrip())
        if line.strip() and not line.startswith(("#", "import ")) and is_folder(folder):
            yield folder


def _editable_project(link: Path, skipped: list[Skipped]) -> Path | None:
    try:
        match json.loads(_read(link, skipped) or "{}"):
            case {"url": str(url), "dir_info": {"editable": True}}:
                return Path(url2pathname(urlsplit(url).path))
    except ValueError as error:
        skipped.append(Skipped(str(link), f"not valid JSON: {error}"))
    return None


def _read(path: Path, skipped: list[Skipped]) -> str:
    try:
        with open_regular(path) as file:
            return file.read().decode("utf-8-sig", "surrogateescape")
    except (OSError, InputError) as error:
        skipped.append(Skipped(str(path), cause(error)))
        return ""
