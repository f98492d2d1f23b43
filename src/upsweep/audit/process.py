"""Reads a live process through /proc: its libraries, and what their GOT slots point to.

The process is neither stopped nor written to.
"""

import os
from bisect import bisect_right
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from upsweep.audit import elf
from upsweep.audit.elf import ElfFile
from upsweep.audit.errors import InputError, Skipped, cause
from upsweep.audit.library import Library, Symbol
from upsweep.audit.sources import Source, Sources

DELETED = " (deleted)"


class Mapping(NamedTuple):
    start: int
    end: int
    executable: bool
    offset: int
    path: str


class Process(ExitStack):
    """Adds a process's libraries to `sources`, and then tells how each is bound."""

    def __init__(self, pid: int, sources: Sources) -> None:
        super().__init__()
        self._folder = Path(f"/proc/{pid}")
        self._code: dict[Source, Mapping] = {}
        self._spans: list[tuple[int, int, str]] = []
        self._bound: list[Symbol] = []
        self._memory: int | None = None
        try:
            lines = (self._folder / "maps").read_bytes().splitlines()
        except OSError as error:
            reason = "no such process" if isinstance(error, FileNotFoundError) else cause(error)
            sources.skipped.append(Skipped(f"process {pid}", reason))
            return
        if not lines:
            sources.skipped.append(Skipped(f"process {pid}", "it has exited, or is the kernel's"))
            return
        for mapping in map(_parse, lines):
            # A plain mmap of a library is in the list too, but is not executable.
            is_code = mapping.executable and mapping.path.startswith("/")
            if is_code and not mapping.path.startswith(("/memfd:", "/dev/", "/SYSV")):
                path = self._file_of(mapping)
                if source := sources.add_file(path, label=mapping.path):
                    self._code.setdefault(source, mapping)
        try:
            self._memory = os.open(self._folder / "mem", os.O_RDONLY)
            self.callback(os.close, self._memory)
        except OSError as error:
            reason = f"cannot read its memory ({cause(error)}): owners need the right to ptrace it"
            sources.skipped.append(Skipped(f"process {pid}", reason))

    def bind(self, library: Library, file: ElfFile) -> None:
        """Record the address that the library uses for each of its symbols."""
        mapping = self._code.get(library.source)
        library.live = mapping is not None
        if mapping is None or self._memory is None:
            return
        base = _base(file, mapping)
        end = base + max(load.address + load.memory_size for load in file.loads)
        self._spans.append((base + file.loads[0].address, end, library.label))

        rows = file.relocations
        lazy = rows["type"] == elf.LAZY_RELOCATION[file.machine]
        # Eager slots come last and win: they are always filled in.
        slots = {row[2]: row for row in (*rows[lazy].tolist(), *rows[~lazy].tolist())}
        symbols = [*library.kernels.values()]
        for static in library.statics.values():
            symbols += filter(None, (static.data, static.guard, static.accessor))
        for symbol in symbols:
            if file.symbols["info"][symbol.index] & 15 == elf.STT_TLS:
                continue  # it has an address per thread
            own = base + symbol.address
            symbol.bound_to = own
            if symbol.looked_up:
                slot, kind, _, addend = slots[symbol.index]
                target = int.from_bytes(self._read(base + slot), "little") - addend
                # Until the first call, a lazy slot points back into the library's own PLT.
                is_lazy = kind == elf.LAZY_RELOCATION[file.machine]
                waiting = is_lazy and target != own and base <= target < end
                symbol.bound_to = None if waiting else target
            self._bound.append(symbol)

    def name_owners(self) -> None:
        spans = sorted(self._spans)
        starts = [start for start, _, _ in spans]
        for symbol in self._bound:
            if symbol.bound_to is not None:
                start, end, label = spans[bisect_right(starts, symbol.bound_to) - 1]
                symbol.owner = label if start <= symbol.bound_to < end else None

    def _file_of(self, mapping: Mapping) -> Path:
        if mapping.path.endswith(DELETED):
            return self._folder / "map_files" / f"{mapping.start:x}-{mapping.end:x}"
        # In a container, the path means something only below the process's own root.
        return self._folder / "root" / mapping.path.lstrip("/")

    def _read(self, address: int) -> bytes:
        assert self._memory is not None
        try:
            word = os.pread(self._memory, 8, address)
        except (OSError, OverflowError):
            word = b""
        if len(word) < 8:
            raise InputError("it was unloaded, or the process exited, while it was read")
        return word


def _parse(line: bytes) -> Mapping:
    span, permissions, offset, _, _, *path = os.fsdecode(line).split(maxsplit=5)
    start, end = (int(address, 16) for address in span.split("-"))
    name = "".join(path).replace("\\012", "\n")
    return Mapping(start, end, "x" in permissions, int(offset, 16), name)


def _base(file: ElfFile, code: Mapping) -> int:
    for load in file.loads:
        overlaps = (
            load.offset - (code.end - code.start) < code.offset < load.offset + load.file_size
        )
        if load.flags & elf.PF_X and overlaps:
            return code.start - code.offset + load.offset - load.address
    raise InputError("the file on disk is not the one that the process loaded")
