"""What the conformance tests share: exact comparison, NumPy references and sizes."""

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import upsweep as up
from tests.small_tiles import tile_edges
from upsweep.backends.cpu.tuning import EDGES
from upsweep.ir.dtypes import FLOATS, MACHINE_TYPES

EVERY_TYPE = [dtype.name for dtype in MACHINE_TYPES]
FLOAT_TYPES = [dtype.name for dtype in FLOATS]


def mostly_on_gpu(values, everywhere):
    """Parameters, of which only `everywhere` are worth a compile on the CPU and the emulator."""
    return [
        pytest.param(value, marks=() if value in everywhere else pytest.mark.gpu_only)
        for value in values
    ]


def same(backend, result, expected) -> None:
    """Equal in structure, type, shape and bits. A list takes the result's type."""
    if isinstance(expected, tuple):
        assert isinstance(result, tuple)
        for part, wanted in zip(result, expected, strict=True):
            same(backend, part, wanted)
        return
    found = backend.get(result)
    typed = isinstance(expected, (np.ndarray, np.generic))
    expected = np.asarray(expected, None if typed else found.dtype)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if found.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(found, expected)
        pytest.fail(f"the bits differ: {found!r} and {expected!r}")


def same_bounded(backend, result, expected, capacity, overflowed=False, fill_value=0) -> None:
    assert isinstance(result, up.Bounded)
    expected = np.asarray(expected)
    padded = np.full((capacity, *expected.shape[1:]), fill_value, expected.dtype)
    padded[: len(expected)] = expected
    same(backend, result.data, padded)
    same(backend, result.count, np.int64(len(expected)))
    same(backend, result.overflowed, np.bool_(overflowed))


def stable_order(keys, descending=False, axis=-1):
    """NumPy's stable argsort, extended to descending order and to bfloat16."""
    if keys.dtype.kind == "V":
        keys = keys.astype(np.float32)
    if not descending:
        return np.argsort(keys, axis, kind="stable")
    backwards = np.argsort(np.flip(keys, axis), axis, kind="stable")
    return keys.shape[axis] - 1 - np.flip(backwards, axis)


def edges_of(backend, item_size=4) -> list[int]:
    return tile_edges(backend.device.architecture, item_size) if backend.is_gpu else list(EDGES)


def sizes_round_edges(backend, item_size=4) -> list[int]:
    edges = edges_of(backend, item_size)
    return sorted({1, 2, *(edge + offset for edge in edges for offset in (-1, 0, 1))})


def integers(n, low=-100, high=100, dtype=np.int32, seed=0):
    return np.random.default_rng(seed).integers(low, high, n).astype(dtype)


def runs_of(n, mean_length=5, seed=0):
    """int32 keys that recur, in runs of random lengths."""
    return (np.cumsum(np.random.default_rng(seed).random(n) < 1 / mean_length) % 3).astype(np.int32)


def run_starts(keys):
    return np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]][: len(keys)])


def vectors(dtype, elements=None, most=300):
    return arrays.arrays(dtype, st.integers(0, most), elements=elements)


def any_bits(dtype, most=300):
    """Arrays of any bit patterns, with many ties."""
    return vectors(f"u{np.dtype(dtype).itemsize}", most=most).map(lambda bits: bits.view(dtype))


def intervals(n):
    return np.arange(n, dtype=np.int32), np.arange(1, n + 1, dtype=np.int32)


def join(a, b):
    """Associative, but gives (-1, -1) for operands that are swapped, repeated or padding."""
    return (a[0], b[1]) if a[1] == b[0] and a[0] >= 0 and a[0] < a[1] < b[1] else (-1, -1)


def raised_by(call, kind, match):
    """An error in the data: raised by the call on the CPU, and by a later one on a GPU."""
    with pytest.raises(kind, match=match):  # noqa: PT012
        call()
        up.synchronize()
