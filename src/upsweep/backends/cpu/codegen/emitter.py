"""Loops, branches, variables and memory over llvmlite, so that a kernel reads as its algorithm."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TypeAlias

from llvmlite import ir

from upsweep.backends.cpu.runtime.compiler import ENTRY_POINT, callable_at, from_module
from upsweep.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType
from upsweep.ir.forms import Fields

Value: TypeAlias = ir.Value
Item: TypeAlias = Sequence[Value]
"""One value for each field. A bool is one bit, and a 16-bit float is the integer of its bits."""
Branch: TypeAlias = AbstractContextManager[object]

BIT, BYTE, WORD = ir.IntType(1), ir.IntType(8), ir.IntType(64)


def memory_type(dtype: DType) -> ir.Type:
    if dtype == FLOAT32:
        return ir.FloatType()
    return ir.DoubleType() if dtype == FLOAT64 else ir.IntType(8 * dtype.itemsize)


def register_type(dtype: DType) -> ir.Type:
    return BIT if dtype == BOOL else memory_type(dtype)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: Value) -> Value:
    """Call an LLVM intrinsic or a function of the C library."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    callee = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(callee, arguments)


def _arithmetic(instruction: str) -> Callable[["Word", "Word | int"], "Word"]:
    return lambda a, b: Word(a.builder, getattr(a.builder, instruction)(a.value, raw(b)))


class Word:
    """A signed 64-bit integer in the code being emitted. Comparisons give LLVM conditions."""

    def __init__(self, builder: ir.IRBuilder, value: Value) -> None:
        self.builder = builder
        self.value = value

    __add__ = _arithmetic("add")
    __sub__ = _arithmetic("sub")
    __mul__ = _arithmetic("mul")
    __floordiv__ = _arithmetic("udiv")  # for operands that are not negative
    __rshift__ = _arithmetic("ashr")
    __lshift__ = _arithmetic("shl")
    __and__ = _arithmetic("and_")

    def __lt__(self, other: "Word | int") -> Value:
        return self.builder.icmp_signed("<", self.value, raw(other))

    def __ge__(self, other: "Word | int") -> Value:
        return self.builder.icmp_signed(">=", self.value, raw(other))

    def equals(self, other: "Word | int") -> Value:
        return self.builder.icmp_signed("==", self.value, raw(other))

    def at_most(self, other: "Word | int") -> "Word":
        return Word(self.builder, self.builder.select(self < other, self.value, raw(other)))

    def is_below(self, other: "Word") -> Value:
        """As unsigned numbers."""
        return self.builder.icmp_unsigned("<", self.value, other.value)

    def capped(self, most: "Word") -> "Word":
        """Like `at_most`, but a negative number counts as too great."""
        return Word(self.builder, self.builder.select(self.is_below(most), self.value, most.value))

    def at_least(self, other: "Word | int") -> "Word":
        return Word(self.builder, self.builder.select(self < other, raw(other), self.value))


def raw(number: Word | int) -> Value:
    return number.value if isinstance(number, Word) else WORD(number)


class Cells:
    """Items in memory, given by a pointer to each field of the first."""

    def __init__(self, builder: ir.IRBuilder, fields: Fields, starts: Item, stride: int = 0):
        self._builder = builder
        self._fields = fields
        self._starts = starts
        self._stride = stride  # in bytes; 0 means that each field is an array of its own

    def __getitem__(self, index: Word | int) -> Item:
        builder = self._builder
        loaded = [builder.load(pointer) for pointer in self.pointers(index)]
        return [
            builder.icmp_unsigned("!=", value, BYTE(0)) if dtype == BOOL else value
            for dtype, value in zip(self._fields, loaded, strict=True)
        ]

    def __setitem__(self, index: Word | int, item: Item) -> None:
        builder = self._builder
        for dtype, value, pointer in zip(self._fields, item, self.pointers(index), strict=True):
            builder.store(builder.zext(value, BYTE) if dtype == BOOL else value, pointer)

    def pointers(self, index: Word | int) -> Item:
        return [
            self._builder.gep(start, [raw(index * (self._stride // dtype.itemsize or 1))])
            for dtype, start in zip(self._fields, self._starts, strict=True)
        ]

    def after(self, index: Word | int) -> "Cells":
        return Cells(self._builder, self._fields, self.pointers(index), self._stride)

    def unless(self, condition: Value, others: "Cells") -> "Cells":
        """These cells, or the others if the condition holds."""
        pairs = zip(others._starts, self._starts, strict=True)
        starts = [self._builder.select(condition, *pair) for pair in pairs]
        return Cells(self._builder, self._fields, starts, self._stride)

    def as_vector(self, index: Word | int, vector: ir.VectorType) -> Value:
        """A pointer to the scalars from an index on, for cells of one field."""
        return self._builder.bitcast(*self.pointers(index), vector.as_pointer())


class Variable:
    """An item that changes. LLVM keeps it in registers."""

    def __init__(self, builder: ir.IRBuilder, pointers: Item) -> None:
        self._builder = builder
        self._pointers = pointers

    def get(self) -> Item:
        return [self._builder.load(pointer) for pointer in self._pointers]

    def set(self, item: Item) -> None:
        for value, pointer in zip(item, self._pointers, strict=True):
            self._builder.store(value, pointer)


class Counter(Variable):
    """A word that changes."""

    @property
    def now(self) -> Word:
        return Word(self._builder, self.get()[0])

    def become(self, number: Word | int) -> None:
        self.set([raw(number)])


class _Distinct(ir.MDValue):  # type: ignore[misc]
    """Metadata that is equal only to itself, which llvmlite has no way to write."""

    def __init__(self, module: ir.Module) -> None:
        super().__init__(module, (), name=str(len(module.metadata)))

    def descr(self, pieces: list[str]) -> None:
        pieces.append("distinct ")
        super().descr(pieces)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)


class Emitter:
    """Builds a module of one function, which takes words and returns one."""

    def __init__(
        self, parameters: int, module: ir.Module | None = None, name: str = ENTRY_POINT
    ) -> None:
        self.module = module or ir.Module()
        signature = ir.FunctionType(WORD, [WORD] * parameters)
        function = ir.Function(self.module, signature, name)
        function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [self.word(argument) for argument in function.args]

    def helper(self, name: str, parameters: int) -> "Emitter":
        """Builds another function, which both can `call` by its name."""
        helper = Emitter(parameters, self.module, name)
        helper.builder.function.linkage = "internal"
        return helper

    def word(self, value: Value | int) -> Word:
        return Word(self.builder, WORD(value) if isinstance(value, int) else value)

    def unsigned(self, value: Value) -> Word:
        """A bool or a narrower integer as a word."""
        return self.word(self.builder.zext(value, WORD))

    def returns(self, number: Word | int) -> None:
        self.builder.ret(raw(number))

    def finish(self) -> Callable[..., int]:
        """End the function, and give it as one that Python can call."""
        self.returns(0)
        return callable_at(from_module(self.module), len(self.arguments))

    def call(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        return call(self.builder, name, result, *arguments)

    def call_at(self, address: Word, *arguments: Word) -> Word:
        """Call a function that takes words and returns one."""
        pointer = ir.FunctionType(WORD, [WORD] * len(arguments)).as_pointer()
        function = self.builder.inttoptr(address.value, pointer)
        return self.word(self.builder.call(function, [argument.value for argument in arguments]))

    def address_of(self, cells: Cells) -> Word:
        """Where cells of one field start."""
        return self.word(self.builder.ptrtoint(*cells.pointers(0), WORD))

    def prefetch(self, address: Word, to_write: bool = False, once: bool = False) -> None:
        """What is read only `once` need not push other data out of the larger caches."""
        pointer, flag = self.builder.inttoptr(address.value, BYTE.as_pointer()), ir.IntType(32)
        locality, data = flag(0 if once else 3), flag(1)
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, flag(int(to_write)), locality, data)

    def prefetch_item(self, cells: Cells, index: Word) -> None:
        for pointer in cells.pointers(index):
            self.prefetch(self.word(self.builder.ptrtoint(pointer, WORD)))

    def splat(self, scalar: Value, lanes: int) -> Value:
        """A vector with the scalar in every lane."""
        zeros = ir.VectorType(scalar.type, lanes)(None)
        first = self.builder.insert_element(zeros, scalar, WORD(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))

    def unpredictable(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        """A choice that must not become a branch."""
        chosen = self.builder.select(condition, if_true, if_false)
        chosen.set_metadata("unpredictable", self.module.add_metadata([]))
        return chosen

    def variable(self, fields: Fields, start: Item | None = None) -> Variable:
        """A variable that starts as this item, or as zeros."""
        return self.variable_of(start or [register_type(dtype)(None) for dtype in fields])

    def variable_of(self, start: Item) -> Variable:
        """A variable of any scalars or vectors."""
        variable = Variable(self.builder, [self._on_stack(value.type, None) for value in start])
        variable.set(start)
        return variable

    def counter(self, start: Word | int) -> Counter:
        counter = Counter(self.builder, [self._on_stack(WORD, None)])
        counter.become(start)
        return counter

    def array(self, fields: Fields, size: int) -> Cells:
        """Space for `size` items on the stack."""
        starts = [self._on_stack(memory_type(dtype), size) for dtype in fields]
        for start in starts:
            start.align = 64  # or vectors would straddle cache lines
        return Cells(self.builder, fields, starts)

    def memory(self, fields: Fields, address: Word, stride: int = 0) -> Cells:
        """The scalars at `address`; or, with a `stride`, records of one word for each field."""
        starts = [
            self.builder.inttoptr(raw(address + 8 * index), memory_type(dtype).as_pointer())
            for index, dtype in enumerate(fields)
        ]
        return Cells(self.builder, fields, starts, stride)

    def when(self, condition: Value) -> Branch:
        return self.builder.if_then(condition)  # type: ignore[no-any-return]

    def either(self, condition: Value) -> AbstractContextManager[tuple[Branch, Branch]]:
        """Gives two context managers: one for each side of the branch."""
        return self.builder.if_else(condition)  # type: ignore[no-any-return]

    @contextmanager
    def loop_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        builder = self.builder
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(condition(), body, after)
        builder.position_at_end(body)
        yield
        builder.branch(test)
        builder.position_at_end(after)

    @contextmanager
    def loop(self, start: Word | int, stop: Word | int, step: Word | int = 1) -> Iterator[Word]:
        index = self.counter(start)
        with self.loop_while(lambda: index.now < stop):
            current = index.now
            yield current
            index.set([self.builder.add(current.value, raw(step), flags=["nsw"])])

    def groups(self, size: Word, at_once: int, start: Word | int = 0) -> Iterator[list[Word]]:
        """Emits two loops, and gives their indices: whole groups, then the rest one by one.

        A loop that scatters should load a group before it stores any. That keeps a core busy
        even if it does not speculate that loads are independent of earlier stores.
        """
        whole = size // at_once * at_once + start
        with self.loop(start, whole, at_once) as index:
            yield [index + offset for offset in range(at_once)]
        with self.loop(whole, size + start) as index:
            yield [index]

    @contextmanager
    def independent_loop(self, start: Word | int, stop: Word | int) -> Iterator[Word]:
        """A loop in which no iteration reads what another writes.

        LLVM then vectorises it without testing for overlap, a test that work in place would fail.
        """
        blocks = self.builder.function.blocks
        first, accesses = len(blocks), _Distinct(self.module)
        with self._hinted_loop(start, stop, "llvm.loop.parallel_accesses", accesses) as index:
            yield index
        for block in blocks[first:]:
            for instruction in block.instructions:
                if isinstance(instruction, ir.LoadInstr | ir.StoreInstr):
                    instruction.set_metadata("llvm.access.group", accesses)

    def unrolled_loop(self, start: Word | int, stop: Word | int) -> AbstractContextManager[Word]:
        """For a short body that cannot be vectorised, where counting is much of the work."""
        return self._hinted_loop(start, stop, "llvm.loop.unroll.count", ir.IntType(32)(4))

    def wide_loop(self, start: Word | int, stop: Word, width: int) -> AbstractContextManager[Word]:
        """For a long chain of arithmetic: the chains of `width` iterations overlap in the core.

        LLVM prints a warning if the body cannot be vectorised.
        """
        return self._hinted_loop(start, stop, "llvm.loop.vectorize.width", ir.IntType(32)(width))

    @contextmanager
    def _hinted_loop(
        self, start: Word | int, stop: Word | int, name: str, value: Value
    ) -> Iterator[Word]:
        with self.loop(start, stop) as index:
            yield index
            latch = self.builder.block
        properties = _Distinct(self.module)
        properties.operands = (properties, self.module.add_metadata([name, value]))
        latch.terminator.set_metadata("llvm.loop", properties)

    def _on_stack(self, type_: ir.Type, size: int | None) -> Value:
        # Only what is allocated in the first block is allocated once, and can become a register.
        block = self.builder.block
        self.builder.position_at_start(self.builder.function.entry_basic_block)
        pointer = self.builder.alloca(type_, size)
        self.builder.position_at_end(block)
        return pointer
