"""An argument from a library that is on another stream."""

import numpy as np

import upsweep as up
from tests.devices import Emulator
from tests.emulator.arrays import EmulatedArray, EmulatedLibrary
from upsweep.interop import libraries

OTHER_STREAM = 7


class OtherArray(EmulatedArray):
    pass


class OtherLibrary(EmulatedLibrary):
    def stream(self, device):
        return OTHER_STREAM


def test_each_stream_waits_for_the_other(monkeypatch):
    libraries.register(OtherArray, OtherLibrary())
    gpu = Emulator()
    ours, other = gpu.put((np.array([1, 2]), np.array([3, 4])))
    theirs, orders = OtherArray(other.memory, other.ordinal), []
    monkeypatch.setattr(
        gpu.device, "order", lambda *s: orders.append((*s, len(gpu.device.launched)))
    )
    result = up.transform(lambda a, b, c: a + b + c, ours, theirs, theirs)
    assert gpu.get(result).tolist() == [7, 10]
    assert orders == [(OTHER_STREAM, 0, 0), (0, OTHER_STREAM, 1)]
