"""CuPy arrays. What depends on streams is in tests/backends/cuda."""

import numpy as np
import pytest

import upsweep as up

pytestmark = pytest.mark.gpu_only


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def test_an_array_gives_arrays(cupy):
    x = cupy.asarray([[3, 0, 2], [0, 9, 1]])[:, ::-1]
    for result, expected in (
        (up.sort(x), [[0, 2, 3], [0, 1, 9]]),
        (up.reduce(x), 15),
        (up.select(x, lambda v: v > 1), [2, 3, 9]),
        (up.select(x, lambda v: v > 1, size=5).trim(), [2, 3, 9]),
        (up.sort(x[:0]), []),
    ):
        assert isinstance(result, cupy.ndarray)
        assert result.get().tolist() == expected


def test_a_misaligned_array_is_read_and_written(cupy):
    memory = cupy.asarray(np.r_[np.uint8(9), np.int32([3, 1, 2]).view(np.uint8)])
    x = cupy.ndarray((3,), np.int32, memory.data + 1)
    up.sort(x, out=x)
    assert memory.get()[1:].copy().view(np.int32).tolist() == [1, 2, 3]


def test_the_first_array_names_the_library(cupy):
    torch = pytest.importorskip("torch")
    tensor, array = torch.tensor([2, 1], device="cuda"), cupy.asarray([5, 6])
    assert up.sort_by_key(tensor, array).values.cpu().tolist() == [6, 5]
    assert up.sort_by_key(array, tensor).values.get().tolist() == [2, 1]
