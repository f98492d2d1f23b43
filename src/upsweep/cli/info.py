"""The `upsweep info` command."""

import platform
import sys
from collections.abc import Iterator
from importlib import metadata

import typer

from upsweep import __version__
from upsweep.backends.cache import NoCacheRoot, cache_root
from upsweep.backends.cpu.runtime.threads import get_num_threads
from upsweep.backends.cuda.runtime.installation import CudaError, require_extra

Line = tuple[str, str]

# Versions come from package metadata: importing the frameworks would take seconds.
_PACKAGES = {
    "NumPy": ("numpy",),
    "llvmlite": ("llvmlite",),
    "cuda.core": ("cuda-core",),
    "PyTorch": ("torch",),
    "CuPy": ("cupy-cuda13x", "cupy-cuda12x", "cupy"),
    "JAX": ("jax",),
}


def info() -> None:
    """Show the devices and versions, what is missing and how to install it."""
    for label, text in _lines():
        typer.echo(f"{label:<13} {text}")


def _lines() -> Iterator[Line]:
    yield "Upsweep", __version__
    yield "Python", f"{platform.python_version()} on {sys.platform}, {platform.machine()}"
    for label, names in _PACKAGES.items():
        versions = (each.version for name in names for each in metadata.distributions(name=name))
        yield label, next(versions, None) or "not installed"
    try:
        yield "Kernel cache", str(cache_root())
    except NoCacheRoot as error:
        yield "Kernel cache", str(error)
    try:
        yield "CPU threads", str(get_num_threads())
    except ValueError as error:
        yield "CPU threads", str(error)
    try:
        yield from _gpu_lines()
    except CudaError as error:
        yield "GPU", str(error)


def _gpu_lines() -> Iterator[Line]:
    require_extra()
    from upsweep.backends.cuda.runtime import compiler, gpu

    yield "NVRTC", "{}.{}".format(*compiler.nvrtc_version())
    count = gpu.device_count()
    if count == 0:
        yield "GPU", "The NVIDIA driver sees no GPU: check CUDA_VISIBLE_DEVICES."
        return
    yield "Driver", "CUDA {}.{}".format(*gpu.driver_version())
    for ordinal in range(count):
        name, architecture, memory = gpu.describe(ordinal)
        text = f"{name}, sm_{architecture}, {memory / 2**30:.0f} GiB"
        if architecture < gpu.OLDEST_ARCHITECTURE:
            text += f" (too old: Upsweep needs sm_{gpu.OLDEST_ARCHITECTURE} or later)"
        yield f"GPU {ordinal}", text
