"""Finds the folders from which the running Python imports its packages."""

import os
import site
import sys
from pathlib import Path

from upsweep.audit.distributions import checkout_of, recorded_files
from upsweep.audit.errors import InputError, Skipped, cause
from upsweep.audit.files import absolute, is_folder, read_regular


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
    listed = {path: _listed_folders(path, skipped) for path in sorted(packages.glob("*.pth"))}
    folders: dict[Path, Path | None] = {each: None for path in listed for each in listed[path]}
    for distribution in sorted(packages.glob("*.dist-info")):
        if (checkout := checkout_of(distribution)) and checkout.editable:
            files = (packages / name for name in recorded_files(distribution, ".pth"))
            own = [folder for file in files for folder in listed.get(file, ())]
            if own or is_folder(checkout.folder):
                folders |= dict.fromkeys(own or [checkout.folder], distribution)
            else:
                reason = f"{distribution.name} is an editable install of it, but it is gone"
                skipped.append(Skipped(str(checkout.folder), reason, unreadable=False))
    return folders


def is_foreign(path: Path, folder: bool) -> bool:
    """Whether a project's folder holds what no import of the project reaches."""
    markers = (path / name for name in ("pyvenv.cfg", "conda-meta"))
    return folder and (path.name.startswith(".") or any(map(os.path.lexists, markers)))


def _listed_folders(path_file: Path, skipped: list[Skipped]) -> list[Path]:
    try:
        lines = read_regular(path_file).decode("utf-8-sig", "surrogateescape").splitlines()
    except (OSError, InputError) as error:
        skipped.append(Skipped(str(path_file), cause(error)))
        return []
    entries = (line.rstrip() for line in lines if not line.startswith(("#", "import ")))
    return list(filter(is_folder, (absolute(path_file.parent / each) for each in entries if each)))
