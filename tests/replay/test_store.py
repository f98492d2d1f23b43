"""The store of plans is bounded, keeps nothing alive, and is safe for threads, fork and Ctrl-C."""

import gc
import os
import sys
import threading
import tracemalloc
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import upsweep as up
from tests.replay.watch import all_plans, host_calls
from upsweep.replay import keys, plans, store
from upsweep.symbolic.primitives import is_recording
from upsweep.symbolic.tape import Tape

X = np.array([3, 1, 2])


def test_the_keys_are_bounded(monkeypatch):
    monkeypatch.setattr(store, "MOST_KEYS", 4)
    for rank in range(1, 20):
        for _ in range(3):
            assert up.reduce(np.ones((1,) * rank, int)) == 1
        assert 0 < len(all_plans()) <= 4


def test_a_key_that_always_misses_keeps_few_tapes_and_is_recorded_ever_less():
    recordings = []

    @store.replayed
    def pinning(x):
        recordings.append(is_recording())
        return up.copy(x[: len(x)])

    for n in range(1, 600):
        assert pinning(np.arange(n)).tolist() == list(range(n))
    assert max(len(each.tapes) for each in all_plans()) <= plans.MOST_TAPES
    assert 32 <= sum(recordings) < 50


def test_classes_made_for_each_call_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(keys, "_MOST_CLASSES", 8)
    for _ in range(20):
        keys.key_of(namedtuple("Pair", "a b")(X, X))
    assert len(keys.KEYS) <= 8


def test_memory_is_flat_while_lengths_and_seeds_change():
    x = np.arange(3000)

    def calls(seeds):
        for seed in seeds:
            up.shuffle(x[: 5 + seed], seed=seed)
            up.transform(lambda v, seed=seed: v + seed, x[: 5 + seed])

    calls(range(300))
    tracemalloc.start()
    try:
        calls(range(300, 600))
        gc.collect()
        before = tracemalloc.get_traced_memory()[0]
        calls(range(600, 2600))
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] - before < 16_000  # 4 bytes a call
    finally:
        tracemalloc.stop()


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("mode", store.Mode)
@pytest.mark.parametrize(
    "call",
    [
        lambda x, f: up.transform(f, x),
        lambda x, f: up.select(x, f),
        lambda x, f: up.sort(x, key=f, out=x),
        lambda x, f: up.scan(up.Bounded(x, 2)).data,
        lambda x, f: up.transform(lambda i: x[i & 1], x),
        lambda x, f: up.scan(x, lambda a, b: a + b + 2 * a * b, dtype=np.float64),
    ],
)
def test_arrays_and_functions_die_with_their_last_reference(backend, call, mode, monkeypatch):
    monkeypatch.setattr(store, "mode", mode)
    for _ in range(4):
        x, f = backend.put(X), lambda v: v > 1
        references = [weakref.ref(each) for each in (x, f, call(x, f))]
        del x, f
        assert [reference() for reference in references] == [None] * 3


def test_a_plan_drops_an_intermediate_array_where_eager_code_does():
    @store.replayed
    def chain(x):
        for _ in range(8):
            x = up.transform(np.negative, x)
        return x

    x = np.zeros(1 << 17)
    chain(x), chain(x)
    tracemalloc.start()
    try:
        with host_calls() as names:
            chain(x)
        assert not names
        assert tracemalloc.get_traced_memory()[1] < 3 * x.nbytes
    finally:
        tracemalloc.stop()


def test_threads_record_and_replay_at_once():
    def work(seed):
        random = np.random.default_rng(seed)
        for turn in range(150):
            x = random.integers(99, size=random.integers(1, 99))
            assert np.array_equal(up.select(x, lambda v: v > seed), x[x > seed])
            assert np.array_equal(up.sort(x[:: 1 + turn % 2]), np.sort(x[:: 1 + turn % 2]))
            if turn % 7 == seed:
                with pytest.raises(IndexError, match=f"index {100 + seed} is"):
                    up.gather(x, np.array([100 + seed]))
                store.forget()
            assert up.gather(x, np.array([0])) == x[0]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_recording_records_its_own():
    started, forked = threading.Event(), threading.Event()

    @store.replayed
    def slow(x):
        if is_recording():
            started.set()
            forked.wait()
        return up.scan(x)

    slow(X)
    with ThreadPoolExecutor(1) as pool:
        recording = pool.submit(slow, X)
        started.wait()
        if not (child := os.fork()):
            try:
                up.scan(X), up.scan(X)
                with host_calls() as names:
                    is_right = up.scan(X).tolist() == [3, 4, 6]
                os._exit(0 if is_right and not names else 1)
            finally:
                os._exit(2)
        forked.set()
        assert recording.result().tolist() == [3, 4, 6]
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.usefixtures("no_collector")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_line_of_a_recording_harms_no_later_call():
    def interrupted_at(line):
        def trace(frame, event, _):
            nonlocal line
            if event == "line" and (line := line - 1) < 0:
                raise KeyboardInterrupt
            return trace

        # A signal is never handled just before a `with` block's `__exit__`, but a line is traced.
        return lambda frame, *_: None if frame.f_code.co_name == "_record" else trace

    up.scan(X), up.scan(X)
    tracer = sys.gettrace()
    for line in range(10**6):
        store.forget()
        up.scan(X)
        # Python 3.11 frees a tracer that raises in a finalizer, even if it is about to call it.
        held = interrupted_at(line)
        try:
            sys.settrace(held)
            up.scan(X)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        assert not is_recording()
        assert [up.scan(X).tolist() for _ in range(2)] == [[3, 4, 6]] * 2
    assert line > 500


def test_a_finalizer_may_make_a_call_in_the_middle_of_a_recording(monkeypatch):
    results, flush = [], Tape.flush
    up.sort(X), up.sort(X), up.scan(X)

    def interrupted(tape):
        results.append(up.sort(X).tolist())
        return flush(tape)

    monkeypatch.setattr(Tape, "flush", interrupted)
    assert up.scan(X).tolist() == [3, 4, 6]
    assert results == [[1, 2, 3]]


@pytest.mark.parametrize(("setting", "calls"), [("0", 5), ("", 2), ("1", 2), ("always", 1)])
def test_the_setting_turns_replay_off(python, monkeypatch, setting, calls):
    monkeypatch.setenv("UPSWEEP_REPLAY", setting)
    program = """
import numpy as np, upsweep as up
from tests.replay.watch import host_calls
with host_calls() as names:
    totals = [int(up.reduce(np.arange(4))) for _ in range(5)]
print(len(names), totals)
"""
    assert python("-c", program) == f"{calls} [6, 6, 6, 6, 6]\n"


def test_a_bad_setting_is_refused(python, monkeypatch):
    monkeypatch.setenv("UPSWEEP_REPLAY", "off")
    assert "UPSWEEP_REPLAY must be 0, 1 or always" in python("-c", "import upsweep", status=1)
