"""The few symbols of a library that can collide, kept after its file is closed."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from upsweep.audit import elf
from upsweep.audit.catalog import is_cub_cache, is_stateless
from upsweep.audit.elf import Binding, ElfFile
from upsweep.audit.mangling import GUARD, CubBuild, cub_builds, guarded_by, is_cub, split_local
from upsweep.audit.sources import Source


@dataclass(slots=True)
class Symbol:
    """One library's definition of a name."""

    index: int
    address: int
    size: int
    unique: bool
    exported: bool
    looked_up: bool
    """Whether the library asks the dynamic linker for it, instead of using its own copy."""
    writable: bool
    version: str | None
    bound_to: int | None = None
    """In a live process, the address that the library uses."""
    owner: str | None = None
    """In a live process, the library that holds that address."""


@dataclass(slots=True)
class Static:
    """A variable. Either half may be missing from the dynamic symbol table."""

    data: Symbol | None = None
    guard: Symbol | None = None
    accessor: Symbol | None = None
    """The weak function that the variable is local to."""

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
        return bool(self.data and self.data.exported and self.data.writable) and is_cub_cache(
            symbol
        )


@dataclass(eq=False)
class Library:
    source: Source
    machine: str
    soname: str | None
    needed: list[str]
    search_path: list[str]
    is_executable: bool
    statics: dict[str, Static] = field(default_factory=dict)
    """By the symbol of the data."""
    kernels: dict[str, Symbol] = field(default_factory=dict)
    """The weak functions of CUB and Thrust: kernel stubs and their launchers."""
    imported_data: set[str] = field(default_factory=set)
    cub_builds: list[CubBuild] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.source.label


def read_library(source: Source, file: ElfFile) -> Library:
    library = Library(
        source, file.machine, file.soname, file.needed, file.search_path, file.is_executable
    )
    table, relocations = file.symbols, file.relocations
    binding, kind = table["info"] >> 4, table["info"] & 15
    relocated = np.zeros(len(table), bool)
    relocated[relocations["symbol"]] = True
    defined = table["section"] != 0
    # A program's copy of a library's variable is an import, though it has an address.
    defined[relocations["symbol"][relocations["type"] == elf.COPY_RELOCATION[file.machine]]] = False
    mergeable = defined & np.isin(binding, (Binding.WEAK, Binding.UNIQUE))
    is_data = np.isin(kind, (elf.STT_OBJECT, elf.STT_TLS))

    def named(wanted: NDArray[np.bool_]) -> list[tuple[int, str]]:
        indices = np.flatnonzero(wanted)
        names = map(file.string, table["name"][indices].tolist())
        return list(zip(indices.tolist(), names, strict=True))

    def symbol(index: int) -> Symbol:
        _, info, other, _, address, size = table[index].item()
        return Symbol(
            index,
            address,
            size,
            unique=info >> 4 == Binding.UNIQUE,
            exported=other & 3 in (elf.STV_DEFAULT, elf.STV_PROTECTED),
            looked_up=other & 3 == elf.STV_DEFAULT and bool(relocated[index]),
            writable=info & 15 == elf.STT_TLS or file.is_writable(address),
            version=file.version_of(index),
        )

    variables = named(mergeable & is_data)
    for index, name in variables:
        if name.startswith(GUARD):
            library.statics.setdefault(guarded_by(name), Static()).guard = symbol(index)
    for index, name in variables:
        is_cxx = name.startswith("_Z") or name in library.statics or binding[index] != Binding.WEAK
        # _ZT is vtables and type information, which must merge for exceptions to be caught.
        if is_cxx and not name.startswith((GUARD, "_ZT")):
            library.statics.setdefault(name, Static()).data = symbol(index)
    if any(static.data is None for static in library.statics.values()):
        # Some linkers and patches make the data an ordinary global and leave the guard as it was.
        for index, name in named(defined & is_data & (binding == Binding.GLOBAL)):
            if name in library.statics:
                library.statics[name].data = symbol(index)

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
    return library
