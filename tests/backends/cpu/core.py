"""The core operations on NumPy arrays, with guard cells round everything they write."""

import numpy as np

from upsweep.backends.cpu.backend import CpuBackend
from upsweep.ir import access
from upsweep.ir.access import Length
from upsweep.ir.buffer import HOST, Buffer
from upsweep.ir.code import Code, Function, Step
from upsweep.ir.dtypes import BOOL, INT64

cpu = CpuBackend()
GUARD = 64
POISON = 0xA5


def buffer(array):
    return Buffer(array.ctypes.data, array.shape, array.strides, array.dtype, HOST, array)


def view(*arrays):
    return access.zipped(*(access.stored(buffer(array)) for array in arrays))


def guarded(n, dtype):
    size = n * np.dtype(dtype).itemsize
    return np.full(size + 2 * GUARD, POISON, np.uint8)[GUARD : GUARD + size].view(dtype)


def checked(array):
    assert (array.base[:GUARD] == POISON).all()
    assert (array.base[-GUARD:] == POISON).all()
    return array


def untouched(array):
    return (np.ascontiguousarray(array).view(np.uint8) == POISON).all()


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits), expected.view(bits))


def function(parameters, *steps, results, slots=(), commutative=False):
    """Steps follow those that fetch the parameters."""
    parameters = tuple(map(np.dtype, parameters))
    fetches = (Step("parameter", dtype, (), i) for i, dtype in enumerate(parameters))
    code = Code(parameters, len(slots), (*fetches, *steps), results)
    return Function(code, slots, (), commutative)


def add(dtype, commutative=True):
    step = Step("add", np.dtype(dtype), (0, 1))
    return function([dtype] * 2, step, results=(2,), commutative=commutative)


def join(dtype):
    """Joins the intervals (a, b) and (b, c). Any other pair gives an end of -1, which spreads."""
    dtype = np.dtype(dtype)
    poison = int(np.array(-1, dtype).view(f"u{dtype.itemsize}"))
    return function(
        [dtype] * 4,
        Step("equal", BOOL, (1, 2)),
        Step("literal", dtype, (), poison),
        Step("select", dtype, (4, 3, 5)),
        results=(0, 6),
    )


def reduce(x, operator, init=None):
    out = guarded(1, x.dtype)
    cpu.reduce(view(x), operator, init, view(out), Length(len(x)))
    return checked(out)


def scan(x, operator, init=None, exclusive=False):
    out = guarded(len(x), x.dtype)
    cpu.scan(view(x), operator, init, exclusive, view(out), Length(len(x)))
    return checked(out)


def sort(x, descending=False):
    out = guarded(len(x), x.dtype)
    cpu.sort(view(x), None, descending, view(out), None, Length(len(x)))
    return checked(out)


def argsort(x, descending=False):
    out = guarded(len(x), INT64)
    cpu.sort(view(x), access.POSITIONS, descending, None, view(out), Length(len(x)))
    return checked(out)
