"""Libraries take turns on one GPU: `python -m tests.faults.neighbours EXTENSION NAME...`.

Each is imported and first used in the order given. Then each sorts the permutations of all.
"""

import ctypes
import sys
from importlib import import_module

import numpy as np

N = 300_007


class Upsweep:
    def __init__(self, name: str) -> None:
        self.up = import_module(name)

    def randperm(self, seed: int) -> np.ndarray:
        like = self.up.empty(0, np.int64, memory="device")
        return self.up.permutation(N, seed=seed, like=like).to_numpy()

    def sort(self, x: np.ndarray) -> np.ndarray:
        return self.up.sort(self.up.asarray(x, memory="device")).to_numpy()


class Torch:
    def __init__(self, name: str) -> None:
        self.torch = import_module(name)

    def randperm(self, seed: int) -> np.ndarray:
        return self.torch.randperm(N, device="cuda").cpu().numpy()

    def sort(self, x: np.ndarray) -> np.ndarray:
        return self.torch.tensor(x, device="cuda").sort().values.cpu().numpy()


class CuPy:
    def __init__(self, name: str) -> None:
        self.cupy = import_module(name)

    def randperm(self, seed: int) -> np.ndarray:
        return self.cupy.random.permutation(N).get().astype(np.int64)

    def sort(self, x: np.ndarray) -> np.ndarray:
        return self.cupy.sort(self.cupy.asarray(x)).get()


class Thrust:
    def __init__(self, name: str) -> None:
        self.library = ctypes.CDLL(sys.argv[1])

    def randperm(self, seed: int) -> np.ndarray:
        x = np.empty(N, np.int64)
        assert self.library.randperm(x.ctypes, ctypes.c_int64(N), seed) == 0
        return x

    def sort(self, x: np.ndarray) -> np.ndarray:
        x = x.copy()
        assert self.library.sort(x.ctypes, ctypes.c_int64(N)) == 0
        return x


LIBRARIES = {"upsweep": Upsweep, "twin": Upsweep, "torch": Torch, "cupy": CuPy, "thrust": Thrust}


def main(names: list[str]) -> None:
    libraries, rising = {}, np.arange(N)
    for name in names:
        library = libraries[name] = LIBRARIES[name](name)
        assert np.array_equal(library.sort(library.randperm(0)), rising), name
    for seed, (maker, library) in enumerate(libraries.items()):
        order = library.randperm(seed)
        assert np.array_equal(np.sort(order), rising), maker
        assert (order != rising).mean() > 0.99, maker
        for sorter, other in libraries.items():
            assert np.array_equal(other.sort(order), rising), (maker, sorter)


if __name__ == "__main__":
    main(sys.argv[2:])
