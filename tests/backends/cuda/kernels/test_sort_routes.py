"""Each route of the GPU sort is reached, as its plan shows, and sorts stably."""

import dataclasses
import functools
import struct
from typing import NamedTuple

import numpy as np
import pytest

from tests.backends.cpu.processes import run_python
from upsweep.backends.cuda.backend import CudaBackend
from upsweep.backends.cuda.sort import dispatch as cuda_sort
from upsweep.backends.cuda.sort.kernels import PLAN_BYTES
from upsweep.backends.cuda.tuning import HOPPER, TABLES, table_for
from upsweep.ir.access import POSITIONS, Length, stored


class Plan(NamedTuple):
    cut: int
    passes: int
    below_base: int
    is_wide: bool
    strays: tuple[int, int] = (0, 0)
    runs_are_equal: bool = False
    starts_again: bool = False  # undefined for a sort that has no finish


class KeepingAllocator:
    def __init__(self, library):
        self.library, self.stream = library, library.stream

    def scratch(self, size, device):
        self.last = self.library.scratch(size, device)
        return self.last


def sort_and_check(gpu, keys, payload="positions", descending=False) -> Plan:
    def view(array):
        return stored(gpu.library.describe(array, "array"))

    n = len(keys)
    carried = np.arange(n, dtype=np.int32)[::-1].copy()
    values = {"none": None, "positions": POSITIONS, "carried": view(gpu.put(carried))}[payload]
    out_keys = gpu.empty(n, keys.dtype)
    out_values = gpu.empty(n, np.int32 if payload == "carried" else np.int64)
    allocator = KeepingAllocator(gpu.library)
    backend = CudaBackend(gpu.device, gpu.ordinal, allocator)
    backend.sort(
        view(gpu.put(keys)),
        values,
        descending,
        view(out_keys),
        values and view(out_values),
        Length(n),
    )

    order = np.argsort(keys, kind="stable")
    if descending:
        order = n - 1 - np.argsort(keys[::-1], kind="stable")[::-1]
    assert gpu.get(out_keys).tobytes() == keys[order].tobytes()
    if values:
        expected = carried[order] if payload == "carried" else order
        np.testing.assert_array_equal(gpu.get(out_values), expected)
    plans = np.empty(PLAN_BYTES + 8, np.uint8)
    address = allocator.last[0]
    gpu.device.memory.copy(backend.stream, plans.ctypes.data, address, len(plans), wait=True)
    cut, are_equal, passes, low, high, below, is_wide = struct.unpack_from("=36xI8x4I32xQI", plans)
    again = plans[PLAN_BYTES:].any()
    return Plan(cut, passes, below, bool(is_wide), (low, high), bool(are_equal), bool(again))


def retune(monkeypatch, gpu, **changes):
    architecture = gpu.device.architecture
    monkeypatch.setitem(
        TABLES, architecture, dataclasses.replace(table_for(architecture), **changes)
    )
    monkeypatch.setattr(cuda_sort, "_kernels", functools.cache(cuda_sort.SortKernels))


@pytest.fixture
def n(gpu, monkeypatch):
    """Enough keys for many tiles, and for the sample to miss most of them. It stays in place."""
    retune(monkeypatch, gpu, moves_samples=False)
    return 20_011 if gpu.device.architecture == 0 else 3_000_017


@pytest.fixture
def random():
    return np.random.default_rng(7)


def uniform(random, n, dtype):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, n, dtype, endpoint=True)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("dtype", "payload"), [("uint32", "none"), ("uint32", "carried"), ("int64", "positions")]
)
def test_spread_keys_are_finished_in_shared_memory(gpu, n, random, dtype, payload):
    keys = uniform(random, n, dtype)
    keys[::7] = keys[1::7][0] + np.arange(len(keys[::7]), dtype=dtype) * keys[2]
    keys[3::100] = keys[4::100][: len(keys[3::100])]
    plan = sort_and_check(gpu, keys, payload)
    assert plan.cut > 0
    assert plan.passes <= 2


@pytest.mark.parametrize("largest", [1, 5, 7, 12])
def test_networks_sort_bins_of_every_size(gpu, n, random, monkeypatch, largest):
    retune(monkeypatch, gpu, finishes=HOPPER.finishes)
    keys = uniform(random, n, "uint32")
    keys[-2:] = 0, 2**32 - 1
    for start in range(0, n - largest, 50 * largest):
        keys[start : start + largest] = keys[start] ^ random.permutation(largest)
    assert sort_and_check(gpu, keys, "none").cut > 0


def test_constant_digits_get_no_pass(gpu, n, random):
    keys = random.integers(0, 200, n) << 40 | random.integers(0, 200, n) << 8 | 0x55
    keys[: n // 2] = keys[0]
    assert sort_and_check(gpu, keys)[:2] == (0, 2)


def test_equal_keys_are_copied_by_one_pass(gpu, n):
    assert sort_and_check(gpu, np.full(n, -5))[:2] == (0, 1)


def test_small_keys_of_both_signs_are_sorted_as_32_bits(gpu, n, random):
    assert sort_and_check(gpu, random.integers(-9000, 9000, n)) == Plan(0, 2, 0, False)


def hidden_places(gpu, random, n, count):
    """Between the samples, so that the route is chosen without knowing of them."""
    table = table_for(gpu.device.architecture)
    sampled = sampled_positions(n, table.sample_threads * table.samples_each)
    return random.choice(np.delete(np.arange(n), sampled), count, replace=False)


@pytest.mark.parametrize("bits", [12, 24, 32, 44])
def test_a_few_strays_cost_no_pass(gpu, n, random, bits):
    keys = random.integers(0, 2**bits, n)
    clean = sort_and_check(gpu, keys)
    keys[hidden_places(gpu, random, n, 4)] = -(2**63), 2**63 - 1, -(2**50), 2**63 - 1
    assert sort_and_check(gpu, keys) == clean._replace(strays=(2, 2))


@pytest.mark.parametrize("count", [255, 256, 257, 2000])
@pytest.mark.parametrize("are_adjacent", [False, True])
@pytest.mark.parametrize("bits", [12, 44])
def test_as_many_strays_as_can_be_listed_and_more(gpu, n, random, count, are_adjacent, bits):
    keys = random.integers(0, 2**bits, n)
    places = hidden_places(gpu, random, n, n // 2)
    places = (np.sort(places) if are_adjacent else places)[-count:]
    keys[places] = random.choice([-(2**62), -(2**55), 2**55, 2**62], count)
    plan, low = sort_and_check(gpu, keys), (keys < 0).sum()
    assert plan.strays == ((low, count - low) if count <= 256 else (0, 0))
    assert plan.below_base == (0 if count <= 256 else low)


def test_strays_below_a_window_at_the_top(gpu, n, random):
    keys = 2**32 - 1 - random.integers(0, 2**12, n).astype(np.uint32)
    keys[hidden_places(gpu, random, n, 3)] = 2**31, 5, 0
    assert sort_and_check(gpu, keys, "carried").strays == (3, 0)


@pytest.mark.parametrize("count", [2, 16])
@pytest.mark.parametrize(("dtype", "payload"), [("uint32", "none"), ("int64", "positions")])
def test_few_distinct_keys_take_one_pass(gpu, n, random, dtype, payload, count):
    keys = random.choice(uniform(random, count, dtype), n)
    assert sort_and_check(gpu, keys, payload)[:2] == (0, 1)
    keys[hidden_places(gpu, random, n, 1)] = keys[0] ^ 2**30
    assert sort_and_check(gpu, keys, payload).passes > 1


def test_few_distinct_floats_keep_their_bits_and_ties(gpu, n, random):
    keys = random.choice([0.0, -0.0, np.nan, -np.nan, np.inf, 0.1, -0.7, 1e300], n)
    assert sort_and_check(gpu, keys, descending=True)[:2] == (0, 1)


@pytest.mark.parametrize("spread", [2**32, 2**62])
@pytest.mark.parametrize("varying_bits", [0, 8, 12])
@pytest.mark.parametrize("is_long", [False, True])
def test_a_run_too_long_for_shared_memory(gpu, n, random, spread, varying_bits, is_long):
    keys = random.integers(0, spread, n)
    hidden = hidden_places(gpu, random, n, n // 2 if is_long else max(1500, n // 200))
    keys[hidden] = spread // 4 + random.integers(0, 2**varying_bits, len(hidden))
    plan = sort_and_check(gpu, keys)
    assert plan.cut > varying_bits
    assert plan.is_wide == (spread > 2**32)
    assert plan.starts_again == is_long


def test_a_long_run_cannot_hide_from_samples_that_move(gpu, n, random, monkeypatch):
    table = table_for(gpu.device.architecture)
    sampled = sampled_positions(n, table.sample_threads * table.samples_each)
    keys = 2**40 + random.integers(0, 2**12, n)
    keys[sampled] = uniform(random, len(sampled), "int64")
    assert sort_and_check(gpu, keys).cut > 12
    retune(monkeypatch, gpu, moves_samples=True)
    assert sort_and_check(gpu, keys).cut == 0


def test_a_long_run_at_the_end_is_seen(gpu, n, random):
    for _ in range(12):
        keys = uniform(random, n, "uint32")
        keys[-n // 5 :] = keys[0] ^ keys[-n // 5 :] % 2**8
        assert sort_and_check(gpu, keys, "none").cut == 0


def sampled_positions(n, samples):
    index = np.arange(samples, dtype=np.uint64)
    bits = index * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> 32) * np.uint64(0xD1B54A32D192ED03)
    return (index * n // samples + ((bits >> 32) * (n // samples) >> 32)).astype(np.int64)


@pytest.mark.sanitize
def test_keys_that_cluster_within_their_runs(gpu, n, random):
    clusters = random.integers(0, 2**42, n // 150) << 20
    keys = random.choice(clusters, n) + random.integers(0, 2**16, n)
    assert sort_and_check(gpu, keys).cut > 0


@pytest.mark.sanitize
@pytest.mark.parametrize(("dtype", "payload"), [("uint32", "none"), ("int64", "positions")])
def test_gaps_between_runs(gpu, n, random, dtype, payload):
    bits = np.iinfo(dtype).bits
    fields = random.choice(2**12, min(n // 200, 2**12), replace=False) << bits - 13
    keys = (random.choice(fields, n) | random.integers(0, 2 ** (bits - 16), n)).astype(dtype)
    keys[3::100] = keys[4::100][: len(keys[3::100])]
    assert sort_and_check(gpu, keys, payload).cut == bits - 17


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("dtype", "payload"), [("uint32", "none"), ("int64", "positions")])
def test_random_clusters_at_the_limits_with_strays(gpu, n, dtype, payload, seed):
    random, limits = np.random.default_rng(seed), np.iinfo(dtype)

    def cluster(size, bits):
        anchor = random.choice(np.array([0, limits.min, limits.max, limits.max // 2], dtype))
        offsets = uniform(random, size, dtype) >> limits.bits - int(bits)
        return anchor + offsets if random.integers(2) else anchor - offsets

    keys = cluster(n, random.integers(limits.bits // 2 - 4, limits.bits))
    table = table_for(gpu.device.architecture)
    sampled = sampled_positions(n, table.sample_threads * table.samples_each)
    unsampled = np.setdiff1d(np.arange(n), sampled)
    for size in random.choice([0, 3, n // 10], 2):
        keys[random.choice(unsampled, size)] = cluster(size, random.integers(1, limits.bits))
    sort_and_check(gpu, keys, payload)


@pytest.mark.parametrize(("dtype", "payload"), [("uint32", "none"), ("int64", "positions")])
def test_duplicates_are_finished_in_shared_memory_only_if_that_spares_many_passes(
    gpu, n, random, dtype, payload
):
    keys = random.choice(uniform(random, n // 20, dtype), n)
    assert (sort_and_check(gpu, keys, payload).cut > 0) == (dtype == "int64")


@pytest.mark.parametrize("payload", ["none", "positions"])
def test_heavy_keys_are_sorted_by_their_top_digits(gpu, n, random, payload):
    ids = uniform(random, n // 10, "int64")
    keys = ids[(len(ids) ** random.random(n)).astype(int) - 1]
    # Runs of a few entries and of thousands get a second key.
    keys[hidden_places(gpu, random, n, 40)] = ids[np.geomspace(90, n // 11, 40).astype(int)] ^ 5
    plan = sort_and_check(gpu, keys, payload)
    assert (plan.passes, plan.runs_are_equal, plan.starts_again) == (4, True, False)


def test_a_rare_key_beside_a_heavy_one(gpu, n, random):
    keys = uniform(random, n, "int64")
    keys[::3] = 42
    assert not sort_and_check(gpu, keys).starts_again
    keys[hidden_places(gpu, random, n, 1)] = 41
    assert sort_and_check(gpu, keys).starts_again


@pytest.mark.parametrize("payload", ["none", "positions"])
def test_the_gap_between_two_fields_is_closed(gpu, n, random, payload):
    keys = random.integers(-7, 8, n) << 32 | 0x3F000000 + random.integers(0, 2**26, n)
    keys[hidden_places(gpu, random, n, 2)] += [-(2**50), 2**60]
    plan = sort_and_check(gpu, keys, payload)
    assert 0 < plan.cut < 26
    assert (plan.strays, plan.starts_again) == ((1, 1), False)
    for outside in 0, 0x3F000000 + 2**27:
        keys[hidden_places(gpu, random, n, 1)] = outside
        assert sort_and_check(gpu, keys, payload).starts_again


@pytest.mark.sanitize
def test_each_route_for_skewed_keys_briefly(gpu, n, random, monkeypatch):
    retune(monkeypatch, gpu, short_sort_below=0, short_wide_sort_below=0)
    n = min(n, 100_003)
    spread, hidden = uniform(random, n, "int64"), hidden_places(gpu, random, n, n // 2)

    def plan_of(keys, rare):
        keys = keys.copy()
        keys[hidden[: len(rare)]] = rare
        return sort_and_check(gpu, keys)

    assert plan_of(spread % 2**30, [-5 << 40, 5 << 40]).strays == (1, 1)
    assert plan_of(random.choice(spread[:9], n), []).passes == 1
    assert plan_of(spread, spread[: n // 2] % 2**12).starts_again
    assert plan_of(random.choice(spread[:150], n), spread[:9] ^ 1).runs_are_equal
    assert plan_of(spread & 0xF_03FF_FFFF, [2**31]).starts_again


def test_passes_need_no_more_blocks_than_run_at_once(gpu, n, random, monkeypatch):
    launch_large = cuda_sort._sort_large

    def with_too_many_blocks(queue, kernels, *arguments):
        radix_pass = kernels.large.radix_pass
        monkeypatch.setattr(radix_pass, "resident_blocks", 20 * radix_pass.resident_blocks)
        launch_large(queue, kernels, *arguments)

    monkeypatch.setattr(cuda_sort, "_sort_large", with_too_many_blocks)
    assert sort_and_check(gpu, random.integers(0, 50, n) * 0x10101).passes == 3


def test_floats_keep_their_bits_and_ties_through_the_finish(gpu, n, random):
    keys = uniform(random, n, "int64").view(np.float64)
    keys[random.choice(n, 40, replace=False)] = [0.0, -0.0, np.nan, -np.nan, np.inf] * 8
    keys[np.isnan(keys).nonzero()[0][60:]] = random.normal(size=max(0, np.isnan(keys).sum() - 60))
    assert sort_and_check(gpu, keys, descending=True).cut > 0


def test_64_bit_offsets(gpu, n, random, monkeypatch):
    retune(monkeypatch, gpu, wide_offsets_from=0)
    assert sort_and_check(gpu, uniform(random, n, "uint32")).cut > 0


def test_a_first_sort_in_a_thread_that_outlives_the_main_one():
    script = """
        import threading
        import upsweep as up
        from tests.devices import Emulator

        def sort_late():
            threading.main_thread().join()
            gpu, keys = Emulator(), np.arange(5000).astype(np.uint8)
            print(np.array_equal(gpu.get(up.sort(gpu.put(keys))), np.sort(keys)))

        threading.Thread(target=sort_late).start()
    """
    assert run_python(script) == "True"
