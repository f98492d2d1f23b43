"""Views as code that reads or writes one position, emitted inside the loop that uses it.

Binding a form takes the kernel's next slots, in the order that `ir.forms` lays down.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from llvmlite import ir

from upsweep.backends.cpu.codegen.emitter import (
    Cells,
    Emitter,
    Item,
    Value,
    Word,
    register_type,
)
from upsweep.backends.cpu.codegen.functions import emit
from upsweep.ir import forms
from upsweep.ir.access import View
from upsweep.ir.code import Code
from upsweep.ir.dtypes import INT64, DType

Reader = Callable[[Word], Item]
Writer = Callable[[Word, Item], None]
Operator = Callable[[Item, Item], Item]
Bound = TypeVar("Bound", Reader, Writer)


@dataclass(frozen=True, eq=False)
class Converted(forms.Form):
    """A form of this back end's own, for reading: see `convert`."""

    source: forms.Form
    dtype: DType

    @cached_property
    def fields(self) -> forms.Fields:
        return (self.dtype,)

    def convert(self, builder: ir.IRBuilder, value: Value) -> Value:
        """Emit the scalar that stands for one of the source's."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Stepped(forms.Form):
    """Reads `source[first + step * i]`. Slots: first."""

    source: forms.Form
    step: int

    @cached_property
    def fields(self) -> forms.Fields:
        return self.source.fields


def stepped(source: View, first: int, step: int) -> View:
    return View(Stepped(source.form, step), (first, *source.slots), source.buffers)


class ViewEmitter(Emitter):
    """Builds a kernel whose first argument is its frame: words, of which the last are its slots."""

    def __init__(self, parameters: int, first_slot: int = 0) -> None:
        super().__init__(parameters)
        self.frame = self.memory((INT64,), self.arguments[0])
        self.words_taken = first_slot
        self._note_check: Callable[[Value], None] | None = None

    def next_slot(self) -> Word:
        self.words_taken += 1
        return self.word(*self.frame[self.words_taken - 1])

    def next_array(self, fields: forms.Fields) -> Cells:
        """The scalars at the address in the next slot."""
        return self.memory(fields, self.next_slot())

    def peek_array(self, form: forms.Form) -> Cells | None:
        """The memory of the view that is to be bound next, if it is a plain array."""
        with self.peeking():
            return self.next_array(form.fields) if isinstance(form, forms.Dense) else None

    def next_width(self) -> Word:
        width, _multiplier, _shift = self.next_slot(), self.next_slot(), self.next_slot()
        return width

    @contextmanager
    def peeking(self) -> Iterator[None]:
        """Gives back the slots that are taken within it, for binding one view twice."""
        taken = self.words_taken
        yield
        self.words_taken = taken

    def bind_function(self, code: Code) -> Callable[[Item], Item]:
        captured = [self.next_slot().value for _ in range(code.slot_count)]
        return lambda item: emit(self.builder, code, captured, item, self._note_check)

    def attempts(self) -> Iterator[None]:
        """Emits a loop that only reads, and perhaps emits it again.

        A check is a branch, which keeps a loop out of vectors. So the first attempt only notes
        whether any check failed. If one did, the second runs, and records the error.
        """
        failures, noted = self.counter(0), []

        def note(ok: Value) -> None:
            noted.append(ok)
            # A count, as LLVM would narrow an `or` to bits, and pack them at every step.
            failures.become(failures.now + self.unsigned(self.builder.not_(ok)))

        with self._checks_go_to(note):
            yield
        if noted:
            with self.when(failures.now >= 1):
                yield

    @contextmanager
    def _checks_go_to(self, note: Callable[[Value], None] | None) -> Iterator[None]:
        before, self._note_check = self._note_check, note
        yield
        self._note_check = before

    def bind_operator(self, code: Code) -> Operator:
        function = self.bind_function(code)
        return lambda left, right: function([*left, *right])

    def bind_reader(
        self, form: forms.Form, visit: Callable[[forms.Form], Reader | None] | None = None
    ) -> Reader:
        """`visit` first sees each view that is read position for position, and may bind it."""
        if visit and (own := visit(form)):
            return own
        match form:
            case forms.Dense():
                return self.next_array(form.fields).__getitem__
            case forms.Strided(_, rank):
                locate = self._bind_strides(rank)
                return lambda position: self.memory(form.fields, locate(position))[0]
            case forms.Positions():
                return lambda position: [position.value]
            case forms.Constant(dtype):
                scalar = _from_slot(self.builder, self.next_slot(), dtype)
                return lambda position: [scalar]
            case forms.Zipped(parts):
                readers = [self.bind_reader(part, visit) for part in parts]
                return lambda position: [value for read in readers for value in read(position)]
            case forms.Mapped(code, source):
                function, read = self.bind_function(code), self.bind_reader(source, visit)
                return lambda position: function(read(position))
            case forms.Reversed():
                read, locate = self._bind_indexed(form, self.bind_reader)
                return lambda position: read(locate(position))
            case forms.Gathered(source, indices):
                read, read_index = self.bind_reader(source), self.bind_reader(indices, visit)
                return lambda at: self.gather(form.fields, read, self.word(*read_index(at)))
            case forms.Rows():
                read, locate = self._bind_indexed(form, self.bind_reader)
                return lambda position: self.gather(form.fields, read, locate(position))
            case forms.Repeated(source):
                return self._once_a_row(self.next_width(), form.fields, self.bind_reader(source))
            case Converted(source):
                read = self.bind_reader(source)
                return lambda position: [form.convert(self.builder, *read(position))]
            case Stepped(source, step):
                first, read = self.next_slot(), self.bind_reader(source)
                return lambda position: read(first + position * step)
        raise TypeError(f"a {type(form).__name__} view cannot be read")

    def bind_writer(self, form: forms.Form) -> Writer:
        match form:
            case forms.Dense():
                return self.next_array(form.fields).__setitem__
            case forms.Strided(_, rank):
                locate = self._bind_strides(rank)

                def write_strided(position: Word, item: Item) -> None:
                    self.memory(form.fields, locate(position))[0] = item

                return write_strided
            case forms.Zipped(parts):
                writers = [self.bind_writer(part) for part in parts]

                def write_parts(position: Word, item: Item) -> None:
                    for part, write_part in zip(parts, writers, strict=True):
                        write_part(position, item[: len(part.fields)])
                        item = item[len(part.fields) :]

                return write_parts
            case forms.MappedOutput(code, target, beside):
                function, write = self.bind_function(code), self.bind_writer(target)
                read = self.bind_reader(beside or forms.Zipped(()))
                return lambda position, item: write(position, function([*item, *read(position)]))
            case forms.Reversed():
                write, locate = self._bind_indexed(form, self.bind_writer)
                return lambda position, item: write(locate(position), item)
            case forms.Gathered() | forms.Rows():
                write, locate = self._bind_indexed(form, self.bind_writer)
                return lambda position, item: self._scatter(write, locate(position), item)
            case forms.Scattered(target):
                write = self.bind_writer(target)
                return lambda position, item: self._scatter(write, self.word(item[0]), item[1:])
            case forms.Discarded():
                return lambda position, item: None
        raise TypeError(f"a {type(form).__name__} view cannot be written")

    def bind_updater(self, code: Code | None, target: forms.Form) -> Writer:
        """A writer that combines the old item with the new. Slots: the operator's, the target's."""
        if code is None:
            return self.bind_writer(target)
        operator = self.bind_operator(code)
        with self.peeking():
            read_old = self.bind_reader(target)
        write = self.bind_writer(target)
        return lambda position, item: write(position, operator(read_old(position), item))

    def gather(self, fields: forms.Fields, read: Reader, index: Word) -> Item:
        """The item at an index, or zeros for a negative one."""
        item = self.variable(fields)
        with self.when(index >= 0):
            item.set(read(index))
        return item.get()

    def _scatter(self, write: Writer, index: Word, item: Item) -> None:
        with self.when(index >= 0):
            write(index, item)

    def _bind_strides(self, rank: int) -> Callable[[Word], Word]:
        """Gives the address of a position."""
        start = self.next_slot()
        inner_axes = [(self.next_slot(), self.next_slot()) for _ in range(rank - 1)]
        outer_stride = self.next_slot()
        if not inner_axes:
            return lambda position: start + position * outer_stride

        # Division is slow, so remember the row of the last position.
        (width, step), *middle_axes = inner_axes
        row_position, row_address = self.counter(0), self.counter(start)

        def locate(position: Word) -> Word:
            column = position - row_position.now
            with self.when(self.builder.icmp_unsigned(">=", column.value, width.value)):
                rest, address = position // width, start
                row_position.become(rest * width)
                for extent, stride in middle_axes:
                    outer = rest // extent
                    rest, address = outer, address + (rest - outer * extent) * stride
                row_address.become(address + rest * outer_stride)
            return row_address.now + (position - row_position.now) * step

        return locate

    def _bind_indexed(
        self, form: forms.Gathered | forms.Rows, bind: Callable[[forms.Form], Bound]
    ) -> tuple[Bound, Callable[[Word], Word]]:
        """The source, and what gives a position in it, which is negative if the index is."""
        width = self.next_width() if isinstance(form, forms.Rows) else None
        source, read_index = bind(form.source), self.bind_reader(form.indices)
        if width is None:
            return source, lambda position: self.word(*read_index(position))

        def read_distance(row: Word) -> Item:
            return [((self.word(*read_index(row)) - row) * width).value]

        distance = self._once_a_row(width, form.indices.fields, read_distance)
        return source, lambda position: position + self.word(*distance(position))

    def _once_a_row(self, width: Word, fields: forms.Fields, read: Reader) -> Reader:
        """Reads the item of a position's row, which it remembers until a position in another."""
        row_position, item = self.counter(self.word(0) - width), self.variable(fields)

        def remembered(position: Word) -> Item:
            column = position - row_position.now
            with self.when(self.builder.icmp_unsigned(">=", column.value, width.value)):
                row = position // width
                row_position.become(row * width)
                with self._checks_go_to(None):  # a second attempt would not read it again
                    item.set(read(row))
            return item.get()

        return remembered


def _from_slot(builder: ir.IRBuilder, slot: Word, dtype: DType) -> Value:
    bits = builder.trunc(slot.value, ir.IntType(8 * dtype.itemsize))
    if dtype.kind == "b":
        return builder.icmp_unsigned("!=", bits, bits.type(0))
    return builder.bitcast(bits, register_type(dtype))
