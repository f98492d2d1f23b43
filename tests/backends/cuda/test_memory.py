"""`stream=`, arrays without a framework, allocators and futures, where only a GPU can tell."""

import asyncio
import functools
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import upsweep as up
from tests.backends.cuda import calls
from tests.backends.cuda.calls import CALLS, assert_matches_cpu, draw_inputs, place
from upsweep.memory import deferred_free
from upsweep.memory.streams import Stream

pytestmark = pytest.mark.gpu_only

N = 300_007
CYCLES = 1_000_000_000
FALLING = np.arange(N - 1, -1, -1, dtype=np.int32)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def core():
    import cuda.core

    gc.collect()  # an earlier test's graph would spoil a capture if it were destroyed during it
    cuda.core.Device(0).set_current()
    return cuda.core


@pytest.fixture(params=["torch", "cupy", "core", "protocol", "legacy", "per-thread"])
def stream(request, torch, cupy, core):
    own = core.Device(0).create_stream()
    return {
        "torch": torch.cuda.Stream(),
        "cupy": cupy.cuda.Stream(non_blocking=True),
        "core": own,
        "protocol": SimpleNamespace(__cuda_stream__=own.__cuda_stream__),
        "legacy": core.LEGACY_DEFAULT_STREAM,
        "per-thread": core.PER_THREAD_DEFAULT_STREAM,
    }[request.param]


@pytest.fixture(params=["torch", "cupy", "upsweep"])
def put(request, torch, cupy):
    return {
        "torch": lambda x: torch.from_numpy(x).cuda(),
        "cupy": cupy.asarray,
        "upsweep": lambda x: up.asarray(x, memory="device"),
    }[request.param]


def get(x):
    return up.asarray(x, memory="host").to_numpy()


def stall(torch, stream):
    """Queue a long kernel, and return the event of its end."""
    handle = Stream(stream).handle
    with torch.cuda.stream(torch.cuda.ExternalStream(handle) if handle > 1 else None):
        torch.cuda._sleep(CYCLES)
        return torch.cuda.current_stream().record_event()


def test_work_goes_to_the_stream_and_a_dropped_input_is_not_reused(torch, stream, put):
    x, source = put(np.zeros(N, np.int32)), put(FALLING)
    up.sort(up.copy(source, out=x, stream=stream), stream=stream)
    up.copy(up.views.constant(np.int32(0), N), out=x)
    up.copy(up.views.constant(np.int32(0), N), like=x)
    torch.cuda.synchronize()
    ended = stall(torch, stream)
    ordered = up.sort(up.copy(source, out=x, stream=stream), stream=stream)
    del source
    others = [up.copy(up.views.constant(np.int32(0), N), like=x) for _ in range(4)]
    assert not ended.query()
    up.synchronize()
    assert np.array_equal(get(ordered), FALLING[::-1])
    assert not any(get(other).any() for other in others)
    assert not deferred_free.held


def on_stream(monkeypatch, stream):
    """Give every call of the shared table a stream."""
    functions = {name: getattr(up, name) for name in up.__all__}
    for name in CALLS:
        functions[name] = functools.partial(functions[name], stream=stream)
    monkeypatch.setattr(calls, "up", SimpleNamespace(**functions))


@pytest.mark.parametrize("name", CALLS)
def test_every_function_is_captured_and_replayed_with_no_framework(core, monkeypatch, name):
    device = core.Device(0)
    arrays = place(draw_inputs(N, 0), lambda x: up.asarray(x, memory="device"))
    CALLS[name](arrays)
    builder = device.create_graph_builder().begin_building("global")
    with monkeypatch.context() as patch:
        on_stream(patch, builder)
        result = CALLS[name](arrays)
    graph, stream = builder.end_building().complete(), device.create_stream()
    for seed in 1, 2:
        inputs = draw_inputs(N, seed)
        for key, values in inputs.items():
            getattr(arrays, key)[...] = values
        graph.launch(stream)
        assert_matches_cpu(name, inputs, result, up.Array.to_numpy)


def test_a_graph_keeps_its_memory_until_it_is_destroyed(core):
    device, x = core.Device(0), up.asarray(FALLING, memory="device")
    old, large = up.sort(x), up.empty(300 << 20, np.uint8, memory="pinned")
    builder = device.create_graph_builder().begin_building("global")
    total = up.reduce(up.sort(x, stream=builder), stream=builder)
    del old, large  # neither may spoil the capture
    graph, lines = builder.end_building().complete(), set(deferred_free._held_by_graphs)
    builder.close()
    up.synchronize()
    assert lines & set(deferred_free._held_by_graphs)
    graph.launch(device.default_stream)
    assert int(total) == FALLING.sum()
    graph.close()
    for _ in range(10_000):  # the driver tells us from a thread of its own
        up.synchronize()
        if not lines & set(deferred_free._held_by_graphs):
            break
        threading.Event().wait(0.001)
    assert not lines & set(deferred_free._held_by_graphs)


def test_a_named_stream_is_captured_by_pytorch(torch):
    x, side, graph = torch.from_numpy(FALLING).cuda(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    up.scan(up.sort(x))
    with torch.cuda.graph(graph, stream=side), torch.cuda.stream(torch.cuda.default_stream()):
        totals = up.scan(up.sort(x, stream=side), stream=side)
    x.add_(1)
    graph.replay()
    assert torch.equal(totals, x.flip(0).cumsum(0))


@pytest.mark.parametrize("consumer", ["torch", "cupy", "interface", "upsweep", "numpy"])
def test_consumers_follow_the_stream_that_wrote_an_array(torch, cupy, consumer):
    memory = "managed" if consumer == "numpy" else "device"
    source, side = up.asarray(FALLING, memory=memory), torch.cuda.Stream()
    x = up.copy(source)
    x[:] = 0
    read = {
        "torch": lambda: torch.from_dlpack(x).clone(),
        "cupy": lambda: cupy.from_dlpack(x).copy(),
        "interface": lambda: cupy.asarray(x).copy(),
        "upsweep": lambda: up.copy(x, stream=torch.cuda.current_stream()),
        "numpy": lambda: np.array(x),
    }[consumer]
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        read()
        stall(torch, side)
        up.copy(source, out=x, stream=side)
        assert np.array_equal(get(read()), FALLING)


@pytest.mark.parametrize("protocol", ["__dlpack__", "__cuda_array_interface__"])
def test_a_call_follows_the_stream_of_a_foreign_producer(torch, cupy, protocol):
    x, source = cupy.zeros(N, np.int32), cupy.asarray(FALLING)
    up.sort(up.asarray(x, memory="device"))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        ended = stall(torch, theirs)
        x[:] = source
        names = {protocol, "__dlpack_device__"} if protocol == "__dlpack__" else {protocol}
        ordered = up.sort(SimpleNamespace(**{name: getattr(x, name) for name in names}))
    assert not ended.query()
    assert np.array_equal(ordered.to_numpy(), FALLING[::-1])


@pytest.mark.parametrize("memory", ["pinned", "device", "managed"])
def test_pytorch_and_cupy_share_our_memory(torch, cupy, memory):
    x = up.asarray(np.int32([1, 2]), memory=memory)
    torch.from_dlpack(x).add_(1)
    if memory != "pinned":
        cupy.from_dlpack(x)[0] += 10
        assert x.tolist() == [12, 3]
    assert int(x[1]) == 3


def test_pinned_copies_and_managed_results_do_not_wait(torch):
    side, pinned = torch.cuda.Stream(), up.asarray(FALLING, memory="pinned")

    def round_trip():
        there = up.asarray(pinned, memory="managed", stream=side)
        return up.asarray(up.sort(there, stream=side), memory="pinned", stream=side)

    round_trip()
    up.synchronize()
    ended = stall(torch, side)
    back = round_trip()
    assert not ended.query()
    assert np.array_equal(np.asarray(back), FALLING[::-1])


def test_an_array_outlives_its_stream(torch, core):
    stream = core.Device(0).create_stream()
    x = up.asarray(FALLING, memory="device", stream=stream)
    stall(torch, stream)
    results = [up.sort(x, stream=stream) for _ in range(2)]
    stream.close()
    del x, results[0]
    assert np.array_equal(up.copy(results[0]).to_numpy(), FALLING[::-1])


def test_a_host_that_runs_ahead_reuses_dropped_results(torch):
    side, x = torch.cuda.Stream(), up.asarray(FALLING, memory="device")
    up.copy(x, stream=side)
    stall(torch, side)
    addresses = {up.copy(x, stream=side)._buffer.address for _ in range(100)}
    assert len(addresses) <= 4


def pool_in_use(gpu):
    from cuda.bindings import driver

    gc.collect()
    up.synchronize()
    up.synchronize()  # for the frees that the first one queued
    attribute = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
    return int(driver.cuMemPoolGetAttribute(gpu.device.memory._pool, attribute)[1])


def test_the_pool_holds_only_what_a_vector_reserves(gpu):
    vector = up.Vector(np.uint8, memory="device")
    vector.append(1)
    before = pool_in_use(gpu)
    for megabytes in range(1, 50):
        vector.reserve(megabytes << 20)
    assert abs(pool_in_use(gpu) - before - (49 << 20)) < 1024
    with pytest.raises(MemoryError, match="cannot allocate"):
        vector.reserve(1 << 42)
    assert vector.tolist() == [1]
    del vector
    assert pool_in_use(gpu) <= before


def test_scratch_comes_from_a_resource_of_cuda_core(core, put):
    resource = core.DeviceMemoryResource(core.Device(0), core.DeviceMemoryResourceOptions())
    with up.use_allocator(resource):
        ordered = up.sort(put(FALLING))
    assert np.array_equal(get(ordered), FALLING[::-1])
    up.synchronize()
    assert resource.attributes.used_mem_high >= FALLING.nbytes
    assert resource.attributes.used_mem_current == 0


def test_futures_follow_each_other_and_the_caller_on_the_device(torch, put):
    x, source = put(np.zeros(N, np.int32)), put(FALLING)

    def chain():
        ordered = up.submit(up.sort, x)
        return ordered, up.submit(up.scan, ordered), up.reduce(ordered)

    chain()
    up.copy(x, out=x)
    up.synchronize()
    torch.cuda._sleep(CYCLES)
    up.copy(source, out=x)
    ordered, totals, total = chain()
    assert not ordered.done()
    with pytest.raises(TimeoutError):
        totals.result(timeout=0)

    async def wait():
        return await totals

    assert np.array_equal(get(asyncio.run(wait())), np.cumsum(FALLING[::-1]))
    assert (ordered.done(), int(total)) == (True, FALLING.sum())


def test_a_future_runs_beside_the_caller_and_beside_other_futures(torch):
    x = torch.from_numpy(FALLING).cuda()
    expected = x.cumsum(0)  # now, as loading a kernel waits for the device
    for future in [up.submit(up.scan, x) for _ in range(2)]:
        future.result()
    slow = up.submit(lambda x: torch.cuda._sleep(CYCLES), x)
    later = up.submit(up.scan, x, after=slow)
    beside = up.submit(up.scan, x).result()
    assert not slow.done()
    assert not later.done()
    assert torch.equal(beside, expected)


def test_submit_is_captured(gpu):
    x = gpu.put(FALLING)
    totals, replay = gpu.capture(lambda: up.submit(up.scan, up.submit(up.sort, x)).result())
    x.add_(1)
    replay()
    assert np.array_equal(gpu.get(totals), np.cumsum(FALLING[::-1] + 1))


def test_threads_share_an_array_on_streams_of_their_own_and_leave_nothing(gpu, core):
    x, total = up.asarray(FALLING, memory="device"), int(FALLING.sum())

    def work(stream):
        for _ in range(50):
            own = up.copy(x, stream=stream)
            ordered = up.sort(own, stream=stream)
            last = up.submit(up.scan, up.submit(up.copy, ordered))
            del own
            assert (int(ordered[-1]), int(last.result()[-1])) == (N - 1, total)

    before = pool_in_use(gpu)
    streams = [core.Device(0).create_stream() for _ in range(6)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, [*streams, 2, 2]))
    assert pool_in_use(gpu) <= before
    assert not deferred_free.held


def test_a_threads_default_stream_is_captured(core):
    from cuda.bindings import driver

    from upsweep.backends.cuda.runtime.calls import call

    x, out = (up.asarray(FALLING, memory="device") for _ in range(2))
    up.copy(x, out=out)
    out[:] = 0
    up.synchronize()
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    call(driver.cuStreamBeginCapture, 2, mode)
    try:
        up.copy(x, out=out, stream=2)
    finally:
        graph = call(driver.cuStreamEndCapture, 2)
    runnable = call(driver.cuGraphInstantiate, graph, 0)
    assert not out.to_numpy().any()
    call(driver.cuGraphLaunch, runnable, 0)
    assert np.array_equal(out.to_numpy(), FALLING)
    call(driver.cuGraphExecDestroy, runnable)
    call(driver.cuGraphDestroy, graph)


NO_FRAMEWORK = """
import faulthandler, sys, threading, numpy as np, upsweep as up
x = up.asarray(np.int32([3, 1, 2]), memory="device")
up.scan(up.sort(x))
faulthandler.dump_traceback_later(15, exit=True)  # now that the kernels are compiled
results = []
for _ in range(300):
    thread = threading.Thread(target=lambda: results.append(up.sort(x, stream=2)))
    thread.start(); thread.join()
    totals = up.submit(up.scan, results.pop()).result()
    assert totals.tolist() == [1, 3, 6]
print(totals, {"torch", "cupy"} & set(sys.modules))
"""


def test_the_gpu_needs_no_framework_and_outlives_short_threads():
    run = subprocess.run([sys.executable, "-c", NO_FRAMEWORK], capture_output=True, text=True)
    assert not run.stderr, run.stderr
    assert run.stdout == "Array([1, 3, 6], dtype=int64, memory='device') set()\n"


@pytest.mark.parametrize("memory", ["device", "managed"])
def test_an_exported_array_follows_its_consumer_on_the_default_stream(torch, memory):
    side, source = torch.cuda.Stream(), torch.from_numpy(FALLING).cuda()
    x = up.asarray(np.zeros(N, np.int32), memory=memory)
    theirs = torch.from_dlpack(x)
    up.copy(x, stream=side)
    theirs.copy_(torch.zeros_like(source))
    up.synchronize()
    ended = stall(torch, 0)
    theirs.copy_(source)
    seen = up.copy(x, stream=side)
    del x, theirs
    assert not ended.query()
    assert np.array_equal(get(seen), FALLING)
