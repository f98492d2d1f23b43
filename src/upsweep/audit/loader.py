"""Where glibc's dynamic linker looks for a library, in the order that ld.so(8) gives."""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import product
from pathlib import Path

from upsweep.audit import elf
from upsweep.audit.errors import InputError, NotALibrary
from upsweep.audit.files import open_regular

CACHE = Path("/etc/ld.so.cache")
_CACHE_HEADER = struct.Struct("<20sI24x")  # magic, number of entries
_CACHE_ENTRY = struct.Struct("<4xII12x")  # offsets of the name and of the path
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_ARCHITECTURES = {elf.X86_64: "x86_64", elf.AARCH64: "aarch64"}
_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)\b|\{(ORIGIN|LIB|PLATFORM)\})")


def library_path() -> list[str]:
    value = os.environ.get("LD_LIBRARY_PATH")
    return re.split("[:;]", value) if value else []


def expand(entries: Iterable[str], machine: str, origin: Path | None) -> Iterator[Path]:
    """The paths that the entries stand for. Without an `origin`, those that need one are lost."""
    values = {
        "ORIGIN": [str(origin)] if origin else [],
        "LIB": _lib_folders(machine),
        "PLATFORM": [_ARCHITECTURES[machine]],
    }
    for entry in entries:
        # Text and tokens alternate, once each token's unused group is dropped.
        parts = [part for part in _TOKEN.split(entry) if part is not None]
        choices = (values[part] if index % 2 else [part] for index, part in enumerate(parts))
        yield from (Path("".join(choice)) for choice in product(*choices))


def system_paths(name: str, machine: str) -> list[Path]:
    defaults = (Path(top, lib, name) for lib in _lib_folders(machine) for top in ("/", "/usr"))
    return [*_cached().get(name, ()), *defaults]


def first_loadable(paths: Iterable[Path], machine: str) -> Path | None:
    """The linker passes over what it cannot open or what is for another machine."""
    for path in paths:
        try:
            with open_regular(path) as file:
                if elf.ElfFile(file).machine != machine:
                    continue
        except (OSError, NotALibrary):
            continue
        except InputError:
            pass  # damage ends the search, and is reported when the file is read
        return path.parent.resolve() / path.name
    return None


def _lib_folders(machine: str) -> list[str]:
    """Which of them `$LIB` means depends on the distribution."""
    return [f"lib/{_ARCHITECTURES[machine]}-linux-gnu", "lib64", "lib"]


@cache
def _cached() -> dict[str, list[Path]]:
    paths: dict[str, list[Path]] = {}
    try:
        data = CACHE.read_bytes()
        data = data[data.index(_CACHE_MAGIC) :]  # an older format may come first
        _, count = _CACHE_HEADER.unpack_from(data)
        entries = data[_CACHE_HEADER.size :][: count * _CACHE_ENTRY.size]
        for offsets in _CACHE_ENTRY.iter_unpack(entries):
            name, path = (os.fsdecode(data[at : data.index(0, at)]) for at in offsets)
            paths.setdefault(name, []).append(Path(path))
    except (OSError, ValueError, struct.error):
        return {}  # the linker too does without a cache that it cannot read
    return paths
