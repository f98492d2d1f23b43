"""A result depends neither on the number of threads nor on the processor's instructions."""

import hashlib
import json
import platform

import numpy as np
import pytest

import upsweep as up
from tests.backends.cpu.processes import run_python
from upsweep.backends.cpu import tuning

N = 96 * 2801  # enough for nine threads, and for a sort to partition
_draw = np.random.default_rng(0)
X = _draw.standard_normal(N, np.float32) * np.float32(10) ** _draw.integers(-3, 4, N, np.int8)
IDS = _draw.integers(5000, size=N)
ROWS = X.reshape(-1, 96)
OFFSETS = np.sort(np.r_[0, _draw.integers(len(ROWS), size=300)])
SHORT = tuning.PARTITION_FROM // 3

CALLS = {
    "sum": lambda: up.reduce(X),
    "sums of rows": lambda: up.reduce(ROWS, axis=1),
    "sums of columns": lambda: up.reduce(ROWS.reshape(-1, 12), axis=0),
    "bags": lambda: up.reduce(up.views.gather(ROWS, IDS[: len(ROWS)] // 2), offsets=OFFSETS),
    "product": lambda: up.reduce(1 + X / 1e6, up.multiply),
    "scan": lambda: up.scan(X),
    "minmax": lambda: up.minmax(X),
    "argmin": lambda: up.argmin(ROWS.round(), axis=1),
    "select": lambda: up.select(X, lambda v: v > 0),
    "histogram": lambda: up.histogram(X, 77, range=(-0.3, 9)),
    "scatter": lambda: up.scatter(np.zeros(5000, X.dtype), IDS, X, op=up.add),
    "scatter of rows": lambda: up.scatter(ROWS[:50].copy(), IDS[: len(ROWS)] % 50, ROWS, op=up.add),
    "sums by key": lambda: up.group_reduce(IDS, (X, X / np.float64(3))).values,
    "sums by wide key": lambda: up.group_reduce(IDS << 40, X),
    "distinct": lambda: (*up.unique_all(IDS), *up.mode(IDS)),
    "look-ups": lambda: (up.isin(IDS, IDS[:999]), up.index_of(X[:999], X)),
    "repeat": lambda: up.repeat(X, IDS % 3),
    "topk": lambda: up.topk(X, 50),
    "sort": lambda: (up.sort(X), up.sort(X[:SHORT]), up.sort(ROWS)),
    "sort of integers": lambda: (up.sort(IDS), up.sort(IDS[:SHORT]), up.sort(IDS[:SHORT] % 3)),
    "kth": lambda: up.kth(X, N // 3),
    "argmax": lambda: up.argmax(IDS),
    "bincount": lambda: up.bincount(IDS),
    "argsort": lambda: (up.argsort(IDS), up.argsort(IDS[:SHORT]), up.argsort(ROWS.round())),
}


def digests():
    found = {}
    for name, call in CALLS.items():
        parts = result if isinstance(result := call(), tuple) else [result]
        found[name] = hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()
    return found


def test_with_any_number_of_threads(threads):
    threads(1)
    alone = digests()
    for count in 2, 3, 8:
        threads(count)
        assert digests() == alone


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86-64")
def test_without_avx():
    script = """
        import json
        from upsweep.backends.cpu.runtime import compiler
        from tests.backends.cpu.test_same_bits import digests
        compiler.processor = lambda: ("x86-64", "-avx,-avx2")
        print(json.dumps(digests()))
        assert "x86-64 -avx" in compiler._host()._identity
    """
    assert json.loads(run_python(script)) == digests()
