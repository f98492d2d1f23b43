"""What needs a fresh process: a mock driver, a missing package, the interpreter's exit."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[4]


def python(*arguments, **environment):
    command, environment = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_the_gpu_on_a_mock_driver():
    run = python(
        "-m", "pytest", "-q", "--noconftest", "tests/backends/cuda/runtime/gpu_scenarios.py"
    )
    assert run.returncode == 0, run.stdout + run.stderr


PER_THREAD = """import torch, upsweep as up
x = torch.zeros(1000, device="cuda")
up.reduce(x)
torch.cuda.synchronize()
side, large = torch.cuda.Stream(), torch.ones(2**28, device="cuda")
for number in range(1, 6):
    large.fill_(number)
    top = up.sort(large)[-1]
    side.wait_stream(torch.cuda.default_stream())
    with torch.cuda.stream(side):
        assert top.item() == number
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    total = up.reduce(x)
x.fill_(2)
graph.replay()
assert total.item() == 2000
assert up.scan(up.asarray([1, 2], memory="device")).tolist() == [1, 3]"""


@pytest.mark.gpu_only
def test_a_per_thread_default_stream_changes_nothing(gpu):
    run = python("-c", PER_THREAD, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM="1")
    assert run.returncode == 0, run.stderr


MOCK = "from tests.backends.cuda.runtime.mock_driver import MockDriver; mock = MockDriver"
NO_DRIVER = """from cuda.bindings import driver
def fail(flags): raise RuntimeError("Failed to dlopen libcuda.so.1")
driver.cuInit = fail"""


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("import sys; sys.modules['cuda'] = None", 'pip install "upsweep[cu13]"'),
        (NO_DRIVER, "ubuntu-drivers install"),
        (f"{MOCK}(0, version=11080)", "update the driver"),
        (f"{MOCK}(0, architecture=70)", "is sm_70, and Upsweep needs sm_75"),
    ],
    ids=["extra", "driver", "old driver", "old GPU"],
)
def test_what_is_missing_is_said_in_one_sentence(setting, advice):
    run = python("-c", f"{setting}\nimport upsweep.backends.cuda.runtime as r; r.open_device(0)")
    kind, _, message = run.stderr.splitlines()[-1].partition(": ")
    assert kind.endswith("CudaError")
    assert advice in message
    assert ". " not in message


def test_an_unread_error_warns_at_exit():
    script = f"""{MOCK}(0)
import ctypes
from upsweep.backends.cuda.runtime import open_device
from upsweep.ir.errors import fault
what = fault("gather", IndexError, "index {{value}} is past {{bound}}")
(ctypes.c_int64 * 4).from_address(open_device(0).error_record(0))[:] = (1, what, 12, 10)"""
    run = python("-c", script)
    assert run.returncode == 0
    assert "RuntimeWarning: an error on the GPU was never raised" in run.stderr
    assert "index 12 is past 10" in run.stderr
