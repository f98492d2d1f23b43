"""Inputs that another thread or stream writes during a call cause no stray access and no hang."""

import itertools
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import upsweep as up
from tests.backends.cpu.processes import run_python
from tests.devices import Emulator, open_backend
from tests.emulator.device import EmulatedKernel
from tests.emulator.memory import Allocation
from upsweep.backends.cpu.codegen.launcher import Launcher
from upsweep.backends.cpu.runtime import pool
from upsweep.compose import dynamic_output, experts, short_unique
from upsweep.replay import store

DRAWS = {
    "any": lambda random, n: random.integers(-(2**63), 2**63, n),
    "40 bits": lambda random, n: random.integers(2**40, size=n),
    "small": lambda random, n: random.integers(-50, 50, n),
    "greatest": lambda random, n: np.full(n, 2**63 - 1),
    "least": lambda random, n: np.full(n, -(2**63)),
    "clusters": lambda random, n: random.integers(4, size=n) << 60 | random.integers(999, size=n),
}


def routed(x, rows):
    """To three experts. Some choices are dropped."""
    n, chosen = len(x), up.views.map(lambda v: (v & 3) - (v >> 2 & 1) - 1, rows)
    tokens, gates = (up.transform(np.sin, rows) for _ in range(2))
    copies = up.transform(lambda i: i * 0.0, up.views.gather(tokens, up.views.constant(0, 2 * n)))
    offsets, slots = up.copy(up.views.counting(4), like=x), up.copy(rows)
    experts.permute(tokens, chosen, 1, n, (copies, offsets, slots))
    experts.combine(copies, chosen, gates, tokens)
    experts.dots(tokens, copies, rows, gates)


def calls(x, rows, offsets):
    """Every way in which something read once is trusted later."""
    n, places = len(x), up.views.map(lambda v: v & 15, x)
    singles = up.views.map(lambda v: up.cast(v, np.float32), x)
    return {
        "sort": lambda: up.sort(x),
        "sort of records": lambda: up.sort((x, x)),
        "sort of rows": lambda: up.sort_by_key(x, rows),
        "sort of segments": lambda: up.sort_by_key((x, x), x, offsets=offsets),
        "top few": lambda: up.topk(x, 3),
        "top many": lambda: up.topk(x, n // 4),
        "top most": lambda: up.topk(x, n - 1),
        "top of segments": lambda: up.topk(x, 3, offsets=offsets),
        "sample": lambda: up.sample(up.views.map(np.sin, x), seed=0, top_k=n // 4, top_p=0.1),
        "kth": lambda: (up.kth(x, 1), up.kth(x, n // 2)),
        "unique": lambda: up.unique_all(x),
        "unique with a size": lambda: up.unique_all(x, size=n),
        "unique rows": lambda: up.unique_all(rows, axis=0),
        "mode": lambda: up.mode(x),
        "groups": lambda: up.group_reduce(x, rows),
        "sums by key": lambda: up.group_reduce(x, up.views.map(lambda v: v * 0.5, x)),
        "repeated keys": lambda: up.unique_all(up.views.map(lambda v: v << 48, x)),
        "few groups": lambda: up.group_reduce(up.views.map(lambda v: v << 60, x), singles),
        "dense groups": lambda: up.group_reduce(up.views.map(lambda v: v >> 28, x), singles),
        "membership": lambda: up.isin(x, x),
        "scatter": lambda: up.scatter(up.copy(rows), places, rows),
        "scatter totals": lambda: up.scatter(up.copy(rows), places, rows, op=up.add),
        "scatter of floats": lambda: up.scatter(up.copy(singles), places, singles, op=up.add),
        "scatter into a sparse target": lambda: up.scatter(
            up.copy(up.views.constant(np.float32(0), 8 * n), like=x),
            up.views.map(lambda v: v % (8 * n), x),
            singles,
            op=up.add,
        ),
        "scatter in order": lambda: up.scatter(up.copy(rows), places, rows, op=np.subtract),
        "scatter of a gather": lambda: up.scatter(
            up.copy(rows), places, up.views.gather(rows, places), op=up.add
        ),
        "expert routing": lambda: routed(x, rows),
        "repeat": lambda: up.repeat(rows, up.views.map(lambda v: v & 3, x)),
        "select": lambda: up.select(rows, up.views.map(lambda v: v > 0, x)),
    }


NAMES = list(calls(np.zeros(1, np.int64), None, None))


def inputs(backend, n):
    keys = np.random.default_rng(0).integers(2**40, size=n)
    return backend.put((keys, np.c_[keys, keys], np.array([0, 7, n // 3, n])))


@contextmanager
def before_each_kernel(backend, change):
    """On the CPU too, it is called only by the thread that makes the call."""
    caller = threading.get_ident()
    steps = [(EmulatedKernel, "_run")]
    if not backend.is_gpu:
        steps = [(Launcher, "__call__"), (pool, "each")]

    def after_a_change(step):
        def changed(*arguments, **options):
            if threading.get_ident() == caller:
                change()
            return step(*arguments, **options)

        return changed

    with pytest.MonkeyPatch.context() as patch:
        if not backend.is_gpu:  # a plan would launch past these hooks
            patch.setattr(store, "mode", store.Mode.OFF)
            store.forget()
        for owner, name in steps:
            patch.setattr(owner, name, after_a_change(getattr(owner, name)))
        yield


@pytest.fixture
def stepped(backend):
    if backend.name == "cuda":
        pytest.skip("a GPU's kernels are not run one by one")
    return backend


@pytest.fixture
def emulator(gpu):
    if gpu.name == "cuda":
        pytest.skip("a GPU's kernels are not run one by one")
    return gpu


def with_positions(x, **options):
    return up.sort_by_key(x, up.views.counting(len(x)), **options)


def with_one_change(backend, sort, before, after, step, **options):
    x, steps = backend.put(before), itertools.count()
    with before_each_kernel(backend, lambda: next(steps) == step and backend.assign(x, after)):
        return backend.get(sort(x, **options))


@pytest.mark.parametrize("in_segments", [False, True])
def test_a_large_sort_loses_no_item_when_its_keys_change(stepped, in_segments):
    n, random = 5000 if stepped.is_gpu else 300_000, np.random.default_rng(0)
    options = {"offsets": stepped.put([0, 9, n // 2, n])} if in_segments else {}
    for first, then in itertools.permutations(DRAWS, 2):
        before, after = DRAWS[first](random, n), DRAWS[then](random, n)
        for step in range(2, 8) if stepped.is_gpu else range(2, 9):
            found = with_one_change(stepped, with_positions, before, after, step, **options)
            np.testing.assert_array_equal(np.sort(found.values), np.arange(n))


def test_a_change_that_keeps_the_counts_loses_no_item(emulator):
    """The passes skip these bits, so that the finish gets runs in no order."""
    n, random = 20_000, np.random.default_rng(0)
    before = random.integers(2**40, size=n)
    for share, bits in itertools.product((0.001, 0.5), (1, 20)):
        after = before | (random.random(n) < share) * random.integers(2**bits, size=n) << 42
        found = with_one_change(emulator, with_positions, before, after, 2)
        np.testing.assert_array_equal(np.sort(found.values), np.arange(n))
        np.testing.assert_array_equal(found.keys, after[found.values])


def test_a_sort_of_bare_keys_loses_none(stepped):
    n, random = 5000 if stepped.is_gpu else 600_000, np.random.default_rng(0)
    before = DRAWS["any"](random, n)
    for draw in DRAWS.values():
        after = draw(random, n)
        for step in (2,) if stepped.is_gpu else (2, 3):
            found = with_one_change(stepped, up.sort, before, after, step)
            np.testing.assert_array_equal(np.sort(found), np.sort(after))


def test_a_counting_sort_gives_the_old_keys_or_the_new():
    cpu, n, random = open_backend("cpu"), 100_000, np.random.default_rng(0)
    before = DRAWS["small"](random, n)
    for draw, step in itertools.product(DRAWS.values(), range(1, 6)):
        after = draw(random, n)
        found = with_one_change(cpu, up.sort, before, after, step)
        assert any(np.array_equal(found, np.sort(keys)) for keys in (before, after))


def change_before_every_kernel(backend, name, n):
    (x, rows, offsets), random = inputs(backend, n), np.random.default_rng(0)
    call, draws = calls(x, rows, offsets)[name], [draw(random, n) for draw in DRAWS.values()]

    def change():
        backend.assign(x, keys := draws[random.integers(len(draws))])
        backend.assign(rows, keys[:, None])

    with pytest.MonkeyPatch.context() as patch, before_each_kernel(backend, change):
        patch.setattr(dynamic_output, "COUNT_FIRST_FROM", n)
        for turn in range(8):
            patch.setattr(short_unique, "GPU_SHORT_BELOW", 2 * n * (turn % 2))
            call()


@pytest.mark.parametrize("name", NAMES)
def test_kernels_stay_in_bounds_whatever_earlier_ones_read(emulator, name):
    change_before_every_kernel(emulator, name, 9000)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("architecture", "n"), [(0, 60), (90, 1100)])
def test_what_a_kernel_leaves_unwritten_is_not_trusted(
    emulator, architecture, n, name, monkeypatch
):
    """These kernels read a key more than once, so its places may disagree and leave gaps."""
    with_gaps = {"upsweep_rank_sort", "upsweep_topk", "upsweep_top_few", "upsweep_partition_few"}
    run, allocate, random = EmulatedKernel._run, Allocation.__init__, np.random.default_rng(0)
    stale = np.int32([0, 1, 5, n - 1, n, 2**30, -1, -(2**30) - 1]).view(np.uint32)
    call = calls(*inputs(Emulator(architecture=architecture), n))[name]

    def unless_it_leaves_gaps(kernel, *launch):
        if kernel._source.name not in with_gaps:
            run(kernel, *launch)

    def with_stale_words(allocation, size):
        allocate(allocation, size)
        words = random.choice(stale, size // 4)
        allocation.bytes()[: words.nbytes] = words.view(np.uint8)

    monkeypatch.setattr(EmulatedKernel, "_run", unless_it_leaves_gaps)
    call()
    monkeypatch.setattr(Allocation, "__init__", with_stale_words)
    for _ in range(3):
        call()


def rewrite_on_a_thread(n, rounds):
    (x, rows, _), random = inputs(open_backend("cpu"), n), np.random.default_rng(0)
    draws, done = [draw(random, n) for draw in DRAWS.values()], threading.Event()
    cuts = [np.sort(random.integers(most, size=n)) * (np.arange(n) > 0) for most in (1, 9, n)]
    offsets = cuts[0].copy()

    def rewrite():
        for keys, bounds in zip(itertools.cycle(draws), itertools.cycle(cuts)):
            x[:], rows[:, 0], offsets[:] = keys, keys, bounds
            if done.is_set():
                return

    writer = threading.Thread(target=rewrite, daemon=True)
    writer.start()
    for call, _ in itertools.product(calls(x, rows, offsets).values(), range(rounds)):
        with suppress(ValueError):  # the offsets may be seen to fall
            call()
    done.set()
    writer.join()


def test_the_cpu_survives_changes_between_kernels_and_during_them():
    run_python(
        """
        from tests.faults.test_changing_inputs import *
        for name in NAMES:
            change_before_every_kernel(open_backend("cpu"), name, 300_000)
        rewrite_on_a_thread(300_000, rounds=3)
        """,
        UPSWEEP_NUM_THREADS=2,
    )


@pytest.mark.gpu_only
@pytest.mark.parametrize("n", [pytest.param(3000, marks=pytest.mark.sanitize), 2**22])
def test_a_gpu_survives_a_stream_that_rewrites_the_keys(gpu, n):
    (x, rows, offsets), random = inputs(gpu, n), np.random.default_rng(0)
    draws = [gpu.put(draw(random, n)) for draw in DRAWS.values()]
    other = gpu.torch.cuda.Stream()

    def during_rewrites(call):
        call()  # or the rewrites would be over before it has compiled
        for first in range(len(draws)):
            gpu.torch.cuda.synchronize()
            for stream in other, gpu.torch.cuda.current_stream():
                with gpu.torch.cuda.stream(stream):
                    gpu.torch.cuda._sleep(2_000_000)  # so that both are queued before either starts
            with gpu.torch.cuda.stream(other):
                for turn in range(first, first + 40):
                    x.copy_(draws[turn % len(draws)])
            yield call()

    for call in calls(x, rows, offsets).values():
        list(during_rewrites(call))
    if n > 3000:
        for order in during_rewrites(lambda: up.argsort(x)):
            np.testing.assert_array_equal(np.sort(gpu.get(order)), np.arange(n))
    up.synchronize()
    np.testing.assert_array_equal(gpu.get(up.sort(x)), np.sort(gpu.get(x)))
