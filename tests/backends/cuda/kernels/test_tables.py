"""Groups of few keys, and look-ups, in a GPU's hash tables."""

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import integers, same, same_bounded
from tests.small_tiles import set_limits
from upsweep.backends.cuda.tuning import table_for
from upsweep.compose import short_unique
from upsweep.compose.counting import COUNT_FROM


@pytest.fixture
def most(gpu, monkeypatch):
    """The keys that fit. Every length takes a table."""
    set_limits(monkeypatch, gpu, grouped_from=1, counted_in_groups_from=1, looked_up_from=1)
    monkeypatch.setattr(short_unique, "GPU_SHORT_BELOW", 0)
    return table_for(gpu.device.architecture).limits.few_keys


@pytest.fixture
def n(gpu):
    """Several tiles for each warp of the emulator, and for some warps of a GPU."""
    return 3001 if gpu.device.architecture == 0 else 200_001


def hashes(count, dtype=np.int64):
    """Distinct keys of both signs, with zero among them."""
    return (np.arange(count, dtype=np.uint64) * np.uint64(0xD1342543DE82EF95)).astype(dtype)


def totals_by(op, keys, values):
    order = np.argsort(keys, kind="stable")
    found, starts = np.unique(keys[order], return_index=True)
    return found, op.reduceat(values[order], starts, dtype=values.dtype)


def same_groups(gpu, found, expected):
    for part, wanted in zip(found, expected, strict=True):
        same(gpu, part, wanted)


@pytest.mark.sanitize
def test_totals_on_both_sides_of_the_limit(gpu, most, n):
    values = integers(n, dtype=np.int64)
    for count in 1, 3, most, most + 1, n:
        ids = integers(n, 0, count, np.int64)
        for keys in hashes(count)[ids], hashes(count)[np.sort(ids)]:
            found = up.group_reduce(*gpu.put((keys, values)))
            same_groups(gpu, found, totals_by(np.add, keys, values))


def test_keys_that_the_sample_misses(gpu, most, n):
    values = integers(n, dtype=np.int64)
    for count in most, most + 1:
        keys = np.zeros(n, np.int64)
        keys[np.linspace(1, n - 1, count).astype(int)] = hashes(count)
        same_groups(gpu, up.group_reduce(*gpu.put((keys, values))), totals_by(np.add, keys, values))


def test_keys_whose_first_probes_all_collide(gpu, most, n):
    colliding = np.arange(most) * pow(0x9E3779B9, -1, 2**32) % 2**32
    keys, values = colliding[integers(n, 0, most, np.int64)], integers(n, dtype=np.int64)
    same_groups(gpu, up.group_reduce(*gpu.put((keys, values))), totals_by(np.add, keys, values))
    same(gpu, up.isin(*gpu.put((keys, colliding[::2]))), np.isin(keys, colliding[::2]))


@pytest.mark.parametrize(("dtype", "large"), [(np.float32, 2.0**40), (np.float64, 2.0**70)])
def test_only_a_table_adds_in_twice_the_precision(gpu, most, n, dtype, large):
    for count in most, most + 1:
        keys, values = np.arange(n, dtype=np.int32) % count, np.ones(n, dtype)
        values[:count], values[-count:] = large, -large
        exact = np.bincount(keys) - 2
        found = gpu.get(up.group_reduce(*gpu.put((keys << 20, values))).values)
        assert np.array_equal(found, exact) == (count == most)


@pytest.mark.sanitize
def test_operands_keep_their_order_and_need_no_identity(gpu, most, n):
    a, b = integers(n, dtype=np.int32) | 1, integers(n, dtype=np.int32, seed=1)
    for count in 2, most:
        keys = integers(n, 0, count, np.int16) - np.int16(1)
        found = up.group_reduce(
            gpu.put(keys), gpu.put((a, b)), lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1])
        )
        maps = {}
        for key, scale, shift in zip(keys.tolist(), a.tolist(), b.tolist(), strict=True):
            f = maps.get(key, (1, 0))
            maps[key] = f[0] * scale % 2**32, (f[1] * scale + shift) % 2**32
        expected = np.uint32([maps[key] for key in sorted(maps)]).view(np.int32).T
        same_groups(gpu, found.values, expected)


def test_the_operator_never_sees_padding(gpu, most, n):
    values, table = np.zeros(n, np.int32), gpu.put(np.arange(4, dtype=np.int32))
    values[-1] = 3  # and twice that is out of the table's bounds
    found = up.group_reduce(*gpu.put((values * 0, values)), lambda a, b: table[a + b])
    same(gpu, found.values, np.int32([3]))


def test_bounded_groups_replay_in_a_graph_whichever_method_wins(gpu, most, n):
    values, size = integers(n, dtype=np.int64), most // 2
    keys, held = gpu.put((np.zeros(n, np.int64), values))

    def grouped():
        kept = up.select((keys, held), lambda pair: pair[0] >= 0, size=n)
        return up.group_reduce(*kept, size=size, fill_value=-1)

    found, replay = gpu.capture(grouped)
    for low, high in (-1, 5), (-1, 2 * most), (0, most), (-9, 0):
        new = integers(n, low, high, np.int64)
        gpu.assign(keys, new)
        replay()
        expected = totals_by(np.add, new[new >= 0], values[new >= 0])
        for part, wanted in zip(found, expected, strict=True):
            same_bounded(gpu, part, wanted[:size], size, len(wanted) > size, -1)


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_unique_of_few_keys(gpu, most, n, dtype):
    for count in 5, most + 1:
        x = hashes(count)[integers(n, 0, count, np.int64)].astype(dtype)
        if dtype == np.float32:
            x[[0, 7, 9]] = -0.0, np.nan, np.nan
        _, firsts, inverse, counts = np.unique(x, True, True, True, equal_nan=False)
        same_groups(gpu, up.unique_all(gpu.put(x)), (x[firsts], firsts, inverse, counts))
        found = up.unique_all(gpu.put(x), size=2 * most)
        same_bounded(gpu, found.values, x[firsts], 2 * most)
        same(gpu, found.inverse_indices, inverse)


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_the_first_of_equal_keys_is_looked_up(gpu, most, n, dtype):
    pool = hashes(2000, dtype)
    needles = pool[integers(n, 0, 2000, np.int64)]
    for keys in pool[:1], pool[1:2], pool[integers(1024, 0, 900, np.int64)]:
        firsts = {key: place for place, key in reversed(list(enumerate(keys.tolist())))}
        expected = np.array([firsts.get(needle, -1) for needle in needles.tolist()])
        same(gpu, up.index_of(*gpu.put((keys, needles))), expected)


@pytest.mark.parametrize(
    ("call", "table"),
    [
        (lambda x: up.group_reduce(x, x), "few_groups"),
        (lambda x: up.unique_inverse(x), "lookup"),
        (lambda x: up.unique_counts(up.views.map(lambda v: v & 7, x)), "histogram"),
        (lambda x: up.isin(x, x[:99]), "lookup"),
    ],
)
def test_a_call_that_waits_queues_no_sort_beside_a_table(gpu, most, call, table):
    if (launched := getattr(gpu.device, "launched", None)) is None:
        pytest.skip("only the emulator lists its launches")
    x, before = gpu.put(np.resize(hashes(most), COUNT_FROM)), len(launched)
    call(x)
    assert f"upsweep_{table}" in launched[before:]
    assert not [kernel for kernel in launched[before:] if "sort" in kernel]


@pytest.fixture
def dense(gpu, most):
    """Enough items to count."""
    return COUNT_FROM + 9 if gpu.device.architecture == 0 else 200_001


def launched_by(gpu, call):
    """Its result, and on the emulator the names of its kernels."""
    launched = getattr(gpu.device, "launched", [])
    before = len(launched)
    return call(), " ".join(launched[before:])


@pytest.mark.parametrize("op", ["add", "minimum", "maximum"])
@pytest.mark.parametrize(
    ("key", "low", "value"),
    [
        (np.int64, -(2**63), np.float32),
        (np.uint64, 2**64 - 4000, np.int32),
        (np.int16, -7, np.uint32),
    ],
)
def test_dense_ids_need_no_sort(gpu, dense, op, key, low, value):
    keys = (integers(dense, 0, 4000, np.int64) // 3 * 3).astype(key) + key(low)
    values = integers(dense, 0, 3, np.int64, seed=1).astype(value)  # so some totals are zero
    found, kernels = launched_by(
        gpu, lambda: up.group_reduce(*gpu.put((keys, values)), getattr(up, op))
    )
    expected = totals_by(getattr(np, op), keys, values.astype(gpu.get(found.values).dtype))
    same_groups(gpu, found, expected)
    assert "sort" not in kernels


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_dense_sums_keep_the_sign_of_zero_and_what_is_not_finite(gpu, dense, dtype):
    keys, values = np.minimum(np.arange(dense) // 2, 3999), np.ones(dense, dtype)
    values[:10] = 1, -1, 0, 0, np.inf, 1, np.inf, -np.inf, np.nan, 1
    for last in [0, 0, 0, 0], [-0.0, -0.0, -0.0, 0.0]:
        values[10:14] = last
        groups, kernels = launched_by(gpu, lambda: up.group_reduce(*gpu.put((keys, values))))
        assert "sort" not in kernels
        found = gpu.get(groups.values)
        expected = dtype([0, 0, np.inf, np.nan, np.nan, last[0], 0, 2])
        np.testing.assert_array_equal(found[:8], expected)
        np.testing.assert_array_equal(
            np.signbit(found[[0, 1, 5, 6]]), np.signbit(expected[[0, 1, 5, 6]])
        )


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize("op", [np.add, np.minimum, np.maximum])
def test_dense_ids_with_a_function_that_is_a_built_in(gpu, dense, op, dtype):
    keys, values = (
        integers(dense, 0, 4000, np.int64),
        integers(dense, -9, 9, np.int64).astype(dtype),
    )
    found = up.group_reduce(*gpu.put((keys, values)), lambda a, b: op(a, b))
    same_groups(gpu, found, totals_by(op, keys, values))


def test_skewed_wide_keys_are_not_measured(gpu, dense, most):
    """Their sample fits the tables on chip, so the kernel declines late."""
    keys, values = np.zeros(dense, np.int64), integers(dense, dtype=np.int64)
    keys[integers(3 * most, 0, dense, np.int64)] = hashes(3 * most)
    keys[::10] = hashes(3)[1]
    found, kernels = launched_by(gpu, lambda: up.group_reduce(*gpu.put((keys, values))))
    same_groups(gpu, found, totals_by(np.add, keys, values))
    assert "upsweep_histogram" not in kernels


@pytest.mark.parametrize("is_sampled", [True, False])
def test_one_distant_id_sends_dense_ones_to_the_sort(gpu, dense, is_sampled):
    keys, values = integers(dense, 0, 4000, np.int64), integers(dense, dtype=np.int64)
    keys[0 if is_sampled else 1] = -(2**63)
    found, kernels = launched_by(gpu, lambda: up.group_reduce(*gpu.put((keys, values))))
    same_groups(gpu, found, totals_by(np.add, keys, values))
    if kernels:
        assert ("upsweep_histogram" in kernels) != is_sampled


def test_dense_groups_go_to_the_front_of_out(gpu, dense):
    keys, values = np.arange(dense) % 1999 * 2, integers(dense, dtype=np.int64)
    out = gpu.put((np.full(2000, -1), np.full(2000, -1)))
    up.group_reduce(*gpu.put((keys, values)), out=out)
    same_groups(gpu, out, [np.append(part, -1) for part in totals_by(np.add, keys, values)])


def test_one_call_goes_from_dense_ids_to_others_and_back(gpu, dense):
    """A recorded plan must not outlive the range that it was made for."""
    for turn, span in enumerate([3000, 3500, 2000, 3900, 2**40, 5, 2500, 10 * dense, 3700] * 2):
        keys = integers(dense + turn, -turn, span, np.int64)
        values = integers(dense + turn, -9, 9, np.int64).astype(np.float32)
        found = up.group_reduce(*gpu.put((keys, values)))
        same_groups(gpu, found, totals_by(np.add, keys, values))
