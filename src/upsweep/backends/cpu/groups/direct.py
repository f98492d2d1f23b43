"""Totals by key in a table with a place for each key of a narrow range.

Each chunk of the input fills a table of its own, and the tables are joined from left to right.
If threads outnumber the chunks, several read each chunk, and each owns a part of its table.
A table is its totals, then a flag for each that says that its key occurred.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import BIT, Branch, Cells, Item, Value, Word, memory_type
from upsweep.backends.cpu.codegen.integers import widened
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.listing import TABLE, Listing
from upsweep.backends.cpu.codegen.prefetch import bind_read_ahead
from upsweep.backends.cpu.codegen.tasks import TaskEmitter
from upsweep.backends.cpu.groups.records import records
from upsweep.backends.cpu.key_range import key_range, measure_range
from upsweep.backends.cpu.runtime.memory import LINE, int64_at, scratch
from upsweep.ir.access import View
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import BOOL, FLOATS, INT64, UINT8, UNSIGNED_OF_SIZE
from upsweep.ir.forms import Fields, Form
from upsweep.symbolic.primitives import pure, wait

_AT_ONCE = 8
_AHEAD = 32
_BLOCK = 1 << 12  # places that are joined and listed at a time


def reduce_if_narrow(
    source: View, operator: Function, identity: View | None, out: View, count: int, length: int
) -> bool:
    """Do the work of `reduce_groups` if the keys' range is narrow, and say whether it is."""
    widest = min(tuning.PLACES_FOR_EACH_KEY * length + tuning.FEW_PLACES, tuning.MOST_PLACES)
    forms = source.form, operator.code, identity and identity.form, out.form
    slots = *source.slots, *operator.slots, *(identity.slots if identity else ()), *out.slots
    if length < 2 * tuning.GROUP_CHUNK:
        table, _owner = scratch(_table_bytes(source.form.fields, widest), UINT8)
        _whole_kernel(*forms)(*slots, count, TABLE, table, length, widest)
        return wait(int64_at, count) >= 0

    threads, (low, span) = team.threads_for(length), measure_range(source, length)
    if span > widest:
        return False
    chunks, stride = pure(chunks_for, length, span), _table_bytes(source.form.fields, span)
    tables, _owner = scratch(chunks * stride, UINT8)
    words = *slots, count, TABLE, tables, low, chunks, stride
    parts = max(1, min(threads // chunks, stride // tuning.SMALLEST_PART))
    fill = _filling_kernel(*forms, bool(parts > 1), bool(stride >= tuning.PREFETCHED_TABLE_FROM))
    fill(*words, span, length, parts, threads=threads)
    _listing_kernel(*forms).launch(span, words)
    return True


def chunks_for(length: int, keys: int) -> int:
    """More chunks share out the items, but make more tables to clear and join.

    Float sums depend on the answer, so it must not depend on the number of threads.
    """
    balanced = 1 << max(0, (length // keys).bit_length() - 1) // 2
    chunks = min(balanced, length // tuning.GROUP_CHUNK, tuning.MOST_CHUNKS)
    return max(1 << max(1, chunks).bit_length() - 1, length // tuning.UNINTERRUPTED_UP_TO)


def _table_bytes(fields: Fields, span: int) -> int:
    """With a gap, so that small tables share no cache line."""
    return (span * (records(fields[1:]).size + 1) + 3 * LINE) & -LINE


class _Table(NamedTuple):
    totals: Cells
    flags: Cells
    low: Word  # the key of the first place
    span: Word


class _Tables:
    """Emits the steps. Its slots are the operands, then the tables' address."""

    def __init__(
        self, emitter: TaskEmitter, source: Form, code: Code, identity: Form | None, out: Form
    ) -> None:
        self._emitter, self._builder = emitter, emitter.builder
        self.key, self._records = source.fields[0], records(source.fields[1:])
        self._read_ahead = bind_read_ahead(emitter, source)
        self.read, self._operator = emitter.bind_reader(source), emitter.bind_operator(code)
        self._identity = emitter.bind_reader(identity)(emitter.word(0)) if identity else None
        self._write, self.count = emitter.bind_writer(out), emitter.next_array((INT64,))
        self._listing, self._address = Listing(emitter, _BLOCK), emitter.next_slot()

    def table(self, offset: Word | int, low: Word, span: Word) -> _Table:
        address = self._address + offset
        flags = self._emitter.memory((BOOL,), address + span * self._records.size)
        return _Table(self._records.cells(self._emitter, address), flags, low, span)

    def clear(self, table: _Table, start: Word, stop: Word) -> None:
        with self._emitter.loop(start, stop) as place:
            table.flags[place] = [BIT(0)]
        if self._identity:
            with self._emitter.loop(start, stop) as place:
                table.totals[place] = self._identity

    def fill(self, table: _Table, start: Word, stop: Word, is_far: bool = False) -> None:
        self.clear(table, self._emitter.word(0), table.span)
        for offsets in self._emitter.groups(stop - start, _AT_ONCE):
            self._read_ahead(start + offsets[0], _AT_ONCE)
            for offset in offsets if is_far else ():
                self._prefetch(table, (start + offset + _AHEAD).at_most(stop - 1))
            for place, item in [self._placed(table, start + offset) for offset in offsets]:
                self._add(table, place.capped(table.span - 1), item)  # a key may have changed

    def fill_part(self, table: _Table, low: Word, high: Word, start: Word, stop: Word) -> None:
        """Only the places from `low` up to `high`, whose items are first picked in vectors."""
        emitter, listing = self._emitter, self._listing
        self.clear(table, low, high)
        with emitter.loop(start, stop, _BLOCK) as first:
            size = (stop - first).at_most(_BLOCK)
            with emitter.independent_loop(0, size) as offset:
                place, _ = self._placed(table, first + offset)
                listing.flags[offset] = [(place - low).is_below(high - low)]
            found = listing.list_where(True, size)
            for ranks in emitter.groups(found, _AT_ONCE):
                for rank in ranks:
                    self._prefetch(table, first + listing[(rank + _AHEAD).at_most(found - 1)])
                for place, item in [self._placed(table, first + listing[rank]) for rank in ranks]:
                    self._add(table, low + (place - low).capped(high - low - 1), item)

    def join(self, first: _Table, later: Iterable[_Table], start: Word, size: Word) -> Word:
        """Total a block of places in the first table, list those in use, and give their number."""
        emitter, seen = self._emitter, self._listing.flags

        def is_used(table: _Table, place: Word) -> Value:
            return self._builder.or_(*table.flags[place], self._shows_use(table.totals[place]))

        with emitter.independent_loop(0, size) as offset:
            seen[offset] = [is_used(first, start + offset)]
        for table in later:
            with emitter.independent_loop(0, size) as offset:
                place = start + offset
                with self._if_usable(table.flags, place):
                    self._update(first.totals, place, table.totals[place], seen, offset)
                seen[offset] = [self._builder.or_(*seen[offset], is_used(table, place))]
        return self._listing.list_where(True, size)

    def write_listed(self, table: _Table, start: Word, found: Word, before: Word) -> None:
        with self._emitter.unrolled_loop(0, found) as rank:
            place = start + self._listing[rank]
            key = self._builder.trunc((table.low + place).value, memory_type(self.key))
            self._write(before + rank, [key, *table.totals[place]])

    def _placed(self, table: _Table, position: Word) -> tuple[Word, Item]:
        key, *item = self.read(position)
        return widened(self._emitter, key, self.key) - table.low, item

    def _prefetch(self, table: _Table, position: Word) -> None:
        self._emitter.prefetch_item(table.totals, self._placed(table, position)[0])

    def _add(self, table: _Table, place: Word, item: Item) -> None:
        total = self._update(table.totals, place, item, table.flags, place)
        with self._emitter.when(self._builder.not_(self._shows_use(total))):
            table.flags[place] = [BIT(1)]

    def _update(self, totals: Cells, place: Word, item: Item, flags: Cells, flag: Word) -> Item:
        total = self._emitter.variable_of(item)
        with self._if_usable(flags, flag):
            total.set(self._operator(totals[place], item))
        totals[place] = total.get()
        return total.get()

    def _if_usable(self, flags: Cells, flag: Word) -> Branch:
        """An identity spares a branch that is often mispredicted."""
        return self._emitter.when(BIT(1) if self._identity else flags[flag][0])

    def _shows_use(self, total: Item) -> Value:
        """A total that differs from the identity needs no flag, which saves a store."""
        if not self._identity:
            return BIT(0)
        dtype = self._records.fields[0]
        bits = memory_type(UNSIGNED_OF_SIZE[dtype.itemsize]) if dtype in FLOATS else total[0].type
        pair = (self._builder.bitcast(item[0], bits) for item in (total, self._identity))
        return self._builder.icmp_unsigned("!=", *pair)


@cache
def _whole_kernel(source: Form, code: Code, identity: Form | None, out: Form) -> Launcher:
    """All the steps for one chunk. The count is -1 if the range is too wide."""
    emitter = TaskEmitter()
    tables, zero = _Tables(emitter, source, code, identity, out), emitter.word(0)
    length, widest, count = emitter.next_slot(), emitter.next_slot(), emitter.counter(-1)
    low, high = key_range(emitter, tables.read, tables.key, zero, length)
    with emitter.when((high - low).is_below(widest)):
        table = tables.table(0, low, high - low + 1)
        tables.fill(table, zero, length)
        count.become(0)
        with emitter.loop(0, table.span, _BLOCK) as start:
            found = tables.join(table, (), start, (table.span - start).at_most(_BLOCK))
            tables.write_listed(table, start, found, count.now)
            count.become(count.now + found)
    tables.count[0] = count.get()
    return Launcher(emitter)


@cache
def _filling_kernel(
    source: Form, code: Code, identity: Form | None, out: Form, in_parts: bool, is_far: bool
) -> Launcher:
    emitter = TaskEmitter()
    tables = _Tables(emitter, source, code, identity, out)
    low, chunks, stride, span, length, parts = (emitter.next_slot() for _ in range(6))
    with emitter.pieces(length * parts, chunks * parts) as task:
        chunk = task // parts
        table, part = tables.table(chunk * stride, low, span), task - chunk * parts
        start, stop = length * chunk // chunks, length * (chunk + 1) // chunks
        if in_parts:
            tables.fill_part(table, span * part // parts, span * (part + 1) // parts, start, stop)
        else:
            tables.fill(table, start, stop, is_far)
    return Launcher(emitter)


@cache
def _listing_kernel(source: Form, code: Code, identity: Form | None, out: Form) -> Kernel:
    """Its length is the span. A block of places looks back to learn where its keys go."""
    emitter = BlockEmitter(_BLOCK)
    tables = _Tables(emitter, source, code, identity, out)
    low, chunks, stride = (emitter.next_slot() for _ in range(3))
    first, status = tables.table(0, low, emitter.length), emitter.tile_status((INT64,))

    def later_tables() -> Iterator[_Table]:
        with emitter.loop(1, chunks) as chunk:
            yield tables.table(chunk * stride, low, emitter.length)

    with emitter.blocks() as block:
        found = tables.join(first, later_tables(), block.start, block.stop - block.start)
        status.publish(block, [found.value])
        before = emitter.word(*status.before(block, lambda a, b: [emitter.builder.add(*a, *b)]))
        tables.write_listed(first, block.start, found, before)
        with emitter.when(block.number.equals(emitter.last_block)):
            tables.count[0] = [(before + found).value]
    return emitter.compile()
