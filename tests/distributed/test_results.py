"""The ranks' results, joined, are the single-device result on the joined input."""

import numpy as np
import pytest
import torch
import torch.distributed as dist

import upsweep as up
import upsweep.distributed as upd
from tests.conformance.oracle import integers, intervals, join, same, stable_order
from tests.devices import Cpu
from tests.distributed.cluster import call, divided, joined
from upsweep.ir.dtypes import BFLOAT16

CPU = Cpu()
WHOLE_ON_EVERY_RANK = ("reduce", "topk")
N = 3000  # enough that not every key is a sample, for up to four ranks


def divisions(n, size):
    """Even, uneven, and with the first, the last or all but one of the parts empty."""
    weights = [[1, 1, 1, 1], [1, 40, 3, 17], [0, 5, 0, 2], [9, 0, 1, 0], [0, 0, 0, 1]]
    ends = {tuple(n * np.cumsum(w[-size:]) // sum(w[-size:])) for w in weights if any(w[-size:])}
    return [np.diff(end, prepend=0) for end in sorted(ends)]


def agrees(ranks, name, *whole, **options):
    """Checks every division, and returns the single-device result."""
    expected = getattr(up, name)(*whole, **options)
    n = len(whole[0][0] if isinstance(whole[0], tuple) else whole[0])
    for lengths in divisions(n, ranks.size):
        results = ranks.call(name, *(divided(x, lengths) for x in whole), **options)
        assert type(results[0]) is type(expected)
        for found in results if name in WHOLE_ON_EVERY_RANK else [joined(results)]:
            same(CPU, found, expected)
    return expected


def awkward_floats(n):
    """Many ties, and those whose bits differ: zeros and NaNs of both signs."""
    choices = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -1.5, 2.0, 7.0], np.float32)
    return np.random.default_rng(0).choice(choices, n)


def last_digit(v):
    return v % 10


def by_last_digit(a, b):
    return a % 10 < b % 10


@pytest.mark.parametrize("n", [0, 1, 3, N])
def test_sort(ranks, n):
    x = integers(n, -1000, 1000)
    same(CPU, agrees(ranks, "sort", x), np.sort(x))


def test_sort_takes_an_order(ranks):
    x = integers(N, -1000, 1000)
    agrees(ranks, "sort", x, key=last_digit, descending=True)
    agrees(ranks, "sort", x, less=by_last_digit)
    agrees(ranks, "sort", (x % 3, x), descending=(False, True))


@pytest.mark.parametrize("descending", [False, True])
def test_sort_by_key_is_stable_and_keeps_every_bit(ranks, descending):
    keys = awkward_floats(N)
    _, order = agrees(ranks, "sort_by_key", keys, np.arange(N), descending=descending)
    same(CPU, order, stable_order(keys, descending))


def test_rows_travel_with_their_keys(ranks):
    rows = integers((N, 3), dtype=np.int16)
    agrees(ranks, "sort_by_key", integers(N), rows)
    agrees(ranks, "sort_by_key", integers(N), rows[:, :0])
    agrees(ranks, "shuffle", rows, seed=5)


def keys_of_kind(kind, n):
    if kind == "zipf":
        return (2 ** (20 * np.random.default_rng(0).random(n))).astype(np.int32)
    steps = {"equal": 0, "sorted": 1, "reversed": -1}
    return steps[kind] * np.arange(n, dtype=np.int32)


@pytest.mark.parametrize("kind", ["equal", "zipf", "sorted", "reversed"])
def test_no_rank_gets_more_than_a_tenth_above_its_share(ranks, kind):
    for n in 12, 1020, 1032, 50_000:
        keys = keys_of_kind(kind, n)
        for lengths in divisions(n, ranks.size):
            results = ranks.call("sort", divided(keys, lengths))
            assert max(map(len, results)) <= 1.1 * n / ranks.size
            same(CPU, joined(results), np.sort(keys))


def erratic(a, b):
    return (a ^ b) % 3 == 0


def test_an_inconsistent_less_loses_no_item(cluster):
    x = integers(N, 0, 10**6)
    results = cluster.form(4).call("sort", divided(x, [700, 900, 600, 800]), less=erratic)
    same(CPU, np.sort(joined(results)), np.sort(x))


@pytest.mark.parametrize("k", [0, 7, N])
def test_topk(ranks, k):
    x = awkward_floats(N)
    same(CPU, agrees(ranks, "topk", x, k=k).indices, stable_order(x, descending=True)[:k])
    agrees(ranks, "topk", x, k=k, largest=False, dtype=np.int32)


@pytest.mark.parametrize("n", [0, 2, N])
def test_sums(ranks, n):
    x = integers(n, 100, 250, np.uint8)
    same(CPU, agrees(ranks, "scan", x), np.cumsum(x, dtype=np.int64))
    agrees(ranks, "scan", x, exclusive=True, reverse=True, init=7)
    same(CPU, agrees(ranks, "reduce", x), x.sum(dtype=np.int64))
    agrees(ranks, "reduce", x, init=0.5)


@pytest.mark.parametrize("n", [2, N])
def test_operands_keep_their_order_and_need_no_identity(ranks, n):
    starts, stops = intervals(n + 1)
    x, backwards = (starts[1:].copy(), stops[1:].copy()), (starts[::-1].copy(), stops[::-1].copy())
    assert agrees(ranks, "reduce", x, op=join) == (1, n + 1)
    assert agrees(ranks, "scan", x, op=join, init=(0, 1), exclusive=True)[1][-1] == n
    assert agrees(ranks, "scan", backwards, op=join, reverse=True)[1][0] == n + 1


def test_halves_round_once(ranks):
    ones = np.ones(N + 7, BFLOAT16)  # their totals are exact only in float32
    agrees(ranks, "scan", ones)
    agrees(ranks, "reduce", ones)
    agrees(ranks, "group_reduce", integers(N + 7, 0, 3), ones)


def test_totals_of_rows(ranks):
    rows = integers((N, 3), dtype=np.int64)
    same(CPU, agrees(ranks, "scan", rows, axis=0), rows.cumsum(0))
    same(CPU, agrees(ranks, "reduce", rows, axis=0), rows.sum(0))
    same(CPU, agrees(ranks, "reduce", rows), rows.sum())
    same(CPU, ranks.call("reduce", [np.array(5)] * ranks.size)[0], np.int64(5 * ranks.size))


def test_float_totals_are_close_and_the_same_on_every_rank(ranks):
    x = np.random.default_rng(0).random(N, np.float32)
    parts = divided(x, divisions(N, ranks.size)[-1])
    assert len({total.tobytes() for _ in range(3) for total in ranks.call("reduce", parts)}) == 1
    np.testing.assert_allclose(joined(ranks.call("scan", parts)), x.cumsum(dtype=float), 1e-5)


@pytest.mark.parametrize("n", [0, 2, N])
def test_groups(ranks, n):
    keys = integers(n, 0, 1500)
    same(CPU, agrees(ranks, "unique_counts", keys), tuple(np.unique_counts(keys)))
    agrees(ranks, "group_reduce", keys, integers(n, seed=1))


@pytest.mark.parametrize("equal_nan", [False, True])
def test_a_group_is_represented_by_its_first_key(ranks, equal_nan):
    agrees(ranks, "unique_counts", awkward_floats(N), equal_nan=equal_nan)


def test_a_groups_values_keep_their_order(ranks):
    keys = integers(N, 0, 5)
    places = np.empty(N, np.int32)
    places[stable_order(keys)] = np.arange(N)
    _, (starts, _) = agrees(ranks, "group_reduce", keys, (places, places + 1), op=join)
    assert starts.min() == 0


@pytest.mark.parametrize("n", [0, 3, N])
def test_shuffle(ranks, n):
    x = integers(n, 0, 10**6)
    agrees(ranks, "shuffle", x, seed=-1)
    lengths = list(map(len, ranks.call("shuffle", divided(x, divisions(n, ranks.size)[0]), seed=1)))
    assert max(lengths) - min(lengths) <= 1


def test_numpy_arrays_come_back_as_such(cluster):
    ranks = cluster.form(3)
    table = np.zeros(N, [("day", "M8[D]"), ("amount", ">i4")])
    table["day"], table["amount"] = integers(N), integers(N, seed=1)
    for name, options in [("sort", {}), ("scan", {"op": (up.maximum, up.add)})]:
        parts = divided(table, [N - 5, 0, 5])
        results = ranks.run(call, [(name, None, (part,), options) for part in parts])
        same(CPU, joined(results), getattr(up, name)(table, **options))


def with_lazy_parts(device, start):
    x = torch.tensor([5, 0, 3, 0, 5], dtype=torch.int32, device=device)
    ordered = upd.sort_by_key(x, up.views.counting(5, start=start))
    kept = upd.sort(up.select(x, lambda v: v > 0, size=4))
    assert ordered.values.device == kept.device == x.device
    return ordered.values.cpu().numpy(), kept.cpu().numpy()


def test_parts_may_be_views_or_bounded(ranks):
    results = ranks.run(with_lazy_parts, [(ranks.device, 5 * r) for r in range(ranks.size)])
    whole = np.tile(np.array([5, 0, 3, 0, 5], np.int32), ranks.size)
    same(CPU, joined(results), (stable_order(whole), np.sort(whole[whole > 0])))


def with_lazy_keys(device, start):
    x = torch.tensor([5, 0, 3, 0, 5], dtype=torch.int32, device=device)
    by_view = upd.sort_by_key(up.views.counting(5, start=start), x, descending=True)
    by_bounded = upd.sort_by_key(up.Bounded(x, 3), up.views.counting(5, start=start))
    assert all(result.device == x.device for result in (*by_view, *by_bounded))
    return by_view.values.cpu().numpy(), by_bounded.values.cpu().numpy()


def test_lazy_keys_and_their_values_share_a_device_and_a_length(ranks):
    results = ranks.run(with_lazy_keys, [(ranks.device, 5 * r) for r in range(ranks.size)])
    whole = np.tile(np.array([5, 0, 3, 0, 5], np.int32), ranks.size)
    live = np.flatnonzero(np.arange(len(whole)) % 5 < 3)
    same(CPU, joined(results), (whole[::-1], live[stable_order(whole[live])]))


def with_own_arrays(part, memory):
    x = up.asarray(part, memory=memory)
    results = upd.sort(x), upd.scan(x)
    assert [result.memory for result in results] == [memory] * 2
    return tuple(result.to_numpy().copy() for result in results)


def test_upsweeps_arrays_come_back_in_their_kind_of_memory(ranks):
    x = integers(N)
    for memory in ["host"] if ranks.device == "cpu" else ["pinned", "device", "managed"]:
        parts = [(part, memory) for part in np.array_split(x, ranks.size)]
        same(CPU, joined(ranks.run(with_own_arrays, parts)), (np.sort(x), np.cumsum(x)))


def with_jax(part, device):
    import jax

    x = jax.device_put(part, jax.devices(device)[0])
    results = upd.sort(x), upd.reduce(x, up.maximum)
    assert all(result.devices() == x.devices() for result in results)
    with pytest.raises(TypeError, match="outside `jit`"):
        jax.jit(upd.sort)(x)
    return np.asarray(results[0]), np.asarray(results[1])[None]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu_only)])
def test_jax_arrays_come_back_as_such(cluster, device):
    x = integers(N)
    parts = [(part, device) for part in np.array_split(x, 2)]
    results = cluster.form(2, "gloo", device).run(with_jax, parts)
    same(CPU, joined(results), (np.sort(x), x.max().repeat(2)))


def with_cupy(part):
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        return upd.sort(cupy.asarray(part)[::-1]).get(), upd.scan(cupy.asarray(part)).get()


@pytest.mark.gpu_only
@pytest.mark.parametrize(("size", "transport"), [(1, "nccl"), (2, "gloo")])
def test_cupy_arrays_come_back_as_such(cluster, size, transport):
    x = integers(N)
    parts = [(part,) for part in np.array_split(x, size)]
    results = cluster.form(size, transport, "cuda").run(with_cupy, parts)
    same(CPU, joined(results), (np.sort(x), np.cumsum(x)))


@pytest.mark.gpu_only
def test_nccl_carries_arrays_of_the_host(cluster):
    x = integers(N)
    (found,) = cluster.form(1, "nccl", "cuda").run(call, [("sort", "cpu", (x,), {})])
    same(CPU, found, np.sort(x))


def in_a_subgroup(part):
    group = dist.new_group([0, 2, 3])
    return upd.sort(part, group=group), upd.scan(part, group=group)


def test_a_subgroup_works_alone(cluster):
    x = integers(N)
    parts = divided(x, [1000, 0, 500, 1500])
    outcomes = cluster.form(4).attempt(in_a_subgroup, [(part,) for part in parts])
    assert repr(outcomes.pop(1)) == "ValueError('rank 1 is not a member of `group`')"
    same(CPU, joined(outcomes), (np.sort(x), np.cumsum(x)))


def bytes_sent(name, parts, options):
    """What this rank hands to each all-to-all and all-gather."""
    sizes = []

    def counted(collective):
        def count(received, sent, *rest):
            sizes.append(sent.nbytes)
            return collective(received, sent, *rest)

        return count

    with pytest.MonkeyPatch.context() as patch:
        for collective in "all_gather", "all_to_all_single":
            patch.setattr(dist, collective, counted(getattr(dist, collective)))
        call(name, "cpu", parts, options)
    return sizes


def test_the_traffic_is_what_the_manual_says(cluster):
    ranks, n, terms, counts = cluster.form(4), 20_000, 16, 4 * 8
    x = integers(n, 0, 10)

    def traffic(name, *parts, **options):
        return ranks.run(bytes_sent, [(name, parts, options)] * 4)[0]

    assert traffic("sort", x) == [terms, 32 * 4 * 4, counts, 4 * n]
    assert traffic("sort_by_key", x, x)[3:] == [4 * n, 4 * n]
    assert traffic("scan", x) == traffic("reduce", x) == [terms, 8]
    assert traffic("topk", x, k=5) == [terms, 5 * 4, 5 * 8]
    assert traffic("unique_counts", x) == traffic("group_reduce", x, x)
    assert traffic("unique_counts", x) == [terms, 10 * 4, counts, 10 * 4, 10 * 8]
    assert traffic("shuffle", x, seed=1)[:3] == [terms, counts, 8 * n]


def test_a_product_may_leave_the_range_on_one_rank(ranks):
    x = np.ldexp(np.float32(1), np.repeat([-10, 10, 10, -10], 12))
    same(CPU, agrees(ranks, "scan", x, op=up.multiply), np.cumprod(x))
    same(CPU, agrees(ranks, "reduce", x, op=up.multiply, init=3), np.float32(3))
    agrees(ranks, "group_reduce", np.zeros(len(x), int), x, op=up.multiply)
