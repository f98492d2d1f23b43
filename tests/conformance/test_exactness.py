"""Mixed types give the answer of Python's exact arithmetic, or are refused for a reason."""

import bisect
import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import mostly_on_gpu

B = 2**53
ROUNDS = 12
NANOSECONDS = {"D": 86400 * 10**9, "s": 10**9, "us": 1000, "ns": 1}

PAIRS = [
    "int64 float64",
    "float32 int64",
    "uint64 int8",
    "int64 uint64",
    "uint64 float64",
    "int32 float32",
    "float16 int64",
    "M8[D] M8[ns]",
    "M8[ns] M8[us]",
    "m8[ns] m8[s]",
]
pairs = pytest.mark.parametrize("pair", PAIRS)
# Merges and sets take the longest to compile.
few_pairs = pytest.mark.parametrize("pair", mostly_on_gpu(PAIRS, [PAIRS[0], PAIRS[2], PAIRS[7]]))

SETS = {
    up.set_union: Counter.__or__,
    up.set_intersection: Counter.__and__,
    up.set_difference: Counter.__sub__,
    up.set_symmetric_difference: lambda a, b: (a - b) + (b - a),
    up.merge: Counter.__add__,
}


def exact(array) -> list:
    """Fractions, or nanoseconds."""
    if array.dtype.kind in "mM":
        unit = NANOSECONDS[np.datetime_data(array.dtype)[0]]
        return [count * unit for count in array.view(np.int64).tolist()]
    return list(map(Fraction, array.tolist()))


def draw(rng, dtype, extreme):
    """Sorted values, crowded round the places where some type runs out."""
    dtype = np.dtype(dtype)
    if dtype.kind in "mM":
        unit = NANOSECONDS[np.datetime_data(dtype)[0]]
        places = [0, NANOSECONDS["D"], *[2**63, -(2**63), 2932890 * NANOSECONDS["D"]] * extreme]
        counts = [rng.choice(places) // unit + rng.randint(-2, 2) for _ in range(12)]
        return np.sort(np.array([0, *(n for n in counts if abs(n) < 2**63 - 1)]).view(dtype))
    places = [0, 100, 2**24, *[B, -B, 2**63, -(2**63), 2**64] * extreme]
    numbers = [0, *(rng.choice(places) + rng.randint(-2, 2) for _ in range(12))]
    if dtype.kind == "f":
        most = float(np.finfo(dtype).max)
        return np.sort(
            np.array([n + rng.choice([0, 0.5]) for n in numbers if abs(n) < most], dtype)
        )
    limits = np.iinfo(dtype)
    return np.sort(np.array([n for n in numbers if limits.min <= n <= limits.max], dtype))


def python(scalar):
    """Python's own value, where it has one."""
    item = scalar.item()
    return scalar if scalar.dtype.kind in "mM" and isinstance(item, int) else item


def cases(backend, pair):
    """Two arrays, and the same as arguments. On the CPU the second is a list every other time."""
    rng = random.Random(pair)
    for turn in range(ROUNDS):
        a, b = (draw(rng, dtype, extreme=turn >= 4) for dtype in pair.split())
        as_list = turn % 2 and not backend.is_gpu
        yield a, b, backend.put(a), list(map(python, b)) if as_list else backend.put(b)


def holds(dtype, values) -> bool:
    if dtype.kind in "mM":
        return all(abs(value) < 2**63 * NANOSECONDS[np.datetime_data(dtype)[0]] for value in values)
    return all(float(value) == value for value in values)


@pairs
def test_searches_are_exact_and_never_refused(backend, pair):
    for a, b, first, second in cases(backend, pair):
        haystack, needles = exact(a), exact(b)
        for side, search in ("left", bisect.bisect_left), ("right", bisect.bisect_right):
            found = backend.get(up.searchsorted(first, second, side=side))
            assert found.tolist() == [search(haystack, needle) for needle in needles]
        for scalar, needle in zip(b, needles, strict=True):
            for given in scalar, python(scalar):
                found = backend.get(up.searchsorted(first, given))
                assert found == bisect.bisect_left(haystack, needle)


@few_pairs
def test_membership_and_equality_are_exact_and_never_refused(backend, pair):
    for a, b, first, second in cases(backend, pair):
        assert backend.get(up.isin(first, second)).tolist() == [x in exact(b) for x in exact(a)]
        for scalar, value in zip(b, exact(b), strict=True):
            differs = [x != value for x in exact(a)]
            found = up.mismatch(first, up.views.constant(scalar, len(a)))
            assert backend.get(found) == [*differs, True].index(True)


@few_pairs
@pytest.mark.parametrize("function", SETS, ids=lambda function: function.__name__)
def test_merges_and_sets_are_exact_unless_no_type_holds_both_sides(backend, function, pair):
    answered = 0
    for a, b, first, second in cases(backend, pair):
        joined = np.result_type(a, b)
        try:
            found = backend.get(function(first, second))
            up.synchronize()
        except TypeError:
            assert {a.dtype.kind, b.dtype.kind} == {"i", "u"}
        except ValueError as error:
            assert "cannot hold" in str(error)  # noqa: PT017
            assert not holds(joined, exact(a) + exact(b))
        else:
            expected = SETS[function](Counter(exact(a)), Counter(exact(b)))
            assert exact(found) == sorted(expected.elements())
            answered += 1
    assert answered or {a.dtype.kind, b.dtype.kind} == {"i", "u"}


def counts_between(edges, items) -> list[int]:
    places = Counter(min(bisect.bisect_right(edges, x), len(edges) - 1) for x in items)
    return [places[place] for place in range(1, len(edges))]


@pytest.mark.parametrize("pair", [pair for pair in PAIRS if "8[" not in pair])
def test_histograms_over_given_edges_are_exact_and_never_refused(backend, pair):
    for a, b, first, second in cases(backend, pair):
        edges = exact(b)
        inside = [x for x in exact(a) if edges[0] <= x <= edges[-1]]
        counts = backend.get(up.histogram(first, second).counts)
        assert counts.tolist() == counts_between(edges, inside)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("kind", [int, float, None])
def test_long_integers_fall_between_the_edges_of_equal_bins(backend, dtype, kind):
    rng = random.Random(0)
    for start in 0, B - 20, 2**54, 2**55:
        x = np.array([start + rng.randint(0, 90) for _ in range(300)], dtype)
        ends = (kind(start + 9), kind(start + 75)) if kind else None
        counts, edges = backend.get(up.histogram(backend.put(x), 5, range=ends))
        inside = [item for item in x.tolist() if not ends or ends[0] <= item <= ends[1]]
        assert counts.tolist() == counts_between([0, *exact(edges)[1:]], inside)
