"""Every ufunc and cast, on every type, against NumPy."""

import itertools

import numpy as np
import pytest

import upsweep as up
from tests.expr.samples import assert_agrees, cast, draw, pairs, run
from upsweep.ir.dtypes import BFLOAT16, FLOATS, HALVES, INTEGERS, MACHINE_TYPES

TRANSCENDENTAL = {
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot", "cbrt", "power", "float_power"),
    *("arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
}
# Covered below, but for `spacing`, which is refused.
SET_APART = {"logaddexp", "logaddexp2", "isnat", "spacing"}
UFUNCS = {
    ufunc.__name__: ufunc
    for ufunc in vars(np).values()
    if isinstance(ufunc, np.ufunc) and not ufunc.signature and ufunc.__name__ not in SET_APART
}


def cases_of(ufunc, dtype):
    """A function for each result, if NumPy has the ufunc for this type."""
    name = ufunc.__name__
    try:
        results = ufunc.resolve_dtypes((*[dtype] * ufunc.nin, *[None] * ufunc.nout))[ufunc.nin :]
    except TypeError:
        return {}
    if dtype not in FLOATS and results[0] in FLOATS and name not in ("divide", "sqrt"):
        return {}  # a cast, then what the float types test
    if name == "power" and dtype.kind == "i":
        return {name: lambda a, b: a ** (b & np.iinfo(dtype).max)}
    if name == "reciprocal" and dtype not in FLOATS:  # NumPy leaves that of zero undefined
        return {name: lambda a, b: np.reciprocal(a | True)}
    if ufunc.nout == 1:
        return {name: lambda *items: ufunc(*items[: ufunc.nin])}
    return {f"{name}[{at}]": lambda *x, at=at: ufunc(*x[: ufunc.nin])[at] for at in (0, 1)}


@pytest.mark.parametrize("dtype", MACHINE_TYPES, ids=str)
def test_ufuncs_agree_with_numpy(backend, dtype):
    cases = {}
    for ufunc in UFUNCS.values():
        cases |= cases_of(ufunc, dtype)
    if dtype in FLOATS:
        cases["ldexp"] = lambda a, b: np.ldexp(a, cast(b, np.int32))
    either_zero = {"minimum", "maximum", "fmin", "fmax"}  # NumPy's choice depends on the CPU
    if dtype in HALVES:  # NumPy's float16 and ml_dtypes stray from NumPy's rules for wider floats
        either_zero |= {"sign", "nextafter"}
    if dtype == BFLOAT16:
        del cases["degrees"], cases["radians"], cases["float_power"]
    assert len(cases) > 35
    assert_agrees(backend, cases, *pairs(dtype), inexact=TRANSCENDENTAL, either_zero=either_zero)


def test_logaddexp(backend):
    values = np.array([-np.inf, -800, -3, 0, 0.5, 3, 800, np.inf, np.nan])
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    got = run(backend, lambda a, b: (np.logaddexp(a, b), np.logaddexp2(a, b)), a, b)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got, (np.logaddexp(a, b), np.logaddexp2(a, b)), rtol=1e-14)


@pytest.mark.parametrize("sources", [MACHINE_TYPES[:5], MACHINE_TYPES[5:9], FLOATS], ids=len)
def test_casts_between_all_types(backend, sources):
    rng = np.random.default_rng(1)
    cases = {
        f"{source} to {target}": lambda *items, at=at, target=target: cast(items[at], target)
        for (at, source), target in itertools.product(enumerate(sources), MACHINE_TYPES)
    }
    assert_agrees(backend, cases, *(draw(rng, source, 600) for source in sources))


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_every_half_widens_exactly_and_ties_round_once(backend, half):
    values = np.arange(2**16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        wide = values.astype(np.float64)
        ties = (wide + np.roll(wide, -1)) / 2
    is_tie = np.isfinite(ties) & (abs(np.roll(wide, -1)) > abs(wide))
    widened, toward_zero, away, even = run(
        backend,
        lambda v, tie: (
            up.cast(v, np.float64),
            *(up.cast(tie * scale, half) for scale in (1 - 2**-40, 1 + 2**-40, 1)),
        ),
        values,
        ties,
    )
    np.testing.assert_array_equal(widened, wide)
    bits = np.flatnonzero(is_tie)
    np.testing.assert_array_equal(toward_zero.view(np.uint16)[is_tie], bits)
    np.testing.assert_array_equal(away.view(np.uint16)[is_tie], bits + 1)
    np.testing.assert_array_equal(even.view(np.uint16)[is_tie], bits + bits % 2)


def test_bitcast_keeps_every_bit(backend):
    bits = np.random.default_rng(2).integers(0, 2**64, 500, np.uint64)
    unsigned = [bits.astype(dtype) for dtype in (np.uint8, np.uint16, np.uint32, np.uint64)]
    targets = [(at, t) for at in range(4) for t in INTEGERS + FLOATS if t.itemsize == 2**at]
    got = run(backend, lambda *v: tuple(up.bitcast(v[at], t) for at, t in targets), *unsigned)
    for (at, target), result in zip(targets, got, strict=True):
        assert result.dtype == target
        assert result.tobytes() == unsigned[at].tobytes()


def test_python_numbers_and_numpy_functions(backend):
    rng = np.random.default_rng(3)
    arrays = [draw(rng, np.dtype(t), 900) for t in ("i1", "u8", "i8", "f2", "f4")]
    cases = {
        "weak int": lambda i, u, q, h, f: i * 3 + 1,
        "weak float": lambda i, u, q, h, f: h * 0.1 + 1,
        "float meets int": lambda i, u, q, h, f: i * 0.5,
        "strong scalar": lambda i, u, q, h, f: np.float64(0.1) * f,
        "two roundings": lambda i, u, q, h, f: f * f + f,
        "literal divisors": lambda i, u, q, h, f: q // 10 + q % -7 + q // -1 + q // 0,
        "literal powers": lambda i, u, q, h, f: q**5 + i**0,
        "squares": lambda i, u, q, h, f: f**2 + h**2,
        "reflected": lambda i, u, q, h, f: 100 // i - 5 % i + (1 << i),
        "wide divisor": lambda i, u, q, h, f: i / 300,
        "overflowing float": lambda i, u, q, h, f: h < 1e10,
        "mixed signs": lambda i, u, q, h, f: (q < u) * 1 + (u <= q) * 2 + (q == u) * 4,
        "where": lambda i, u, q, h, f: np.where(i, h, 0.25),
        "clip": lambda i, u, q, h, f: np.clip(i, -400, 5) + i.clip(max=300),
        "clip floats": lambda i, u, q, h, f: np.clip(f, 0.5, i),
        "round": lambda i, u, q, h, f: np.round(f, 2) + np.round(i // 2, -1),
        "isclose": lambda i, u, q, h, f: np.isclose(f, h, rtol=0.5, equal_nan=True),
        "nan_to_num": lambda i, u, q, h, f: np.nan_to_num(f, nan=3, neginf=-4),
    }
    assert_agrees(backend, cases, *arrays, either_zero={"clip floats"})


def test_floor_division_floors(backend):
    got = run(backend, lambda a, b: (a // b, a % b), np.array([-7, 7, 5]), np.array([2, -2, 0]))
    np.testing.assert_array_equal(got, [[-4, -4, 0], [1, -1, 0]])


@pytest.mark.parametrize("dtype", ["i1", "u8"])
def test_comparisons_with_integers_out_of_range(backend, dtype):
    values, _ = pairs(np.dtype(dtype))
    comparisons = [np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal]
    for limit in (-(2**70), -129, -128, -1, 0, 127, 128, 2**64 - 1, 2**64):
        cases = {f"v {c.__name__}": lambda v, c=c, k=limit: c(v, k) for c in comparisons}
        cases |= {f"{c.__name__} v": lambda v, c=c, k=limit: c(k, v) for c in comparisons}
        assert_agrees(backend, cases, values)


def test_a_negative_integer_exponent_is_an_error(backend):
    with pytest.raises(ValueError, match=r"transform: integers to negative .* is -3"):  # noqa: PT012
        run(backend, lambda a, b: a**b, np.array([2, 2]), np.array([1, -3]))
        up.synchronize()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hypot_of_the_largest_float_is_finite(backend, dtype):
    top = np.finfo(dtype).max
    a, b = np.array([[top, 0.1, top, np.inf, 3], [0.1, -top, top * 1e-9, np.nan, 4]], dtype)
    for got in run(backend, lambda a, b: (np.hypot(a, b), np.hypot(b, a)), a, b):
        assert got.tolist() == [top, top, top, np.inf, 5]


def test_a_plain_number_is_cast_as_a_traced_one_is():
    got = up.transform(lambda v: up.cast(min(v, 300.0), np.uint8), np.array([299.0, 400.0]))
    assert got.tolist() == [255, 255]
    assert [up.cast(v, np.int64) for v in (np.nan, -np.inf, 2.0**63)] == [0, -(2**63), 2**63 - 1]
