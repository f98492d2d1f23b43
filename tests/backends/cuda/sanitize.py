"""`python -m tests.backends.cuda.sanitize [TOOL...]` runs compute-sanitizer on marked tests."""

import os
import shutil
import subprocess
import sys


def main(tools: list[str]) -> int:
    if not shutil.which("compute-sanitizer"):
        sys.exit("compute-sanitizer is not on the PATH; it comes with the CUDA toolkit")
    # In one pool of PyTorch's, an overrun would land in a neighbour and go unseen.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    # Other libraries probe the driver with calls that are meant to fail.
    options = ["--error-exitcode=1", "--report-api-errors=no", "--print-limit=10"]
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "tests/backends/cuda",
        "tests/faults/test_changing_inputs.py",
        "tests/conformance",
        "--backends=cuda",
        "-m",
        "sanitize",
    ]
    failed = [
        tool
        for tool in tools
        if subprocess.call(
            ["compute-sanitizer", f"--tool={tool}", *options, *tests], env=environment
        )
    ]
    print(f"failed: {', '.join(failed)}" if failed else f"clean: {', '.join(tools)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["memcheck", "racecheck"]))
