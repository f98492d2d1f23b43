"""The auditor on published wheels: `pytest -s tests/audit/real_wheels.py`.

The file's name keeps it out of a plain `pytest`, since it downloads 2 GB and unpacks 4.5 GB. Set
UPSWEEP_WHEELS to a folder to keep them between runs. With `-s` it prints what it measures.
"""

import os
import re
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.audit.test_elf import assert_reads_like_pyelftools
from tests.audit.workshop import assert_record_is_true, audit, failing, upsweep

OLD, NEW = "3.8", "3.11"
X86 = [
    "manylinux1_x86_64",
    "manylinux2014_x86_64",
    "manylinux_2_27_x86_64",
    "manylinux_2_28_x86_64",
]
ARM = ["manylinux2014_aarch64", "manylinux_2_28_aarch64"]
WHEELS = {
    "old torch": ("torch", "1.8.1", OLD, X86),
    "open3d": ("open3d", "0.14.1", OLD, X86),
    "old cupy": ("cupy_cuda112", "9.6.0", OLD, X86),
    "torch": ("torch", "2.14.1", NEW, X86),
    "cupy": ("cupy_cuda13x", "14.2.0", NEW, X86),
    "arm cupy": ("cupy_cuda13x", "14.2.0", NEW, ARM),
    "xgboost": ("xgboost", "3.2.0", NEW, X86),
}
DEVICE_COUNT = "cub::DeviceCount()::cache"
PTX_CACHE = (
    "cub::PerDeviceAttributeCache&"
    " cub::GetPerDeviceAttributeCache<cub::PtxVersionCacheTag>()::cache"
)
EXTENSION = """
#include <cub/device/device_scan.cuh>
extern "C" int scan(void* scratch, size_t* size, int* items, int count) {
    return CUB_NS_QUALIFIER::DeviceScan::InclusiveSum(scratch, *size, items, items, count);
}
"""


class Store:
    def __init__(self, folder):
        self.folder = folder

    def wheel(self, key):
        name, version, python, platforms = WHEELS[key]
        pattern = f"{name}-{version}-*{'aarch64' if platforms == ARM else 'x86_64'}.whl"
        if not any(self.folder.glob(pattern)):
            command = [
                sys.executable,
                "-m",
                "pip",
                "download",
                "-q",
                "--no-deps",
                "-d",
                self.folder,
            ]
            options = [f"--python-version={python}", *(f"--platform={each}" for each in platforms)]
            subprocess.run([*command, *options, f"{name}=={version}"], check=True)
        return next(self.folder.glob(pattern))

    def __getitem__(self, key):
        """The unpacked wheel."""
        folder = self.folder / key.replace(" ", "-")
        if not folder.exists():
            shutil.unpack_archive(self.wheel(key), partial := folder.with_suffix(".part"), "zip")
            partial.rename(folder)
        return folder


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = Path(os.environ.get("UPSWEEP_WHEELS") or tmp_path_factory.mktemp("wheels"))
    folder.mkdir(parents=True, exist_ok=True)
    return Store(folder)


def failing_names(report):
    return {(f["kind"], f["name"]) for f in failing(report)}


def between(report, *folders):
    return [
        finding
        for finding in report["findings"]
        if all(any(Path(p).is_relative_to(f) for p in finding["libraries"]) for f in folders)
    ]


def test_open3d_splits_a_guard_with_torch(store):
    status, report = audit("--all", "--callers", store["old torch"], store["open3d"])
    assert status == 1
    assert failing_names(report) == {("split-guard", DEVICE_COUNT), ("shared-cache", PTX_CACHE)}
    worst = report["findings"][0]
    assert (worst["severity"], worst["name"]) == ("error", DEVICE_COUNT)
    for function in "randperm_out_cuda", "nonzero_cuda", "_cumsum_cuda":
        assert any(f"at::native::{function}(" in caller for caller in worst["callers"])
    assert "it holds no state" in [f["reason"] for f in report["findings"] if "fix<1>" in f["name"]]
    assert not any("/cpu/" in path for finding in failing(report) for path in finding["libraries"])


def test_hiding_four_symbols_cures_open3d(store, tmp_path):
    original = store["open3d"] / "open3d/cuda/open3d_torch_ops.so"
    copy = tmp_path / original.name
    assert upsweep("isolate", original, "-o", copy).exit_code == 0
    assert sum(a != b for a, b in zip(original.read_bytes(), copy.read_bytes(), strict=True)) == 4
    assert audit(store["old torch"], copy)[0] == 0


def test_old_cupy_shares_the_ptx_cache_until_isolated(store, tmp_path):
    wheel = store.wheel("old cupy")
    found = failing(audit(store["old torch"], wheel)[1])
    assert [(each["kind"], each["name"]) for each in found] == [("shared-cache", PTX_CACHE)]
    copy = tmp_path / wheel.name
    assert upsweep("isolate", wheel, "-o", copy).exit_code == 0
    assert_record_is_true(copy)
    assert audit(store["old torch"], copy)[0] == 0


@pytest.mark.skipif(not shutil.which("nvcc"), reason="builds an extension with nvcc")
@pytest.mark.parametrize(("wrapper", "shared"), [("at_cuda_detail", True), ("mine", False)])
def test_an_extension_with_torchs_wrapper_shares_the_ptx_cache(store, tmp_path, wrapper, shared):
    (source := tmp_path / "scan.cu").write_text(EXTENSION)
    flags = ["-shared", "-Xcompiler=-fPIC", "-arch=sm_89", f"-DCUB_WRAPPED_NAMESPACE={wrapper}"]
    subprocess.run(["nvcc", *flags, source, "-o", tmp_path / "scan.so"], check=True)
    status, report = audit(store["torch"], tmp_path / "scan.so")
    name = PTX_CACHE.replace("cub::", "at_cuda_detail::cub::")
    assert (status, ("shared-cache", name) in failing_names(report)) == (int(shared), shared)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="builds extensions with nvcc")
def test_one_packages_modules_may_share_the_ptx_cache_only_for_one_architecture(tmp_path):
    (source := tmp_path / "scan.cu").write_text(EXTENSION)
    (tmp_path / "__init__.py").touch()
    for architecture in 80, 90:
        flags = ["-shared", "-Xcompiler=-fPIC", f"-arch=sm_{architecture}"]
        output = ["-DCUB_WRAPPED_NAMESPACE=mine", "-o", tmp_path / f"{architecture}.so"]
        subprocess.run(["nvcc", *flags, source, *output], check=True)
    twin = shutil.copy(tmp_path / "80.so", tmp_path / "twin.so")
    assert audit(tmp_path / "80.so", twin)[0] == 0
    report = audit(tmp_path / "80.so", tmp_path / "90.so")[1]
    assert ("shared-cache", PTX_CACHE.replace("cub::", "mine::cub::")) in failing_names(report)


@pytest.mark.parametrize(("other", "reason"), [("cupy", "read-only"), ("xgboost", "standard")])
def test_harmless_beside_torch(store, other, reason):
    status, report = audit("--all", store["torch"], store[other])
    shared = between(report, store["torch"], store[other])
    print(f"\ntorch and {other} both define {len({each['symbol'] for each in shared})} statics")
    assert status == 0
    assert all(finding["reason"] for finding in shared)
    assert any(reason in finding["reason"] for finding in shared)


@pytest.mark.parametrize("key", ["old cupy", "cupy", "arm cupy"])
def test_cupys_modules_come_from_one_build(store, key):
    status, report = audit("--all", store[key])
    assert status == 0
    reasons = [f["reason"] for f in report["findings"] if "PtxVersionCacheTag" in f["name"]]
    assert "they come from one build" in reasons
    assert_reads_like_pyelftools(next(store[key].glob("cupy/cuda/cub.*.so")))


def test_torch_alone_has_seventeen_lone_guards(store):
    status, report = audit(store["torch"])
    lone = [f for f in report["findings"] if f["definitions"][0]["exports"] == ["guard"]]
    assert (status, len(lone), {finding["kind"] for finding in lone}) == (0, 17, {"latent"})


def cpu_time_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(*arguments):
    """The best of three runs in seconds, and the peak resident MB, of a whole command."""
    # The child reports its own peak, since getrusage would count what it inherited at the fork.
    report = "import atexit, sys; atexit.register(lambda: sys.stderr.write(open(%r).read()))"
    code = f"{report % '/proc/self/status'}; from upsweep.cli import main; main()"
    times, cpu_times = [], []
    for _ in range(3):
        start, cpu_start = time.perf_counter(), cpu_time_of_children()
        command = [sys.executable, "-c", code, "audit", *arguments]
        result = subprocess.run(command, capture_output=True, text=True)
        times.append(time.perf_counter() - start)
        cpu_times.append(cpu_time_of_children() - cpu_start)
        assert result.returncode in (0, 1)
        assert "Traceback" not in result.stderr
    peak = int(re.search(r"VmHWM:\s*(\d+)", result.stderr)[1]) * 1024 / 1e6
    title = " ".join(Path(each).name for each in arguments)
    print(f"\n{title}: {min(times):.2f} s, {min(cpu_times):.2f} s of CPU, {peak:.0f} MB")
    return min(times), peak


@pytest.mark.parametrize("key", ["torch", "old torch"])
@pytest.mark.parametrize(("options", "limit"), [([], 3), (["--callers"], 15)])
def test_time_and_memory(store, key, options, limit):
    seconds, megabytes = measure(store[key], *options)
    assert seconds < limit
    assert megabytes < 500


def test_time_grows_linearly(store, tmp_path):
    library, seconds = next(store["cupy"].glob("cupy/cuda/cub.*.so")), {}
    for number in 16, 64:
        (folder := tmp_path / f"{number}-copies").mkdir()
        for index in range(number):
            shutil.copy(library, folder / f"{index}.so")
        seconds[number], _ = measure(folder)
        shutil.rmtree(folder)
    assert seconds[64] < 5 * seconds[16]


def test_upsweeps_own_wheel_is_clean(tmp_path):
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, root], check=True)
    status, report = audit(*tmp_path.glob("*.whl"))
    assert (status, report["libraries"], report["findings"]) == (0, [], [])
