"""Upsweep shares a process with other users of Thrust and CUB, and with a copy of itself."""

import itertools
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import upsweep
from tests.backends.cpu.processes import ROOT, run_python

# Every order of the four, and the copy at each place among them in turn.
ORDERS = [
    (*order[: number % 5], "twin", *order[number % 5 :])
    for number, order in enumerate(itertools.permutations(["upsweep", "torch", "cupy", "thrust"]))
]


@pytest.fixture(scope="module")
def search_path(tmp_path_factory) -> str:
    """Holds `twin`: Upsweep as a tool for vendoring would rename it, with the same C++ names."""
    copy = tmp_path_factory.mktemp("vendored") / "twin"
    shutil.copytree(Path(upsweep.__file__).parent, copy, ignore=shutil.ignore_patterns("*.pyc"))
    for path in copy.rglob("*.py"):
        path.write_text(re.sub(r'\bupsweep(?=\.\w| import |")', "twin", path.read_text()))
    return os.pathsep.join([str(copy.parent), *filter(None, [os.environ.get("PYTHONPATH")])])


def test_the_copy_runs_without_the_original_and_then_beside_it(search_path):
    script = """
    for name in [name for name in sys.modules if name.startswith("upsweep")]:
        del sys.modules[name]
    x = np.random.default_rng(0).permutation(1000)
    def work(up):
        assert up.sort(x).tolist() == list(range(1000))
        assert up.scan(x, lambda a, b: up.cast(a + b, np.int64)).tolist() == x.cumsum().tolist()
        up.synchronize()
        return up.permutation(1000, seed=1).tolist()
    import twin
    order = work(twin)
    assert "upsweep" not in sys.modules
    import upsweep
    assert work(upsweep) == work(twin) == order
    """
    run_python(script, PYTHONPATH=search_path)


@pytest.mark.gpu_only
@pytest.mark.parametrize(
    "orders",
    [
        pytest.param([ORDERS[0], ORDERS[-1]], id="two orders"),
        pytest.param(ORDERS, id="every order", marks=pytest.mark.huge),
    ],
)
def test_five_libraries_take_turns(search_path, tmp_path, orders):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    extension, source = tmp_path / "extension.so", Path(__file__).with_name("thrust_extension.cu")
    flags = ["-arch=native", "-shared", "-Xcompiler=-fPIC"]
    subprocess.run(["nvcc", *flags, source, "-o", extension], check=True)

    def failure(order) -> str:
        command = [sys.executable, "-m", "tests.faults.neighbours", extension, *order]
        environment = os.environ | {"PYTHONPATH": search_path}
        run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        return f"{order} ended with {run.returncode}: {run.stderr}" if run.returncode else ""

    assert not failure(orders[0])  # and now the kernels are compiled
    with ThreadPoolExecutor(min(os.cpu_count(), 8)) as threads:
        assert not list(filter(None, threads.map(failure, orders[1:])))
