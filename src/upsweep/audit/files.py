"""Walks, opens and replaces files without hanging on odd ones or leaving half of one behind."""

import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from upsweep.audit.errors import InputError, Skipped, cause


def open_regular(path: Path) -> IO[bytes]:
    # Opening a named pipe would wait for a writer.
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError("not a regular file")
    return path.open("rb")


def walk(
    root: Path, wanted: Callable[[str], object], skipped: list[Skipped], *, hidden: bool = True
) -> Iterator[Path]:
    """The wanted files below `root` in a fixed order, through links, each folder once."""
    seen: set[Path] = set()
    pending = [root]
    while pending:
        folder = pending.pop()
        real = folder.resolve()
        if real in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            skipped.append(Skipped(str(folder), cause(error)))
            continue
        below = []
        for entry in entries:
            try:
                is_folder = entry.is_dir()
            except OSError as error:
                skipped.append(
                    Skipped(entry.path, cause(error), unreadable=bool(wanted(entry.name)))
                )
                continue
            if not is_folder:
                if wanted(entry.name):
                    yield folder / entry.name
            elif entry.is_symlink() and real.is_relative_to(Path(entry).resolve()):
                skipped.append(Skipped(entry.path, "a symlink loop", unreadable=False))
            elif hidden or not entry.name.startswith("."):
                below.append(folder / entry.name)
        pending += reversed(below)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` only once it is whole."""
    partial = path.with_name(f".upsweep-{secrets.token_hex(8)}")
    try:
        file = partial.open("x+b")
    except OSError as error:
        raise InputError(f"cannot write {path}: {cause(error)}") from error
    try:
        with file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
