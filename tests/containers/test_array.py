"""`Array`, `empty` and `asarray` in each kind of memory."""

import copy
import gc
import pickle
import re
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import upsweep as up
from upsweep.interop import dlpack

KINDS = ["host", "pinned", "device", "managed"]
GRID = np.arange(24, dtype=np.int32).reshape(2, 3, 4)


def test_results_are_arrays_in_the_first_arguments_memory(memory):
    x = up.asarray(np.int32([3, 1, 2]), memory=memory)
    kept = up.select(x, lambda v: v > 1, size=3)
    for result, expected in (
        (up.scan(x), [3, 4, 6]),
        (up.reduce(x), 6),
        (up.select(x, lambda v: v > 1), [3, 2]),
        (kept.trim(), [3, 2]),
        (kept.count, 2),
        (up.copy(up.views.counting(2), like=x), [0, 1]),
        (x == [3, 0, 2], [True, False, True]),
        (x > 1, [True, False, True]),
    ):
        assert (type(result), result.memory, result.tolist()) == (up.Array, memory, expected)


@pytest.mark.parametrize("other", KINDS)
def test_copies_between_all_kinds(memory, other):
    x = up.asarray(GRID.copy(), memory=memory)
    moved = up.asarray(x, memory=other)
    assert moved.memory == other
    assert (moved is x) == (memory == other)
    assert_array_equal(moved.to_numpy(), GRID, strict=True)
    assert_array_equal(up.asarray(x.T[::-1], memory=other).to_numpy(), GRID.T[::-1])
    x[:, ::2] = up.asarray(np.int32([7, 8, 9, 10]), memory=other)
    assert_array_equal(x.to_numpy(), np.where([[1], [0], [1]], [7, 8, 9, 10], GRID))


@pytest.mark.parametrize("key", [1, (1, 2, -1), np.s_[:, ::-1], np.s_[..., None, 1:], np.s_[5:]])
def test_slices_are_numpys(memory, key):
    window = up.asarray(GRID, memory=memory)[key]
    assert_array_equal(window.to_numpy(), np.asarray(GRID[key]), strict=True)


def test_a_slice_shares_memory_and_may_be_assigned_over_itself(memory):
    x = up.asarray(np.arange(5, dtype=np.int32), memory=memory)
    x[3:][0] = 9
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1, 2, 9]
    assert [int(item) for item in x.reshape(5, 1)] == [0, 0, 1, 2, 9]


@pytest.mark.parametrize(
    "items",
    [
        np.array([1.5, -2], ml_dtypes.bfloat16),
        np.array(["2020-01-01", "NaT"], "M8[D]"),
        np.array([1, 2], ">i4"),
        np.array([(1, 2.5)], np.dtype([("a", "i1"), ("b", "f8")], align=True)),
        np.zeros((0, 3), np.complex64),
        np.array(True),
    ],
    ids=lambda items: str(items.dtype),
)
def test_every_type_survives_a_round_trip_and_a_pickle(memory, items):
    x = up.asarray(items, memory=memory)
    for twin in x, pickle.loads(pickle.dumps(x)), copy.deepcopy(x):
        assert twin.memory == memory
        assert_array_equal(twin.to_numpy(), items, strict=items.dtype.isnative)


def test_asarray_converts_and_takes_views_and_frameworks(current_gpu):
    theirs = current_gpu.put(np.int32([1, 2, 3]))
    shared = up.asarray(theirs, memory="device")
    shared[0] = 7
    assert current_gpu.get(theirs).tolist() == [7, 2, 3]
    floats = up.asarray(shared, memory="host", dtype=np.float32).to_numpy()
    assert_array_equal(floats, np.float32([7, 2, 3]), strict=True)
    assert up.asarray(up.views.counting(2), memory="device").tolist() == [0, 1]


def test_numbers_and_tuples_keep_their_meaning_after_asarray(current_gpu):
    one, pair = (up.asarray(x, memory="device") for x in (1, (1, 2)))
    assert (one.shape, pair.shape) == ((), (2,))
    assert up.reduce(up.Bounded(pair, 1)).item() == 1
    assert type(up.copy((pair, pair))) is tuple


def test_numpy_views_all_but_device_memory(memory):
    x = up.asarray(np.int32([3, 1, 2]), memory=memory)
    if memory == "device":
        with pytest.raises(TypeError, match="to_numpy"):
            np.asarray(x)
        return
    for view in np.asarray(x), np.from_dlpack(x):
        view[:] = 3, 1, 2
        up.scan(x, dtype=np.int32, out=x)
        up.synchronize()
        assert view.tolist() == [3, 4, 6]


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_capsule_describes_the_memory_and_keeps_it(memory, version):
    x = up.empty((4, 6), ml_dtypes.bfloat16, memory=memory)[1:, ::2]
    capsule, storage = x.__dlpack__(max_version=version), weakref.ref(x._buffer.storage)
    buffer, kind, readonly = dlpack.unpack(capsule, "x")
    assert (buffer.address, buffer.strides) == (x._buffer.address, (12, 4))
    assert (buffer.shape, buffer.dtype, readonly) == ((3, 3), x.dtype, False)
    assert kind == {"host": 1, "pinned": 1, "device": 2, "managed": 13}[memory]
    assert x.__dlpack_device__()[0] == {"host": 1, "pinned": 3, "device": 2, "managed": 2}[memory]
    del x
    assert storage()
    del capsule, buffer
    gc.collect()
    assert storage() is None


def test_pytorch_shares_a_host_array():
    torch = pytest.importorskip("torch")
    x = up.asarray(np.array([1, 2], ml_dtypes.bfloat16), memory="host")
    torch.from_dlpack(x).add_(1)
    assert x.tolist() == [2, 3]


def test_repr(memory):
    device = r"(, device=\d+)?"
    long = up.asarray(np.arange(2000, dtype=np.int32), memory=memory)
    for x, text in (
        (long[:2], r"\[0, 1\]"),
        (long, r"\[   0,    1,    2, \.\.\., 1997, 1998, 1999\], shape=\(2000,\)"),
    ):
        assert re.fullmatch(rf"Array\({text}, dtype=int32, memory='{memory}'{device}\)", repr(x))
    assert f"{long[7]:03}" == "007"


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self._array = array

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__(stream=stream)


class OnlyInterface:
    def __init__(self, array, **changes):
        self._array, self._changes = array, changes

    @property
    def __cuda_array_interface__(self):
        return self._array.__cuda_array_interface__ | self._changes


@pytest.mark.parametrize("foreign", [OnlyDLPack, OnlyInterface])
def test_foreign_device_arrays_are_read_and_written_in_place(current_gpu, foreign):
    x, out = (up.asarray(np.int32([3, 1, 2, 0]), memory="device") for _ in range(2))
    totals, table = up.scan(foreign(x[::-1])), foreign(x)
    assert (type(totals), totals.memory, totals.tolist()) == (up.Array, "device", [0, 2, 3, 6])
    assert up.select(table, lambda v: v > 1, out=foreign(out)).tolist() == [3, 2]
    assert out.tolist() == [3, 2, 2, 0]
    assert up.transform(lambda i: table[i], x).tolist() == [0, 1, 2, 3]
    assert up.Bounded(table, foreign(x[2])).trim().tolist() == [3, 1]
    assert up.asarray(table, memory="host").tolist() == [3, 1, 2, 0]
    assert up.scan(foreign(x[:0])).tolist() == []


def test_what_a_foreign_array_forbids(current_gpu):
    x = up.asarray(np.int32([1]), memory="device")
    address = x.__cuda_array_interface__["data"][0]
    with pytest.raises(ValueError, match="`out` is read-only"):
        up.copy(x, out=OnlyInterface(x, data=(address, True)))
    with pytest.raises(TypeError, match="`x` has a mask"):
        up.copy(OnlyInterface(x, mask=x))
    with pytest.raises(ValueError, match="`values` is on the CPU"):
        up.sort_by_key(OnlyInterface(x), np.array([1]))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: up.empty(1, int, memory="gpu"), ValueError, "`memory` must be"),
        (lambda x: up.empty((2, -1), int), ValueError, "`shape`"),
        (lambda x: up.empty(1.5, int), TypeError, "`shape`"),
        (lambda x: up.empty((2**40, 2**40), int), MemoryError, "no memory"),
        (lambda x: up.empty(1, object), TypeError, "`dtype`"),
        (lambda x: up.empty(1, int, device=0), ValueError, "`device` names a GPU"),
        (lambda x: up.asarray(["a"], memory="host"), TypeError, "strings"),
        (lambda x: up.asarray(up.Bounded(x, 1), memory="host"), TypeError, "trim"),
        (lambda x: up.Array(), TypeError, "up.empty"),
        (lambda x: x[[0]], TypeError, "up.gather"),
        (lambda x: x[2], IndexError, "out of bounds"),
        (lambda x: x.T.reshape(-1), ValueError, "contiguous"),
        (lambda x: bool(x), ValueError, "one item"),
        (lambda x: x.__setitem__(0, [1, 2]), ValueError, "does not broadcast"),
        (lambda x: x.__setitem__(0, 1.5), ValueError, "cannot hold"),
        (lambda x: x.__dlpack__(dl_device=(2, 0)), BufferError, "cannot be exported"),
        (lambda x: up.sort(x, out=up.asarray(b"", memory="host")), ValueError, "read-only"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call(up.asarray(GRID.copy(), memory="host"))


def test_asarray_takes_a_view_of_a_jax_array():
    jax = pytest.importorskip("jax")
    x = jax.device_put(np.int32([1, 2]), jax.devices("cpu")[0])
    assert up.asarray(up.views.reverse(x), memory="host").tolist() == [2, 1]
