"""Compiled code on disk. Whatever goes wrong here costs a compile, never a failure."""

import contextlib
import hashlib
import logging
import os
import stat
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

DEFAULT_CAPACITY = 512 << 20
ENTRY, PARTIAL = ".entry", ".partial"
"""The suffixes of our files: whole ones, and those being written."""
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_log = logging.getLogger("upsweep")


class NoCacheRoot(RuntimeError):
    """The cache would be in a home directory that does not exist."""


def cache_root() -> Path:
    """`UPSWEEP_CACHE_DIR`, or `upsweep` in the user's cache directory. It may not exist yet."""
    try:
        if not (place := os.environ.get("UPSWEEP_CACHE_DIR")):
            from platformdirs import user_cache_dir  # only here, as it takes milliseconds

            place = user_cache_dir("upsweep", appauthor=False, opinion=False)
        return Path(place).expanduser().absolute()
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


@contextlib.contextmanager
def logged_compile(kernel: str, target: str) -> Iterator[None]:
    """Logs one line for a kernel that is compiled, as opposed to found in the cache."""
    start = time.perf_counter()
    yield
    _log.info("compiled %s for %s in %.2f s", kernel, target, time.perf_counter() - start)


class DiskCache:
    """Bytes by key, safe among threads and processes. The least recently used go first."""

    def __init__(self, name: str, capacity: int = DEFAULT_CAPACITY) -> None:
        self._directory = cache_directory(name)
        self._capacity = capacity
        self._allowance = 0  # bytes we may write before measuring the directory again

    def get(self, key: str) -> bytes | None:
        """What was put under `key`, unless it is gone or damaged."""
        if self._directory is None:
            return None
        path = self._directory / _file_name(key)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        checksum, payload = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, payload):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return payload

    def put(self, key: str, payload: bytes) -> None:
        """`key` is any text that holds everything the payload depends on."""
        if self._directory is None:
            return
        path = self._directory / _file_name(key)
        with contextlib.suppress(OSError):
            _write_atomically(path, _checksum(path, payload) + payload)
            self._allowance -= _CHECKSUM_BYTES + len(payload)
            if self._allowance < 0:
                self._evict(self._directory)

    def _evict(self, directory: Path) -> None:
        entries = []
        for path in directory.iterdir():
            with contextlib.suppress(OSError):  # another process may be evicting too
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if total <= self._capacity:
                break
            if path.suffix in (ENTRY, PARTIAL):
                path.unlink(missing_ok=True)
                total -= size
        # Other processes write too, so take only a share of what is left.
        self._allowance = (self._capacity - total) // 16


def _file_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest() + ENTRY


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _write_atomically(path: Path, content: bytes) -> None:
    descriptor, name = tempfile.mkstemp(dir=path.parent, suffix=PARTIAL)
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
