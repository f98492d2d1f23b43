"""Whatever befalls the kernel cache, real processes lose no more than a compile."""

import signal

import pytest

from tests.backends.cpu.processes import output_of, run_python, start_python

KERNELS = {"device": "2", "host": "3"}  # the CPU's launcher is compiled too

# Prints how many kernels it compiled.
WORK = """
import os
import upsweep as up
from upsweep.backends.cache import DiskCache
put, compiled = DiskCache.put, []
DiskCache.put = lambda *arguments: compiled.append(1) or put(*arguments)
memory = os.environ["MEMORY"]
for dtype in np.random.permutation(["i8", "f8"]):
    x = np.arange(99).astype(dtype)
    assert up.scan(up.asarray(x, memory=memory)).tolist() == x.cumsum().tolist()
print(len(compiled))
"""

# Permissions would not stop root.
READ_ONLY = """
import errno, os
def refuse_writes(event, arguments):
    if event == "open" and arguments[2] & os.O_CREAT:
        raise OSError(errno.EROFS, "Read-only file system")
sys.addaudithook(refuse_writes)
"""

# The system takes the first bytes of a file, and refuses the rest.
FULL = """
import resource
from upsweep.backends import cache
write = cache._write_atomically
def write_with_little_room(*arguments):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        write(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
cache._write_atomically = write_with_little_room
"""

KILLED_WHEN_FULL = f"""{FULL}
import os, signal
signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
"""


@pytest.fixture(params=["host", pytest.param("device", marks=pytest.mark.gpu_only)])
def settings(request, tmp_path):
    return {"UPSWEEP_CACHE_DIR": tmp_path, "MEMORY": request.param}


def test_eight_processes_fill_an_empty_cache_and_damage_is_repaired(settings, tmp_path):
    for process in [start_python(WORK, **settings) for _ in range(8)]:
        output_of(process)
    first, *others = tmp_path.glob("*/*")
    assert str(1 + len(others)) == KERNELS[settings["MEMORY"]]
    assert run_python(WORK, **settings) == "0"

    for other in others:
        other.write_bytes(first.read_bytes())
    first.write_bytes(first.read_bytes()[:200])
    assert run_python(WORK, **settings) == KERNELS[settings["MEMORY"]]
    assert run_python(WORK, **settings) == "0"


@pytest.mark.parametrize("trouble", [READ_ONLY, FULL], ids=["read-only", "full"])
def test_a_directory_that_takes_no_entry(settings, tmp_path, trouble):
    assert run_python(trouble + WORK, **settings) == KERNELS[settings["MEMORY"]]
    assert not list(tmp_path.glob("*/*"))


def test_a_kill_during_a_write(settings, tmp_path):
    victim = start_python(KILLED_WHEN_FULL + WORK, **settings)
    victim.communicate()
    assert victim.returncode == -signal.SIGKILL
    assert [path.stat().st_size for path in tmp_path.glob("*/*")] == [300]
    assert run_python(WORK, **settings) == KERNELS[settings["MEMORY"]]
    assert run_python(WORK, **settings) == "0"
