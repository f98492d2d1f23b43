"""Work goes to the caller's stream and context, and the host never waits for it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import upsweep as up
from tests.backends.cuda.calls import CALLS, assert_matches_cpu, draw_inputs, place

pytestmark = pytest.mark.gpu_only

N = 300_007
LONG_KERNEL_CYCLES = 2_000_000_000


def test_a_sort_waits_on_the_device_for_the_callers_stream(torch):
    x, side = torch.zeros(N, dtype=torch.int32, device="cuda"), torch.cuda.Stream()
    falling = torch.arange(N - 1, -1, -1, dtype=torch.int32, device="cuda")

    def sort():
        with torch.cuda.stream(side):
            return up.sort(x)

    sort()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(LONG_KERNEL_CYCLES)
        long_kernel_ended = side.record_event()
        x.copy_(falling)
    ordered = sort()
    assert not long_kernel_ended.query()
    side.synchronize()
    assert torch.equal(ordered, falling.flip(0))


def test_no_call_waits(gpu, torch):
    """PyTorch's debug mode sees only its own waits; the long kernel would show ours."""
    arrays = place(draw_inputs(N, 0), gpu.put)
    for call in CALLS.values():
        call(arrays)
    torch.cuda.synchronize()
    torch.cuda._sleep(LONG_KERNEL_CYCLES)
    long_kernel_ended = torch.cuda.current_stream().record_event()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for name, call in CALLS.items():
            call(arrays)
            assert not long_kernel_ended.query(), name
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_new_threads_sort_as_their_first_gpu_call(gpu):
    keys = [np.random.default_rng(seed).integers(0, 2**15, N, np.int16) for seed in range(8)]
    arrays, together = [gpu.put(x) for x in keys], threading.Barrier(8)

    def sort(x):
        together.wait()
        return up.sort(x, descending=True)

    with ThreadPoolExecutor(8) as pool:
        for x, ordered in zip(keys, pool.map(sort, arrays), strict=True):
            np.testing.assert_array_equal(gpu.get(ordered), np.sort(x)[::-1])


def test_streams_that_run_at_once_share_no_state(torch):
    inputs = [torch.randint(2**31 - 1, (N,), dtype=torch.int32, device="cuda") for _ in range(4)]
    streams, results = [torch.cuda.Stream() for _ in inputs], []
    torch.cuda.synchronize()
    for _ in range(10):
        for x, stream in zip(inputs, streams, strict=True):
            with torch.cuda.stream(stream):
                results.append((x, up.scan(up.sort(x))))
    torch.cuda.synchronize()
    assert all(torch.equal(found, x.sort().values.cumsum(0)) for x, found in results)


@pytest.mark.parametrize("name", CALLS)
def test_cupy_arrays_on_a_stream_of_cupys(name):
    cupy = pytest.importorskip("cupy")
    inputs = draw_inputs(N, 1)
    with cupy.cuda.Stream(non_blocking=True):
        result = CALLS[name](place(inputs, cupy.asarray))
        assert_matches_cpu(name, inputs, result, cupy.ndarray.get)
