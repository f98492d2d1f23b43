"""The transposes of gathers, which PyTorch's operators use in their backward passes."""

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import integers, raised_by, same
from upsweep.compose.transposes import add_along_axis, copy_rows, spread_under_mask
from upsweep.ir.dtypes import FLOAT8S


def added(old, indices, values, axis):
    places, result = list(np.indices(indices.shape)), old.copy()
    places[axis] = indices
    np.add.at(result, tuple(places), values)
    return result


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("shape", "length"), [((37, 50), 9), ((9, 3), 100), ((5, 7, 3), 4), ((3, 1), 1)]
)
@pytest.mark.parametrize("spread", [True, False])
def test_short_rows_are_summed_as_by_a_serial_loop(backend, shape, length, spread):
    random = np.random.default_rng(0)
    values = random.standard_normal(shape, np.float32)
    old = random.standard_normal((shape[0], length, *shape[2:]), np.float32)
    indices, out = random.integers(0, length if spread else 1, shape), backend.put(old * 0)
    add_along_axis(*backend.put((old, indices, values)), 1, out, False)
    assert backend.get(out).tobytes() == added(old, indices, values, 1).tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
@pytest.mark.parametrize(("count", "length"), [(20, 7), (1100, 30), (5, 1100), (0, 4)])
def test_rows_of_any_length_are_added_to_zeros(backend, dtype, count, length):
    values, indices = integers((3, count), -3, 4, dtype), integers((3, count), 0, length, np.int64)
    out = backend.put(np.ones((3, length), dtype))
    add_along_axis(None, *backend.put((indices, values)), 1, out, False)
    same(backend, out, added(np.zeros((3, length), dtype), indices, values, 1))


@pytest.mark.parametrize(("count", "length"), [(8, 8), (3, 8), (3, 1100), (1100, 1100)])
def test_distinct_indices_leave_zeros_between_them(backend, count, length):
    indices = np.random.default_rng(0).random((length, 5)).argsort(0)[:count]
    values, out = integers(indices.shape, 1, 9, np.float32), backend.put(np.ones((length, 5), "f4"))
    add_along_axis(None, *backend.put((indices, values)), 0, out, True)
    same(backend, out, added(np.zeros((length, 5), np.float32), indices, values, 0))


def test_a_bad_index_reaches_no_other_row(backend):
    indices, out = np.array([[0, 2], [1, 1]]), backend.put(np.zeros((2, 2), np.float32))
    given = backend.put((indices, np.ones((2, 2), np.float32)))
    raised_by(lambda: add_along_axis(None, *given, 1, out, False), IndexError, "2")
    assert backend.get(out)[1].tolist() == [0, 2] or not backend.is_gpu


@pytest.mark.parametrize("n", [1, 700, 3001])
def test_spreading_under_a_mask_copies_the_other_items(backend, n):
    old, mask = integers(n, 1, 9, np.float32), integers(n, 0, 3, np.int64) > 0
    source, out = -np.arange(mask.sum(), dtype=np.float32), backend.put(old * 2)
    for init, expected in (backend.put(old), old.copy()), (None, old * 0):
        spread_under_mask(init, *backend.put((mask, source)), out)
        expected[mask] = source
        same(backend, out, expected)


def test_rows_are_copied_between_two_lists(backend):
    x, out = np.arange(8, dtype=np.float32).reshape(2, 4) + 1, backend.put(np.ones((3, 4), "f4"))
    copy_rows(*backend.put((x, np.int32([1, 1, 2]))), out, backend.put(np.int32([2, 0, 1])))
    same(backend, out, np.stack([x[1], x[0] * 0, x[1]]))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("count", [600, 1100])
def test_many_rows_are_summed_onto_init_where_some_places_get_none(backend, dtype, count):
    n = 17_000
    indices = np.where(np.arange(n) % 4 > 0, integers(n, 1, 500, np.int64), 7)
    values, old = integers((n, 4), -1, 2, dtype), integers((count, 4), -9, 9, dtype)
    mask, out = np.arange(n) % 5 > 0, backend.put(old * 0)
    where, init = backend.put((mask, old))
    up.scatter(out, *backend.put((indices, values)), op=up.add, where=where, init=init)
    np.add.at(old, indices[mask], values[mask])
    same(backend, out, old)


@pytest.mark.parametrize("dtype", FLOAT8S[::2])
def test_8_bit_floats_are_gathered_as_their_bits(backend, dtype):
    x, at = np.arange(256, dtype=np.uint8).view(dtype).reshape(16, 16), np.array([15, 0, -9])
    given = backend.put((x, at))
    same(backend, up.gather(*given), x[at])
    same(backend, up.take_along_axis(*backend.put((x, at[None]))), x[:, at])
    filled = up.gather(*given, where=lambda i: i > 0, fill_value=2, out=backend.put(x[:3].copy()))
    same(backend, filled, np.concatenate([x[15:], np.full((2, 16), 2, dtype)]))
    with pytest.raises(TypeError, match=f"`out` has dtype uint8, but is to hold {dtype}"):
        up.gather(*given, out=backend.put(np.zeros((3, 16), np.uint8)))
    with pytest.raises(TypeError, match=f"{dtype} is not supported"):
        up.gather(up.views.map(lambda v: v + v, given[0]), given[1])


def test_the_fill_value_of_8_bit_floats():
    x = np.ones(1, FLOAT8S[0])

    def filled(value):
        return up.gather(x, [0], where=[False], fill_value=value)

    for value in -0.0, np.nan, np.array(3, x.dtype):
        assert filled(value).tobytes() == np.array([value], x.dtype).tobytes()
    with pytest.raises(ValueError, match="float8_e4m3fn cannot hold"):
        filled(1e9)
