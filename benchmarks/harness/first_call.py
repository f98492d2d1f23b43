"""Start-up times, each in a new process: with an empty kernel cache, then with what that left."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness.results import OURS, Result

NAME = "first-call"
SIZE = 1 << 20
LIMITS = {"cpu": (4.0, 0.8), "cuda": (2.5, 0.3)}
IMPORT_LIMIT = 0.1


def measure(device: str) -> list[Result]:
    work = "first argsort" if device == "cpu" else "first sort"
    cold_limit, cached_limit = LIMITS[device]
    cold = Result(NAME, f"{work}, cold", "start", SIZE, allowance=cold_limit)
    cached = Result(NAME, f"{work}, from the cache", "start", SIZE, allowance=cached_limit)
    imported = Result(NAME, "import upsweep", "start", SIZE, allowance=IMPORT_LIMIT)
    with tempfile.TemporaryDirectory() as cache:
        settings = {
            "UPSWEEP_CACHE_DIR": f"{cache}/ours",
            "CUDA_CACHE_PATH": f"{cache}/nvidia",
            "PYTHONDONTWRITEBYTECODE": "",  # an installed package has its bytecode
        }
        for result in cold, cached:
            child = subprocess.run(
                [sys.executable, "-m", "benchmarks.harness.new_process", device, str(SIZE)],
                env=os.environ | settings,
                cwd=Path(__file__).parents[2],
                capture_output=True,
                text=True,
            )
            if child.returncode:
                result.errors[OURS] = f"exit {child.returncode}: {child.stderr}".splitlines()[-1]
                return [cold] if result is cold else [cold, cached]
            imported.seconds[OURS], result.seconds[OURS] = map(float, child.stdout.split()[-2:])
    # On a GPU, PyTorch has already imported much of what we need.
    return [cold, cached, imported] if device == "cpu" else [cold, cached]
