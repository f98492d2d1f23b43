"""Upsweep as a user installs it: `make test-install`.

The file's name keeps it out of a plain `pytest`, since it downloads packages into new environments.
"""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.audit.workshop import SHARED_CACHE, Workshop
from tests.manual.pages import ROOT, block_with

FIND = "import importlib.util as u; print(*(n for n in {!r} if u.find_spec(n)))"
NVRTC = (
    "from upsweep.backends.cuda.runtime.compiler import nvrtc_version as v; print(*v(), sep='.')"
)
EVERY_KERNEL = ["tests/backends/cuda/runtime/test_architectures.py", "tests/expr/test_nvrtc.py"]
MOCK_DRIVER = "tests/backends/cuda/runtime/gpu_scenarios.py"


class Environment:
    def __init__(self, folder):
        assert not folder.is_relative_to(ROOT)
        self.folder, self.bin = folder, folder / "venv" / "bin"
        self.path = str(self.bin)
        subprocess.run([sys.executable, "-m", "venv", self.bin.parent], check=True)

    def install(self, *arguments):
        pip = [self.bin / "python", "-I", "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, *arguments], cwd=ROOT, check=True)
        return self

    def run(self, program, *arguments, status=0):
        """With a new home, and by default no program on the PATH but the environment's own."""
        settings = {"PATH": self.path, "HOME": str(self.folder)}
        command = [self.bin / program, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=settings, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that is known to be whole too."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module", params=["wheel", "git"])
def user(request, tmp_path_factory):
    source = request.getfixturevalue("wheel") if request.param == "wheel" else f"git+file://{ROOT}"
    return Environment(tmp_path_factory.mktemp("user")).install(source)


def test_there_is_no_checkout_no_framework_and_no_compiler(user):
    assert str(user.folder) in user.run("python", "-c", "import upsweep; print(upsweep.__file__)")
    assert user.run("python", "-c", FIND.format(("torch", "cupy", "jax", "cuda"))).strip() == ""
    assert not any(shutil.which(tool, path=user.path) for tool in ("cc", "g++", "ld", "nvcc"))
    refusal = user.run("python", "-c", "import upsweep.distributed", status=1)
    assert "upsweep.distributed needs PyTorch" in refusal


def test_the_readmes_example_runs(user):
    (user.folder / "example.txt").write_text(block_with("README.md", ">>> import upsweep").text)
    assert re.search(r"\n[1-9]\d* passed", user.run("python", "-m", "doctest", "-v", "example.txt"))


def test_info_says_what_is_missing(user):
    shown = user.run("upsweep", "info")
    assert re.search(r"^NumPy +2\.", shown, re.MULTILINE)
    assert "upsweep[cu13]" in shown


def test_the_audit_finds_a_shared_cache(user, tmp_path):
    libraries = Workshop(tmp_path).pair(tmp_path / "pair", SHARED_CACHE)
    assert "cub::PtxVersion()::cache" in user.run("upsweep", "audit", *libraries, status=1)
    assert "0 errors, 0 warnings" in user.run("upsweep", "audit", libraries[0])


def test_the_readmes_install_brings_nvrtc(tmp_path):
    line = block_with("README.md", "pip install").text
    user = Environment(tmp_path).install(re.search(r"pip install '(.*?)'", line)[1])
    assert re.search(r"^NVRTC +13\.", user.run("upsweep", "info"), re.MULTILINE)


def test_the_cu12_extra_compiles_every_kernel(wheel, tmp_path):
    """With the newest NVRTC that it admits, then with the oldest."""
    user = Environment(tmp_path).install(f"{wheel}[cu12]", "pytest", "pytest-xdist", "hypothesis")
    user.path += f":{os.environ['PATH']}"  # the emulator, which lists the kernels, needs g++
    shutil.copytree(ROOT / "tests", tmp_path / "tests")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for version in "12.9", "12.8":
        user.install(f"nvidia-cuda-nvrtc-cu12=={version}.*")
        assert user.run("python", "-c", NVRTC).strip() == version
        # Register use is held only for the NVRTC with which the kernels were tuned.
        options = "-n2", "--backends=cpu", "-k", "not spill"
        assert " passed" in user.run("pytest", *options, *EVERY_KERNEL)
    assert " passed" in user.run("pytest", "--noconftest", MOCK_DRIVER)
