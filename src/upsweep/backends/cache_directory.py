"""Where compiled kernels are kept between processes."""

import os
import stat
import warnings
from pathlib import Path


class NoCacheRoot(RuntimeError):
    """The cache would be in a home directory that does not exist."""


def cache_root() -> Path:
    """`UPSWEEP_CACHE_DIR`, or `upsweep` in the user's cache directory. It may not exist yet."""
    try:
        if chosen := os.environ.get("UPSWEEP_CACHE_DIR"):
            return Path(chosen).expanduser().absolute()
        base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
        return (Path(base) if base else Path.home() / ".cache").absolute() / "upsweep"
    except RuntimeError:
        raise NoCacheRoot(
            "no home directory was found, so kernels are not kept: "
            "set UPSWEEP_CACHE_DIR to a full path"
        ) from None


def cache_directory(name: str) -> Path | None:
    """One back end's directory, made on demand, or None if there can be no safe one.

    It may be read-only, so a caller must tolerate a failed write.
    """
    try:
        directory = cache_root() / name
        directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.mkdir(mode=0o700, exist_ok=True)
        status = directory.stat()
    except (OSError, NoCacheRoot):
        return None
    if _others_can_write(status):
        # What is kept here gets executed.
        warnings.warn(
            f"Upsweep is not caching kernels in {directory}, because another user can write "
            "there; set UPSWEEP_CACHE_DIR to a directory of your own",
            stacklevel=2,
        )
        return None
    return directory


def _others_can_write(status: os.stat_result) -> bool:
    if os.name != "posix":
        return False
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return bool(shared) or status.st_uid not in (0, os.geteuid())
