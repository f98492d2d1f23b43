"""Histogram: each thread counts a range of the indices in a private table."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from upsweep.backends.cpu.codegen.emitter import Word, memory_type
from upsweep.backends.cpu.codegen.updates import UpdateEmitter, UpdateKernel
from upsweep.backends.cpu.runtime import pool
from upsweep.backends.cpu.runtime.memory import Array, address_of, array_at, live
from upsweep.backends.resources import host_scratch
from upsweep.ir.access import Length, View
from upsweep.ir.buffer import Buffer
from upsweep.ir.dtypes import DType
from upsweep.ir.forms import Form

_ITEMS_FOR_EACH_BIN = 4  # below which a thread's table costs more to clear and add than it saves
_SPACING = 32  # bins between tables, so that small ones share no cache line


def histogram(
    indices: View, counts: Buffer, firsts: Buffer | None, bins: Length, length: Length
) -> None:
    size, items = live(bins), live(length)
    if not size:
        return
    dtype = counts.dtype
    kernel = _kernel(indices.form, dtype, firsts is not None)
    threads = max(1, min(pool.threads_for(items), items // (_ITEMS_FOR_EACH_BIN * size)))

    def tables(result: Buffer) -> list[Array]:
        width = size + _SPACING
        own = host_scratch((threads - 1) * width, dtype).reshape(threads - 1, width)
        return [array_at(result.address, dtype, size), *own[:, _SPACING:]]

    all_counts, all_firsts = tables(counts), tables(firsts) if firsts else []

    def count_range(thread: int) -> Iterator[None]:
        all_counts[thread].fill(0)
        if firsts:
            all_firsts[thread].fill(np.iinfo(dtype).max)
        addresses = address_of(all_counts[thread]), address_of(all_firsts[thread]) if firsts else 0
        start, stop = (items * each // threads for each in (thread, thread + 1))
        slots = (*indices.slots, *addresses, size)
        yield from kernel.in_slices(slots, start, stop, size * dtype.itemsize)

    pool.exhaust([count_range(thread) for thread in range(threads)])
    for table in all_counts[1:]:
        all_counts[0] += table
    for table in all_firsts[1:]:
        np.minimum(all_firsts[0], table, out=all_firsts[0])


@cache
def _kernel(indices: Form, dtype: DType, finds_firsts: bool) -> UpdateKernel:
    emitter = UpdateEmitter(indices)
    builder, count_type = emitter.builder, memory_type(dtype)
    counts_at, firsts_at = emitter.next_slot(), emitter.next_slot()
    counts, firsts = emitter.memory((dtype,), counts_at), emitter.memory((dtype,), firsts_at)

    def count_in(position: Word, index: Word) -> None:
        (count,) = counts[index]
        counts[index] = [builder.add(count, count_type(1))]
        if finds_firsts:
            with emitter.when(builder.icmp_unsigned("==", count, count_type(0))):
                firsts[index] = [builder.trunc(position.value, count_type)]

    return emitter.compile((counts_at, dtype.itemsize), count_in, limit=emitter.next_slot())
