"""The type of a total, operators that cannot be regrouped, and products that leave the range."""

import operator
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import same

equal = partial(np.testing.assert_array_equal, strict=True)
LONG = 20_011  # several tiles on every back end


@pytest.mark.parametrize(
    ("items", "op", "init", "expected"),
    [
        ([0.5, 0.25], up.add, np.int64(0), np.float64(0.75)),
        ([300, 1], up.maximum, np.uint8(0), np.int64(300)),
        (np.uint8([200, 100]), up.add, np.uint8(0), np.int64(300)),
        (np.uint8([200, 100]), up.add, np.uint64(0), np.uint64(300)),
        ([True, True], up.add, np.False_, np.int64(2)),
        (np.uint64([2**63 + 1]), up.maximum, np.int64(0), np.uint64(2**63 + 1)),
        ([1e300, 1.0], up.maximum, np.float32(0), np.float64(1e300)),
        (np.float16([1, 2]), up.add, np.float32(1), np.float32(4)),
        ([300, 1], lambda a, b: a + b, np.int8(1), np.int64(302)),
    ],
)
def test_a_typed_init_is_promoted_with_the_items(backend, items, op, init, expected):
    x = backend.put(np.asarray(items))
    same(backend, up.reduce(x, op, init=init), expected)
    equal(backend.get(up.scan(x, op, init=init))[-1], expected)
    keys = backend.put(np.zeros(len(items), int))
    equal(backend.get(up.scan_by_key(keys, x, op, init=init))[-1], expected)


def test_an_array_as_init_is_promoted_too(backend):
    x, init = backend.put(np.array([[0.5, 0.25], [1.5, 0.0]])), backend.put(np.int32([1, 2]))
    same(backend, up.reduce(x, init=init, axis=1), np.array([1.75, 3.5]))
    with pytest.raises(TypeError, match=r"no integer type holds both uint64 and int32.*`dtype=`"):
        up.reduce(backend.put(np.ones((2, 2), np.uint64)), init=init, axis=1)


def test_only_dtype_narrows(backend):
    x = backend.put(np.array([300, 1]))
    same(backend, up.reduce(x, init=np.int64(0), dtype=np.uint8), np.uint8(45))


def test_a_total_has_the_type_that_its_operator_returns(backend):
    ones, keys = backend.put(np.ones(4, int)), backend.put(np.zeros(4, int))
    assert backend.get(up.reduce(ones, np.hypot)) == pytest.approx(2.0)
    assert backend.get(up.scan(ones, np.hypot)) == pytest.approx(np.sqrt([1, 2, 3, 4]))
    assert backend.get(up.group_reduce(keys, ones, np.hypot).values) == pytest.approx([2.0])
    _, norm = backend.get(up.reduce((ones, ones), (up.add, np.hypot)))
    assert norm == pytest.approx(2.0)

    many = backend.put(np.ones(101, int))
    same(backend, up.reduce(many, np.hypot, dtype=np.int32), np.int32(10))
    wide = up.reduce(backend.put(np.uint8([200, 100])), lambda a, b: up.cast(a, np.int32) + b)
    same(backend, wide, np.int32(300))


def test_a_mean_of_integers_is_a_float(backend):
    def pooled(a, b):
        count = a[0] + b[0]
        return count, a[1] + (b[1] - a[1]) * b[0] / (count + 1e-8)

    count, mean = backend.get(up.reduce(backend.put((np.ones(4, int), np.arange(4))), pooled))
    assert (count.dtype, count, mean) == (np.int64, 4, pytest.approx(1.5))


def test_a_scatter_does_not_cut_an_operators_floats(backend):
    target, indices = backend.put(np.ones(2, int)), backend.put(np.array([0, 0]))
    with pytest.raises(TypeError, match="`target` has dtype int64, but `op` returns float64"):
        up.scatter(target, indices, 1, op=np.hypot)


NOT_ASSOCIATIVE = [
    *(np.subtract, np.divide, np.floor_divide, np.remainder, np.power, np.arctan2, np.less),
    *(operator.sub, operator.truediv, operator.mod),
    lambda a, b: b - a,
    lambda a, b: a // b,
    lambda a, b: (a + b) / 2,
    lambda a, b: 0.999 * a + b,
    lambda a, b: a * 31 + b,
    lambda a, b: a + b * b,
    lambda a, b: a + b**3,
    lambda a, b: a + np.log(b),
    lambda a, b: a + 1,
]


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("op", NOT_ASSOCIATIVE)
def test_an_operator_that_is_not_associative_is_refused(backend, op, dtype):
    x = backend.put(np.arange(1, 67, dtype=dtype))
    calls = [up.reduce, up.scan]
    calls += [lambda x, op, f=f: f(x, x, op) for f in (up.scan_by_key, up.group_reduce)]
    for call in calls:
        with pytest.raises(TypeError, match="`op` is not associative"):
            call(x, op)


def test_a_hash_of_a_running_state_is_refused(backend):
    with pytest.raises(TypeError, match="not associative"):
        up.reduce(backend.put(np.arange(9)), lambda a, b: (a * 31 + b) % 1000003)


def test_one_field_that_is_not_associative_is_enough(backend):
    x = backend.put(np.arange(4))
    for op in (up.add, np.subtract), lambda a, b: (np.maximum(a[0], b[0]), (a[1] + b[1]) // 2):
        with pytest.raises(TypeError, match="not associative"):
            up.reduce((x, x), op)


def test_captured_weights_are_judged_at_each_call(backend):
    def weighted(weight):
        return up.reduce(backend.put(np.arange(5.0)), lambda a, b: weight * a + b)

    assert backend.get(weighted(1.0)) == 10
    with pytest.raises(TypeError, match="not associative"):
        weighted(0.5)
    assert backend.get(weighted(0.0)) == 4


@pytest.mark.parametrize(
    ("op", "items"),
    [
        (lambda a, b: a * b / (a + b), [2.0, 4.0, 4.0]),
        (lambda a, b: (a + b) / (1 + a * b), [0.5, 0.25, 0.5]),
        (lambda a, b: a + b - a * b, [0.5, 0.25, 0.5]),
        (lambda a, b: a + b + 1, [3, 4, 5]),
        (lambda a, b: (a + b) % 7, [3, 6, 5]),
        (lambda a, b: min(a + b, 10), [3, 6, 5]),
        (lambda a, b: abs(a - b), [1, 1, 1]),
        (np.copysign, [3.0, 2.0, -1.0]),
        (np.gcd, [12, 18, 9]),
        (lambda a, b: a * b % 1000003, [999, 998, 997]),
        (lambda a, b: (a**3 + b**3) ** (1 / 3), [3.0, 4.0, 5.0]),
        (lambda a, b: np.log(np.exp(a) + np.exp(b)), [3.0, 4.0, 5.0]),
        (np.not_equal, [1, 0, 1]),
        (np.equal, [True, False, False]),
    ],
)
def test_an_operator_that_is_associative_on_its_items_is_taken(backend, op, items):
    total = backend.get(up.reduce(backend.put(np.array(items)), op))
    assert float(total) == pytest.approx(float(op(op(items[0], items[1]), items[2])))


@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_scatter_subtracts_from_left_to_right(backend, dtype):
    target, values = backend.put(np.array([10], dtype)), backend.put(np.array([1, 2, 3], dtype))
    up.scatter(target, backend.put(np.zeros(3, int)), values, op=np.subtract)
    same(backend, target, np.array([4], dtype))


@pytest.mark.parametrize("shape", [(3000,), (700, 3), (1500, 8)])
def test_a_scatter_applies_any_operator_in_order(backend, shape):
    random = np.random.default_rng(0)
    indices, values = random.integers(0, 5, shape[0]), random.random(shape, np.float32)
    wanted, expected = random.random(shape[0]) < 0.9, np.ones((7, *shape[1:]), np.float32)
    target = backend.put(expected.copy())
    for index, value in zip(indices[wanted], values[wanted], strict=True):
        expected[index] = 0.99 * expected[index] + value
    indices, values, wanted = backend.put((indices, values, wanted))
    up.scatter(target, indices, values, op=lambda old, new: 0.99 * old + new, where=wanted)
    same(backend, target, expected)


@pytest.mark.parametrize("dtype", [np.int64, np.float16])
def test_a_scatter_regroups_only_what_is_known_to_be_associative(backend, dtype):
    target, indices = backend.put((np.zeros(1, dtype), np.zeros(66, int)))
    up.scatter(
        target, indices, backend.put(np.arange(66, dtype=dtype)), op=lambda a, b: a + (b > 5)
    )
    same(backend, target, np.array([60], dtype))


def product_without_nans(a, b):
    return a if np.isnan(b) else b if np.isnan(a) else a * b


@pytest.mark.parametrize("op", [up.multiply, lambda a, b: b * a, product_without_nans])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, ml_dtypes.bfloat16])
def test_a_product_that_starts_with_zero_stays_zero(backend, dtype, op):
    x = backend.put(np.arange(LONG).astype(dtype))
    assert not backend.get(up.scan(x, op)).any()
    assert backend.get(up.reduce(x, op)) == 0


def swinging(dtype):
    """Running products that swing across nearly the whole range, so that most others leave it."""
    reach = np.finfo(dtype).maxexp - 8
    powers = np.random.default_rng(0).integers(-reach // 2, reach // 2, LONG)
    powers[2::3], powers[::3] = 0, np.where(np.arange(0, LONG, 3) % 2, reach, -reach)
    powers[1::3] = powers[:-1:3] // 2
    return np.ldexp(dtype(1), np.diff(powers, prepend=0)), np.ldexp(dtype(1), powers)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_are_those_of_a_loop_wherever_it_stays_in_range(backend, dtype):
    items, expected = swinging(dtype)
    equal(np.cumprod(items), expected)
    x, keys = backend.put(items), backend.put(np.zeros(LONG, int))
    same(backend, up.scan(x, up.multiply), expected)
    same(backend, up.reduce(x, up.multiply), expected[-1])
    equal(backend.get(up.scan(x, up.multiply, exclusive=True, init=1))[1:], expected[:-1])
    same(backend, up.scan(x, up.multiply, offsets=backend.put(np.array([0, LONG]))), expected)
    same(backend, up.scan_by_key(keys, x, up.multiply), expected)
    same(backend, up.reduce_by_key(keys, x, up.multiply).values, expected[-1:])
    target = up.scatter(backend.put(np.ones(1, dtype)), keys, x, op=up.multiply)
    same(backend, target, expected[-1:])


def test_a_product_that_restarts_stays_in_range(backend):
    def restarting(a, b):
        return a[0] | b[0], np.where(b[0], b[1], a[1] * b[1])

    items, expected = (np.tile(part[:1000], 3) for part in swinging(np.float32))
    heads = np.arange(3000) % 1000 == 0
    same(backend, up.scan(backend.put((heads, items)), restarting)[1], expected)


def test_products_of_columns_stay_in_range(backend):
    items, expected = (np.stack([part[:1000]] * 2, 1) for part in swinging(np.float32))
    x, keys = backend.put(items), backend.put(np.zeros(1000, int))
    same(backend, up.scan(x, up.multiply, axis=0), expected)
    same(backend, up.group_reduce(keys, x, up.multiply).values, expected[-1:])
    target = up.scatter(backend.put(np.ones((1, 2), np.float32)), keys, x, op=up.multiply)
    same(backend, target, expected[-1:])


@pytest.mark.parametrize(
    "items",
    [[1e-45, 1, 2], [3e38, 1, 2, 0.5e30], [2, np.inf, 0.5, 0], [1, np.nan, 0], [-0.0, 3, -1]],
)
def test_the_ends_of_the_range_multiply_as_ever(backend, items):
    with np.errstate(all="ignore"):
        expected = np.cumprod(np.float32(items))
    found = backend.get(up.scan(backend.put(np.float32(items)), up.multiply))
    np.testing.assert_array_equal(found, expected)
    assert np.signbit(found[0]) == np.signbit(expected[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_recurrence_stays_in_range(backend, dtype):
    def compose(first, then):
        return first[0] * then[0], first[1] * then[0] + then[1]

    factors, expected = swinging(dtype)
    drives = np.zeros(LONG, dtype)
    drives[0] = factors[0]
    same(backend, up.scan(backend.put((factors, drives)), compose)[1], expected)
    growing = backend.put((np.full(LONG, 10, dtype), np.zeros(LONG, dtype)))
    assert not backend.get(up.scan(growing, compose)[1]).any()
