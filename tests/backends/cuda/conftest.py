"""Fixtures for the tests that need a real GPU."""

import fcntl
import tempfile
from pathlib import Path

import pytest

from tests.devices import open_backend


@pytest.fixture
def torch():
    return open_backend("cuda").torch


@pytest.fixture
def whole_gpu(torch):
    """Lets one test at a time, among all workers, fill the GPU's memory."""
    with (Path(tempfile.gettempdir()) / "upsweep-whole-gpu.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
