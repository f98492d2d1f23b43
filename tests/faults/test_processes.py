"""Child processes, and Ctrl-C."""

import os
import random
import signal
import threading

import numpy as np
import pytest

import upsweep as up
from tests.backends.cpu.processes import run_python
from tests.backends.cpu.test_pool import meet
from tests.backends.cuda.calls import CALLS, arrays_of, draw_inputs, place
from upsweep.backends.cpu import tuning


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu_only)])
def test_forked_and_spawned_children_and_data_loader_workers(device):
    script = f"from tests.faults import children\nchildren.main({device!r})"
    assert run_python(script, UPSWEEP_NUM_THREADS=3) == "all right"


@pytest.fixture
def ctrl_c(no_collector):
    """Calls a function over and over until Ctrl-C comes, after a delay.

    The function must compile nothing: Python drops a Ctrl-C that lands in llvmlite's finalizers.
    """

    heard = []

    def interrupt(*_):
        heard.append(True)
        raise KeyboardInterrupt

    def interrupted(function, delay: float) -> None:
        heard.clear()
        timer = threading.Timer(delay, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            while not heard:
                function()
        timer.join()

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    handler, threads = (
        signal.signal(signal.SIGINT, interrupt),
        up.get_num_threads(),
    )
    up.set_num_threads(3)
    yield interrupted
    up.set_num_threads(threads)
    signal.signal(signal.SIGINT, handler)


@pytest.fixture(scope="module")
def inputs():
    return draw_inputs(tuning.PARTITION_FROM + 7, 1)


@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c_at_any_moment_leaves_the_inputs_and_the_pool_as_they_were(ctrl_c, inputs, name):
    arrays, delays = place(inputs, np.copy), random.Random(name)
    expected = [np.copy(array) for array in arrays_of(CALLS[name](arrays))]
    for _ in range(4):
        ctrl_c(lambda: CALLS[name](arrays), delays.uniform(0, 0.01))
    assert all(map(np.array_equal, arrays_of(CALLS[name](arrays)), expected))
    for key in inputs.keys() - {"target"}:
        assert np.array_equal(getattr(arrays, key), inputs[key])
    meet(3)


def _ones(n):
    return up.views.map(lambda i: np.sqrt(i) >= 0, up.views.counting(n))


def _costly(v):
    for _ in range(200):
        v = np.sin(v)
    return v


def test_ctrl_c_is_heard_after_fewer_items_if_they_cost_more(ctrl_c):
    x = np.ones(tuning.BLOCKS_PER_CALL * tuning.BLOCK)  # one call of a cheap kernel
    up.transform(_costly, x[: 2 * tuning.SHARE])  # enough to start the threads
    ctrl_c(lambda: up.transform(_costly, x, out=x), 0.05)
    assert x[-1] == 1


ENDLESS = {
    "reduce": lambda n: up.count(_ones(n)),
    "scan": lambda n: up.scan(_ones(n), out=up.views.discard(n)),
    "select": lambda n: up.select(up.views.counting(n), _ones(n), size=1),
    "bincount": lambda n: up.bincount(up.Bounded(_ones(2**36), n), length=2),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_ends_a_call_that_would_take_minutes(ctrl_c, name):
    ENDLESS[name](2**20)
    finished = []
    ctrl_c(lambda: finished.append(ENDLESS[name](2**36)), 0.05)
    assert not finished
    meet(3)
