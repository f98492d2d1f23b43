"""Measures the calls in the manual's table of scratch memory.

`python -m tests.faults.scratch` writes what it measures into that table.
"""

import math
import re
import tracemalloc
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import upsweep as up
from tests.backends.cuda.calls import arrays_of
from tests.emulator.arrays import LIBRARY, EmulatedArray, install
from tests.emulator.device import EmulatedDevice
from tests.faults.resources import Ledger

PAGE = Path(__file__).parents[2] / "docs" / "guarantees.md"
ROW = re.compile(r"^\| (`\w+\(.*\)`) \| (\d+) \| (\d+) \|$", re.MULTILINE)
SIZES = {"cpu": 2**21, "gpu": 2**24}
FIXED = {"cpu": 1 << 20, "gpu": 4 << 20}  # bytes that the page allows beside those for each item


def calls_in(cell: str) -> list[str]:
    return re.findall(r"`([^`]+)`", cell)


@cache
def host_inputs(n: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    x = random.integers(-(2**31), 2**31, n, np.int32)
    return {
        "x": x,
        "y": x[::-1].copy(),
        "wide": x.astype(np.int64) << 31,
        "rising": np.arange(n, dtype=np.int32) // 3,
        "indices": random.integers(0, n, n),
        "mask": x > 0,
        "ones": np.ones(n, np.int32),
        "offsets": np.arange(0, n + 1, 1024),
        "target": np.zeros(n, np.int32),
    }


def _run(call: str, arrays: dict):
    return eval(call, {**vars(up), **arrays, "n": len(arrays["x"])})


def on_the_cpu(call: str) -> int:
    """NumPy reports to tracemalloc, which so also sees what is too small to ask a resource for."""
    arrays, threads = host_inputs(SIZES["cpu"]), up.get_num_threads()
    up.set_num_threads(2)
    try:
        for _ in range(2):  # the second compiles a plan, which may grow Python's own tables
            _run(call, arrays)
        tracemalloc.start()
        result = _run(call, arrays)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        up.set_num_threads(threads)
    made = {id(array): array for array in arrays_of(result) if array is not arrays["target"]}
    return peak - sum(array.nbytes for array in made.values())


def on_a_gpu(call: str, backend, arrays: dict) -> int:
    ledger = Ledger(backend)
    with up.use_allocator(ledger):
        _run(call, arrays)
    return ledger.peak


class _Untouched:
    def __init__(self, size: int) -> None:
        self._memory = np.empty(size, np.uint8)
        self.address = self._memory.ctypes.data

    def bytes(self) -> np.ndarray:
        return self._memory


class _IdleH100(EmulatedDevice):
    """The host sizes scratch from types and shapes alone, so no kernel need be built or run."""

    allocate = staticmethod(_Untouched)

    def __init__(self) -> None:
        super().__init__(architecture=90)

    def load(self, source):
        resident = 132 * min(32, 2048 // source.threads)
        return SimpleNamespace(resident_blocks=resident, shared_bytes=0, launch=lambda *_: None)

    def queue(self, step) -> None:
        pass


@cache
def _idle_inputs() -> dict:
    ordinal, scale = install(_IdleH100()), SIZES["gpu"] // SIZES["cpu"]
    return {
        name: EmulatedArray(np.empty(len(array) * scale, array.dtype), ordinal)
        for name, array in host_inputs(SIZES["cpu"]).items()
    }


def on_an_idle_gpu(call: str) -> int:
    return on_a_gpu(call, SimpleNamespace(library=LIBRARY), _idle_inputs())


def per_item(size: int, device: str) -> int:
    return max(0, math.ceil((size - FIXED[device]) / SIZES[device]))


def _measured(row: re.Match) -> str:
    calls = calls_in(row[1])
    cpu, gpu = max(map(on_the_cpu, calls)), max(map(on_an_idle_gpu, calls))
    return f"| {row[1]} | {per_item(cpu, 'cpu')} | {per_item(gpu, 'gpu')} |"


if __name__ == "__main__":
    PAGE.write_text(ROW.sub(_measured, PAGE.read_text()))
