"""Which exported functions reach a static, read from x86-64 code that may be stripped.

Nothing is disassembled. Every byte that could begin a direct call, a jump or a RIP-relative
operand is decoded as one, and kept only if it lands exactly on a function, a PLT stub or a GOT
slot; chance hits are rare because those are few among 2**32 displacements. Function bounds come
from the unwinder's table, which stripping leaves.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upsweep.audit import elf
from upsweep.audit.elf import Binding, ElfFile
from upsweep.audit.errors import InputError
from upsweep.audit.library import Static

Addresses = NDArray[np.int64]
Bytes = NDArray[np.uint8]

CHUNK_BYTES = 4 << 20
# Room around a chunk for a stub's prefixes before an opcode and its operands after.
MARGIN = 8
PLT_BYTES_PER_SYMBOL = 48
ENDBR64 = np.frombuffer(b"\xf3\x0f\x1e\xfa", "<i4")[0]
# Version 1, and a table of 32-bit offsets from its own start: what every linker writes.
UNWIND_TABLE_HEADER = b"\x01\x1b\x03\x3b"
# RIP is the end of the instruction, so an immediate after the displacement moves the target.
IMMEDIATE_BYTES = np.zeros(256, np.int64)
IMMEDIATE_BYTES[[0x80, 0x83, 0xC6]] = 1
IMMEDIATE_BYTES[[0x81, 0xC7]] = 4


class Caller(NamedTuple):
    symbol: str
    weak: bool
    looked_up: bool
    """Whether the library's own calls to it go through the dynamic linker."""


class CallGraph:
    def __init__(self, file: ElfFile, statics: list[Static]) -> None:
        self._file = file
        table = file.symbols
        is_function = (table["info"] & 15 == elf.STT_FUNC) & (table["section"] != 0)
        self._addresses = table["address"].astype(np.int64)
        visible = np.isin(table["other"] & 3, (elf.STV_DEFAULT, elf.STV_PROTECTED))
        self._exports = np.flatnonzero(
            is_function & visible & (table["info"] >> 4 != Binding.LOCAL)
        )
        self._starts, self._ends = _function_bounds(file, is_function)

        rows = np.sort(file.relocations, order="address")
        self._slots, self._slot_symbols = rows["address"].astype(np.int64), rows["symbol"]
        self._looked_up = set(self._slot_symbols.tolist())
        slot_callees = np.where(
            is_function[self._slot_symbols],
            _find(self._starts, self._addresses[self._slot_symbols]),
            -1,
        )
        self._plt_bytes = PLT_BYTES_PER_SYMBOL * (len(self._slots) + 1)
        self._code_end = int(self._ends.max(initial=0)) + self._plt_bytes
        wanted = np.unique(np.concatenate([np.empty(0, np.int64), *map(self._places_of, statics)]))
        calls, indirect, stubs, uses = self._scan(wanted)
        self._users, self._used = self._function_at(uses[0]), uses[1]

        # A stub wins over a function at the same address: the whole PLT unwinds as one function.
        stubs = stubs[:, np.argsort(stubs[0])]
        stub = _find(stubs[0], calls[1])
        callees = _find(self._starts, calls[1])
        callees[stub >= 0] = slot_callees[stubs[1][stub[stub >= 0]]]
        callees = np.concatenate([callees, slot_callees[indirect[1]]])
        callers = self._function_at(np.concatenate([calls[0], indirect[0]]))
        known = (callers >= 0) & (callees >= 0)
        edges = np.unique(callees[known] << 32 | callers[known])
        self._callees, self._callers = edges >> 32, edges & 0xFFFFFFFF
        self._names: dict[int, Caller] = {}

    def callers_of(self, static: Static) -> list[Caller]:
        """The exported functions that reach the static, nearest first."""
        distance = np.full(len(self._starts) + 1, -1)  # the last entry answers for index -1
        frontier = self._users[np.isin(self._used, self._places_of(static)) & (self._users >= 0)]
        steps = 0
        while len(frontier := np.unique(frontier[distance[frontier] < 0])):
            distance[frontier] = steps
            steps += 1
            low = np.searchsorted(self._callees, frontier)
            counts = np.searchsorted(self._callees, frontier, "right") - low
            edges = np.repeat(low - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
            frontier = self._callers[edges]
        distances = distance[_find(self._starts, self._addresses[self._exports])]
        reached = distances >= 0
        found = zip(distances[reached].tolist(), self._exports[reached].tolist(), strict=True)
        return [caller for _, caller in sorted((far, self._caller(index)) for far, index in found)]

    def _caller(self, index: int) -> Caller:
        if index not in self._names:
            name, info, *_ = self._file.symbols[index].item()
            weak, looked_up = info >> 4 == Binding.WEAK, index in self._looked_up
            self._names[index] = Caller(self._file.string(name), weak, looked_up)
        return self._names[index]

    def _places_of(self, static: Static) -> Addresses:
        """The GOT slots through which code finds a static, and its own addresses."""
        indices = [half.index for half in static.halves]
        direct = [i for i in indices if self._file.symbols["info"][i] & 15 != elf.STT_TLS]
        slots = self._slots[np.isin(self._slot_symbols, indices)]
        return np.concatenate([slots, self._addresses[direct]])

    def _function_at(self, sites: Addresses) -> Addresses:
        index = np.searchsorted(self._starts, sites, "right") - 1
        return np.where(sites < np.append(self._ends, 0)[index], index, -1)

    def _scan(self, wanted: Addresses) -> list[Addresses]:
        """Four tables of two rows: where something is, and the address or slot it refers to."""
        tables: list[list[Addresses]] = [[np.empty((2, 0), np.int64)] for _ in range(4)]
        calls, indirect, stubs, uses = tables
        for base, code in self._chunks():
            here, before = code[MARGIN:-MARGIN], code[MARGIN - 1 : -MARGIN - 1]
            is_branch = (here & 0xFE == 0xE8) | ((here & 0xF0 == 0x80) & (before == 0x0F))
            at = np.flatnonzero(is_branch) + MARGIN
            targets = base + at + 5 + _int32_at(code, at + 1)
            # Functions and stubs are never in the calling function, which drops most jumps.
            leaves = self._function_at(targets) != self._function_at(base + at)
            keep = leaves & (targets >= 0) & (targets < self._code_end)
            calls.append(np.stack([base + at[keep], targets[keep]]))

            at = np.flatnonzero(here & 0xC7 == 0x05) + MARGIN
            targets = base + at + 5 + _int32_at(code, at + 1) + IMMEDIATE_BYTES[code[at - 1]]
            keep = _find(wanted, targets) >= 0
            uses.append(np.stack([base + at[keep], targets[keep]]))

            keep = (code[at - 1] == 0xFF) & ((code[at] == 0x15) | (code[at] == 0x25))
            at, slots = at[keep], _find(self._slots, targets[keep])
            at, slots = at[slots >= 0], slots[slots >= 0]
            indirect.append(np.stack([base + at, slots]))
            entries = at - 1 - (code[at - 2] == 0xF2)  # with a `bnd` prefix
            with_endbr = entries - 4 * (_int32_at(code, entries - 4) == ENDBR64)
            for entry in (at - 1, with_endbr):
                stubs.append(np.stack([base + entry, slots])[:, code[at] == 0x25])
        return [np.concatenate(table, axis=1) for table in tables]

    def _chunks(self) -> Iterator[tuple[int, Bytes]]:
        """The code and the PLT beside it. An executable segment can also hold a GB of fatbins."""
        if not len(self._starts):
            return
        first = int(self._starts[0]) - self._plt_bytes
        for load in self._file.loads:
            low = max(load.address, first)
            high = min(load.address + load.file_size, self._code_end)
            for start in range(low, high, CHUNK_BYTES) if load.flags & elf.PF_X else ():
                end = min(start + CHUNK_BYTES, high)
                left, right = max(low, start - MARGIN), min(high, end + MARGIN)
                code = self._file.table(
                    load.offset + left - load.address, np.dtype("u1"), right - left, "code"
                )
                yield start - MARGIN, np.pad(code, (left - start + MARGIN, end + MARGIN - right))


def _function_bounds(file: ElfFile, is_function: NDArray[np.bool_]) -> tuple[Addresses, Addresses]:
    if any(load.address + load.memory_size >> 48 for load in file.loads):
        raise InputError("corrupt ELF file: a segment lies outside the address space")
    symbols = file.symbols[is_function]
    starts, sizes = [symbols["address"].astype(np.int64)], [symbols["size"].astype(np.int64)]
    for segment in file.segments_of(elf.PT_GNU_EH_FRAME)[:1]:
        header = file.table_at(segment.address, elf.WORD, 3, "unwind table")
        if header[:1].tobytes() != UNWIND_TABLE_HEADER or not header[2]:
            continue
        rows = file.table_at(
            segment.address + 12, np.dtype("<i4"), 2 * int(header[2]), "unwind table"
        )
        begins, entries = (segment.address + rows.astype(np.int64)).reshape(-1, 2).T
        low, high = int(entries.min()), int(entries.max()) + 16
        frames = file.table_at(low, np.dtype("u1"), high - low, "unwind entries")
        starts.insert(0, begins)
        sizes.insert(0, _int32_at(frames, entries - low + 12))
    unique, first = np.unique(np.concatenate(starts), return_index=True)
    return unique, unique + np.concatenate(sizes)[first]


def _int32_at(data: Bytes, offsets: NDArray[np.integer]) -> Addresses:
    unaligned = np.ndarray((len(data) - 3,), "<i4", data, strides=(1,))
    return np.asarray(unaligned[offsets], np.int64)


def _find(sorted_values: Addresses, wanted: Addresses) -> Addresses:
    """The index of each wanted value, or -1."""
    if not len(sorted_values):
        return np.full(len(wanted), -1)
    index = np.searchsorted(sorted_values, wanted).clip(max=len(sorted_values) - 1)
    return np.where(sorted_values[index] == wanted, index, -1)
