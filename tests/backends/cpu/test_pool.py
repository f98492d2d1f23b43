import os
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.backends.cpu import core
from tests.backends.cpu.processes import run_python
from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.runtime import pool
from upsweep.ir.access import Length, mapped
from upsweep.ir.code import Step
from upsweep.ir.errors import BAD_INDEX, fault

PATIENCE = 60  # seconds after which a wait has surely failed


def meet(threads):
    """Fails unless that many threads work on one job at once."""
    barrier = threading.Barrier(threads, timeout=PATIENCE)
    pool.each(lambda _: barrier.wait(), range(threads), threads)


def test_tasks_run_side_by_side():
    meet(4)


def test_each_task_runs_once_on_no_more_threads_than_asked():
    meet(4)
    runs = []
    pool.each(lambda task: runs.append((task, threading.get_ident())), range(50_000), 2)
    assert sorted(task for task, _ in runs) == list(range(50_000))
    assert len({thread for _, thread in runs}) <= 2


def test_a_worker_s_exception_reaches_the_caller():
    barrier, caller = threading.Barrier(2, timeout=PATIENCE), threading.get_ident()

    def fail_in_worker(_):
        barrier.wait()
        if threading.get_ident() != caller:
            raise MemoryError("in a worker")

    with pytest.raises(MemoryError, match="in a worker"):
        pool.each(fail_in_worker, range(2), 2)
    meet(2)


@pytest.mark.usefixtures("no_collector")
def test_ctrl_c_waits_for_the_workers_and_leaves_the_pool_usable():
    barrier, caller = threading.Barrier(2, timeout=PATIENCE), threading.get_ident()
    heard, finished = threading.Semaphore(0), []

    def interrupt(*_):
        heard.release()
        raise KeyboardInterrupt

    def task(_):
        barrier.wait()
        if threading.get_ident() != caller:
            for _ in range(3):
                threading.Event().wait(0.05)
                signal.pthread_kill(caller, signal.SIGINT)
                assert heard.acquire(timeout=PATIENCE)
            threading.Event().wait(0.05)
            finished.append(True)

    before = signal.signal(signal.SIGINT, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            pool.each(task, range(2), 2)
        assert finished
    finally:
        signal.signal(signal.SIGINT, before)
    meet(2)


def test_ctrl_c_stops_a_long_kernel():
    run_python(
        """
        import os, signal, threading
        from upsweep.ir.access import POSITIONS, Length, mapped
        from upsweep.ir.code import Step
        f8 = np.dtype(float)
        root = core.function([int], Step("cast", f8, (0,)), Step("sqrt", f8, (1,)), results=(2,))
        def total(n):
            out = np.empty(1)
            source = mapped(root, POSITIONS)
            core.cpu.reduce(source, core.add(float), None, core.view(out), Length(n))
            return out[0]
        expected = total(10**6)
        one_cell = core.view(np.broadcast_to(np.empty(1), 2))
        core.cpu.transform(mapped(root, POSITIONS), one_cell, Length(1))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            core.cpu.transform(mapped(root, POSITIONS), one_cell, Length(2**60))
        except KeyboardInterrupt:
            assert total(10**6) == expected
        else:
            raise AssertionError
        """
    )


def test_a_finished_job_holds_on_to_nothing():
    memory = np.empty(1)
    alive = weakref.ref(memory)
    pool.share(lambda memory=memory: False, 4)
    del memory
    meet(4)
    assert alive() is None


def test_work_is_done_when_no_thread_can_be_started(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(pool, "_pool", pool._Pool())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    done = []
    pool.each(done.append, range(9), 3)
    assert done == list(range(9))


def test_concurrent_callers(three_threads):
    def call(seed):
        x = np.random.default_rng(seed).integers(0, 1000, tuning.PARTITION_FROM)
        core.assert_same_bits(core.scan(x, core.add(np.int64)), x.cumsum())
        core.assert_same_bits(core.sort(x), np.sort(x))
        core.assert_same_bits(core.argsort(x), np.argsort(x, kind="stable"))

    with ThreadPoolExecutor(6) as callers:
        list(callers.map(call, range(12)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_while_another_thread_works_and_compiles():
    run_python(
        """
        import os, signal, threading
        from tests.backends.cpu.test_pool import meet
        x = np.arange(1 << 19)
        def work(*dtypes):
            for dtype in dtypes:
                y = x.astype(dtype)
                assert (core.scan(y, core.add(dtype)) == y.cumsum(dtype=dtype)).all()
        work(np.int64)
        busy = threading.Thread(target=work, args=["i1", "u1", "i2", "u2", "i4"] * 3)
        busy.start()
        for _ in range(3):
            child = os.fork()
            if not child:
                signal.alarm(60)
                work(np.int64, np.uint64)
                meet(3)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        busy.join()
        """,
        UPSWEEP_NUM_THREADS="3",
        UPSWEEP_CACHE_DIR=os.devnull,
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_permutes_as_its_parent_did():
    run_python(
        """
        import os, signal, upsweep
        order = upsweep.permutation(200_000, seed=1)
        child = os.fork()
        if not child:
            signal.alarm(60)
            os._exit(int((upsweep.permutation(200_000, seed=1) != order).any()))
        assert os.waitpid(child, 0)[1] == 0
        """,
        UPSWEEP_NUM_THREADS="3",
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_while_a_compile_logs():
    run_python(
        """
        import os, signal, threading
        from upsweep.backends.cpu.runtime import compiler
        compiling, forking = threading.Event(), threading.Event()
        os.register_at_fork(before=forking.set)
        import logging
        def compile_and_log():
            with compiler._lock:
                compiling.set()
                forking.wait()
                logging.getLogger("upsweep")
        signal.alarm(60)
        threading.Thread(target=compile_and_log).start()
        compiling.wait()
        if not os.fork():
            os._exit(0)
        """
    )


def test_an_error_found_by_a_worker_is_the_caller_s_alone(three_threads):
    i8, flag = np.dtype(np.int64), np.dtype(bool)
    in_range = core.function(
        [i8],
        *(Step("slot", i8, (), number) for number in range(3)),
        Step("less", flag, (0, 3)),
        Step("check", flag, (4, 1, 2, 0, 3)),
        results=(5,),
        slots=(core.cpu.error_record(), fault("gather", IndexError, BAD_INDEX), 10),
    )
    indices = np.zeros(4 * tuning.PARALLEL_FROM, i8)
    indices[-9::-1000] = 12
    flags = core.view(np.empty(len(indices), flag))
    core.cpu.transform(mapped(in_range, core.view(indices)), flags, Length(len(indices)))
    with ThreadPoolExecutor(1) as other:
        other.submit(core.cpu.raise_errors).result()
    with pytest.raises(IndexError, match="gather: index 12 is out of bounds for length 10"):
        core.cpu.raise_errors()
    core.cpu.raise_errors()
