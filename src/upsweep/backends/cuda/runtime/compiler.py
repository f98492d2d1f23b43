"""NVRTC, which needs no driver once the architecture is named."""

import json
import re
from collections.abc import Callable
from functools import cache
from importlib import metadata
from typing import NamedTuple, TypeVarTuple

from cuda.bindings import nvrtc

from upsweep.backends.cache import DiskCache, logged_compile
from upsweep.backends.cuda.runtime.device import KernelSource
from upsweep.backends.cuda.runtime.headers import Headers
from upsweep.backends.cuda.runtime.installation import CudaError

# Without --fmad=false, `a * b + c` would round once where NumPy rounds twice.
# NVRTC takes a generic lambda for host code unless device code is the default.
_FLAGS = ("-std=c++17", "--fmad=false", "-default-device", "--ptxas-options=--verbose")

# The mangled name of this variable spells out a constant that only the compiler knows.
_PROBE = "template <int Bytes> __device__ char upsweep_shared_probe = 0;"
_PROBE_NAME = b"&upsweep_shared_probe<shared_bytes>"

_Results = TypeVarTuple("_Results")


class Binary(NamedTuple):
    cubin: bytes
    shared_bytes: int
    log: str  # what ptxas said

    @property
    def registers(self) -> int:
        return max(map(int, re.findall(r"Used (\d+) registers", self.log)))

    @property
    def spilled_bytes(self) -> int:
        return sum(map(int, re.findall(r"(\d+) bytes spill stores", self.log)))

    @property
    def stack_bytes(self) -> int:
        """Local memory for each thread: spills, and arrays that are indexed at run time."""
        return max(map(int, re.findall(r"(\d+) bytes stack frame", self.log)))


class Compiler:
    """Builds kernels for one architecture, such as 90, through the disk cache.

    Several threads may compile at once: NVRTC runs without the GIL.
    """

    def __init__(self, architecture: int, headers: Headers | None = None) -> None:
        self._target = f"sm_{_known(architecture)}"
        self._flags: tuple[str, ...] = (f"--gpu-architecture={self._target}", *_FLAGS)
        if nvrtc_version() >= (12, 9):
            self._flags += ("--no-cache",)  # ours is enough, and theirs would start the driver
        self._headers = headers or Headers.installed()
        self._cache = DiskCache("cuda")

    def compile(self, source: KernelSource) -> Binary:
        file_name = f"{source.name}.cu"
        text = self._headers.paste_into(f"{source.text}\n{_PROBE}\n", file_name)
        key = "\n".join((_build_of_nvrtc(), *self._flags, text))
        if entry := self._cache.get(key):
            facts, _, cubin = entry.partition(b"\n")
            return Binary(cubin, *json.loads(facts))
        with logged_compile(source.name, self._target):
            binary = _run_nvrtc(text, file_name, self._flags)
        self._cache.put(key, json.dumps(binary[1:]).encode() + b"\n" + binary.cubin)
        return binary


def _known(architecture: int) -> int:
    """The architecture, or else the first of its generation, whose code all the later ones run.

    One in between will not do: sm_87 and sm_101 are Tegra chips, which run only their own.
    """
    (known,) = _checked(nvrtc.nvrtcGetSupportedArchs())
    for candidate in architecture, architecture // 10 * 10:
        if candidate in known:
            return candidate
    major, minor = nvrtc_version()
    raise CudaError(
        f"NVRTC {major}.{minor} cannot compile for sm_{architecture}: "
        'run `pip install --upgrade --upgrade-strategy eager "upsweep[cu13]"`.'
    )


def nvrtc_version() -> tuple[int, int]:
    major, minor = _checked(nvrtc.nvrtcVersion())
    return major, minor


@cache
def _build_of_nvrtc() -> str:
    """The library tells its minor version; only the wheel tells the patch."""
    major, minor = nvrtc_version()
    try:
        wheel = metadata.version("nvidia-cuda-nvrtc-cu12" if major == 12 else "nvidia-cuda-nvrtc")
    except metadata.PackageNotFoundError:
        wheel = "system"
    return f"NVRTC {major}.{minor} {wheel}"


def _run_nvrtc(text: str, file_name: str, flags: tuple[str, ...]) -> Binary:
    (program,) = _checked(nvrtc.nvrtcCreateProgram(text.encode(), file_name.encode(), 0, [], []))
    try:
        _checked(nvrtc.nvrtcAddNameExpression(program, _PROBE_NAME))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
        log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        message = log.rstrip(b"\0").decode(errors="replace")
        if status:
            raise CudaError(f"NVRTC could not compile {file_name} ({status.name}):\n{message}")
        (probe,) = _checked(nvrtc.nvrtcGetLoweredName(program, _PROBE_NAME))
        (shared_bytes,) = re.findall(rb"ILi(\d+)E", probe)
        cubin = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        return Binary(cubin, int(shared_bytes), message)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(
    program: nvrtc.nvrtcProgram,
    get_size: Callable[..., tuple[nvrtc.nvrtcResult, int]],
    get_content: Callable[..., tuple[nvrtc.nvrtcResult]],
) -> bytes:
    (size,) = _checked(get_size(program))
    content = bytes(size + 1)  # never the shared empty object, as NVRTC writes into it
    _checked(get_content(program, content))
    return content[:size]


def _checked(reply: tuple[nvrtc.nvrtcResult, *_Results]) -> tuple[*_Results]:
    if reply[0]:
        raise CudaError(f"NVRTC failed with {reply[0].name}")
    return reply[1:]
