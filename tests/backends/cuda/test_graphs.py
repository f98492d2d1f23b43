"""Calls never wait, so they can be captured in a CUDA graph and replayed on new data."""

import inspect

import numpy as np
import pytest

import upsweep as up
from tests.backends.cuda.calls import CALLS, assert_matches_cpu, draw_inputs, place

FOR_FUNCTIONS = {"bitcast", "cast"}
FOR_MEMORY = {"asarray", "empty", "use_allocator"}
FOR_RUNNING = {"get_num_threads", "set_num_threads", "submit", "synchronize"}
NOT_ALGORITHMS = FOR_FUNCTIONS | FOR_MEMORY | FOR_RUNNING
SIZES = [1000, pytest.param(300_007, marks=pytest.mark.gpu_only)]


def test_the_table_of_calls_is_complete():
    functions = {name for name in up.__all__ if inspect.isfunction(getattr(up, name))}
    assert functions - NOT_ALGORITHMS == set(CALLS)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("name", CALLS)
def test_every_call_replays_on_new_data(gpu, name, n):
    arrays = place(draw_inputs(n, 0), gpu.put)
    result, replay = gpu.capture(lambda: CALLS[name](arrays))
    for seed in 1, 2:
        inputs = draw_inputs(n, seed)
        for key, values in inputs.items():
            gpu.assign(getattr(arrays, key), values)
        replay()
        assert_matches_cpu(name, inputs, result, gpu.get)


def test_segments_change_their_lengths_from_replay_to_replay(gpu):
    n = 20_000 if gpu.name == "cuda" else 2000
    keys = np.random.default_rng(0).integers(2**32, size=n, dtype=np.uint32)
    x, offsets = gpu.put((keys, np.zeros(101, np.int64)))
    ordered, replay = gpu.capture(lambda: up.sort(x, offsets=offsets))
    for bounds in np.arange(101) * 3, np.r_[:100, n], np.arange(101) * (n // 100):
        gpu.assign(offsets, bounds)
        replay()
        np.testing.assert_array_equal(gpu.get(ordered), up.sort(keys, offsets=bounds))


def totals_of_selected_keys(x, limit, size):
    selected = up.select(x, lambda v: v < limit, size=size)
    ordered = up.sort(selected)
    return selected, ordered, *up.reduce_by_key(ordered, ordered, size=len(x))


@pytest.mark.parametrize("n", [9001, pytest.param(3_000_001, marks=pytest.mark.gpu_only)])
def test_a_chain_follows_the_selected_count_from_replay_to_replay(gpu, n):
    random = np.random.default_rng(0)
    x, limit = gpu.put(np.zeros(n, np.int32)), gpu.put(np.int32(0))
    (*_, keys, totals), replay = gpu.capture(lambda: totals_of_selected_keys(x, limit, n))
    for selected_count in n // 2, 0, n, 1, n // 2:
        values = random.integers(1, n // 3, n, np.int32)
        values[random.permutation(n)[selected_count:]] += n
        gpu.assign(x, values)
        gpu.assign(limit, n)
        replay()
        distinct, counts = np.unique(values[values < n], return_counts=True)
        assert counts.sum() == selected_count
        np.testing.assert_array_equal(gpu.get(keys.trim()), distinct)
        np.testing.assert_array_equal(gpu.get(totals.trim()), distinct * counts)


def test_an_overflow_is_flagged_all_down_the_chain_and_clears_again(gpu):
    x, limit = gpu.put(np.arange(1000, dtype=np.int32)), gpu.put(np.int32(0))
    chain, replay = gpu.capture(lambda: totals_of_selected_keys(x, limit, 100))
    for selected_count in 100, 101, 1000, 7:
        gpu.assign(limit, selected_count)
        replay()
        assert [gpu.get(link.overflowed) for link in chain] == [selected_count > 100] * 4
        assert [gpu.get(link.count) for link in chain] == [min(selected_count, 100)] * 4


def test_a_call_that_must_wait_names_size_and_spares_the_capture(gpu):
    x, refusals = gpu.put(np.arange(10, dtype=np.int32)), []

    def work():
        try:
            up.select(x, lambda v: v > 4)
        except RuntimeError as error:
            refusals.append(str(error))
        return up.reduce(x)

    total, replay = gpu.capture(work)
    gpu.assign(x, 3)
    replay()
    assert gpu.get(total) == 30
    (refusal,) = refusals
    assert "size=" in refusal
