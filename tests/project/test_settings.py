"""`upsweep cache`, the compile log and NVTX ranges."""

import logging
import re

import pytest
from typer.testing import CliRunner

from upsweep.backends.cache import DiskCache
from upsweep.backends.cuda.runtime.compiler import Compiler
from upsweep.backends.cuda.runtime.device import KernelSource
from upsweep.cli import app


@pytest.fixture
def root(monkeypatch, tmp_path):
    monkeypatch.setenv("UPSWEEP_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def cache(*arguments):
    run = CliRunner().invoke(app, ["cache", *arguments])
    assert run.exit_code == 0
    return run.output.splitlines()


def test_the_cache_is_shown_and_cleared_of_our_files_only(root):
    assert cache("--clear")[1] == "CPU: 0 kernels, 0.0 MiB, deleted"
    assert not root.exists()
    DiskCache("cuda").put("key", bytes(3 << 20))
    (root / "cuda" / "notes.txt").write_text("mine")
    assert cache() == [str(root), "CPU: 0 kernels, 0.0 MiB", "GPU: 1 kernel, 3.0 MiB"]
    assert cache("--clear")[2] == "GPU: 1 kernel, 3.0 MiB, deleted"
    assert [path.name for path in (root / "cuda").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(("command", "status"), [("cache", 2), ("info", 0)])
def test_a_missing_home_is_explained(monkeypatch, command, status):
    monkeypatch.setenv("UPSWEEP_CACHE_DIR", "~no-such-user/kernels")
    run = CliRunner().invoke(app, [command], catch_exceptions=False)
    assert run.exit_code == status
    assert "no home directory was found, so kernels are not kept" in run.output


def test_a_gpu_compile_is_logged_and_a_cache_hit_is_not(root, caplog):
    text = 'constexpr int shared_bytes = 0; extern "C" __global__ void idle() {}'
    with caplog.at_level(logging.INFO, "upsweep"):
        for _ in range(2):
            Compiler(90).compile(KernelSource("idle", text, 32, 0))
    (line,) = caplog.messages
    assert re.fullmatch(r"compiled idle for sm_90 in \d+\.\d\d s", line)


def test_a_cpu_compile_is_logged_and_a_cache_hit_is_not(root, python):
    script = """import logging, sys, upsweep as up
logging.basicConfig(level=logging.INFO, stream=sys.stdout)
up.scan([1, 2])"""
    assert "INFO:upsweep:compiled scan for the CPU in " in python("-c", script)
    assert python("-c", script) == ""


@pytest.mark.parametrize(("setting", "ranges"), [("1", "upsweep scan\n"), ("", "")])
def test_nvtx_ranges(monkeypatch, python, setting, ranges):
    pytest.importorskip("nvtx")
    monkeypatch.setenv("UPSWEEP_NVTX", setting)
    script = """import nvtx
real = nvtx.annotate
def annotate(message, domain):
    return lambda f: real(message, domain=domain)(lambda *a: (print(domain, message), f(*a))[1])
nvtx.annotate = annotate
import upsweep as up
assert up.scan([1, 2]).tolist() == [1, 3]"""
    assert python("-c", script) == ranges
