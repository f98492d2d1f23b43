"""Totals by key in a table with a place for each key of a narrow range.

Each chunk of the input fills a table of its own, and the tables are joined from left to right.
A table is its totals, then a flag for each that says whether its key occurred.
"""

from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.emitter import BIT, Branch, Cells, Item, Value, Word, memory_type
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.tasks import TaskEmitter
from upsweep.backends.cpu.groups.keys import key_range, widened
from upsweep.backends.cpu.groups.records import records
from upsweep.backends.cpu.runtime.memory import LINE, array_at, int64_at, scratch
from upsweep.ir.access import View
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import BOOL, FLOATS, INT64, UINT8, UINT16, UINT64, UNSIGNED_OF_SIZE
from upsweep.ir.forms import Fields, Form
from upsweep.symbolic.primitives import pure, wait

_AT_ONCE = 8
_AHEAD = 32


def reduce_if_narrow(
    source: View, operator: Function, identity: View | None, out: View, count: int, length: int
) -> bool:
    """Do the work of `reduce_groups` if the keys' range is narrow, and say whether it is."""
    widest = min(tuning.PLACES_FOR_EACH_KEY * length + tuning.FEW_PLACES, tuning.MOST_PLACES)
    forms = source.form, operator.code, identity and identity.form, out.form
    slots = *source.slots, *operator.slots, *(identity.slots if identity else ()), *out.slots
    if length < 2 * tuning.GROUP_CHUNK:
        table, _owner = scratch(_table_bytes(source.form.fields, widest), UINT8)
        _whole_kernel(*forms)(*slots, count, table, length, widest)
        return wait(int64_at, count) >= 0

    threads, (key, *_) = team.threads_for(length), source.form.fields
    pieces = pure(chunks_for, length, 1)
    ends, _ends_owner = scratch(2 * pieces, INT64)
    _range_kernel(source.form)(*source.slots, ends, length, pieces, threads=threads)
    low, span = wait(_joined_ranges, ends, pieces, key.kind == "u")
    if span > widest:
        return False
    chunks, stride = pure(chunks_for, length, span), _table_bytes(source.form.fields, span)
    tables, _owner = scratch(chunks * stride, UINT8)
    words = *slots, count, tables, length, low, span, chunks, stride
    _filling_kernel(*forms, bool(stride >= tuning.PREFETCHED_TABLE_FROM))(*words, threads=threads)
    _listing_kernel(*forms)(*words)
    return True


def chunks_for(length: int, keys: int) -> int:
    """More chunks share out the items, but one thread joins their tables.

    Float sums depend on the answer, so it must not depend on the number of threads.
    """
    balanced = 1 << max(0, (length // keys).bit_length() - 1) // 2
    chunks = min(balanced, length // tuning.GROUP_CHUNK, tuning.MOST_CHUNKS)
    return max(1 << max(1, chunks).bit_length() - 1, length // tuning.UNINTERRUPTED_UP_TO)


def _table_bytes(fields: Fields, span: int) -> int:
    """With a gap, so that small tables share no cache line."""
    return (span * (records(fields[1:]).size + 1) + 3 * LINE) & -LINE


def _joined_ranges(ends: int, pieces: int, is_unsigned: bool) -> tuple[int, int]:
    """The least key, as a slot, and the number of keys from it to the greatest."""
    found = array_at(ends, UINT64 if is_unsigned else INT64, 2 * pieces).tolist()
    low = min(found)
    return int64_at(ends + 8 * found.index(low)), max(found) - low + 1


class _Tables(TaskEmitter):
    def __init__(self, source: Form, code: Code, identity: Form | None, out: Form) -> None:
        super().__init__()
        self.key, self._records = source.fields[0], records(source.fields[1:])
        self.read, self._operator = self.bind_reader(source), self.bind_operator(code)
        self._identity = self.bind_reader(identity)(self.word(0)) if identity else None
        self._write, self.count = self.bind_writer(out), self.next_array((INT64,))
        self.address, self.length = self.next_slot(), self.next_slot()

    def table(self, offset: Word | int, span: Word) -> tuple[Cells, Cells]:
        address = self.address + offset
        flags = self.memory((BOOL,), address + span * self._records.size)
        return self._records.cells(self, address), flags

    def fill(
        self, offset: Word | int, low: Word, span: Word, start: Word, stop: Word, fetches: bool
    ) -> None:
        table = totals, flags = self.table(offset, span)
        with self.loop(0, span) as place:
            flags[place] = [BIT(0)]
        if self._identity:
            with self.loop(0, span) as place:
                totals[place] = self._identity

        def placed(position: Word) -> tuple[Word, Item]:
            key, *item = self.read(position)  # which may have changed since it was measured
            return (widened(self, key, self.key) - low).capped(span - 1), item

        def update(first: Word, last: Word, fetching: bool) -> None:
            for offsets in self.groups(last - first, _AT_ONCE):
                for offset in offsets if fetching else ():
                    self.prefetch_item(totals, placed(first + offset + _AHEAD)[0])
                for place, item in [placed(first + offset) for offset in offsets]:
                    total = self._update(table, place, item)
                    with self.when(self.builder.not_(self._shows_use(total))):
                        flags[place] = [BIT(1)]

        middle = start.at_least(stop - _AHEAD) if fetches else start
        if fetches:
            update(start, middle, True)
        update(middle, stop, False)
        if self._identity:
            with self.independent_loop(0, span) as place:
                flags[place] = [self.builder.or_(*flags[place], self._shows_use(totals[place]))]

    def join(self, offset: Word, span: Word) -> None:
        """Add a later table to the first."""
        first, (totals, flags) = self.table(0, span), self.table(offset, span)
        with self.independent_loop(0, span) as place, self._if_usable(flags, place):
            self._update(first, place, totals[place])
        with self.independent_loop(0, span) as place:
            first[1][place] = [self.builder.or_(*first[1][place], *flags[place])]

    def list_first(self, low: Word, span: Word) -> None:
        """Write the keys that occurred, and their totals."""
        (totals, flags), count = self.table(0, span), self.counter(0)
        offsets = self.array((UINT16,), tuning.BATCH)
        with self.loop(0, span, tuning.BATCH) as start:
            found = self.counter(0)
            with self.unrolled_loop(0, (span - start).at_most(tuning.BATCH)) as offset:
                offsets[found.now] = [self.builder.trunc(offset.value, memory_type(UINT16))]
                found.become(found.now + self.unsigned(*flags[start + offset]))
            with self.loop(0, found.now) as rank:
                place = start + self.unsigned(*offsets[rank])
                key = self.builder.trunc((low + place).value, memory_type(self.key))
                self._write(count.now + rank, [key, *totals[place]])
            count.become(count.now + found.now)
        self.count[0] = count.get()

    def _update(self, table: tuple[Cells, Cells], place: Word, item: Item) -> Item:
        (totals, flags), total = table, self.variable_of(item)
        with self._if_usable(flags, place):
            total.set(self._operator(totals[place], item))
        totals[place] = total.get()
        return total.get()

    def _if_usable(self, flags: Cells, place: Word) -> Branch:
        """An identity spares a branch that is often mispredicted."""
        return self.when(BIT(1) if self._identity else flags[place][0])

    def _shows_use(self, total: Item) -> Value:
        """Most totals differ from the identity, so their flags can be set later, in one pass."""
        if not self._identity:
            return BIT(0)
        dtype = self._records.fields[0]
        bits = memory_type(UNSIGNED_OF_SIZE[dtype.itemsize]) if dtype in FLOATS else total[0].type
        pair = (self.builder.bitcast(item[0], bits) for item in (total, self._identity))
        return self.builder.icmp_unsigned("!=", *pair)


@cache
def _whole_kernel(source: Form, code: Code, identity: Form | None, out: Form) -> Launcher:
    """All the steps for one chunk. The count is -1 if the range is too wide."""
    emitter = _Tables(source, code, identity, out)
    widest, zero, length = emitter.next_slot(), emitter.word(0), emitter.length
    low, high = key_range(emitter, lambda at: emitter.read(at)[:1], emitter.key, zero, length)
    emitter.count[0] = [emitter.word(-1).value]
    with emitter.when((high - low).is_below(widest)):
        emitter.fill(0, low, high - low + 1, zero, length, False)
        emitter.list_first(low, high - low + 1)
    return Launcher(emitter)


@cache
def _range_kernel(source: Form) -> Launcher:
    emitter = TaskEmitter()
    read, ends = emitter.bind_reader(source), emitter.next_array((INT64,))
    length, pieces = emitter.next_slot(), emitter.next_slot()
    with emitter.chunks(length, pieces) as (piece, start, stop):
        low, high = key_range(emitter, lambda at: read(at)[:1], source.fields[0], start, stop)
        ends[piece * 2], ends[piece * 2 + 1] = [low.value], [high.value]
    return Launcher(emitter)


@cache
def _filling_kernel(
    source: Form, code: Code, identity: Form | None, out: Form, fetches: bool
) -> Launcher:
    emitter = _Tables(source, code, identity, out)
    low, span, chunks, stride = (emitter.next_slot() for _ in range(4))
    with emitter.chunks(emitter.length, chunks) as (chunk, start, stop):
        emitter.fill(chunk * stride, low, span, start, stop, fetches)
    return Launcher(emitter)


@cache
def _listing_kernel(source: Form, code: Code, identity: Form | None, out: Form) -> Launcher:
    emitter = _Tables(source, code, identity, out)
    low, span, chunks, stride = (emitter.next_slot() for _ in range(4))
    with emitter.loop(1, chunks) as chunk:
        emitter.join(chunk * stride, span)
    emitter.list_first(low, span)
    return Launcher(emitter)
