"""Uses Upsweep, then has child processes use it: `python -m tests.faults.children DEVICE`."""

import multiprocessing
import sys

import numpy as np

import upsweep as up

N = 300_000  # enough to wake the pool


def work(seed: int, like=None) -> int:
    order = up.permutation(N, seed=seed, like=like)
    totals = up.scan(up.sort(order))
    assert np.array_equal(totals.tolist(), np.arange(N).cumsum())
    return int(order[0])


def work_on_the_gpu(seed: int) -> int:
    return work(seed, up.empty(1, np.int32, memory="device"))


def refusal_of_the_gpu() -> str:
    try:
        up.empty(1, np.int32, memory="device")
    except RuntimeError as error:
        return str(error)
    return ""


class Firsts:
    """A data set."""

    def __len__(self) -> int:
        return 4

    def __getitem__(self, seed: int) -> int:
        return work(seed)


def main(device: str) -> None:
    from torch.utils.data import DataLoader

    own_work = work if device == "cpu" else work_on_the_gpu
    expected = [work(seed) for seed in range(4)]
    assert own_work(0) == expected[0]
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.map(work, range(4)) == expected
            if device == "cuda" and method == "spawn":
                assert pool.map(work_on_the_gpu, range(4)) == expected
            elif device == "cuda":
                assert "'spawn' start method" in pool.apply(refusal_of_the_gpu)
        workers = 2 if method == "fork" else 1
        loader = DataLoader(Firsts(), None, num_workers=workers, multiprocessing_context=method)
        for seed, first in enumerate(loader):  # the parent works while the workers do
            assert first == own_work(seed) == expected[seed]
    print("all right")


if __name__ == "__main__":
    main(sys.argv[1])
