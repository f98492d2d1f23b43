"""Views: the readers and writers through which kernels reach their data."""

from dataclasses import dataclass

import numpy as np

from upsweep.arrays.buffer import Buffer
from upsweep.expr import forms
from upsweep.expr.code import Function, slot_of


@dataclass(slots=True)
class View:
    """A form with the values that fill it."""

    form: forms.Form
    slots: tuple[int, ...] = ()
    buffers: tuple[Buffer, ...] = ()  # the memory that the slots point into


@dataclass(slots=True)
class Length:
    """How many positions a core operation visits."""

    capacity: int
    live: Buffer | None = None  # one int64 on the device, which kernels clamp to [0, capacity]


POSITIONS = View(forms.Positions())


def stored(buffer: Buffer) -> View:
    """The scalars of a buffer of a machine type, in row-major order."""
    dtype, address = buffer.dtype, buffer.address
    axes = [(1, dtype.itemsize)]  # last axis first, merged wherever two step as one
    for extent, stride in zip(buffer.shape[::-1], buffer.strides[::-1], strict=True):
        inner_extent, inner_stride = axes[-1]
        if extent == 1:
            continue
        if inner_extent == 1:
            axes[-1] = (extent, stride)
        elif stride == inner_extent * inner_stride:
            axes[-1] = (extent * inner_extent, inner_stride)
        else:
            axes.append((extent, stride))
    outer_stride = axes.pop()[1]
    if not axes and outer_stride == dtype.itemsize:
        return View(forms.Dense(dtype, address % 16 == 0), (address,), (buffer,))
    slots = (address, *(number for axis in axes for number in axis), outer_stride)
    return View(forms.Strided(dtype, len(axes) + 1), slots, (buffer,))


def constant(value: np.generic) -> View:
    return View(forms.Constant(value.dtype), (slot_of(value),))


def zipped(*parts: View) -> View:
    if len(parts) == 1:
        return parts[0]
    return _composed(forms.Zipped(tuple(part.form for part in parts)), *parts)


def mapped(function: Function, source: View) -> View:
    return _composed(forms.Mapped(function.code, source.form), function, source)


def gathered(source: View, indices: View) -> View:
    return _composed(forms.Gathered(source.form, indices.form), source, indices)


def neighbouring(source: View, indices: View, step: int) -> View:
    return _composed(forms.Neighbouring(source.form, indices.form, step), source, indices)


def with_neighbour(source: View, indices: View, step: int) -> View:
    """The fields of each item's neighbour, then its own."""
    near = neighbouring(source, indices, step)
    return _composed(forms.WithNeighbour((near.form, source.form)), near, source)


def mapped_output(function: Function, target: View, beside: View | None = None) -> View:
    if beside is None:
        return _composed(forms.MappedOutput(function.code, target.form, None), function, target)
    form = forms.MappedOutput(function.code, target.form, beside.form)
    return _composed(form, function, target, beside)


def scattered(target: View) -> View:
    return _composed(forms.Scattered(target.form), target)


def discarded(fields: forms.Fields) -> View:
    return View(forms.Discarded(fields))


def _composed(form: forms.Form, *parts: View | Function) -> View:
    slots: tuple[int, ...] = ()
    buffers: tuple[Buffer, ...] = ()
    for part in parts:
        slots += part.slots
        buffers += part.buffers
    return View(form, slots, buffers)
