"""What needs a fresh process: a mock driver, a missing package, the interpreter's exit."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_the_card_on_a_mock_driver():
    run = python("-m", "pytest", "-q", "--noconftest", "tests/runtime/card_scenarios.py")
    assert run.returncode == 0, run.stdout + run.stderr


MOCK = "from tests.runtime.mock_driver import MockDriver; mock = MockDriver"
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
    ids=["extra", "driver", "old driver", "old card"],
)
def test_what_is_missing_is_said_in_one_sentence(setting, advice):
    run = python("-c", f"{setting}\nimport upsweep.cuda.runtime as r; r.open_device(0)")
    kind, _, message = run.stderr.splitlines()[-1].partition(": ")
    assert kind.endswith("CudaError")
    assert advice in message
    assert ". " not in message


def test_an_unread_error_warns_at_exit():
    script = f"""{MOCK}(0)
import ctypes
from upsweep.cuda.runtime import open_device
from upsweep.expr.errors import fault
what = fault("gather", IndexError, "index {{value}} is past {{bound}}")
(ctypes.c_int64 * 4).from_address(open_device(0).error_record(0))[:] = (1, what, 12, 10)"""
    run = python("-c", script)
    assert run.returncode == 0
    assert "RuntimeWarning: an error on the GPU was never raised" in run.stderr
    assert "index 12 is past 10" in run.stderr
