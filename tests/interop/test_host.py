"""NumPy arrays, and the other things in host memory that NumPy can view."""

import array
import weakref

import numpy as np
import pytest

import upsweep as up
from upsweep.interop.numpy import LIBRARY


class OnlyArray:
    def __array__(self, dtype=None, copy=None):
        return np.array([3, 1, 2])


class OnlyDLPack:
    def __init__(self, device=(1, 0)):
        self.__dlpack__ = np.array([3, 1, 2]).__dlpack__
        self.__dlpack_device__ = lambda: device


def read_only(x):
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    "x",
    [
        [3, 1, 2],
        range(3, 0, -1),
        b"\3\1\2",
        bytearray(b"\3\1\2"),
        array.array("h", [3, 1, 2]),
        memoryview(b"\3.\1.\2")[::2],
        OnlyArray(),
        OnlyDLPack(),
        read_only(np.array([3, 1, 2])),
        np.array([3, 1, 2]).view(np.recarray),
        np.array([3, 1, 2], np.longlong),
    ],
    ids=lambda x: type(x).__name__,
)
def test_anything_array_like_gives_numpy(x):
    result = up.sort(x)
    assert type(result) is np.ndarray
    assert result.tolist() == [1, 2, 3]


def test_the_address_is_numpys_own():
    for x in np.arange(9)[::-2], np.zeros(()), np.frombuffer(b"abcd", np.uint8, offset=1):
        assert LIBRARY.describe(x, "x").address == x.ctypes.data


@pytest.mark.parametrize("dtype", [">c8", ">M8[s]", [("a", ">i2"), ("b", [("c", "<f8")])]])
def test_byte_order_is_undone_in_every_part(dtype):
    x = np.arange(1, 5).astype(dtype)
    result = up.copy(x)
    assert result.dtype == x.dtype.newbyteorder("=")
    np.testing.assert_array_equal(result, x)
    np.testing.assert_array_equal(up.copy(result, out=np.zeros_like(x)), x)


@pytest.mark.parametrize(
    ("x", "kind", "cause"),
    [
        (np.array(["b", "a"]), TypeError, "strings"),
        ("text", TypeError, "strings"),
        (np.array([1, None]), TypeError, "Python objects"),
        (None, TypeError, "Python objects"),
        (np.zeros(2, [("id", "i4"), ("name", "S3")]), TypeError, "strings"),
        (np.zeros(2, [("pair", "i4", 2)]), TypeError, "not supported"),
        (np.ma.array([1, 2], mask=[0, 1]), TypeError, "masked array"),
        ([[1], [2, 3]], ValueError, "not an array"),
        (OnlyDLPack(device=(10, 0)), ValueError, "not on the CPU or CUDA"),
    ],
)
def test_what_cannot_be_read_is_named_with_its_cause(x, kind, cause):
    with pytest.raises(kind, match=f"`values` .*{cause}"):
        up.sort_by_key(np.arange(2), x)


def test_nulls_are_refused():
    polars = pytest.importorskip("polars")
    assert up.sort(polars.Series([2, 1])).tolist() == [1, 2]
    for x in polars.Series([2, None]), polars.DataFrame({"a": [2, None]}):
        with pytest.raises(ValueError, match=r"`x` is a polars\.\w+ with nulls"):
            up.sort(x)


def test_a_buffer_is_written_in_place():
    out = array.array("q", [0] * 3)
    assert up.sort([3, 1, 2], out=out) is out
    assert out.tolist() == [1, 2, 3]
    up.select([7, 0, 8], lambda v: v > 0, out=out)
    assert out.tolist() == [7, 8, 3]


@pytest.mark.parametrize(
    ("out", "kind", "cause"),
    [
        ([0, 0], TypeError, "cannot be written in place"),
        (b"ab", ValueError, "read-only"),
        (read_only(np.zeros(2, np.int64)), ValueError, "read-only"),
    ],
)
def test_what_cannot_be_written_is_refused(out, kind, cause):
    with pytest.raises(kind, match=f"`out` .*{cause}"):
        up.sort([2, 1], out=out)


@pytest.mark.usefixtures("no_collector")
def test_a_call_keeps_no_array_alive():
    x, out = np.arange(9), np.arange(9)
    references = weakref.ref(x), weakref.ref(out)
    up.reduce_by_key(x, x, size=9, out=(out, x))
    del x, out
    assert [reference() for reference in references] == [None, None]
