"""Builds the scheduler and the kernels with g++, each once for any given text."""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from upsweep.backends.cache import cache_directory
from upsweep.backends.cuda.runtime.device import KernelSource
from upsweep.backends.cuda.runtime.headers import Headers

NATIVE = Path(__file__).parent / "native"

COMMON_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-exceptions", "-fno-rtti")
SCHEDULER_FLAGS = ("-O2", "-U_FORTIFY_SOURCE", "-fcf-protection=none", "-fno-plt")
KERNEL_FLAGS = (
    "-O0",
    "-nostdlib",
    "-fvisibility=hidden",
    "-fno-asynchronous-unwind-tables",
    "-ffp-contract=off",
    "-fsanitize=alignment",
    "-fno-sanitize-recover",
    "-Werror=return-type",
    *(["-fuse-ld=gold"] if shutil.which("ld.gold") else []),
)


class CompileError(Exception):
    pass


def native_headers() -> dict[str, str]:
    return {path.name: path.read_text() for path in NATIVE.iterdir() if path.suffix != ".cpp"}


def emulated_headers() -> dict[str, str]:
    """The real headers, with the emulator's arch.cuh in place of theirs."""
    return {**Headers.installed().texts, **native_headers()}


@functools.cache
def scheduler() -> ctypes.CDLL:
    text = (NATIVE / "scheduler.cpp").read_text()
    path = build(Headers(native_headers()).paste_into(text, "scheduler.cpp"), SCHEDULER_FLAGS)
    # PyDLL keeps the GIL through each call, which is the lock that the scheduler asks for.
    library = ctypes.PyDLL(str(path), ctypes.RTLD_GLOBAL)
    pointer, number = ctypes.c_void_p, ctypes.c_int
    library.emulator_allocate.argtypes = [ctypes.c_size_t]
    library.emulator_allocate.restype = pointer
    library.emulator_free.argtypes = [pointer]
    library.emulator_free.restype = None
    library.emulator_launch.argtypes = [pointer, pointer, number, number, number, ctypes.c_uint64]
    library.emulator_launch.restype = ctypes.c_char_p
    return library


def build_kernel(source: KernelSource, headers: Headers) -> ctypes.CDLL:
    """A library that exports `kernel_entry(slots)` and `kernel_shared_bytes`."""
    arguments = ", ".join(f"slots[{slot}]" for slot in range(source.slot_count))
    parameters = ", ".join(["long long"] * source.slot_count)
    text = f"""#include "arch.cuh"
#line 1
{source.text}
extern "C" void {source.name}({parameters});
#pragma GCC visibility push(default)
extern "C" void kernel_entry(const long long* slots) {{ {source.name}({arguments}); }}
extern "C" const int kernel_shared_bytes = shared_bytes;
"""
    scheduler()  # whose symbols the kernel needs as it loads
    return ctypes.CDLL(str(build(headers.paste_into(text, f"{source.name}.cu"), KERNEL_FLAGS)))


def build(text: str, flags: Sequence[str]) -> Path:
    command = ["g++", *COMMON_FLAGS, *flags, "-x", "c++", "-"]
    digest = hashlib.sha256(repr((_compiler_version(), command, text)).encode()).hexdigest()
    library = _directory() / f"{digest[:32]}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=_directory()) as workshop:
            built = Path(workshop) / library.name
            run = subprocess.run(
                [*command, "-o", os.fspath(built)], input=text, text=True, capture_output=True
            )
            if run.returncode:
                raise CompileError(run.stderr[:6000])
            built.replace(library)
    return library


@functools.cache
def _compiler_version() -> str:
    if not shutil.which("g++"):
        raise CompileError("the emulator needs g++ 12 or later; install it or pass --backends cpu")
    return subprocess.check_output(["g++", "--version"], text=True)


@functools.cache
def _directory() -> Path:
    return cache_directory("emulator") or Path(tempfile.mkdtemp(prefix="upsweep-emulator-"))
