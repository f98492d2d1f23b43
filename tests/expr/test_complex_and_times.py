"""The scalar types that are taken apart above the back ends."""

import datetime
import itertools

import numpy as np
import pytest

import upsweep as up
from tests.expr.samples import assert_agrees, run
from upsweep.expr.items import NAT


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_arithmetic(backend, dtype):
    parts = np.random.default_rng(0).normal(0, 2, (4, 300))
    z, w = (parts[:2] + 1j * parts[2:]).astype(dtype)
    z[:5], w[:5] = [0, -4, 4, 2j, 1 + 1j], [1, 3j, -2, 2j, 0]

    def function(z, w):
        return (
            *(z + w, z - 2, z * w, z / w, -z, np.conj(z), z.real + 1j * w.imag, z**3, z**w),
            *(np.sqrt(z), np.exp(z), np.log(w), np.sin(z), np.cos(z), np.reciprocal(z + 9)),
            *(abs(z), np.angle(z), z == w, z != w, np.isfinite(z / w), np.where(z, w, 5)),
        )

    with np.errstate(all="ignore"):
        expected = function(z, w)
    for place, (got, right) in enumerate(zip(run(backend, function, z, w), expected, strict=True)):
        assert got.dtype == right.dtype
        np.testing.assert_allclose(got, right, rtol=64 * np.finfo(dtype).eps, err_msg=str(place))


@pytest.mark.parametrize("function", [np.sqrt, np.exp, np.log, np.sin, np.cos])
def test_an_infinite_part_makes_no_needless_nan(backend, function):
    parts = [0.0, 1.0, -1.0, 750.0, np.inf, -np.inf, np.nan]
    z = np.array([complex(*pair) for pair in itertools.product(parts, parts)])
    with np.errstate(all="ignore"):
        expected = function(z)
    found, defined = backend.get(up.transform(function, backend.put(z))), ~np.isnan(expected)
    assert np.isnan(found[~defined]).all()
    for part in np.real, np.imag:
        np.testing.assert_allclose(part(found[defined]), part(expected[defined]), rtol=1e-14)


def as_counts(function):
    """Times go in and out as int64, which every array library can hold."""

    def wrapped(a, b):
        result = function(a.view("M8[s]"), a.view("m8[s]"), b.view("m8[ms]"), b)
        return result.view(np.int64) if result.dtype.kind in "mM" else result

    return wrapped


def test_time_arithmetic(backend):
    counts = [NAT, -86401, -1000, -7, -1, 0, 1, 2, 7, 1000, 10**9]
    a, b = (grid.ravel() for grid in np.meshgrid(counts, counts))
    cases = {
        "date + span": lambda t, s, m, k: t + m,
        "date - date": lambda t, s, m, k: t - (t + m),
        "plus span": lambda t, s, m, k: t + np.timedelta64(5, "s"),
        "captured date": lambda t, s, m, k: t >= np.datetime64("1970-01-01"),
        "negative": lambda t, s, m, k: -s + abs(m),
        "times": lambda t, s, m, k: s * (k % 9) + 0.3 * s,
        "over int": lambda t, s, m, k: s / (k % 9 - 4) + s // 7,
        "over float": lambda t, s, m, k: s / (k % 9 * 0.5),
        "ratio": lambda t, s, m, k: s / m,
        "floor ratio": lambda t, s, m, k: s // m,
        "rest": lambda t, s, m, k: s % m,
        "isnat": lambda t, s, m, k: np.isnat(t),
        "where": lambda t, s, m, k: np.where(k > 0, s, m),
    }
    for ufunc in (np.less, np.less_equal, np.greater, np.equal, np.not_equal):
        cases[ufunc.__name__] = lambda t, s, m, k, ufunc=ufunc: ufunc(s, m)
    for ufunc in (np.minimum, np.maximum, np.fmin, np.fmax):
        cases[ufunc.__name__] = lambda t, s, m, k, ufunc=ufunc: ufunc(s, m)
    assert_agrees(backend, {name: as_counts(case) for name, case in cases.items()}, a, b)


def test_changes_of_unit_follow_the_calendar(backend):
    counts = np.append(np.random.default_rng(0).integers(-(10**6), 10**6, 3000), [NAT, 0, -1, 59])
    cases = {
        f"{kind}[{old}] to {new}": lambda v, a=f"{kind}[{old}]", b=f"{kind}[{new}]": (
            v.view(a).astype(b).view(np.int64)
        )
        for kind in ("M8", "m8")
        for old, new in itertools.permutations(("Y", "3M", "W", "D", "15m"), 2)
    }
    assert_agrees(backend, cases, counts)


def test_an_integer_counts_in_the_unit_of_the_date():
    days = np.array(["2024-02-28", "NaT"], "M8[D]")
    later = up.transform(lambda day: day + 2, days)
    np.testing.assert_array_equal(later, days + np.timedelta64(2, "D"))


def test_python_dates_may_be_captured():
    days = np.array(["2024-02-28", "2024-02-29", "NaT"], "M8[D]")
    start, step = datetime.date(2024, 3, 1), datetime.timedelta(days=1)
    assert up.transform(lambda day: day + step >= start, days).tolist() == [False, True, False]
