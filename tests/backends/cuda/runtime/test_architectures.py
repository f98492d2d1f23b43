"""Every kernel family builds with NVRTC for each supported generation, and fits it."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import upsweep as up
from tests.devices import Emulator
from upsweep.backends.cuda.codegen.source import kernel_source
from upsweep.backends.cuda.runtime import CudaError
from upsweep.backends.cuda.runtime.compiler import Compiler
from upsweep.backends.cuda.runtime.headers import Headers
from upsweep.backends.cuda.tuning import table_for
from upsweep.compose import experts
from upsweep.compose.recurrences import composed
from upsweep.compose.transposes import add_along_axis
from upsweep.ir.dtypes import BFLOAT16

SHARED_LIMITS = {75: 64 * 1024, 80: 163 * 1024, 90: 227 * 1024, 120: 99 * 1024}
LARGE = 2_000_000


def routing(array, dtype):
    """8 of 128 experts."""
    tokens, rows = array(dtype, (16, 1024)), array(dtype, (128, 1024))
    slots, gates = array(np.int64, (16, 8)), array(np.float32, (16, 8))
    experts.permute(tokens, array(np.int64, (16, 8)), 1, 128, (rows, array(np.int64, 129), slots))
    experts.combine(rows, slots, gates, tokens)
    experts.dots(tokens, rows, slots, gates)


def every_family(array):
    """Wide items, which strain shared memory most, and the conversions that are written in PTX."""
    for n in 10, 2500, 8000, 100_000, LARGE:
        up.sort_by_key(array(np.float64, n), array(np.int64, n))
    up.sort_by_key(array(np.int16, 2500), array(np.int64, 2500))
    up.scatter(array(np.float64, (9, 4)), array(np.int64, 9), array(np.float64, (9, 4)), op=up.add)
    up.reduce(array(np.float64, (9, 4)), offsets=array(np.int64, 3))
    up.scatter(array(np.float16, 1000), array(np.int64), array(np.float16), op=up.add)
    indices, values, out = (array(dtype, (9, 4)) for dtype in ("i8", "c16", "c16"))
    add_along_axis(None, indices, values, 1, out, False)
    routing(array, np.float64)
    up.histogram(array(np.float64, 1000), 10, range=(0, 1))
    up.sort(array(np.float64), less=lambda a, b: a > b)
    up.searchsorted(array(np.float64), array(np.float64))
    up.scan(array(np.float64))
    up.scan(up.views.counting(2**28), out=up.views.discard(2**28), like=array(bool, 1))
    up.reduce(array(BFLOAT16))
    up.reduce(array(np.float64), up.maximum)
    up.kth(array(np.float64), 20)
    up.topk(array(np.float64), 20)
    up.topk(array(np.float64), 1000, offsets=array(np.int64, 10))
    up.sample(array(np.float16), seed=0)
    up.sort(array(np.float64, 1000), offsets=array(np.int64, 10))
    for shape in (10, 8000), (1000, 1000), (1000, 2000), (100, 20_000):
        up.argsort(array(np.float64, shape))
    for axis in 0, 1:
        up.scan(array(np.float64, (100, 1000)), axis=axis)
        up.scan((array(np.complex128, (400, 1000)),) * 2, up.multiply, axis=axis)
        up.scan(array(np.int64, (100, 1000)), axis=axis)
    up.scatter(array(np.float64, 1000), array(np.int64), array(np.float64))
    up.scatter(array(np.int64, 1000), array(np.int64), array(np.int64), op=up.add)
    up.group_reduce(array(np.int64, 2**23), array(np.complex128, 2**23), size=LARGE)
    up.isin(array(np.float64), array(np.float64, 1000))
    up.unique_all(array(np.uint16, 2**22), size=LARGE)
    up.scan(array(np.float64), offsets=array(np.int64, 10))
    up.scan_by_key(array(np.int64), array(np.float64))
    rows = array(np.float64, (100_000, 6))
    up.scatter(array(np.float64, (5000, 6)), array(np.int64, 100_000), rows, op=up.add)
    for op in up.add, up.maximum:
        up.reduce(rows, op, offsets=array(np.int64, 10))
    up.reduce_by_key(array(np.int64), array(np.float64), size=LARGE)
    up.select(array(np.int64), array(bool), size=LARGE)
    up.transform(lambda v: np.exp(v) // v, up.views.gather(array(np.float16), array(np.int64)))


def tuned_calls(array):
    """The rows of the benchmark."""
    for key in np.uint32, np.uint64:
        up.sort(array(key))
        up.sort_by_key(array(key), array(np.uint32))
    for key in np.float32, np.int64:
        up.sort_by_key(array(key), up.views.counting(LARGE))
    up.topk(array(np.float32, 2**19), 100)
    up.topk(array(np.float32), LARGE // 10)
    for key in np.float32, np.int64:
        up.kth(array(key), LARGE // 2)
        up.kth(array(key, (1000, 2000)), 1000)
    up.topk(array(np.float32, (64, 1024)), 8)
    for shape in (8, 2**17), (1024, 8192):
        up.topk(array(np.float32, shape), 2048)
    up.sample(array(np.float32, (8, 2**17)), seed=array(np.int64, 8), top_p=array(np.float32, 8))
    up.shuffle(array(np.uint32), seed=0)
    up.sort(array(np.uint32), less=lambda a, b: a < b)
    up.bincount(array(np.int64), length=LARGE)
    up.searchsorted(array(np.float32), array(np.float32))
    up.scan(array(np.float32))
    up.scan(array(np.int32), dtype=np.int32)
    up.scan(array(np.float32), up.multiply)
    for axis in 1, 2:
        up.scan((array(np.float32, (4, 512, 2048)),) * 2, composed, axis=axis)
    up.reduce(array(np.float32))
    up.sort_by_key(array(np.float32, (1000, 1024)), up.views.counting(1024))
    up.sort_by_key(array(np.float32, (100, 8192)), up.views.counting(8192))
    up.sort_by_key(array(np.float32, (20, 2**17)), up.views.counting(2**17))
    up.sort(array(np.uint32), offsets=array(np.int64, 10))
    up.scan(array(np.float32, (100, 32)))
    for width, axis in (32, 1), (1001, 1), (1024, 1), (50_257, 1), (1024, 0):
        up.scan(array(np.float32, (LARGE // width, width)), axis=axis)
        up.reduce(array(np.float32, (LARGE // width, width)), axis=axis)
    for dtype in np.float32, BFLOAT16:
        for n in 1000, 20_000:
            rows = array(dtype, (n, 128))
            up.scatter(array(dtype, (50, 128)), array(np.int64, n), rows, op=up.add)
        up.reduce(array(dtype, (1000, 128)), offsets=array(np.int64, 10))
    up.scatter(array(np.float32, 2**20), array(np.int64), array(np.float32), op=up.add)
    indices, values, out = (array(dtype, (1000, 96)) for dtype in ("i8", "f4", "f4"))
    add_along_axis(None, indices, values, 1, out, False)
    routing(array, BFLOAT16)
    up.histogram(array(np.float32), 80, range=(0, 1))
    up.group_reduce(array(np.int64, 2**23), array(np.float32, 2**23), size=LARGE)
    up.isin(array(np.int64), array(np.int64, 1000))
    up.mode(array(np.float32, (1000, 1024)))
    bags = up.views.gather(array(np.float32, (1000, 128)), array(np.int64))
    up.scatter(array(np.float32, (2**20, 128)), array(np.int64), bags, op=up.add)
    up.select(array(np.float32), lambda v: v > 0, size=LARGE)
    up.scan_by_key(array(np.int32), array(np.float32))
    up.reduce_by_key(array(np.int32), array(np.float32), size=LARGE)


def compile_for(architecture, calls):
    """Each kernel that `calls` would launch on such a GPU, with its binary."""
    emulator, sources = Emulator(architecture=architecture), []
    emulator.device.shared_limit = SHARED_LIMITS[architecture]
    idle = SimpleNamespace(resident_blocks=1, shared_bytes=0, launch=lambda *launch: None)
    emulator.device.load = lambda source: sources.append(source) or idle
    calls(lambda dtype, n=LARGE: emulator.empty(n, dtype))
    with ThreadPoolExecutor(2) as pool:
        return list(zip(sources, pool.map(Compiler(architecture).compile, sources), strict=True))


@pytest.mark.parametrize("architecture", SHARED_LIMITS)
def test_every_family_builds_and_fits(architecture):
    kernels = compile_for(architecture, every_family)
    families = [path for path in Headers.installed().texts if path.startswith("kernels/")]
    if not table_for(architecture).overlaps_clearing:
        families.remove("kernels/clear.cuh")
    assert [path for path in families if not any(path in s.text for s, _ in kernels)] == []
    for source, binary in kernels:
        assert binary.shared_bytes <= SHARED_LIMITS[architecture], source.name
        assert binary.registers * source.threads <= 65536, source.name


def test_arrays_with_three_strides_build():
    def along_a_middle_axis(array):
        up.take_along_axis(array(np.float32, (5, 60, 7)), array(np.int64, (5, 3, 7)), axis=1)

    ((source, _),) = compile_for(90, along_a_middle_axis)
    assert "Strided<f32, 3>" in source.text


@pytest.mark.parametrize("members", ["address", "address words extra", "address length"])
def test_a_kernel_whose_members_are_misnamed_does_not_build(members):
    source = kernel_source("Clear", {"threads": 32, "occupancy": 1}, (), members)
    with pytest.raises(CudaError, match=r"static assertion|has no member"):
        Compiler(90).compile(source)


def test_the_tuned_kernels_do_not_spill():
    spills = [
        f"{binary.spilled_bytes} bytes in {line}"
        for source, binary in compile_for(90, tuned_calls)
        for line in source.text.splitlines()
        if binary.spilled_bytes and line.startswith("using Kernel")
    ]
    assert not spills, "\n".join(spills)
