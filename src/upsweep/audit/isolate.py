"""Writes a copy of a library or wheel in which the hazardous statics are hidden.

The patch is one byte a symbol: its visibility in the dynamic symbol table. The dynamic linker then
binds the library to its own copy and offers that copy to no other.
"""

import os
import re
import shutil
import stat
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from upsweep.audit import elf
from upsweep.audit.callgraph import CallGraph
from upsweep.audit.catalog import why_sharing_is_harmless
from upsweep.audit.collisions import find_collisions
from upsweep.audit.demangler import demangle
from upsweep.audit.elf import ElfFile
from upsweep.audit.errors import InputError, Skipped
from upsweep.audit.files import open_regular, replacing
from upsweep.audit.library import Library
from upsweep.audit.linkage import Scopes
from upsweep.audit.mangling import split_local
from upsweep.audit.repack import repack
from upsweep.audit.report import NAMES_SHOWN, print_names, shorten
from upsweep.audit.runtime import FACET_ID
from upsweep.audit.sources import Sources
from upsweep.audit.survey import matching, read_libraries
from upsweep.audit.terminal import count, paragraph, say

VISIBILITY_OFFSET = 5
# Libraries that share no C++ singleton of their own with those that link them.
_SYSTEM = re.compile(
    r"(ld-linux|lib(c|m|dl|rt|util|pthread|gcc_s|gomp|stdc\+\+|c\+\+|cuda|cudart|python[\d.]*))[-.]"
)


@dataclass
class Patch:
    library: Library
    hidden: list[str] = field(default_factory=list)
    undecided: list[str] = field(default_factory=list)
    """Writable statics that may be singletons, shared on purpose."""
    imported: list[str] = field(default_factory=list)
    """Hazards that another library needs, and would fail to load without."""
    leaks: list[str] = field(default_factory=list)
    """Weak functions, still exported, that reach a hidden static."""


def isolate(
    original: Path, copy: Path, against: Sequence[Path], ignore: Sequence[str]
) -> tuple[list[Patch], list[Skipped]]:
    """Writes nothing if any input is unreadable."""
    sources, others = Sources(), Sources()
    sources.add_file(original, named=True)
    others.add_paths(against)
    if sources.found or not sources.skipped:
        _check_destination(copy, [original, *against])
    libraries = read_libraries(sources)
    own = {Path(library.label).resolve() for library in libraries}
    others.found = [each for each in others.found if Path(each.label).resolve() not in own]
    neighbours = read_libraries(others)
    skipped = sources.skipped + others.skipped
    if any(each.unreadable for each in skipped):
        return [], skipped
    patches = _plan(libraries, neighbours if against else None, ignore)
    with replacing(copy) as output:
        if original.suffix == ".whl":
            _write_wheel(original, output, patches)
        else:
            with open_regular(original) as stream:
                shutil.copyfileobj(stream, output)
            _apply(patches[0], output)
        os.fchmod(output.fileno(), stat.S_IMODE(original.stat().st_mode) & 0o777)
    return patches, skipped


def print_outcome(patches: list[Patch], copy: Path) -> None:
    for patch in patches:
        library = patch.library
        has_runtime = FACET_ID in library.statics
        if not (
            patch.hidden or patch.undecided or patch.imported or has_runtime or library.kernels
        ):
            continue
        say(library.label)
        for symbol in patch.hidden:
            say(f"  hid {shorten(demangle(symbol))}")
        _caveat(
            "The patch is not enough in a common lookup scope (RTLD_GLOBAL, or libraries linked"
            " together), where another library's copy can replace these exported weak functions."
            " Relink with a version script ending in `local: *;` to cure that too.",
            list(dict.fromkeys([*patch.leaks, *library.kernels])),
        )
        _caveat(
            "The patch is not enough for these, left exported since another library imports them:",
            patch.imported,
        )
        _caveat(
            "Left exported, since they may be meant to be shared. With --against OTHER, those that"
            " collide with OTHER are hidden.",
            patch.undecided,
        )
        if has_runtime:
            paragraph(
                "The patch is not enough for its copy of libstdc++. Link to the system's, or relink"
                " with -Wl,--exclude-libs,ALL.",
                "  ",
            )
    total = sum(len(patch.hidden) for patch in patches)
    say(f"Wrote {copy} with {count(total, 'static') if total else 'nothing'} hidden.")


def _caveat(text: str, symbols: list[str]) -> None:
    if symbols:
        paragraph(text, "  ")
        print_names(symbols, NAMES_SHOWN, "    ")


def _check_destination(copy: Path, inputs: list[Path]) -> None:
    if copy.is_dir():
        raise InputError(f"{copy} is a folder: name the file to write")
    if copy.exists() and not copy.is_file():
        raise InputError(f"{copy} is not a regular file")
    if copy.exists() and any(each.exists() and copy.samefile(each) for each in inputs):
        raise InputError(f"{copy} is an input, which is never changed: name another file")


def _plan(
    libraries: list[Library], neighbours: list[Library] | None, ignore: Sequence[str]
) -> list[Patch]:
    everyone = libraries + (neighbours or [])
    findings = find_collisions(everyone, Scopes(everyone, all_global=True, live=False))
    colliding = {
        (library, finding.symbol)
        for finding in findings
        if finding.fails
        for library in finding.statics
    }
    imported = {name for library in everyone for name in library.imported_data}
    definitions = Counter(name for library in libraries for name in library.statics)
    needed = {name for library in libraries for name in library.needed}
    patches = []
    for library in libraries:
        patch = Patch(library)
        stands_alone = library.soname not in needed and all(map(_SYSTEM.match, library.needed))
        for symbol, static in sorted(library.statics.items()):
            if not any(half.exported for half in static.halves) or matching(ignore, symbol):
                continue
            hazard = static.is_hazard(symbol) or (library, symbol) in colliding
            writable = static.data is not None and static.data.writable
            unknown = neighbours is None and writable and not why_sharing_is_harmless(symbol)
            if hazard or (unknown and stands_alone and definitions[symbol] == 1):
                (patch.imported if symbol in imported else patch.hidden).append(symbol)
            elif unknown:
                patch.undecided.append(symbol)
        patches.append(patch)
    return patches


def _write_wheel(original: Path, output: IO[bytes], patches: list[Patch]) -> None:
    by_member = {
        patch.library.label.removeprefix(f"{original}/"): patch for patch in patches if patch.hidden
    }
    repack(original, output, by_member, lambda name, file: _apply(by_member[name], file))


def _apply(patch: Patch, copy: IO[bytes]) -> None:
    copy.flush()
    file = ElfFile(copy)
    statics = {symbol: patch.library.statics[symbol] for symbol in patch.hidden}
    for symbol, static in statics.items():
        if static.accessor and static.accessor.exported and (local := split_local(symbol)):
            patch.leaks.append(local[0])
    if statics and file.machine == elf.X86_64:
        graph = CallGraph(file, list(statics.values()))
        for static in statics.values():
            patch.leaks += (caller.symbol for caller in graph.callers_of(static) if caller.weak)
    for static in statics.values():
        for half in static.halves:
            other = int(file.symbols["other"][half.index]) & ~3 | elf.STV_HIDDEN
            offset = file.symbols_offset + half.index * elf.SYMBOL.itemsize + VISIBILITY_OFFSET
            os.pwrite(copy.fileno(), bytes([other]), offset)
