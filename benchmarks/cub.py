"""Build and call `cub.cu`, the C interface to CUB.

`python -m benchmarks.cub` builds it ahead of time, on a machine that needs no GPU.
"""

import argparse
import ctypes
import hashlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).with_suffix(".cu")
DEFAULT_CACHE = Path(__file__).parent.parent / "build" / "cub"

# Hidden symbols keep this CUB's caches apart from the copies inside PyTorch, CuPy and JAX.
FLAGS = ("-O3", "-std=c++17", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden,-fno-gnu-unique")


class Cub:
    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path.resolve()))
        self._library.error_text.restype = ctypes.c_char_p
        number = self._library.cub_version()
        self.__version__ = f"{number // 100_000}.{number // 100 % 1000}.{number % 100}"

    def bind(
        self, name: str, inputs: Sequence[Any], outputs: Sequence[Any], *numbers: int
    ) -> Callable[[], Any]:
        """A call on PyTorch's current stream, with outputs and scratch allocated beforehand."""
        import torch

        function = getattr(self._library, name)
        tensors = (*inputs, *outputs)
        addresses = (ctypes.c_void_p * len(tensors))(*(each.data_ptr() for each in tensors))
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        size = ctypes.c_size_t()
        arguments = (ctypes.byref(size), addresses, len(inputs[0]), stream, *numbers)

        def call(scratch: int | None) -> Any:
            if error := function(ctypes.c_void_p(scratch), *arguments):
                raise RuntimeError(f"{name}: {self._library.error_text(error).decode()}")
            return tuple(outputs)

        call(None)
        scratch = torch.empty(max(size.value, 1), dtype=torch.uint8, device=inputs[0].device)
        return lambda: call(scratch.data_ptr())


def digest() -> str:
    return hashlib.sha256(SOURCE.read_bytes() + repr(FLAGS).encode()).hexdigest()[:12]


def build(cache: Path, architecture: int, include: Path | None) -> Path | None:
    """The shim for these headers, built unless it is cached. None if it cannot be had.

    Its name holds no path, so a cache can move between machines. Without `include`, the newest
    CUB in the cache is preferred to the toolkit's own.
    """
    release = _nvcc_release()
    stem = f"{digest()}-sm{architecture}-nvcc{release or '*'}-cub"
    wanted = _header_version(include) if include else "*"
    if cached := sorted(cache.glob(f"{stem}{wanted}.so")):
        return cached[-1]
    if release is None:
        return None
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as directory:
        built = Path(directory, "cub.so")
        command = ["nvcc", *FLAGS, f"-arch=sm_{architecture}", str(SOURCE), "-o", str(built)]
        subprocess.run(command + ([f"-I{include}"] if include else []), check=True)
        version = ctypes.CDLL(str(built.resolve())).cub_version()
        return built.replace(cache / f"{stem}{version}.so")


def _nvcc_release() -> str | None:
    if shutil.which("nvcc") is None:
        return None
    banner = subprocess.run(["nvcc", "--version"], check=True, capture_output=True, text=True)
    return banner.stdout.split("release ")[1].split(",")[0]


def _header_version(include: Path) -> str:
    header = include / "cub" / "version.cuh"
    found = header.is_file() and re.search(r"#\s*define CUB_VERSION (\d+)", header.read_text())
    if not found:
        raise ValueError(f"--cub-include: {include} does not hold cub/version.cuh")
    return found[1]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cub-include", type=Path, metavar="DIR", help="newer CUB headers")
    parser.add_argument(
        "--cub-cache", type=Path, metavar="DIR", default=DEFAULT_CACHE, help="where builds are kept"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cub", description=__doc__)
    parser.add_argument("architecture", type=int, help="90 for sm_90")
    add_options(parser)
    options = parser.parse_args()
    path = build(options.cub_cache, options.architecture, options.cub_include)
    if path is None:
        parser.error("nvcc is not on PATH")
    print(f"CUB {Cub(path).__version__}: {path}")


if __name__ == "__main__":
    main()
