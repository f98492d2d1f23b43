"""Float sums in Sklansky's order: the scan or the total of a sequence, or of each segment.

Segments are cut into pieces of a block's length, and a block takes the pieces that start in it.
So the pieces of a long segment go to adjacent blocks, and each is the last of its block. A thread
publishes the total of that piece before it waits for any other. It reads an item before it writes
that position, and no other thread does, so a scan may be in place.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, reduce

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.blocks import Block, BlockEmitter, Kernel, segment_of
from upsweep.backends.cpu.codegen.emitter import Cells, Item, Word
from upsweep.backends.cpu.codegen.row_loops import bind_loop, has_rows
from upsweep.backends.cpu.codegen.sums import LANES, Adder, SumStack
from upsweep.ir.access import View
from upsweep.ir.forms import Form, Mapped
from upsweep.ir.segments import ScanMode, Segments

_CACHE_LINE = 64
_SHORTEST_LEAF = 2 * LANES


def sums(
    source: View,
    init: View | None,
    mode: ScanMode,
    out: View,
    length: int,
    segments: Segments | None = None,
) -> None:
    kernel = _kernel(
        mode, source.form, init and init.form, out.form, segments and segments.bounds.form
    )
    slots = source.slots + (init.slots if init else ()) + out.slots
    kernel.launch(length, (*slots, *segments.bounds.slots, segments.count) if segments else slots)


class _Summer(BlockEmitter):
    """Sums a piece by leaves: aligned blocks that fit the registers."""

    def __init__(self, source: Form, init: Form | None, out: Form) -> None:
        super().__init__()
        self.fields, self.add = source.fields, Adder(self, source.fields)
        self._source = self.peek_array(source)
        with self.peeking():
            self._array, self._array_item_size = self._array_under(source)
        with self.peeking():
            self._each_in_rows = bind_loop(self, source) if has_rows(source) else None
        self._read = self.bind_reader(source)
        self.read_init = self.bind_reader(init) if init else None
        self._out = self.peek_array(out)
        self.write = self.bind_writer(out)
        self._stage = self.array(self.fields, tuning.SUM_LEAF)
        self._item_size = sum(dtype.itemsize for dtype in self.fields)

    def _array_under(self, source: Form) -> tuple[Cells | None, int]:
        """The plain array that a view reads through any maps, and the bytes of its items."""
        while isinstance(source, Mapped):
            self.bind_function(source.code)
            source = source.source
        return self.peek_array(source), sum(dtype.itemsize for dtype in source.fields)

    def total(self, start: Word, stop: Word) -> Item:
        """Of a piece."""
        stack, size = SumStack(self, self.fields), tuning.SUM_LEAF
        leaves = (stop - start) // size
        with self.loop(0, leaves) as leaf:
            stack.push(self._leaf_total(start + leaf * size, size), leaf)
        rest = start + leaves * size
        return stack.added_to(self.short_total(rest, stop - rest, size))

    def _leaf_total(self, start: Word, size: int) -> Item:
        self._prefetch(start + tuning.SUM_AHEAD // self._item_size, size)
        if self._source or self._each_in_rows:
            return self.add.total(self._load(start, size))
        # Adding pairs on the way halves the stores.
        with self.loop(0, size // 2) as pair:
            left, right = (self._read(start + pair * 2 + side) for side in (0, 1))
            self._stage[pair] = self.add(left, right)
        lanes = range(0, size // 2, LANES)
        return self.add.total([self.add.load(self._stage, self.word(i)) for i in lanes])

    def short_total(self, start: Word, count: Word, below: int) -> Item:
        """Of fewer items than `below`, a power of two: a leaf for each high bit, then the rest."""
        totals, size = [], below // 2
        while size >= _SHORTEST_LEAF:
            totals.append(self.variable(self.fields, self.add.lane(self.add.nothing, 0)))
            with self.when((count & size) >= 1):
                totals[-1].set(self.add.total(self._load(start + (count & -2 * size), size)))
            size //= 2
        rest = self.variable(self.fields, self.add.lane(self.add.nothing, 0))
        whole = count & -_SHORTEST_LEAF
        with self.when(whole < count):
            rest.set(self.add.total(self._load(start + whole, _SHORTEST_LEAF, count - whole)))
        return reduce(lambda right, left: self.add(left.get(), right), totals[::-1], rest.get())

    def scan(self, start: Word, stop: Word, stack: SumStack, exclusive: bool) -> None:
        """Of a piece, given all that precedes it."""
        at, depth = self.counter(start), stack.depth.now
        longest = 1 << (tuning.SCAN_LEAF // self._item_size or 1).bit_length() - 1

        def scan_leaf(size: int, count: Word | None = None) -> Item:
            if size == longest:  # this piece is in the cache by now, and memory would be idle
                self._prefetch(at.now + tuning.BLOCK, size)
            vectors = self.add.scan(self._load(at.now, size, count))
            results = stack.added_to_vectors(self.add.shifted(vectors) if exclusive else vectors)
            self._store(at.now, results, count)
            return self.add.lane(vectors[-1], LANES - 1)

        for size in (longest, LANES) if longest > LANES else (LANES,):
            with self.loop(at.now, stop - (size - 1), size):
                stack.push(scan_leaf(size), (at.now - start) // size)
                at.become(at.now + size)
        with self.when(at.now < stop):
            scan_leaf(LANES, stop - at.now)
        stack.depth.become(depth)

    def scan_few(self, start: Word, stop: Word, init: Item | None, exclusive: bool) -> None:
        """Of a whole segment that has items, but fewer than a vector: one item at a time."""
        lefts: list[Item] = []  # as on a `SumStack`
        before = self.add.lane(self.add.nothing, 0)
        with ExitStack() as branches:
            for rank in range(LANES - 1):
                block = self._read(start + rank)
                while len(lefts) >= (rank + 1).bit_count():
                    block = self.add(lefts.pop(), block)
                lefts.append(block)
                total = reduce(lambda right, left: self.add(left, right), reversed(lefts))
                result, before = before if exclusive else total, total
                self.write(start + rank, self.add(init, result) if init else result)
                branches.enter_context(self.when(start + (rank + 1) < stop))

    def _prefetch(self, start: Word, count: int) -> None:
        if self._array:
            for offset in range(0, count, _CACHE_LINE // self._array_item_size):
                self.prefetch_item(self._array, start + offset)

    def _load(self, start: Word, size: int, count: Word | None = None) -> list[Item]:
        """The vectors of a leaf. It may have only `count` items."""
        if self._each_in_rows:
            with self._each_in_rows(start, start + (count or size)) as (position, item):
                self._stage[position - start] = item
        elif not self._source:
            with self.loop(0, count or size) as index:
                self._stage[index] = self._read(start + index)
        cells, first = (self._source, start) if self._source else (self._stage, self.word(0))
        return [self.add.load(cells, first + i, count and count - i) for i in range(0, size, LANES)]

    def _store(self, start: Word, vectors: Sequence[Item], count: Word | None) -> None:
        if self._out and count:
            self.add.store(self._out, start, vectors[0], count)
            return
        cells, first = (self._out, start) if self._out else (self._stage, self.word(0))
        for number, vector in enumerate(vectors):
            self.add.store(cells, first + number * LANES, vector)
        if not self._out:
            with self.loop(0, count or len(vectors) * LANES) as index:
                self.write(start + index, self._stage[index])


@cache
def _kernel(
    mode: ScanMode, source: Form, init: Form | None, out: Form, bounds: Form | None
) -> Kernel:
    emitter = _Summer(source, init, out)
    read_bound = emitter.bind_reader(bounds) if bounds else None
    count = emitter.next_slot() if bounds else emitter.word(1)
    status = emitter.tile_status(source.fields)
    # What a thread knows of a segment still holds when it comes to a later piece of it.
    stack, stacked = SumStack(emitter, source.fields), emitter.counter(0)
    stacked_for, zero = emitter.counter(-1), emitter.word(0)

    def bound(segment: Word) -> Word:
        return emitter.word(*read_bound(segment)) if read_bound else segment * emitter.length

    def segment_at(position: Word) -> Word:
        return segment_of(emitter, read_bound, count, position) if read_bound else zero

    @contextmanager
    def piece_of(segment: Word, block: Block) -> Iterator[tuple[Word, Word, Word, Word]]:
        """Its rank, start and stop, and the segment's end, if a piece starts in the block."""
        head, end = bound(segment), bound(segment + 1)
        rank = block.number - head // tuning.BLOCK
        start = head + rank * tuning.BLOCK
        with emitter.when(start < end.at_most(block.stop)):
            yield rank, start, end.at_most(start + tuning.BLOCK), end

    def look_back(segment: Word, rank: Word, block: Block) -> None:
        with emitter.when(stacked_for.now < segment):
            stacked_for.become(segment)
            stacked.become(0)
            stack.depth.become(0)
            if emitter.read_init:
                stack.push(emitter.read_init(segment), zero)
        with emitter.loop(stacked.now, rank) as earlier:
            stack.push(status.wait_for(block.number - rank + earlier), earlier)
        stacked.become(rank)

    def sum_piece(segment: Word, block: Block) -> None:
        with piece_of(segment, block) as (rank, start, stop, end):
            if mode is ScanMode.REDUCE:
                with emitter.when(stop.equals(end)):
                    total = emitter.total(start, stop)
                    look_back(segment, rank, block)
                    emitter.write(segment, stack.added_to(total))
            else:
                look_back(segment, rank, block)
                emitter.scan(start, stop, stack, mode is ScanMode.EXCLUSIVE)

    def sum_few(segment: Word, head: Word, end: Word) -> None:
        """Keeping a stack would cost a short segment more than its additions do."""
        start = emitter.read_init(segment) if emitter.read_init else None
        if mode is ScanMode.REDUCE:
            total = emitter.short_total(head, end - head, few)
            emitter.write(segment, emitter.add(start, total) if start else total)
        else:
            emitter.scan_few(head, end, start, mode is ScanMode.EXCLUSIVE)

    few = LANES
    if mode is ScanMode.REDUCE:
        few = tuning.SUM_LEAF if bounds else _SHORTEST_LEAF
    with emitter.blocks() as block:
        first, last = segment_at(block.start), segment_at(block.stop - 1)
        with piece_of(last, block) as (_, start, stop, end), emitter.when(stop < end):
            status.publish(block, emitter.total(start, stop))

        with emitter.loop(first, last + 1) as segment:
            head, end = bound(segment), bound(segment + 1)
            with emitter.either(end - head < few) as (is_short, is_long):
                with is_short, emitter.when(head >= block.start), emitter.when(head < end):
                    sum_few(segment, head, end)
                with is_long:
                    sum_piece(segment, block)

        if mode is ScanMode.REDUCE and not bounds:
            with emitter.when(emitter.length.equals(0)):
                zeros = emitter.variable(source.fields).get()
                emitter.write(zero, emitter.read_init(zero) if emitter.read_init else zeros)
    return emitter.compile()
