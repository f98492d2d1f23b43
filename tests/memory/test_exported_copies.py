"""A write to a copy would vanish, so a producer that exports one is no `out=` or `target`."""

import numpy as np
import pytest

import upsweep as up
from upsweep.interop import dlpack

NEEDS_VERSIONS = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="its capsules have no flags"
)


class Producer:
    def __init__(self, array):
        self.array, self.shape = array, array.shape


class DLPack(Producer):
    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class CopiesUnlessTold(DLPack):
    def __dlpack__(self, *, copy=None, **options):
        return self.array.__dlpack__(copy=copy is None, **options)


class MustCopy(DLPack):
    def __dlpack__(self, *, copy=None, **options):
        if copy is False:
            raise BufferError("only a copy can be exported")
        return self.array.__dlpack__(copy=True, **options)


class FlagsOneCopy(DLPack):
    def __dlpack__(self, *, max_version=None, **_):
        held, device = self.array._owned(), self.array.__dlpack_device__()
        return dlpack.pack(held, False, device, max_version, is_copy=True)


class CopiesSilently(DLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream, copy=True)


class CopiesToNumPy(Producer):
    def __array__(self, dtype=None, copy=None):
        return self.array.to_numpy().copy()


@pytest.fixture(params=["host", "device"])
def x(request, current_gpu):
    return up.asarray(np.int32([2, 0, 1]), memory=request.param)


@pytest.mark.parametrize(
    "producer",
    [MustCopy, pytest.param(FlagsOneCopy, marks=NEEDS_VERSIONS), CopiesSilently, CopiesToNumPy],
)
def test_a_copy_is_read_but_not_written(x, producer):
    assert up.sort(producer(x)).tolist() == [0, 1, 2]
    for name, write in (
        ("out", lambda: up.sort(x, out=producer(x))),
        ("out", lambda: up.sort(x, out=up.views.reverse(producer(x)))),
        ("target", lambda: up.scatter(producer(x), up.views.counting(3), 7)),
    ):
        with pytest.raises(TypeError, match=f"`{name}.*cannot be written in place"):
            write()


def test_a_producer_is_asked_not_to_copy(x):
    up.sort(x, out=CopiesUnlessTold(x))
    assert x.tolist() == [0, 1, 2]


@NEEDS_VERSIONS
def test_our_own_copies_are_flagged(x):
    def is_flagged(**options):
        capsule = x.__dlpack__(max_version=(1, 0), **options)
        return bool(dlpack._open(capsule)[1] & 2)

    assert (is_flagged(), is_flagged(copy=False), is_flagged(copy=True)) == (False, False, True)
    assert is_flagged(dl_device=(1, 0)) == (x.memory == "device")
    assert np.from_dlpack(x, device="cpu").tolist() == [2, 0, 1]
