"""Walks, opens and replaces files without hanging on odd ones or leaving half of one behind."""

import os
import secrets
import signal
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import IO

from upsweep.audit.errors import InputError, Skipped, cause


def absolute(path: Path) -> Path:
    """With `..` folded and links left as they are."""
    return Path(os.path.normpath(path.absolute()))


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on what it may not read)


def open_regular(path: Path) -> IO[bytes]:
    # Opening a named pipe would wait for a writer.
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError("not a regular file")
    return path.open("rb")


def read_regular(path: Path) -> bytes:
    with open_regular(path) as file:
        return file.read()


def walk(
    root: Path,
    wanted: Callable[[str], object],
    skipped: list[Skipped],
    left_out: Callable[[Path, bool], bool] = lambda path, is_folder: False,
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
                is_dir = entry.is_dir()
            except OSError as error:
                unreadable = bool(wanted(entry.name))
                skipped.append(Skipped(entry.path, cause(error), unreadable))
                continue
            if not (is_dir or wanted(entry.name)) or left_out(folder / entry.name, is_dir):
                continue
            if not is_dir:
                yield folder / entry.name
            elif entry.is_symlink() and real.is_relative_to(Path(entry).resolve()):
                skipped.append(Skipped(entry.path, "a symlink loop", unreadable=False))
            else:
                below.append(folder / entry.name)
        pending += reversed(below)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` only once it is whole."""
    partial = path.with_name(f".upsweep-{secrets.token_hex(8)}")
    with _removed_if_killed(partial):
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


@contextmanager
def _removed_if_killed(path: Path) -> Iterator[None]:
    """Unlike Ctrl-C, these signals end Python without running any `finally`."""

    def remove_and_die(number: int, _: FrameType | None) -> None:
        path.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    endings = signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT
    fatal = [number for number in endings if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, remove_and_die)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
