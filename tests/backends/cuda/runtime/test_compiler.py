"""NVRTC and its cache, with no driver."""

import pytest

from upsweep.backends.cuda.runtime import CudaError, compiler
from upsweep.backends.cuda.runtime.compiler import Compiler
from upsweep.backends.cuda.runtime.device import KernelSource
from upsweep.backends.cuda.runtime.headers import Headers

HEADERS = {
    "kernels/outer.cuh": '#pragma once\n#include "../inner.cuh"\n#include "inner.cuh"\n',
    "inner.cuh": "#pragma once\nconstexpr int words = 20000;\n",
    "unused.cuh": "",
}
SOURCE = KernelSource(
    "probe",
    """#include "kernels/outer.cuh"
constexpr int shared_bytes = 4 * words;
extern "C" __global__ void probe(long long at) { *reinterpret_cast<int*>(at) = words; }""",
    threads=32,
    slot_count=1,
)


def compiled(architecture=90, changes=None, source=SOURCE):
    return Compiler(architecture, Headers(HEADERS | (changes or {}))).compile(source)


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """The arguments of each run of NVRTC, from an empty cache."""
    monkeypatch.setenv("UPSWEEP_CACHE_DIR", str(tmp_path))
    runs, run = [], compiler._run_nvrtc
    monkeypatch.setattr(compiler, "_run_nvrtc", lambda *call: runs.append(call) or run(*call))
    return runs


@pytest.mark.parametrize(("architecture", "target"), [(89, 89), (103, 100), (121, 120)])
def test_a_gpu_newer_than_nvrtc_gets_code_that_it_runs(compiles, monkeypatch, architecture, target):
    of_12_8 = [75, 80, 86, 87, 89, 90, 100, 101, 120]
    monkeypatch.setattr(compiler.nvrtc, "nvrtcGetSupportedArchs", lambda: (0, of_12_8))
    compiled(architecture)
    assert f"--gpu-architecture=sm_{target}" in compiles[0][2]
    with pytest.raises(CudaError, match="cannot compile for sm_110: run `pip install"):
        compiled(110)


def test_the_cache_returns_all_that_the_compiler_said(compiles):
    binary = compiled()
    assert binary.cubin.startswith(b"\x7fELF")
    assert (binary.shared_bytes, binary.spilled_bytes, binary.stack_bytes) == (80000, 0, 0)
    assert compiled() == binary
    assert len(compiles) == 1


def test_the_key_covers_the_architecture_and_just_the_headers_in_use(compiles):
    compiled()
    compiled(changes={"unused.cuh": "// edited"})
    assert len(compiles) == 1
    assert compiled(changes={"inner.cuh": "constexpr int words = 0;"}).shared_bytes == 0
    assert "sm_75" in compiled(75).log


def test_a_truncated_entry_is_rebuilt(compiles, tmp_path):
    cubin = compiled().cubin
    (entry,) = (tmp_path / "cuda").iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert compiled().cubin == compiled().cubin == cubin
    assert len(compiles) == 2


def test_an_error_names_the_header_and_the_line():
    broken = HEADERS["kernels/outer.cuh"] + "int x = undeclared;\n"
    with pytest.raises(CudaError, match=r"kernels/outer\.cuh\(4\).*undeclared"):
        compiled(changes={"kernels/outer.cuh": broken})


def test_spills_are_reported():
    text = """constexpr int shared_bytes = 0;
extern "C" __global__ void __launch_bounds__(1024, 2) greedy(long long at) {
  volatile int* const words = reinterpret_cast<int*>(at);
  int held[64];
  for (int i = 0; i < 64; ++i) held[i] = words[i];
  for (int i = 0; i < 64; ++i) words[63 - i] = held[i];
}"""
    binary = compiled(source=KernelSource("greedy", text, 1024, 1))
    assert binary.registers == 32
    assert binary.stack_bytes >= binary.spilled_bytes > 0
