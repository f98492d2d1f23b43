"""Histogram: each thread counts a range of the indices in a private table, and these are added."""

from functools import cache

import numpy as np

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import Word, memory_type
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.updates import UpdateEmitter
from upsweep.backends.cpu.codegen.views import ViewEmitter
from upsweep.backends.cpu.runtime.memory import live, scratch
from upsweep.ir.access import Length, View
from upsweep.ir.buffer import Buffer
from upsweep.ir.dtypes import DType
from upsweep.ir.forms import Form

_ITEMS_FOR_EACH_BIN = 3  # below which a thread's table costs more to clear and add than it saves
_SPACING = 32  # bins between tables, so that small ones share no cache line


def histogram(
    indices: View, counts: Buffer, firsts: Buffer | None, bins: Length, length: Length
) -> None:
    size, items, dtype = live(bins), live(length), counts.dtype
    if not size:
        return
    results = [counts.address, firsts.address] if firsts else [counts.address]
    parts, others = 1, 0
    if items >= tuning.SHARE and items >= 2 * _ITEMS_FOR_EACH_BIN * size:
        parts = min(team.threads_for(items), items // (_ITEMS_FOR_EACH_BIN * size))
        others, _owner = scratch((parts - 1) * len(results) * (size + _SPACING) + 1, dtype)
    tables = size, others, *results
    kernel = _counting(indices.form, dtype, len(results))
    kernel(items, parts, *indices.slots, *tables, threads=parts)
    if parts > 1:
        _adding(dtype, len(results)).launch(size, (parts, *tables))


class _Tables:
    """For each part, its counts and perhaps its first positions. Part 0 has the results."""

    def __init__(self, emitter: ViewEmitter, dtype: DType, number: int) -> None:
        self._emitter, self._itemsize = emitter, dtype.itemsize
        self.size, self._others = emitter.next_slot(), emitter.next_slot()
        self._results = [emitter.next_slot() for _ in range(number)]

    def addresses(self, part: Word) -> list[Word]:
        emitter, stride = self._emitter, (self.size + _SPACING) * self._itemsize
        own = self._others + (part - 1) * len(self._results) * stride + _SPACING * self._itemsize
        return [
            emitter.word(emitter.builder.select(part < 1, result.value, (own + stride * i).value))
            for i, result in enumerate(self._results)
        ]


@cache
def _counting(indices: Form, dtype: DType, number: int) -> Launcher:
    emitter = UpdateEmitter(indices)
    builder, count_type = emitter.builder, memory_type(dtype)
    tables, parts = _Tables(emitter, dtype, number), emitter.parts

    with emitter.rounds(parts * tuning.UPDATES_PER_CALL) as (part, start, stop):
        addresses = tables.addresses(part)
        counts, *others = (emitter.memory((dtype,), address) for address in addresses)
        with emitter.when(start.equals(0)), emitter.independent_loop(0, tables.size) as place:
            counts[place] = [count_type(0)]
            for firsts in others:
                firsts[place] = [count_type(np.iinfo(dtype).max)]

        def count_in(position: Word, index: Word) -> None:
            (count,) = counts[index]
            counts[index] = [builder.add(count, count_type(1))]
            for firsts in others:
                with emitter.when(builder.icmp_unsigned("==", count, count_type(0))):
                    firsts[index] = [builder.trunc(position.value, count_type)]

        first, last = (start + (stop - start) * (part + end) // parts for end in (0, 1))
        table = addresses[0], dtype.itemsize, tables.size * dtype.itemsize
        emitter.update(first, last, table, count_in, limit=tables.size)
    return Launcher(emitter)


@cache
def _adding(dtype: DType, number: int) -> Kernel:
    emitter = BlockEmitter(tuning.BLOCK // 4)
    builder, parts = emitter.builder, emitter.next_slot()
    tables = _Tables(emitter, dtype, number)
    with emitter.blocks() as block, emitter.loop(1, parts) as part:
        pairs = zip(tables.addresses(emitter.word(0)), tables.addresses(part), strict=True)
        for are_firsts, pair in enumerate(pairs):
            total, own = (emitter.memory((dtype,), address) for address in pair)
            with emitter.independent_loop(block.start, block.stop) as place:
                (a,), (b,) = total[place], own[place]
                lesser = builder.select(builder.icmp_unsigned("<", a, b), a, b)
                total[place] = [lesser if are_firsts else builder.add(a, b)]
    return emitter.compile()
