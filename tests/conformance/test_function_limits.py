"""A function is traced and not run for each item. Whatever that would get wrong is refused."""

import collections
import datetime
import functools
import itertools
import math
import numbers
import os
import random
import time
import types
from collections.abc import Iterable

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import same
from upsweep.expr.tape import MOST_STEPS

X = np.array([1.0, 4.0, 9.0])


class Model:
    shared = np.random.default_rng(0)

    def __init__(self):
        self.rng, self.coins, self.scale, self.calls = (
            np.random.default_rng(0),
            random.Random(),
            2,
            0,
        )
        self.parts = {"rng": self.rng, "scale": 2}
        self.table, self.stack, self.stream = list(range(10)), [1, 2, 3, 4], itertools.count()

    def __call__(self, v):
        return v + self.rng.integers(2)

    def flip(self):
        return self.coins.random() < 0.5

    @property
    def noise(self):
        return self.rng.integers(2)

    def count(self):
        self.calls += 1
        return self.calls


class Slotted:
    __slots__ = ("rng",)

    def __init__(self):
        self.rng = np.random.RandomState(0)


class Dice(random.Random):
    pass


def roll(model):
    return model.rng.integers(2)


def importing(v):
    import random as chance

    return v + chance.getrandbits(1)


def counter():
    count = 0

    def step():
        nonlocal count
        count += 1
        return count

    return step


def stateful():
    """Most draws have two outcomes, so that running the function twice would not show them."""
    m, slotted, dice, step = Model(), Slotted(), Dice(), counter()
    draws, nested = [m.rng.integers], types.SimpleNamespace(models=[(m,)])
    ordered = collections.OrderedDict(m.parts)
    bound, zeros, now = functools.partial(roll, m), iter([0] * 9), time.perf_counter
    return {
        "attribute": (lambda v: v + m.rng.normal(), "random number"),
        "class attribute": (lambda v: v + Model.shared.integers(2), "random number"),
        "slot": (lambda v: v + slotted.rng.randint(2), "random number"),
        "method": (lambda v: v + m.flip(), "random number"),
        "property": (lambda v: v + m.noise, "random number"),
        "callable object": (m, "random number"),
        "call of an object": (lambda v: m(v), "random number"),
        "bound method": (m.__call__, "random number"),
        "helper's argument": (lambda v: v + roll(m), "random number"),
        "partial": (lambda v: v + bound(), "random number"),
        "dict": (lambda v: v + m.parts["rng"].integers(2), "random number"),
        "ordered dict": (lambda v: v + ordered.get("rng").integers(2), "random number"),
        "list of methods": (lambda v: v + draws[0](2), "random number"),
        "nested": (lambda v: v + nested.models[0][0].rng.integers(2), "random number"),
        "subclass": (lambda v: v + dice.getrandbits(1), "random number"),
        "new generator": (lambda v: v + np.random.default_rng().integers(2), "random number"),
        "import": (importing, "random number"),
        "urandom": (lambda v: v + os.urandom(1)[0], "random number"),
        "time": (lambda v: v + int(time.time()), "clock"),
        "clock by name": (lambda v: v + now(), "clock"),
        "datetime": (lambda v: v + datetime.datetime.now().year, "clock"),
        "datetime64": (lambda v: v + np.datetime64("now").astype(int), "clock"),
        "gmtime": (lambda v: v + time.gmtime().tm_year, "clock"),
        "strftime": (lambda v: v + int(time.strftime("%Y")), "clock"),
        "today": (lambda v: v + datetime.date.today().month, "clock"),
        "getattr": (lambda v: v + getattr(m, "RNG".lower()).integers(2), "random number"),
        "vars": (lambda v: v + vars(m)["rng"].integers(2), "random number"),
        "rare draw": (lambda v: 0 if m.rng.random() < 1e-9 else v, "random number"),
        "draw after a write": (lambda v: v + 0 * m.count() + m.flip(), "cannot change"),
        "next": (lambda v: v + next(zeros), "iterator"),
        "whole iterator": (lambda v: v + sum(zeros), "iterator"),
        "iterator as attribute": (lambda v: v + next(m.stream), "iterator"),
        "counter": (lambda v: v + m.count(), "cannot change"),
        "nonlocal": (lambda v: v + step(), "run again"),
        "on one path": (lambda v: v if v > 0 else step(), "run again"),
        "pop": (lambda v: v + m.stack.pop(), "run again"),
        "pop beside a table": (lambda v: m.table[up.cast(v, int)] + m.stack.pop(), "run again"),
    }


@pytest.mark.parametrize("name", stateful())
def test_changing_state_is_refused_however_it_is_reached(backend, name):
    function, cause = stateful()[name]
    with pytest.raises(TypeError, match=cause):
        up.transform(function, backend.put(X))


def test_state_that_the_function_does_not_use_is_no_obstacle(backend):
    m, x = Model(), backend.put(X)
    same(backend, up.transform(lambda v: v * m.scale, x), 2 * X)
    same(backend, up.transform(lambda v: v * m.parts["scale"], x), 2 * X)
    same(backend, up.transform(lambda v: v * m.parts.get("scale") if v > 2 else v, x), [1.0, 8, 18])


def timed(function, clock):
    @functools.wraps(function)
    def wrapper(v):
        start = clock()
        result = function(v)
        print("took", clock() - start)
        return result

    return wrapper


def test_state_within_reach_that_does_not_reach_the_result_is_no_obstacle(backend):
    m, x = Model(), backend.put(X)
    settings = types.SimpleNamespace(now=datetime.datetime(2025, 1, 3), noise=0, rng=m.rng)
    state = m.rng.bit_generator.state
    for function in (
        lambda v: v * (settings.now - datetime.timedelta(days=1)).day,
        lambda v: v + settings.rng.normal() if settings.noise else 2 * v,
        lambda v: v * m.scale if isinstance(m, Model) and m.rng is not None else v,
        lambda v: v * time.gmtime(86400).tm_mday,
        lambda v: v * vars(m)["scale"],
        timed(lambda v: 2 * v, time.perf_counter),
        timed(lambda v: 2 * v, time.time),
        timed(lambda v: 2 * v, datetime.datetime.now),
    ):
        same(backend, up.transform(function, x), 2 * X)
    assert m.rng.bit_generator.state == state


def test_an_attribute_named_like_a_draw_is_no_obstacle():
    torch, settings = pytest.importorskip("torch"), types.SimpleNamespace(normal=2.0)
    found = up.transform(lambda v: v * torch.pi * settings.normal, X)
    assert found.tolist() == (X * np.pi * 2).tolist()


def test_the_search_for_state_runs_no_descriptor():
    reads = []

    class Endless:
        def __get__(self, instance, owner):
            reads.append(instance)
            return type("Next", (), {"more": Endless()})

    holder = type("First", (), {"more": Endless()})
    assert up.transform(lambda v: v if holder else holder.more, X).tolist() == X.tolist()
    assert not reads


def test_pandas_times_may_be_used_but_not_its_clock():
    pd, t = pytest.importorskip("pandas"), np.array([1, 500, 900], "M8[ns]")
    assert len(up.select(t, lambda v: v < pd.Timestamp.max)) == 3
    assert len(up.select(t, lambda v: v > t.max() - pd.Timedelta(500))) == 2
    for function in (lambda v: v + pd.Timestamp.now().year, lambda v: v + pd.Timestamp("now").year):
        with pytest.raises(TypeError, match="clock"):
            up.transform(function, X)


@pytest.mark.parametrize("name", ["is_bool", "is_complex", "is_float", "is_integer", "is_scalar"])
def test_pandas_tests_of_types_are_refused_for_a_traced_value(name):
    test = getattr(pytest.importorskip("pandas").api.types, name)
    assert up.transform(lambda v: test(1.0), X).tolist() == [test(1.0)] * 3
    with pytest.raises(TypeError, match="isinstance"):
        up.transform(lambda v: test(v), X)


def test_pytorchs_random_numbers_are_refused():
    torch = pytest.importorskip("torch")
    coin, half = torch.distributions.Bernoulli(0.5), torch.full((1,), 0.5)
    held = types.SimpleNamespace(coin=coin, draw=torch.randint)
    for function in (
        lambda v: v + torch.bernoulli(half)[0],
        lambda v: v + half.bernoulli()[0],
        lambda v: v + held.coin.sample(),
        lambda v: v + held.draw(2, ()),
        lambda v: v + torch.nn.functional.dropout(torch.linspace(0, 1, 99).exp()).sum(),
    ):
        with pytest.raises(TypeError, match="random numbers"):
            up.transform(function, X)


@pytest.mark.parametrize(
    ("attempt", "advice"),
    [
        (lambda v: math.sqrt(v), "np.sqrt"),
        (lambda v: int(v), "up.cast"),
        (lambda v: np.float32(v), "up.cast"),
        (lambda v: {1.0: 2.0}.get(v, 0.0), "dict or a set"),
        (lambda v: np.spacing(v), "not supported"),
        (lambda v: np.sinc(v), "cannot be used"),
        (lambda v: (v * 1j).astype(float), "would lose a part"),
        (lambda v: v.is_integer(), "cannot be used"),
        (lambda v: (v * X).sum(), "must be indexed"),
        (lambda v: len(str(v)), "no digits"),
        (lambda v: float(f"{v:.1f}"), "no digits"),
        (lambda v: next(i for i in range(999) if v <= i), "paths"),
    ],
)
def test_a_refusal_is_raised_even_if_it_was_caught(backend, attempt, advice):
    def guarded(v):
        try:
            return attempt(v)
        except Exception:
            return -1.0

    with pytest.raises(TypeError, match=advice):
        up.transform(guarded, backend.put(X))


def test_a_handler_that_catches_no_refusal_is_no_obstacle(backend):
    prices = [10.0, 20.0, 30.0]

    def guarded(i):
        try:
            return prices[i] + {}["missing"]
        except KeyError:
            return prices[i]
        except TypeError:
            return -1.0

    same(backend, up.transform(guarded, backend.put(np.array([2, 0]))), [30.0, 10.0])


def test_a_tensor_may_hand_an_operator_back_but_not_hide_a_refusal():
    torch = pytest.importorskip("torch")

    def guarded(v):
        try:
            return torch.sin(v)
        except TypeError:
            return -1.0

    found = up.transform(lambda v: torch.tensor(2.0) * v + torch.tensor(1.0) ** v, X)
    assert found.tolist() == [3, 9, 19]
    with pytest.raises(TypeError, match=r"`torch\.sin` cannot be used"):
        up.transform(guarded, X)


def test_a_traced_value_may_be_printed(capsys):
    up.transform(lambda v: print(v, f"{v}") or v, X)
    assert "<traced float64> <traced float64>" in capsys.readouterr().out


def matches_integer(v):
    match v:
        case np.integer():
            return True
    return False


TYPE_TESTS = (
    lambda v: isinstance(v, np.integer),
    lambda v: isinstance(v, float),
    lambda v: isinstance(v + 0.5, np.floating),
    lambda v: isinstance(v > 0, np.bool_),
    lambda v: isinstance(v, numbers.Integral),
    lambda v: isinstance(v, Iterable),
    lambda v: isinstance(X, np.ndarray) and type(X) is np.ndarray,
    lambda v: isinstance(np.int8, type) and not isinstance(v, type),
    lambda v: type(v) is np.int32,
    lambda v: v.__class__.__name__ == "float64",
    lambda v: np.isscalar(v),
    lambda v: np.iterable(v),
    lambda v: hasattr(v, "__index__"),
    lambda v: hasattr(v, "as_integer_ratio"),
    lambda v: getattr(v, "ndim", None) == 0,
    matches_integer,
)


@pytest.mark.parametrize("dtype", [np.int32, np.float64, np.bool_])
def test_a_test_of_types_answers_as_for_a_numpy_scalar(backend, dtype):
    x = np.ones(1, dtype)
    for test in TYPE_TESTS:
        same(backend, up.transform(test, backend.put(x)), [test(x[0])])


def test_a_table_that_is_indexed_by_label_is_refused():
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    i, ordered = np.arange(3), pd.Series([10, 20, 30])
    s, frame = pd.Series([10, 20, 30], index=[2, 1, 0]), pd.DataFrame(np.eye(3), index=[2, 1, 0])
    square, arrow = pd.DataFrame(np.eye(3)), pa.table({"a": i, "b": i, "c": i})
    held = types.SimpleNamespace(s=s)
    for function in (
        lambda v: s[v] - s[0],
        lambda v: held.s[v],
        lambda v: ordered[1:][v],
        lambda v: frame[0][v],
        lambda v: square[v][0],
        lambda v: arrow[v][0],
    ):
        with pytest.raises(TypeError, match=r"indexed by label.*to_numpy"):
            up.transform(function, i)
    assert up.transform(lambda v: ordered[v] - ordered[0], i).tolist() == [0, 10, 20]
    assert up.transform(lambda v: s.to_numpy()[v] - s[0], i).tolist() == [-20, -10, 0]
    assert up.transform(lambda v: v + next(iter(s)), i).tolist() == [10, 11, 12]
    assert up.transform(lambda v: v in s, np.array([2, 10])).tolist() == [2 in s, 10 in s]


def unrolled(turns, turn):
    def function(v):
        for _ in range(turns):
            v = turn(v)
        return v

    return function


@pytest.mark.parametrize(
    "function",
    [
        unrolled(10_000, np.sin),
        unrolled(10**12, lambda v: v * 1.01 + 0.5),
        unrolled(MOST_STEPS // 8, lambda v: (v * 1j) ** v),  # few operations, of many steps each
    ],
)
def test_a_function_of_too_many_steps_is_refused(backend, function):
    with pytest.raises(TypeError, match=r"more than 8,192 steps.*move the loop outside"):
        up.transform(function, backend.put(X))


def test_a_long_function_within_the_limit_runs():
    found = up.transform(unrolled(MOST_STEPS - 8, np.sin), X)
    np.testing.assert_allclose(found, unrolled(MOST_STEPS - 8, np.sin)(X))
