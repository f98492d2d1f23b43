"""Awkward values of every type, and the comparison that the tests of functions share."""

import ml_dtypes
import numpy as np

import upsweep as up
from upsweep.ir.dtypes import BOOL, FLOATS

ULPS = 8
"""The tolerance on transcendental functions, in units of the last place; 1 for 16-bit floats."""


def edges(dtype) -> np.ndarray:
    if dtype == BOOL:
        return np.array([False, True])
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 7, 300, np.inf]
        sizes += map(float, (info.max, info.smallest_normal, info.smallest_subnormal))
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan]).astype(dtype)
    info = np.iinfo(dtype)
    small = [0, 1, 2, 3, 7, 12, info.bits - 1, info.bits, info.bits + 1, -1, -2, -7, -12]
    ends = [info.min, info.min + 1, info.max - 1, info.max]
    return np.array([value for value in small + ends if value >= info.min], dtype)


def draw(rng, dtype, count: int) -> np.ndarray:
    """Edge cases, modest numbers and random bits, a third of each."""
    if dtype == BOOL:
        return rng.random(count) < 0.5
    modest = rng.normal(0, 9, count)
    modest = (abs(modest) if dtype.kind == "u" else modest).astype(dtype)
    noise = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype).copy()
    with np.errstate(invalid="ignore"):
        noise[noise != noise] = 1  # C libraries disagree about signalling NaNs
    choices = np.stack([rng.choice(edges(dtype), count), modest, noise])
    return choices[rng.integers(0, 3, count), np.arange(count)]


def pairs(dtype) -> tuple[np.ndarray, np.ndarray]:
    """Every edge case with every other, then random pairs."""
    rng = np.random.default_rng(0)
    grids = np.meshgrid(edges(dtype), edges(dtype))
    return tuple(np.concatenate([grid.ravel(), draw(rng, dtype, 500)]) for grid in grids)


def run(backend, function, *arrays):
    return backend.get(up.transform(function, *backend.put(arrays)))


def saturating_cast(values: np.ndarray, dtype) -> np.ndarray:
    """`astype`, but defined for a float out of an integer type's range."""
    if values.dtype not in FLOATS or dtype.kind not in "iu":
        return values.astype(dtype)
    info = np.iinfo(dtype)
    numbers = np.nan_to_num(values.astype(np.float64)).tolist()
    return np.array([min(max(int(number), info.min), info.max) for number in numbers], dtype)


def disagreement(got, expected, inputs, *, exact=True, signed_zeros=True) -> str:
    """Describes the first difference, if there is one."""
    if got.dtype != expected.dtype:
        return f"{got.dtype} instead of {expected.dtype}"
    with np.errstate(all="ignore"):
        same = got == expected
        if got.dtype in FLOATS:
            a, b, info = got.astype(float), expected.astype(float), ml_dtypes.finfo(got.dtype)
            if not exact:
                unit = np.maximum(abs(b) * float(info.eps), float(info.smallest_subnormal))
                same |= np.isfinite(b) & (abs(a - b) <= unit * (1 if info.bits == 16 else ULPS))
            elif signed_zeros:
                same &= np.signbit(a) == np.signbit(b)
            same |= np.isnan(a) & np.isnan(b)
    if same.all():
        return ""
    at = np.argmin(same)
    return f"{got[at]!r} instead of {expected[at]!r} for {[array[at] for array in inputs]}"


def assert_agrees(backend, cases: dict, *arrays, inexact=(), either_zero=()):
    """Runs functions of `arrays` in one kernel, and compares each with NumPy's result."""
    results = run(backend, lambda *items: tuple(case(*items) for case in cases.values()), *arrays)
    wrong = {}
    for (name, case), got in zip(cases.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = case(*arrays)
        options = {"exact": name not in inexact, "signed_zeros": name not in either_zero}
        if text := disagreement(got, expected, arrays, **options):
            wrong[name] = text
    assert not wrong, "\n".join(f"{name}: {text}" for name, text in wrong.items())


def cast(value, dtype):
    """`up.cast` for a traced value, and what it should give for an array."""
    is_array = isinstance(value, np.ndarray)
    return saturating_cast(value, np.dtype(dtype)) if is_array else up.cast(value, dtype)
