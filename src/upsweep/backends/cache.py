"""Compiled code on disk. Whatever goes wrong here costs a compile, never a failure."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from upsweep.backends.cache_directory import cache_directory

DEFAULT_CAPACITY = 512 << 20
ENTRY, PARTIAL = ".entry", ".partial"
"""The suffixes of our files: whole ones, and those being written."""
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class DiskCache:
    """Bytes by key, safe among threads and processes. The least recently used go first."""

    def __init__(self, name: str, capacity: int = DEFAULT_CAPACITY) -> None:
        self._directory = cache_directory(name)
        self._capacity = capacity
        self._room = 0  # bytes we may write before measuring the directory again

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
            self._room -= _CHECKSUM_BYTES + len(payload)
            if self._room < 0:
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
        self._room = (self._capacity - total) // 16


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
