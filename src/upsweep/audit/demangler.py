"""Demangles names in a child process that has little memory and time.

A mangled name refers back to its own parts, so 200 legal characters can stand for gigabytes, and
nothing short of demangling it tells how many. The child is this file, run as a script.
"""

import atexit
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache

import pycxxfilt

MAX_NAME_LENGTH = 1 << 16
MAX_MEMORY_BYTES = 32 << 20
MAX_CPU_SECONDS = 1.0


def demangle(symbol: str) -> str:
    """The name for people, or the symbol itself if it has none of a readable length."""
    if not (symbol.startswith("_Z") and "\n" not in symbol and len(symbol) <= MAX_NAME_LENGTH):
        return symbol
    try:
        child = _child()
    except OSError:  # no process may be started here, so do without the limits
        return _name_of(symbol) or symbol
    assert child.stdin
    assert child.stdout
    with suppress(BrokenPipeError):
        child.stdin.write(symbol.encode() + b"\n")
        child.stdin.flush()
        if (answer := child.stdout.readline()).endswith(b"\n"):
            return answer[:-1].decode(errors="backslashreplace") or symbol
    _stop()
    return symbol


@cache
def _child() -> "subprocess.Popen[bytes]":
    # -P keeps this folder's modules from hiding the standard library's.
    command = [sys.executable, "-P", __file__]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)


@atexit.register
def _stop() -> None:
    if _child.cache_info().currsize:
        with suppress(BrokenPipeError), _child() as child:
            child.kill()
        _child.cache_clear()


def _name_of(symbol: str) -> str:
    with suppress(ValueError):
        if (name := pycxxfilt.demangle(symbol)) and len(name) <= MAX_NAME_LENGTH:
            return str(name)
    return ""


def _serve() -> None:
    with suppress(ValueError, OSError):  # a stricter limit is already in force
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    for line in sys.stdin.buffer:
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
        sys.stdout.buffer.write(_name_of(line[:-1].decode()).encode() + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
