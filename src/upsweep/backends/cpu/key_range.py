"""The least and the greatest of some integer keys, which are the first fields of their items."""

from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.emitter import Emitter, Word
from upsweep.backends.cpu.codegen.integers import widened
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.tasks import TaskEmitter
from upsweep.backends.cpu.codegen.views import Reader
from upsweep.backends.cpu.runtime.memory import array_at, int64_at, scratch
from upsweep.ir.access import View
from upsweep.ir.dtypes import INT64, UINT64, DType
from upsweep.ir.forms import Form
from upsweep.symbolic.primitives import wait

_PIECES_PER_THREAD = 4


def measure_range(source: View, length: int) -> tuple[int, int]:
    """The least key, as a slot, and the number of keys from it to the greatest."""
    threads = team.threads_for(length)
    pieces = 1 if length < tuning.SHARE else threads * _PIECES_PER_THREAD
    pieces += length // tuning.UNINTERRUPTED_UP_TO
    ends, _owner = scratch(2 * pieces, INT64)
    _kernel(source.form)(*source.slots, ends, length, pieces, threads=threads)
    return wait(_joined, ends, pieces, source.form.fields[0].kind == "u")


def _joined(ends: int, pieces: int, is_unsigned: bool) -> tuple[int, int]:
    found = array_at(ends, UINT64 if is_unsigned else INT64, 2 * pieces).tolist()
    low = min(found)
    return int64_at(ends + 8 * found.index(low)), max(found) - low + 1


@cache
def _kernel(source: Form) -> Launcher:
    emitter = TaskEmitter()
    read, ends = emitter.bind_reader(source), emitter.next_array((INT64,))
    length, pieces = emitter.next_slot(), emitter.next_slot()
    with emitter.chunks(length, pieces) as (piece, start, stop):
        low, high = key_range(emitter, read, source.fields[0], start, stop)
        ends[piece * 2], ends[piece * 2 + 1] = [low.value], [high.value]
    return Launcher(emitter)


def key_range(
    emitter: Emitter, read: Reader, dtype: DType, start: Word, stop: Word
) -> tuple[Word, Word]:
    builder = emitter.builder
    compare = builder.icmp_signed if dtype.kind == "i" else builder.icmp_unsigned
    ends = emitter.variable_of([read(start)[0]] * 2)
    with emitter.loop(start, stop) as position:
        key, (low, high) = read(position)[0], ends.get()
        low = builder.select(compare("<", key, low), key, low)
        ends.set([low, builder.select(compare(">", key, high), key, high)])
    low, high = ends.get()
    return widened(emitter, low, dtype), widened(emitter, high, dtype)
