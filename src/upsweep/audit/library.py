"""The few symbols of a library that can collide, kept after its file is closed."""

from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from upsweep.audit import elf, fatbin
from upsweep.audit.catalog import is_cub_cache, is_stateless
from upsweep.audit.elf import Binding, ElfFile
from upsweep.audit.mangling import GUARD, CubBuild, cub_builds, guarded_by, is_cub, split_local
from upsweep.audit.sources import Source

POINTER_BYTES = 8


@dataclass(slots=True)
class Symbol:
    """One library's definition of a name."""

    index: int
    address: int
    size: int
    binding: int
    exported: bool
    looked_up: bool
    """Whether the library asks the dynamic linker for it, instead of using its own copy."""
    writable: bool
    version: str | None
    initial: bytes | None
    """The value in the file, of a variable too small to hold an address."""
    bound_to: int | None = None
    """In a live process, the address that the library uses."""
    owner: str | None = None
    """In a live process, the library that holds that address."""

    @property
    def unique(self) -> bool:
        return self.binding == Binding.UNIQUE


@dataclass(slots=True)
class Static:
    """A variable. Either half may be missing from the dynamic symbol table."""

    data: Symbol | None = None
    guard: Symbol | None = None
    accessor: Symbol | None = None
    """The inline function that the variable is local to."""

    @property
    def halves(self) -> list[Symbol]:
        return [half for half in (self.data, self.guard) if half]

    @property
    def has_lone_guard(self) -> bool:
        return bool(self.guard and self.guard.looked_up and not (self.data and self.data.looked_up))

    def is_hazard(self, symbol: str) -> bool:
        """Whether it is known to be unsafe to share, whichever library it meets."""
        if self.has_lone_guard:
            return not is_stateless(symbol)
        is_exposed = bool(self.data and self.data.exported and self.data.writable)
        return is_exposed and is_cub_cache(symbol)


@dataclass(eq=False)
class Library:
    source: Source
    machine: str
    soname: str | None
    needed: list[str]
    rpath: list[str]
    runpath: list[str]
    is_executable: bool
    statics: dict[str, Static] = field(default_factory=dict)
    """By the symbol of the data."""
    kernels: dict[str, Symbol] = field(default_factory=dict)
    """The functions of CUB and Thrust: kernel stubs and their launchers."""
    imported_data: set[str] = field(default_factory=set)
    cub_builds: list[CubBuild] = field(default_factory=list)
    architectures: frozenset[frozenset[int]] = frozenset()
    """Those of its GPU code, if it exports some of CUB."""
    found: dict[str, "Library"] = field(default_factory=dict)
    """Where the dynamic linker's search leads for each name in `needed`."""
    live: bool = False
    """Whether the audited process has loaded it."""

    @property
    def names(self) -> list[str]:
        """Those by which another library can need it."""
        return [name for name in (self.soname, PurePath(self.label).name) if name]

    @property
    def label(self) -> str:
        return self.source.label


def read_library(source: Source, file: ElfFile) -> Library:
    library = Library(
        source, file.machine, file.soname, file.needed, file.rpath, file.runpath, file.is_executable
    )
    table, relocations = file.symbols, file.relocations
    binding, kind = table["info"] >> 4, table["info"] & 15
    relocated = np.zeros(len(table), bool)
    relocated[relocations["symbol"]] = True
    defined = table["section"] != 0
    # A program's copy of a library's variable is an import, though it has an address.
    defined[relocations["symbol"][relocations["type"] == elf.COPY_RELOCATION[file.machine]]] = False
    # With -flto, or gold's --no-gnu-unique, what is otherwise WEAK or UNIQUE comes out GLOBAL.
    mergeable = defined & np.isin(binding, (Binding.GLOBAL, Binding.WEAK, Binding.UNIQUE))
    is_data = np.isin(kind, (elf.STT_OBJECT, elf.STT_TLS))

    def named(wanted: NDArray[np.bool_]) -> list[tuple[int, str]]:
        indices = np.flatnonzero(wanted)
        names = map(file.string, table["name"][indices].tolist())
        return list(zip(indices.tolist(), names, strict=True))

    def symbol(index: int) -> Symbol:
        _, info, other, _, address, size = table[index].item()
        is_small = info & 15 == elf.STT_OBJECT and size < POINTER_BYTES
        return Symbol(
            index,
            address,
            size,
            binding=info >> 4,
            exported=other & 3 in (elf.STV_DEFAULT, elf.STV_PROTECTED),
            looked_up=other & 3 == elf.STV_DEFAULT and bool(relocated[index]),
            writable=info & 15 == elf.STT_TLS or file.is_writable(address),
            version=file.version_of(index),
            initial=file.initial_bytes(address, size) if is_small else None,
        )

    variables = named(mergeable & is_data)
    unique = set(np.flatnonzero(binding == Binding.UNIQUE).tolist())
    plain = set(np.flatnonzero(is_data & (binding == Binding.GLOBAL)).tolist())
    # Unless the library shows signs of such linking, a GLOBAL variable is not an inline one.
    rebound = not unique or any(
        index in plain and name.startswith((GUARD, "_ZZ")) for index, name in variables
    )
    for index, name in variables:
        if name.startswith(GUARD):
            library.statics.setdefault(guarded_by(name), Static()).guard = symbol(index)
    for index, name in variables:
        is_inline = name.startswith("_Z") and (rebound or index not in plain)
        is_cxx = is_inline or name in library.statics or index in unique
        # _ZT is vtables and type information, which must merge for exceptions to be caught.
        if is_cxx and not name.startswith((GUARD, "_ZT")):
            library.statics.setdefault(name, Static()).data = symbol(index)

    locals_of: dict[str, list[Static]] = {}
    for name, static in library.statics.items():
        if local := split_local(name):
            locals_of.setdefault(local[0], []).append(static)
    for index, name in named(mergeable & (kind == elf.STT_FUNC)):
        for static in locals_of.get(name, ()):
            static.accessor = symbol(index)
        if is_cub(name):
            library.kernels[name] = symbol(index)

    library.imported_data = {name for _, name in named(~defined & is_data)}
    library.cub_builds = cub_builds([*library.statics, *library.kernels])
    if library.kernels or any(map(is_cub_cache, library.statics)):
        library.architectures = fatbin.architectures(file)
    return library
