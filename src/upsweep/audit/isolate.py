"""Writes a copy of a library or wheel in which the hazardous statics are hidden.

The patch is one byte a symbol: its visibility in the dynamic symbol table. The dynamic linker then
binds the library to its own copy and offers that copy to no other.
"""

import os
import shutil
import stat
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO

from upsweep.audit import elf
from upsweep.audit.callgraph import CallGraph
from upsweep.audit.copies import mark_copies
from upsweep.audit.demangler import demangle
from upsweep.audit.dependencies import follow_dependencies
from upsweep.audit.elf import Binding, ElfFile
from upsweep.audit.errors import InputError, Skipped
from upsweep.audit.files import open_regular, replacing
from upsweep.audit.mangling import split_local
from upsweep.audit.plan import Patch, plan
from upsweep.audit.reading import read_libraries
from upsweep.audit.repack import repack
from upsweep.audit.report import NAMES_SHOWN, print_names, shorten
from upsweep.audit.runtime import FACET_ID
from upsweep.audit.sources import Sources
from upsweep.audit.terminal import count, paragraph, say

VISIBILITY_OFFSET = 5


def isolate(
    original: Path,
    copy: Path,
    *,
    against: Sequence[Path],
    hide: Sequence[str],
    ignore: Sequence[str],
) -> tuple[list[Patch], list[Skipped]]:
    """Writes nothing if any input is unreadable."""
    sources = Sources()
    sources.add_file(original, named=True)
    own = set(sources.found)
    if own or not sources.skipped:
        _check_destination(copy, [original, *against])
    sources.add_paths(against)
    everyone = read_libraries(sources)
    if against:
        everyone += follow_dependencies(everyone, sources)
        mark_copies(everyone)
    skipped = sources.skipped
    if any(each.unreadable for each in skipped):
        return [], skipped
    libraries = [library for library in everyone if library.source in own]
    others = [library for library in everyone if library.source not in own]
    patches = plan(libraries, others, hide, ignore)
    with replacing(copy) as output:
        if original.suffix == ".whl":
            prefix = f"{original}/"
            changes = {
                patch.library.label.removeprefix(prefix): partial(_apply, patch)
                for patch in patches
                if patch.hidden
            }
            repack(original, output, changes)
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
            " together), where another library's copy can replace these exported functions."
            " Relink with a version script ending in `local: *;` to cure that too.",
            list(dict.fromkeys([*patch.leaks, *library.kernels])),
        )
        _caveat(
            "The patch is not enough for these, left exported since another library imports them:",
            patch.imported,
        )
        _caveat(
            "Left exported, since they may be meant to be shared. --hide NAME hides one, and"
            " --against OTHER those that collide with OTHER by accident.",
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
            # Where -flto has made the static GLOBAL, it has done so to inline functions too.
            rebound = any(half.binding == Binding.GLOBAL for half in static.halves)
            patch.leaks += (
                caller.symbol
                for caller in graph.callers_of(static)
                if caller.weak or (rebound and caller.looked_up)
            )
    for static in statics.values():
        for half in static.halves:
            other = int(file.symbols["other"][half.index]) & ~3 | elf.STV_HIDDEN
            offset = file.symbols_offset + half.index * elf.SYMBOL.itemsize + VISIBILITY_OFFSET
            os.pwrite(copy.fileno(), bytes([other]), offset)
