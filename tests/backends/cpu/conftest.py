import pytest

from upsweep.backends.cpu.runtime import threads as settings


@pytest.fixture
def threads(monkeypatch):
    """`set_num_threads`, undone after the test."""
    monkeypatch.setattr(settings, "_count", None)
    return settings.set_num_threads


@pytest.fixture
def three_threads(threads):
    threads(3)
