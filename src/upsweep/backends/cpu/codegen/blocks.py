"""The loop that transform, reduce, scan and compact share: threads claim fixed blocks in order.

A kernel's frame holds the length, its slots, and the status of each block.

A block is a tile of Merrill and Garland's decoupled look-back, and its status is a flag and a
total. It publishes its total before it waits for earlier ones, so no thread waits on one that is
itself waiting. Unlike them we publish no prefixes. Each thread reduces all the totals from left to
right, which gives the same bits whichever thread has the block.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.emitter import WORD, Emitter, Item, Word
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.tasks import TaskEmitter
from upsweep.backends.cpu.codegen.views import Operator, Reader
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Fields

_CALL_COST = 32  # of a function such as `sin`


class Block(NamedTuple):
    number: Word
    start: Word
    stop: Word


class Kernel:
    def __init__(self, run: Launcher, block: int, status_words: int) -> None:
        self._run, self._block, self._status_words = run, block, status_words

    def launch(self, length: int, slots: tuple[int, ...]) -> None:
        share = tuning.SHARE * self._block // tuning.BLOCK
        if length < share:  # with constants, a plan has no arithmetic to do
            threads, blocks = 1, share // self._block + 1
        else:
            threads, blocks = team.threads_for(length, share), length // self._block + 1
        self._run(length, *slots, threads=threads, zeros=self._status_words * blocks)


class BlockEmitter(TaskEmitter):
    """Builds a kernel: bind the views, ask for `tile_status`, and loop over `blocks`.

    If items are costly, a smaller `block` brings in more threads sooner.
    """

    def __init__(self, block: int = tuning.BLOCK) -> None:
        super().__init__()
        self._block, self._status_words = block, 0
        self._per_call = ir.GlobalVariable(self.module, WORD, "per_call")  # set by `compile`
        self._per_call.global_constant, self._per_call.linkage = True, "private"
        length = self.length = self.next_slot()
        # An empty input has one empty block, in which a total or a count can be written.
        self.last_block = (length - length.at_most(1)) // block

    def tile_status(self, fields: Fields) -> "TileStatus":
        self._status_words = 1 + len(fields)
        address = self.arguments[0] + 8 * self.words_taken
        return TileStatus(self, fields, address, 8 * self._status_words)

    @contextmanager
    def blocks(self) -> Iterator[Block]:
        per_call = self.word(self.builder.load(self._per_call))
        with self.tasks(self.last_block + 1, per_call) as number:
            start = number * self._block
            yield Block(number, start, start + (self.length - start).at_most(self._block))

    def compile(self) -> Kernel:
        cost = max(_cost(self.module), tuning.CHEAP_KERNEL)
        items = tuning.BLOCK * tuning.BLOCKS_PER_CALL * tuning.CHEAP_KERNEL // cost
        self._per_call.initializer = WORD(max(1, items // self._block))
        return Kernel(Launcher(self), self._block, self._status_words)


def _cost(module: ir.Module) -> int:
    """Roughly, the instructions that an item takes."""
    blocks = (block for function in module.functions for block in function.blocks)
    return sum(
        _CALL_COST if step.opname == "call" and not step.callee.name.startswith("llvm.") else 1
        for block in blocks
        for step in block.instructions
    )


class TileStatus:
    """The blocks' totals."""

    def __init__(self, emitter: Emitter, fields: Fields, address: Word, stride: int) -> None:
        self._emitter = emitter
        self._flags = emitter.memory((INT64,), address, stride)
        self.totals = emitter.memory(fields, address + 8, stride)
        self._prefix = emitter.variable(fields)
        self._reduced = emitter.counter(0)

    def publish(self, block: Block, total: Item) -> None:
        self.totals[block.number] = total
        (flag,) = self._flags.pointers(block.number)
        self._emitter.builder.store_atomic(WORD(1), flag, "release", 8)

    def before(self, block: Block, operator: Operator) -> Item:
        """The total of all earlier blocks, once published; zeros for the first block."""
        emitter, prefix = self._emitter, self._prefix
        with emitter.loop(self._reduced.now, block.number) as earlier:
            total = self.wait_for(earlier)
            with emitter.either(earlier.equals(0)) as (first, later):
                with first:
                    prefix.set(total)
                with later:
                    prefix.set(operator(prefix.get(), total))
        self._reduced.become(block.number)
        return prefix.get()

    def wait_for(self, number: Word) -> Item:
        """The total of a block, once published."""
        emitter = self._emitter
        (flag,) = self._flags.pointers(number)
        team.wait_while(
            emitter, lambda: emitter.word(emitter.builder.load_atomic(flag, "acquire", 8)).equals(0)
        )
        return self.totals[number]


def segment_of(emitter: Emitter, read_bound: Reader, count: Word, position: Word) -> Word:
    """Emit a search for the segment of a position."""
    low, high = emitter.counter(0), emitter.counter(count)
    with emitter.loop_while(lambda: low.now + 1 < high.now):
        middle = (low.now + high.now) // 2
        with emitter.either(position >= emitter.word(*read_bound(middle))) as (reached, beyond):
            with reached:
                low.become(middle)
            with beyond:
                high.become(middle)
    return low.now
