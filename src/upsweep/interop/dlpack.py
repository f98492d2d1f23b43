"""DLPack capsules, read and made without a compiled module."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from upsweep.ir.buffer import HOST, Buffer, row_major_strides
from upsweep.ir.dtypes import BFLOAT16, BOOL, FLOAT8S, FLOATS, INTEGERS, UINT8, UINT16
from upsweep.ir.layout import as_ndarray

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
"""The kinds of device."""

_VERSIONED = b"dltensor_versioned"
_READ_ONLY, _IS_COPIED = 1, 2
_KIND_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}
_CODES = {
    dtype: _KIND_CODES[dtype.kind]
    for dtype in (BOOL, *INTEGERS, *FLOATS, np.dtype(np.complex64), np.dtype(np.complex128))
} | {dtype: code for code, dtype in enumerate(FLOAT8S, 10)}
_TYPES = {(code, 8 * dtype.itemsize): dtype for dtype, code in _CODES.items()}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("kind", ctypes.c_int32),
        ("ordinal", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class Unpacked(NamedTuple):
    buffer: Buffer  # its owner is the capsule, which frees the memory as it is never consumed
    kind: int
    readonly: bool


def capsule_of(producer: Any, stream: int | None, copy: bool | None = None) -> object:
    """With `copy=False`, raises `BufferError` if the producer says that it must copy, or did."""
    options = {} if copy is None else {"copy": copy}
    try:
        capsule = producer.__dlpack__(stream=stream, max_version=(1, 0), **options)
    except TypeError:  # it predates `copy`, or versions too
        capsule = capsule_of(producer, stream) if options else producer.__dlpack__(stream=stream)
    if copy is False and _open(capsule)[1] & _IS_COPIED:
        raise BufferError("it lent a copy")
    return capsule


def unpack(capsule: object, name: str) -> Unpacked:
    tensor, flags = _open(capsule)
    dtype = _TYPES.get((tensor.code, tensor.bits)) if tensor.lanes == 1 else None
    if dtype is None:
        raise TypeError(
            f"`{name}` has an unsupported dtype: DLPack's code {tensor.code}, "
            f"with {tensor.lanes} x {tensor.bits} bits"
        )
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    if tensor.strides:
        strides = tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim])
    else:
        strides = row_major_strides(shape, dtype.itemsize)
    address, device = locate(capsule)
    buffer = Buffer(address, shape, strides, dtype, device, capsule)
    return Unpacked(buffer, tensor.kind, bool(flags & _READ_ONLY))


def locate(capsule: object) -> tuple[int, int]:
    """The address and the device of an array of any type."""
    tensor, _ = _open(capsule)
    return tensor.data + tensor.offset, HOST if tensor.kind in (CPU, PINNED) else tensor.ordinal


def pack(
    buffer: Buffer,
    readonly: bool,
    device: tuple[int, int],
    max_version: tuple[int, int] | None,
    is_copy: bool = False,
) -> object:
    """A capsule that keeps the buffer's owner.

    NumPy makes it, taking the memory for the host's, and we then correct the device. So the
    deleter is C code, which any thread may call at any time.
    """
    dtype = buffer.dtype
    is_versioned = max_version is not None and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    known = UINT16 if dtype == BFLOAT16 else UINT8 if dtype in FLOAT8S else dtype
    export = as_ndarray(buffer, readonly).view(known).__dlpack__
    capsule = export(max_version=max_version) if is_versioned else export()
    tensor, _ = _open(capsule)
    tensor.kind, tensor.ordinal = device
    tensor.code = _CODES.get(dtype, _KIND_CODES[dtype.kind])
    if is_copy and _name_of(capsule) == _VERSIONED:
        _Versioned.from_address(_pointer_of(capsule, _VERSIONED)).flags |= _IS_COPIED
    return capsule


def _open(capsule: object) -> tuple[_Tensor, int]:
    name = _name_of(capsule)
    address = _pointer_of(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(address), 0
    if name != _VERSIONED or _Versioned.from_address(address).version[0] != 1:
        raise BufferError("the capsule is not an unused one of DLPack 0 or 1")
    versioned = _Versioned.from_address(address)
    return versioned.tensor, versioned.flags
