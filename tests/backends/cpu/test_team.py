"""The launcher and its native threads."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tests.backends.cpu.processes import run_python
from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen import team
from upsweep.backends.cpu.codegen.emitter import WORD
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.codegen.tasks import TaskEmitter
from upsweep.backends.cpu.runtime import pool
from upsweep.ir.dtypes import INT64

PATIENCE = 1 << 26  # looks at a counter, nearly all with a yield, after which a wait has failed
MANY = 1 << 40  # items


@cache
def meeting():
    """Each task counts itself in, waits until `quorum` have, and stores how many it saw."""
    emitter = TaskEmitter()
    tasks, quorum = emitter.next_slot(), emitter.next_slot()
    seen, looks = emitter.next_array((INT64,)), emitter.counter(0)
    (arrivals,) = seen.pointers(tasks)

    def arrived():
        return emitter.word(emitter.builder.load_atomic(arrivals, "acquire", 8))

    def is_early():
        looks.become(looks.now + 1)
        return emitter.builder.and_(arrived() < quorum, looks.now < PATIENCE)

    with emitter.tasks(tasks, 3) as task:
        emitter.builder.atomic_rmw("add", arrivals, WORD(1), "acq_rel")
        team.wait_while(emitter, is_early)
        seen[task] = [arrived().value]
    return Launcher(emitter)


def run(tasks, quorum):
    seen = np.zeros(tasks + 1, INT64)
    meeting()(tasks, quorum, seen.ctypes.data, threads=team.threads_for(MANY))
    assert seen[-1] == tasks
    assert seen[:-1].min() >= max(quorum, 1)


def test_threads_run_side_by_side_again_after_they_have_slept(threads):
    threads(4)
    for _ in range(3):
        run(4, 4)
        time.sleep(0.02)


def test_each_task_of_concurrent_callers_runs_once(threads):
    threads(4)
    with ThreadPoolExecutor(5) as callers:
        list(callers.map(lambda tasks: run(tasks % 50 + 1, 0), range(1000)))


def test_threads_follow_the_items_and_the_setting(threads):
    threads(3)
    counts = [team.threads_for(n) for n in (tuning.SHARE - 1, tuning.SHARE, MANY)]
    assert counts == [1, 2, 3]


def test_a_task_of_the_pool_asks_for_no_more_threads(three_threads):
    counts = []
    pool.each(lambda _: counts.append(team.threads_for(MANY)), range(4), 2)
    assert counts == [1] * 4
    assert team.threads_for(MANY) == 3


@pytest.mark.parametrize(("slot", "error"), [(2**63, OverflowError), (1.0, TypeError)])
def test_a_slot_that_is_no_word_is_refused(slot, error):
    with pytest.raises(error):
        meeting()(0, slot, 0)
    meeting()(0, -1, np.int64(-(2**63)))


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux")
def test_threads_sleep_when_idle_and_a_forked_child_gets_its_own():
    run_python(
        """
        import os, pathlib, signal, time
        from tests.backends.cpu.test_team import meeting, run
        meeting()
        def others():
            return set(pathlib.Path("/proc/self/task").iterdir())
        before = others()
        signal.alarm(120)
        run(3, 3)
        hired = others() - before
        assert len(hired) == 2
        while any("State:\\tS" not in (task / "status").read_text() for task in hired):
            time.sleep(0.01)
        if not (child := os.fork()):
            run(3, 3)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        run(3, 3)
        """,
        UPSWEEP_NUM_THREADS=3,
    )


def test_work_is_done_when_no_thread_can_be_started(monkeypatch, threads):
    monkeypatch.setattr(team, "_start_thread", lambda *_: False)
    hired = team._size.value
    threads(hired + 3)
    run(100, 0)
    assert team._size.value == hired
