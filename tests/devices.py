"""Moves NumPy arrays to each back end and back, so that one test serves them all."""

import functools
from collections.abc import Callable

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from tests.emulator.arrays import LIBRARY, EmulatedArray, install
from tests.emulator.device import EmulatedDevice
from tests.emulator.memory import POISON
from upsweep.backends.cuda.runtime import open_device
from upsweep.ir.dtypes import MACHINE_TYPES


def _over_tuples(method):
    @functools.wraps(method)
    def mapped(self, value):
        if not isinstance(value, tuple):
            return method(self, value)
        return getattr(value, "_make", tuple)(mapped(self, part) for part in value)

    return mapped


class Backend:
    name: str
    is_gpu = True

    def __repr__(self) -> str:
        return self.name

    @_over_tuples
    def put(self, array):
        """A copy on the back end, with the same strides and, for a view, the same misalignment."""
        array = np.asarray(array)
        if array.size == 0:
            return self._upload(np.empty(0, np.uint8), np.empty(array.shape, array.dtype), 0)
        low, high = byte_bounds(array)
        padding = low % 16
        offset = padding + array.__array_interface__["data"][0] - low
        image = np.full(padding + high - low, POISON, np.uint8)
        np.ndarray(array.shape, array.dtype, image, offset, array.strides)[...] = array
        return self._upload(image, array, offset)

    @_over_tuples
    def get(self, array) -> np.ndarray:
        """A NumPy copy of a result, which must be of this back end's library."""
        return self._download(array)

    def empty(self, shape, dtype):
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8)[:] = POISON
        return self.put(array)

    def assign(self, array, values) -> None:
        """Refill an array in place."""
        raise NotImplementedError

    @functools.cached_property
    def like(self):
        return self.put(np.zeros(1, np.int64))

    def _upload(self, image: np.ndarray, layout: np.ndarray, offset: int):
        """A window, laid out like `layout` from `offset`, on an aligned copy of `image`."""
        raise NotImplementedError

    def _download(self, array) -> np.ndarray:
        raise NotImplementedError


class Cpu(Backend):
    name = "cpu"
    is_gpu = False

    def assign(self, array, values):
        array[...] = values

    def _upload(self, image, layout, offset):
        return np.ndarray(layout.shape, layout.dtype, image, offset, layout.strides)

    def _download(self, array):
        assert isinstance(array, np.ndarray), type(array)
        return array.copy()


class Emulator(Backend):
    """Takes the arguments of `EmulatedDevice`: `Emulator(architecture=90)` runs the real tuning."""

    name = "emulator"

    def __init__(self, **options) -> None:
        self.device = EmulatedDevice(**options)
        self.ordinal = install(self.device)
        self.library = LIBRARY

    def assign(self, array, values):
        array.memory[...] = values

    def capture(self, call: Callable):
        """Warm up, then capture: the results of `call`, and a function that replays it."""
        call()
        with self.device.capture() as graph:
            result = call()
        return result, graph.replay

    def _upload(self, image, layout, offset):
        storage = self.device.allocate(image.size).bytes()
        storage[:] = image
        memory = np.ndarray(layout.shape, layout.dtype, storage, offset, layout.strides)
        return EmulatedArray(memory, self.ordinal)

    def _download(self, array):
        assert isinstance(array, EmulatedArray), type(array)
        return array.memory.copy()


class Cuda(Backend):
    """PyTorch tensors, but CuPy arrays where a stride is negative, which PyTorch cannot express."""

    name = "cuda"
    ordinal = 0

    def __init__(self, torch_device: str = "cuda:0") -> None:
        import torch

        from upsweep.interop.torch import LIBRARY

        self.torch = torch
        self.library = LIBRARY
        self._torch_device = torch.device(torch_device)
        types = (*MACHINE_TYPES, np.dtype(np.complex64), np.dtype(np.complex128))
        self._to_torch = {dtype: getattr(torch, dtype.name) for dtype in types}
        self._from_torch = {theirs: ours for ours, theirs in self._to_torch.items()}

    @property
    def device(self):
        return open_device(self.ordinal)

    def assign(self, array, values):
        values = np.broadcast_to(np.asarray(values, self._from_torch[array.dtype]), array.shape)
        self._as_bits(array).copy_(self._as_bits(self.put(values.copy())))

    def capture(self, call: Callable):
        """Warm up, then capture: the results of `call`, and a function that replays it."""
        call()
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph):
            result = call()
        return result, graph.replay

    def _as_bits(self, tensor):
        """Signed integers are the types that every PyTorch kernel has, and keep every bit."""
        if tensor.is_complex():
            return tensor
        return tensor.view(getattr(self.torch, f"int{8 * tensor.element_size()}"))

    def _upload(self, image, layout, offset):
        dtype, size = self._to_torch.get(layout.dtype), layout.itemsize
        if dtype is None or any(step % size for step in (offset, *layout.strides)):
            pytest.skip(f"PyTorch cannot hold this layout of {layout.dtype}")
        if layout.size == 0:
            return self.torch.empty(layout.shape, dtype=dtype, device=self._torch_device)
        if any(stride < 0 for stride in layout.strides):
            cupy = pytest.importorskip("cupy")
            start = cupy.asarray(image).data + offset
            return cupy.ndarray(layout.shape, layout.dtype, start, layout.strides)
        storage = self.torch.from_numpy(image).to(self._torch_device).view(dtype)
        strides = [stride // size for stride in layout.strides]
        return storage.as_strided(layout.shape, strides, offset // size)

    def _download(self, array):
        if type(array).__module__.startswith("cupy"):
            return array.get()
        assert array.device == self._torch_device, array.device
        return self._as_bits(array).cpu().numpy().view(self._from_torch[array.dtype]).copy()


NAMES = ("cpu", "emulator", "cuda")


@functools.cache
def open_backend(name: str) -> Backend:
    """Raises if the back end cannot run here."""
    if name == "cpu":
        return Cpu()
    backend = Emulator() if name == "emulator" else Cuda()
    backend.device.synchronize()
    backend.get(backend.like)
    return backend
