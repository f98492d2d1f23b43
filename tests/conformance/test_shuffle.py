import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import FLOAT_TYPES, integers, mostly_on_gpu, same, same_bounded

# What a seed gives is a promise. These values must never be updated.
FIRST_FOUR = {
    4: [0, 1, 2, 3],
    16: [3, 1, 2, 0],
    17: [14, 2, 5, 8],
    4096: [1848, 793, 927, 2086],
    4097: [1666, 2826, 3800, 170],
    2**25 + 1: [11368128, 22401163, 13478717, 5106736],
    2**62: [344415601455101278, 4428846864946103296, 2232690006148027368, 1998813192392597067],
}
FIRST_AND_MIDDLE = {
    ("uniform", "float32"): ["0x1.3516d60000000p-1", "0x1.7c7faa0000000p-1"],
    ("uniform", "float64"): ["0x1.3516d6e689812p-1", "0x1.7c7faa68fc279p-1"],
    ("normal", "float32"): ["0x1.8976940000000p+0", "-0x1.c7ae060000000p-3"],
    ("normal", "float64"): ["0x1.897692f0423f2p+0", "-0x1.c7ae137fd9d05p-3"],
}


@pytest.mark.parametrize("n", FIRST_FOUR)
def test_a_seed_always_gives_the_same_permutation(backend, n):
    same(backend, up.permutation(n, seed=2024, k=4, like=backend.like), np.array(FIRST_FOUR[n]))


@pytest.mark.parametrize(("view", "dtype"), FIRST_AND_MIDDLE)
def test_a_seed_always_gives_the_same_numbers(backend, view, dtype):
    numbers = getattr(up.views, view)(2**40, seed=2024, dtype=dtype)
    expected = np.array([float.fromhex(text) for text in FIRST_AND_MIDDLE[view, dtype]], dtype)
    same(backend, up.copy(numbers[:: 2**39], like=backend.like), expected)


@pytest.mark.parametrize("view", [up.views.uniform, up.views.normal])
@pytest.mark.parametrize("dtype", mostly_on_gpu(FLOAT_TYPES, ["float32", "float64"]))
def test_a_gpu_draws_the_bits_that_the_cpu_does(gpu, view, dtype):
    numbers = view(2**20 if gpu.name == "cuda" else 3000, seed=-7, dtype=dtype)
    same(gpu, up.copy(numbers, like=gpu.like), up.copy(numbers))


def test_every_number_comes_once_and_as_on_the_cpu(backend):
    for n in *range(70), 255, 256, 257, 1023, 4096, 4097, 8192, 8193, 20_001:
        found = up.permutation(n, seed=n, like=backend.like)
        np.testing.assert_array_equal(np.sort(backend.get(found)), np.arange(n))
        same(backend, found, up.permutation(n, seed=n))


def test_k_dtype_and_the_view_give_the_same_order(backend):
    order, like = up.permutation(200, seed=3), backend.like
    for k in 0, 7, 200:
        same(backend, up.permutation(200, seed=3, k=k, like=like), order[:k])
    same(backend, up.permutation(200, seed=3, dtype=np.uint8, like=like), order.astype(np.uint8))
    same(backend, up.copy(up.views.permutation(200, seed=3)[::-3], like=like), order[::-3])


@pytest.mark.parametrize("n", [2**32 + 1, 2**61 + 1, 2**62 - 1, 2**62])
def test_both_ends_of_a_huge_permutation_are_spread_over_it(n):
    view = up.views.permutation(n, seed=5)
    found = np.concatenate([up.copy(view[:5000]), up.copy(view[-5000:])])
    assert len(np.unique(found)) == len(found)
    assert 0 <= found.min() < n // 500
    assert n - n // 500 < found.max() < n


def test_shuffle_of_records_and_rows(backend):
    x, rows = integers(300), integers((300, 3), dtype=np.int8)
    order = up.permutation(300, seed=9)
    same(backend, up.shuffle(backend.put((x, x / 2)), seed=9), (x[order], x[order] / 2))
    same(backend, up.shuffle(backend.put(rows), seed=9), rows[order])


def test_shuffle_in_place_and_of_next_to_nothing(backend):
    x = integers(300)
    placed = backend.put(x)
    assert up.shuffle(placed, seed=9, out=placed) is placed
    same(backend, placed, x[up.permutation(300, seed=9)])
    for little in x[:0], x[:1], np.array(x[0]), np.zeros((3, 0), np.int32):
        same(backend, up.shuffle(backend.put(little), seed=1), little)


def test_a_bounded_is_shuffled_as_its_live_items_would_be(backend):
    x = integers(5000)
    for count in 0, 1, 16, 17, 4096, 4097:
        found = up.shuffle(up.Bounded(backend.put(x), backend.put(np.int64(count))), seed=4)
        same_bounded(backend, found, x[up.permutation(count, seed=4)], len(x))


def test_a_seed_may_be_an_array_and_counts_modulo_2_to_the_64(backend):
    expected = up.permutation(100, seed=-3)
    np.testing.assert_array_equal(up.permutation(100, seed=2**64 - 3), expected)
    assert not np.array_equal(up.permutation(100, seed=2**32 - 3), expected)
    for seed in np.int32(-3), np.uint64(2**64 - 3):
        same(backend, up.permutation(100, seed=backend.put(seed)), expected)


def test_a_graph_reads_its_seed_at_each_replay(gpu):
    seed = gpu.put(np.int64(0))
    found, replay = gpu.capture(lambda: up.copy(up.views.uniform(100, seed=seed)))
    gpu.assign(seed, 8)
    replay()
    same(gpu, found, up.copy(up.views.uniform(100, seed=8)))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: up.permutation(-1, seed=0), ValueError, "`n` must be from 0"),
        (lambda: up.permutation(2**62 + 1, seed=0, k=1), ValueError, r"at most 2\*\*62"),
        (lambda: up.permutation(3, seed=0, k=4), ValueError, "`k` is 4, but `n` is only 3"),
        (lambda: up.permutation(257, seed=0, dtype=np.uint8), ValueError, "cannot index 257"),
        (lambda: up.permutation(3, seed=2**64), ValueError, "`seed` must fit in 64 bits"),
        (lambda: up.permutation(3, seed=None), TypeError, "`seed` must be an integer"),
        (lambda: up.permutation(3, seed=np.array(0.5)), TypeError, "`seed` must be an integer"),
        (lambda: up.shuffle([1], seed=np.random.default_rng()), TypeError, "not Generator"),
        (lambda: up.shuffle([1], seed=np.arange(2)), ValueError, r"array of shape \(2,\)"),
        (lambda: up.views.uniform(3, seed=0.5), TypeError, "`seed` must be an integer"),
        (lambda: up.views.normal(3, seed=0, dtype=int), TypeError, "must be a real float"),
    ],
)
def test_bad_arguments(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
