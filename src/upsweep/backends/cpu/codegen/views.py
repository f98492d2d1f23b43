"""Views as code that reads or writes one position, emitted inside the loop that uses it.

Binding a form takes its slots from a cursor, in the order that `ir.forms` lays down.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from llvmlite import ir

from upsweep.backends.cpu.codegen.emitter import Emitter, Item, Slots, Value, Word, register_type
from upsweep.backends.cpu.codegen.functions import emit
from upsweep.ir import forms
from upsweep.ir.access import View
from upsweep.ir.code import Code
from upsweep.ir.dtypes import DType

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


def bind_function(emitter: Emitter, code: Code, slots: Slots) -> Callable[[Item], Item]:
    captured = [next(slots).value for _ in range(code.slot_count)]
    return lambda item: emit(emitter.builder, code, captured, item)


def bind_operator(emitter: Emitter, code: Code, slots: Slots) -> Operator:
    function = bind_function(emitter, code, slots)
    return lambda left, right: function([*left, *right])


def bind_reader(emitter: Emitter, form: forms.Form, slots: Slots) -> Reader:
    match form:
        case forms.Dense(dtype):
            return emitter.memory((dtype,), next(slots)).__getitem__
        case forms.Strided(dtype, rank):
            locate = _bind_strides(emitter, rank, slots)
            return lambda position: emitter.memory((dtype,), locate(position))[0]
        case forms.Positions():
            return lambda position: [position.value]
        case forms.Constant(dtype):
            scalar = _from_slot(emitter.builder, next(slots), dtype)
            return lambda position: [scalar]
        case forms.Zipped(parts):
            readers = [bind_reader(emitter, part, slots) for part in parts]
            return lambda position: [value for read in readers for value in read(position)]
        case forms.Mapped(code, source):
            function = bind_function(emitter, code, slots)
            read = bind_reader(emitter, source, slots)
            return lambda position: function(read(position))
        case forms.Gathered(source, indices):
            read = bind_reader(emitter, source, slots)
            read_index = bind_reader(emitter, indices, slots)
            return lambda position: gathered(
                emitter, form.fields, read, emitter.word(*read_index(position))
            )
        case forms.Rows(source):
            read, locate = _bind_rows(emitter, form, bind_reader, slots)
            return lambda position: gathered(emitter, source.fields, read, locate(position))
        case forms.Repeated(source):
            width = bind_width(slots)
            return _once_a_row(emitter, width, source.fields, bind_reader(emitter, source, slots))
        case Converted(source):
            read = bind_reader(emitter, source, slots)
            return lambda position: [form.convert(emitter.builder, *read(position))]
        case Stepped(source, step):
            first = next(slots)
            read = bind_reader(emitter, source, slots)
            return lambda position: read(first + position * step)
    raise TypeError(f"a {type(form).__name__} view cannot be read")


def bind_writer(emitter: Emitter, form: forms.Form, slots: Slots) -> Writer:
    match form:
        case forms.Dense(dtype):
            return emitter.memory((dtype,), next(slots)).__setitem__
        case forms.Strided(dtype, rank):
            locate = _bind_strides(emitter, rank, slots)

            def write_strided(position: Word, item: Item) -> None:
                emitter.memory((dtype,), locate(position))[0] = item

            return write_strided
        case forms.Zipped():
            return _bind_unzipping(emitter, form, slots)
        case forms.MappedOutput(code, target, beside):
            function = bind_function(emitter, code, slots)
            write = bind_writer(emitter, target, slots)
            read = bind_reader(emitter, beside or forms.Zipped(()), slots)
            return lambda position, item: write(position, function([*item, *read(position)]))
        case forms.Gathered(source, indices):
            write = bind_writer(emitter, source, slots)
            read = bind_reader(emitter, indices, slots)
            return lambda position, item: _scatter(emitter, write, *read(position), *item)
        case forms.Rows():
            write, locate = _bind_rows(emitter, form, bind_writer, slots)
            return lambda position, item: _scatter(emitter, write, locate(position).value, *item)
        case forms.Scattered(target):
            write = bind_writer(emitter, target, slots)
            return lambda position, item: _scatter(emitter, write, *item)
        case forms.Discarded():
            return lambda position, item: None
    raise TypeError(f"a {type(form).__name__} view cannot be written")


def bind_updater(emitter: Emitter, code: Code | None, target: forms.Form, slots: Slots) -> Writer:
    """A writer that combines the old item with the new. Slots: the operator's, the target's."""
    if code is None:
        return bind_writer(emitter, target, slots)
    operator = bind_operator(emitter, code, slots)
    read_old = bind_reader(emitter, target, slots.copy())
    write = bind_writer(emitter, target, slots)
    return lambda position, item: write(position, operator(read_old(position), item))


def _bind_strides(emitter: Emitter, rank: int, slots: Slots) -> Callable[[Word], Word]:
    """Gives the address of a position."""
    start = next(slots)
    inner_axes = [(next(slots), next(slots)) for _ in range(rank - 1)]
    outer_stride = next(slots)
    if not inner_axes:
        return lambda position: start + position * outer_stride

    # Division is slow, so remember the row of the last position.
    (width, step), *middle_axes = inner_axes
    row_position, row_address = emitter.counter(0), emitter.counter(start)

    def locate(position: Word) -> Word:
        column = position - row_position.now
        with emitter.when(emitter.builder.icmp_unsigned(">=", column.value, width.value)):
            rest, address = position // width, start
            row_position.become(rest * width)
            for extent, stride in middle_axes:
                outer = rest // extent
                rest, address = outer, address + (rest - outer * extent) * stride
            row_address.become(address + rest * outer_stride)
        return row_address.now + (position - row_position.now) * step

    return locate


def bind_width(slots: Slots) -> Word:
    width, _multiplier, _shift = next(slots), next(slots), next(slots)
    return width


def _once_a_row(emitter: Emitter, width: Word, fields: forms.Fields, read: Reader) -> Reader:
    """Reads the item of a position's row, which it remembers until a position in another."""
    row_position, item = emitter.counter(emitter.word(0) - width), emitter.variable(fields)

    def remembered(position: Word) -> Item:
        column = position - row_position.now
        with emitter.when(emitter.builder.icmp_unsigned(">=", column.value, width.value)):
            row = position // width
            row_position.become(row * width)
            item.set(read(row))
        return item.get()

    return remembered


def _bind_rows(
    emitter: Emitter,
    form: forms.Rows,
    bind: Callable[[Emitter, forms.Form, Slots], Bound],
    slots: Slots,
) -> tuple[Bound, Callable[[Word], Word]]:
    """The source, and what gives a position in it, which is negative if the index is."""
    width = bind_width(slots)
    source = bind(emitter, form.source, slots)
    read_index = bind_reader(emitter, form.indices, slots)

    def read_distance(row: Word) -> Item:
        return [((emitter.word(*read_index(row)) - row) * width).value]

    distance = _once_a_row(emitter, width, form.indices.fields, read_distance)
    return source, lambda position: position + emitter.word(*distance(position))


def _from_slot(builder: ir.IRBuilder, slot: Word, dtype: DType) -> Value:
    bits = builder.trunc(slot.value, ir.IntType(8 * dtype.itemsize))
    if dtype.kind == "b":
        return builder.icmp_unsigned("!=", bits, bits.type(0))
    return builder.bitcast(bits, register_type(dtype))


def gathered(emitter: Emitter, fields: forms.Fields, read: Reader, index: Word) -> Item:
    """The item at an index, or zeros for a negative one."""
    item = emitter.variable(fields)
    with emitter.when(index >= 0):
        item.set(read(index))
    return item.get()


def _bind_unzipping(emitter: Emitter, form: forms.Zipped, slots: Slots) -> Writer:
    writers = [bind_writer(emitter, part, slots) for part in form.parts]

    def write(position: Word, item: Item) -> None:
        for part, write_part in zip(form.parts, writers, strict=True):
            write_part(position, item[: len(part.fields)])
            item = item[len(part.fields) :]

    return write


def _scatter(emitter: Emitter, write: Writer, index: Value, *item: Value) -> None:
    with emitter.when(emitter.word(index) >= 0):
        write(emitter.word(index), item)
