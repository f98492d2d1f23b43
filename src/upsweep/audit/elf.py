"""Reads what the dynamic linker reads of a 64-bit ELF file, and nothing else.

Section headers are never consulted: a loader ignores them, so they may be stripped or wrong.
Every offset and size comes from the file, so every read goes through `ElfFile.read` to be checked.
"""

import os
import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import IO, TypeVar

import numpy as np
from numpy.typing import NDArray

from upsweep.audit.errors import InputError, NotALibrary

MAGIC = b"\x7fELF"
SNIFF_BYTES = 1024
X86_64, AARCH64 = "x86-64", "AArch64"
MACHINES = {62: X86_64, 183: AARCH64}
COPY_RELOCATION = {X86_64: 5, AARCH64: 1024}
LAZY_RELOCATION = {X86_64: 7, AARCH64: 1026}
# Far above any real table, and low enough that a corrupt size cannot exhaust memory.
MAX_TABLE_BYTES = 1 << 28
LINKER_SCRIPT = re.compile(rb"\b(INPUT|GROUP|OUTPUT_FORMAT)\s*\(|GNU ld script")

HEADER = np.dtype(
    [
        *[("magic", "S4"), ("class", "u1"), ("data", "u1"), ("padding", "V10")],
        *[("type", "<u2"), ("machine", "<u2"), ("version", "<u4"), ("entry", "<u8")],
        *[("phoff", "<u8"), ("shoff", "<u8"), ("flags", "<u4"), ("ehsize", "<u2")],
        *[("phentsize", "<u2"), ("phnum", "<u2"), ("sections", "V6")],
    ]
)
SEGMENT = np.dtype(
    [
        *[("type", "<u4"), ("flags", "<u4"), ("offset", "<u8"), ("address", "<u8")],
        *[("physical", "<u8"), ("file_size", "<u8"), ("memory_size", "<u8"), ("align", "<u8")],
    ]
)
DYNAMIC = np.dtype([("tag", "<i8"), ("value", "<u8")])
SYMBOL = np.dtype(
    [
        *[("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2")],
        *[("address", "<u8"), ("size", "<u8")],
    ]
)
RELOCATION = np.dtype([("address", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
VERSION_DEFINITION = np.dtype(
    [
        *[("revision", "<u2"), ("flags", "<u2"), ("index", "<u2"), ("count", "<u2")],
        *[("hash", "<u4"), ("aux", "<u4"), ("next", "<u4")],
    ]
)
WORD = np.dtype(np.uint32).newbyteorder("<")
HALF_WORD = np.dtype(np.uint16).newbyteorder("<")

ET_EXEC, ET_DYN = 2, 3
PT_LOAD, PT_DYNAMIC = 1, 2
PT_GNU_EH_FRAME, PT_GNU_RELRO = 0x6474E550, 0x6474E552
PF_X, PF_W = 1, 2
STT_OBJECT, STT_FUNC, STT_TLS = 1, 2, 6
STV_DEFAULT, STV_HIDDEN, STV_PROTECTED = 0, 2, 3
DF_1_PIE = 0x08000000

Table = NDArray[np.void]
Row = TypeVar("Row", bound=np.generic)


class Binding(IntEnum):
    LOCAL = 0
    GLOBAL = 1
    WEAK = 2
    UNIQUE = 10


class Tag(IntEnum):
    NULL = 0
    NEEDED = 1
    PLTRELSZ = 2
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    STRSZ = 10
    SONAME = 14
    RPATH = 15
    JMPREL = 23
    RUNPATH = 29
    GNU_HASH = 0x6FFFFEF5
    VERSYM = 0x6FFFFFF0
    FLAGS_1 = 0x6FFFFFFB
    VERDEF = 0x6FFFFFFC


@dataclass(frozen=True)
class Segment:
    type: int
    flags: int
    offset: int
    address: int
    physical: int
    file_size: int
    memory_size: int
    align: int

    def covers(self, address: int) -> bool:
        return self.address <= address < self.address + self.memory_size


def check_magic(start: bytes) -> None:
    """Say what a file is, from its first bytes, unless it is ELF."""
    if start.startswith(MAGIC):
        return
    if LINKER_SCRIPT.search(start):
        raise NotALibrary("a linker script, not a library")
    raise InputError("not an ELF file" if start else "an empty file")


class ElfFile:
    """A dynamically linked ELF file, read from an open file as its tables are asked for."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = file.fileno()
        self._size = os.fstat(self._descriptor).st_size
        header = self._header()
        self.machine = MACHINES[int(header["machine"])]
        rows = self.table(int(header["phoff"]), SEGMENT, int(header["phnum"]), "program headers")
        self.segments = [Segment(*row) for row in rows.tolist()]
        self.loads, self._relro = self.segments_of(PT_LOAD), self.segments_of(PT_GNU_RELRO)
        if any(load.offset + load.file_size > self._size for load in self.loads if load.file_size):
            raise InputError("truncated ELF file: a segment ends past the end of the file")
        self._dynamic = self._dynamic_entries()
        self._tags = dict(self._dynamic)
        self._name_bytes_read = 0
        self.is_executable = bool(
            header["type"] == ET_EXEC or self._tags.get(Tag.FLAGS_1, 0) & DF_1_PIE
        )

    def read(self, offset: int, size: int, what: str) -> bytes:
        if offset < 0 or size < 0 or offset + size > self._size:
            raise InputError(f"truncated or corrupt ELF file: no room in the file for its {what}")
        if size > MAX_TABLE_BYTES:
            raise InputError(f"corrupt ELF file: {size} bytes claimed for its {what}")
        data = os.pread(self._descriptor, size, offset)
        if len(data) < size:
            raise InputError("the file shrank while it was read")
        return data

    def table(self, offset: int, row: np.dtype[Row], count: int, what: str) -> NDArray[Row]:
        return np.frombuffer(self.read(offset, count * row.itemsize, what), row)

    def table_at(self, address: int, row: np.dtype[Row], count: int, what: str) -> NDArray[Row]:
        return self.table(self.offset_of(address, what), row, count, what)

    def offset_of(self, address: int, what: str) -> int:
        for load in self.loads:
            if load.address <= address < load.address + load.file_size:
                return load.offset + address - load.address
        raise InputError(f"corrupt ELF file: no segment holds its {what}")

    def initial_bytes(self, address: int, size: int) -> bytes:
        """What memory holds before relocation. Past a segment's part of the file that is zeros."""
        for load in self.loads:
            if load.address <= address <= load.address + load.file_size - size:
                return self.read(load.offset + address - load.address, size, "data")
        return bytes(size)

    def segments_of(self, kind: int) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == kind]

    def is_writable(self, address: int) -> bool:
        """Whether the address can still be written once the library is relocated."""
        at_first = any(load.flags & PF_W and load.covers(address) for load in self.loads)
        return at_first and not any(relro.covers(address) for relro in self._relro)

    @property
    def soname(self) -> str | None:
        return self.string(self._tags[Tag.SONAME]) if Tag.SONAME in self._tags else None

    @property
    def needed(self) -> list[str]:
        return [self.string(value) for tag, value in self._dynamic if tag == Tag.NEEDED]

    @property
    def rpath(self) -> list[str]:
        """Void beside a RUNPATH."""
        return [] if Tag.RUNPATH in self._tags else self._folders(Tag.RPATH)

    @property
    def runpath(self) -> list[str]:
        return self._folders(Tag.RUNPATH)

    @cached_property
    def strings(self) -> bytes:
        offset = self.offset_of(self._require(Tag.STRTAB), "string table")
        return self.read(offset, self._require(Tag.STRSZ), "string table")

    def string(self, offset: int) -> str:
        end = self.strings.find(b"\0", offset) if offset < len(self.strings) else -1
        if end < 0:
            raise InputError("corrupt ELF file: a name lies outside its string table")
        # Names may overlap, but a table that has lost its terminators would take quadratic time.
        self._name_bytes_read += end - offset
        if self._name_bytes_read > 64 * len(self.strings) + (1 << 20):
            raise InputError("corrupt ELF file: its names run into each other")
        return self.strings[offset:end].decode("utf-8", "backslashreplace")

    @cached_property
    def symbols_offset(self) -> int:
        return self.offset_of(self._require(Tag.SYMTAB), "symbol table")

    @cached_property
    def symbols(self) -> Table:
        return self.table(self.symbols_offset, SYMBOL, self._symbol_count(), "symbol table")

    @cached_property
    def relocations(self) -> Table:
        """The dynamic relocations that name a symbol."""
        rows = self._named_relocations
        if len(rows) and rows["symbol"].max() >= len(self.symbols):
            raise InputError("corrupt ELF file: a relocation names a symbol that it does not have")
        return rows

    @cached_property
    def _named_relocations(self) -> Table:
        found = [np.empty(0, RELOCATION)]
        for start, size in ((Tag.RELA, Tag.RELASZ), (Tag.JMPREL, Tag.PLTRELSZ)):
            if count := self._tags.get(size, 0) // RELOCATION.itemsize:
                rows = self.table_at(self._require(start), RELOCATION, count, "relocations")
                found.append(rows[rows["symbol"] != 0])
        return np.concatenate(found)

    def version_of(self, symbol: int) -> str | None:
        """The version that this file gives a symbol it defines."""
        names = self._version_names
        return names.get(int(self._version_indices[symbol]) & 0x7FFF) if names else None

    @cached_property
    def _version_indices(self) -> NDArray[np.uint16]:
        address = self._require(Tag.VERSYM)
        return self.table_at(address, HALF_WORD, len(self.symbols), "symbol versions")

    @cached_property
    def _version_names(self) -> dict[int, str]:
        names: dict[int, str] = {}
        address = self._tags.get(Tag.VERDEF)
        while address is not None:
            entry = self.table_at(address, VERSION_DEFINITION, 1, "symbol versions")[0]
            if entry["index"] in names:
                raise InputError("corrupt ELF file: a symbol version is defined twice")
            name = self.table_at(address + int(entry["aux"]), WORD, 1, "symbol versions")[0]
            names[int(entry["index"])] = self.string(int(name))
            address = address + int(entry["next"]) if entry["next"] else None
        names.pop(1, None)  # the file's own name, which stands for "no version"
        return names

    def _header(self) -> np.void:
        check_magic(os.pread(self._descriptor, SNIFF_BYTES, 0))
        header: np.void = self.table(0, HEADER, 1, "header")[0]
        if header["class"] not in (1, 2) or header["data"] not in (1, 2):
            raise InputError("corrupt ELF file: its header gives no word size or byte order")
        if (header["class"], header["data"]) != (2, 1) or int(header["machine"]) not in MACHINES:
            raise NotALibrary("an ELF file for a machine other than x86-64 and AArch64")
        if header["type"] not in (ET_EXEC, ET_DYN):
            raise NotALibrary("an ELF file, but neither a shared library nor a program")
        if header["phentsize"] != SEGMENT.itemsize:
            raise InputError("corrupt ELF file: its program headers have the wrong size")
        return header

    def _dynamic_entries(self) -> list[tuple[int, int]]:
        found = self.segments_of(PT_DYNAMIC)
        if not found or not found[0].file_size:
            raise NotALibrary("an ELF file with no dynamic section (static, or debug symbols)")
        count = found[0].file_size // DYNAMIC.itemsize
        rows = self.table_at(found[0].address, DYNAMIC, count, "dynamic section")
        ends = np.flatnonzero(rows["tag"] == Tag.NULL)
        if not len(ends):
            raise InputError("corrupt ELF file: its dynamic section has no end")
        entries: list[tuple[int, int]] = rows[: ends[0]].tolist()
        return entries

    def _folders(self, tag: Tag) -> list[str]:
        text = self.string(self._tags[tag]) if tag in self._tags else ""
        return text.split(":") if text else []

    def _require(self, tag: Tag) -> int:
        if tag not in self._tags:
            raise InputError(f"corrupt ELF file: its dynamic section has no DT_{tag.name}")
        return self._tags[tag]

    def _symbol_count(self) -> int:
        """ELF stores no count: only the hash table knows where the symbols end."""
        if Tag.GNU_HASH not in self._tags:
            return int(self.table_at(self._require(Tag.HASH), WORD, 2, "hash table")[1])
        start = self.offset_of(self._tags[Tag.GNU_HASH], "hash table")
        buckets, first_hashed, bloom_words, _ = self.table(start, WORD, 4, "hash table").tolist()
        start += 16 + 8 * bloom_words
        last = int(self.table(start, WORD, buckets, "hash table").max(initial=0))
        if not last or last < first_hashed:
            # Nothing is exported, and GNU ld then leaves the imports uncounted too.
            return max(int(first_hashed), int(self._named_relocations["symbol"].max(initial=0)) + 1)
        # The last bucket's chain runs to the last symbol, and its last word is odd.
        chains = start + 4 * (buckets - first_hashed)
        while True:
            offset = chains + 4 * last
            count = max(1, min(4096, (self._size - offset) // 4))
            words = self.table(offset, WORD, count, "hash table")
            if len(ends := np.flatnonzero(words & 1)):
                return last + int(ends[0]) + 1
            last += len(words)
