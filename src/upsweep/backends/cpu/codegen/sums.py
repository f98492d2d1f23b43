"""Sklansky's order in vector registers, and the stack of partial sums that carries it further.

Adding -0.0 changes no float, so it stands for any item that is not there.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir

from upsweep.backends.cpu.codegen.emitter import Cells, Emitter, Item, Value, Word, memory_type
from upsweep.ir.forms import Fields

LANES = 8
_INDEX = ir.IntType(32)


def nothing(type_: ir.Type) -> Value:
    """The scalar or vector whose addition changes nothing."""
    if isinstance(type_, ir.VectorType):
        return type_([nothing(type_.element)] * type_.count)
    return type_(0 if isinstance(type_, ir.IntType) else -0.0)


class Adder:
    """Emits sums of items, whose fields are scalars or else vectors of `LANES` adjacent items."""

    def __init__(self, emitter: Emitter, fields: Fields) -> None:
        self._emitter, self._builder = emitter, emitter.builder
        self._types = [ir.VectorType(memory_type(dtype), LANES) for dtype in fields]
        self._is_narrow = fields[0].itemsize == 4
        self.nothing = [nothing(type_) for type_ in self._types]

    def __call__(self, left: Item, right: Item) -> Item:
        return [self._add(*pair) for pair in zip(left, right, strict=True)]

    def load(self, cells: Cells, index: Word, count: Word | None = None) -> Item:
        """A vector. With a `count`, only so many of its items are read."""
        pointers = self._vectors_at(cells, index)
        if count is None:
            return [self._builder.load(pointer, align=1) for pointer in pointers]
        mask, call = self._first(count), self._emitter.call
        return [
            call(_masked_load(type_), type_, pointer, _INDEX(1), mask, nothing(type_))
            for type_, pointer in zip(self._types, pointers, strict=True)
        ]

    def store(self, cells: Cells, index: Word, vector: Item, count: Word | None = None) -> None:
        """With a `count` below `LANES`, in pieces: a masked store is very slow on AMD's cores."""
        if count is None:
            self._store(cells, index, vector)
            return
        rest = self._emitter.variable_of(vector)
        for size in 4, 2, 1:
            with self._emitter.when((count & size) >= 1):
                lanes = rest.get()
                self._store(
                    cells, index + (count & -2 * size), self._shuffle(lanes, lanes, range(size))
                )
                rest.set(self._shuffle(lanes, lanes, range(size, size + LANES)))

    def _store(self, cells: Cells, index: Word, vector: Item) -> None:
        for value, pointer in zip(vector, cells.pointers(index), strict=True):
            self._builder.store(
                value, self._builder.bitcast(pointer, value.type.as_pointer()), align=1
            )

    def splat(self, item: Item) -> Item:
        return [self._emitter.splat(value, LANES) for value in item]

    def total(self, vectors: Sequence[Item]) -> Item:
        """Of 2^k vectors. A round adds neighbours, and packs the sums of two vectors into one."""
        gaps = [1, 2, 4]  # the lanes between items that are 1, 2 and 4 places apart
        while len(vectors) > 1:
            gap = gaps.pop(0)
            lefts = [LANES + lane - gap if lane & gap else lane for lane in range(LANES)]
            if gap == 1 and self._is_narrow:  # AVX has no shuffle for that, but has this one
                lefts, gaps = [0, 2, 8, 10, 4, 6, 12, 14], [*(1 if g == 2 else g for g in gaps), 2]
            else:
                gaps.append(gap)
            rights = [lane + gap for lane in lefts]
            vectors = [
                self(self._shuffle(a, b, lefts), self._shuffle(a, b, rights))
                for a, b in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        (vector,) = vectors
        for gap in gaps:
            partners = [lane ^ gap for lane in range(LANES)]
            vector = self(vector, self._shuffle(vector, vector, partners))
        return self.lane(vector, 0)

    def scan_down(self, rows: Sequence[Item]) -> list[Item]:
        """The running sums of 2^k rows, lane by lane."""
        if not (half := len(rows) // 2):
            return list(rows)
        upper = self.scan_down(rows[:half])
        return upper + [self(upper[-1], row) for row in self.scan_down(rows[half:])]

    def scan(self, vectors: Sequence[Item]) -> list[Item]:
        """The running sums of 2^k vectors."""
        if half := len(vectors) // 2:
            left, right = self.scan(vectors[:half]), self.scan(vectors[half:])
            total = self.splat(self.lane(left[-1], LANES - 1))
            return left + [self(total, vector) for vector in right]
        (vector,) = vectors
        for half in 1, 2, 4:
            lefts = [(lane & -half) - 1 if lane & half else LANES + lane for lane in range(LANES)]
            vector = self(self._shuffle(vector, self.nothing, lefts), vector)
        return [vector]

    def shifted(self, vectors: Sequence[Item]) -> list[Item]:
        """Each item moved one place on."""
        pairs = zip([self.nothing, *vectors], vectors, strict=False)
        return [self._shuffle(*pair, range(LANES - 1, 2 * LANES - 1)) for pair in pairs]

    def lane(self, vector: Item, lane: int) -> Item:
        return [self._builder.extract_element(value, _INDEX(lane)) for value in vector]

    def _first(self, count: Word) -> Value:
        counts = self._emitter.splat(self._builder.trunc(count.value, _INDEX), LANES)
        return self._builder.icmp_signed("<", _indices(range(LANES)), counts)

    def _shuffle(self, first: Item, second: Item, lanes: Sequence[int]) -> Item:
        pairs = zip(first, second, strict=True)
        return [self._builder.shuffle_vector(*pair, _indices(lanes)) for pair in pairs]

    def _add(self, left: Value, right: Value) -> Value:
        is_integer = isinstance(getattr(left.type, "element", left.type), ir.IntType)
        return (self._builder.add if is_integer else self._builder.fadd)(left, right)

    def _vectors_at(self, cells: Cells, index: Word) -> Item:
        pairs = zip(cells.pointers(index), self._types, strict=True)
        return [self._builder.bitcast(pointer, type_.as_pointer()) for pointer, type_ in pairs]


def _masked_load(vector: ir.VectorType) -> str:
    return f"llvm.masked.load.v{LANES}{vector.element.intrinsic_name}.p0"


def _indices(lanes: Sequence[int]) -> Value:
    return ir.VectorType(_INDEX, len(lanes))(list(lanes))


def carry(emitter: Emitter, number: Word, join: Callable[[], None]) -> None:
    """Emit a `join` for each aligned block of 2, 4, 8 ... things that ends with thing `number`."""
    bits = emitter.counter(number)
    with emitter.loop_while(lambda: (bits.now & 1).equals(1)):
        join()
        bits.become(bits.now >> 1)


class SumStack:
    """The totals of the aligned blocks before some position, with the shortest on top."""

    def __init__(self, emitter: Emitter, fields: Fields) -> None:
        self._emitter, self._fields, self._add = emitter, fields, Adder(emitter, fields)
        self._totals = emitter.array(fields, 64)
        self.depth = emitter.counter(0)

    def push(self, total: Item, number: Word) -> None:
        """Append the total of a block, which is that `number` among those of its length."""
        joined, depth = self._emitter.variable(self._fields, total), self.depth

        def join() -> None:
            depth.become(depth.now - 1)
            joined.set(self._add(self._totals[depth.now], joined.get()))

        carry(self._emitter, number, join)
        self._totals[depth.now] = joined.get()
        depth.become(depth.now + 1)

    def added_to(self, item: Item) -> Item:
        total = self._emitter.variable(self._fields, item)
        with self._emitter.loop(0, self.depth.now) as level:
            total.set(self._add(self._totals[self.depth.now - level - 1], total.get()))
        return total.get()

    def added_to_vectors(self, vectors: Sequence[Item]) -> list[Item]:
        totals = [self._emitter.variable_of(vector) for vector in vectors]
        with self._emitter.loop(0, self.depth.now) as level:
            left = self._add.splat(self._totals[self.depth.now - level - 1])
            for total in totals:
                total.set(self._add(left, total.get()))
        return [total.get() for total in totals]
