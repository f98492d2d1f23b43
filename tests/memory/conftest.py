import pytest

from tests.devices import Emulator
from upsweep.backends.cuda import runtime


@pytest.fixture
def emulator(monkeypatch):
    """A new emulated GPU, as the current one."""
    return make_current(Emulator(), monkeypatch)


@pytest.fixture
def current_gpu(gpu, monkeypatch):
    return make_current(gpu, monkeypatch) if gpu.name == "emulator" else gpu


@pytest.fixture(params=["host", "pinned", "device", "managed"])
def memory(request, current_gpu):
    return request.param


def make_current(emulator, monkeypatch):
    monkeypatch.setattr(runtime, "current_ordinal", lambda: emulator.ordinal)
    monkeypatch.setattr(runtime, "locate", lambda address: ("device", emulator.ordinal))
    return emulator
