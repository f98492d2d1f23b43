"""A test that takes `device` runs on "cpu" and "cuda", as `--backends` allows.

With `gpu_only` it runs on "cuda" alone. PyTorch has no tensors on the emulator.
"""

import pytest

from upsweep.torch import routing


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        chosen = set(metafunc.config.getoption("backends").split(",")) - {"emulator"}
        if metafunc.definition.get_closest_marker("gpu_only"):
            chosen &= {"cuda"}
        metafunc.parametrize("device", sorted(chosen))


@pytest.fixture
def any_size(monkeypatch):
    """Lets small calls be routed."""
    monkeypatch.setattr(routing, "any_size", True)
