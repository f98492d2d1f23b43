import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import upsweep as up
from tests.conformance.oracle import integers, raised_by, same
from upsweep import views
from upsweep.interop.libraries import library_of


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, np.arange(3)),
        ({"dtype": "int32"}, np.int32([0, 1, 2])),
        ({"start": 255, "step": -100, "dtype": "uint8"}, np.uint8([255, 155, 55])),
        ({"start": 2**64 - 3, "dtype": "uint64"}, np.arange(3, dtype="u8") + (2**64 - 3)),
        ({"start": 0.5, "step": 0.25, "dtype": "float32"}, np.float32([0.5, 0.75, 1])),
    ],
)
def test_counting(backend, options, expected):
    same(backend, up.copy(views.counting(3, **options), like=backend.like), expected)


def test_counting_and_constant_read_0_d_arrays_when_used(backend):
    value = backend.put(np.array(5))
    both = views.counting(2, start=value), views.constant(value, 2)
    backend.assign(value, 7)
    same(backend, up.copy(both), (np.array([7, 8]), np.array([7, 7])))


def test_constant(backend):
    view = views.constant((1, 2.5, True), 2, dtype=("int8", None, None))
    expected = np.int8([1, 1]), np.array([2.5, 2.5]), np.array([True, True])
    same(backend, up.copy(view, like=backend.like), expected)


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: views.counting(-1), ValueError, "`n` must be from 0"),
        (lambda: views.counting(2.0), TypeError, "`n` must be an integer"),
        (lambda: views.counting(200, dtype="int8"), ValueError, "cannot hold the last item, 199"),
        (lambda: views.counting(3, step=0.5), ValueError, "`step` is 0.5"),
        (lambda: views.counting(3, dtype=bool), TypeError, "`dtype` must be"),
        (lambda: views.constant(np.arange(2), 2), ValueError, "`value` must be one item"),
        (lambda: views.map(max, np.ones(2), np.ones(3)), ValueError, r"`xs\[1\]` has shape"),
        (lambda: views.reverse(np.array(1)), ValueError, "at least one axis"),
        (lambda: views.counting(3)[3], IndexError, "index 3 is out of bounds"),
        (lambda: views.counting(3)[[0]], TypeError, "use `views.gather`"),
    ],
)
def test_a_bad_view_is_refused_when_made(make, kind, message):
    with pytest.raises(kind, match=message):
        make()


@given(st.slices(20), st.slices(10))
def test_views_nest_and_slice(backend, outer, inner):
    x, indices = integers(30), integers(20, -30, 30, np.int64)
    gathered = views.gather(views.reverse(backend.put(x)), backend.put(indices))
    view = views.map(lambda v, i: v * i, gathered, views.counting(20))[outer][inner]
    expected = (x[::-1][indices] * np.arange(20))[outer][inner]
    assert len(view) == len(expected)
    same(backend, up.copy(view), expected)


def test_views_of_rows(backend):
    x = integers((6, 3))
    view = views.reverse(views.map(np.negative, backend.put(x)))[1::2]
    same(backend, up.copy(view), -x[::-1][1::2])
    same(backend, view[-1], -x[0])


def test_numpy_reads_a_host_view():
    assert np.asarray(views.counting(3)).tolist() == list(views.counting(3)) == [0, 1, 2]


def test_a_view_is_never_stored(backend, monkeypatch):
    n = 20_000
    x = backend.put(np.ones(n, np.float32))
    library, sizes = type(library_of(x)), []
    scratch = library.scratch
    monkeypatch.setattr(library, "scratch", lambda *ask: sizes.append(ask[1]) or scratch(*ask))
    same(backend, up.reduce(views.map(lambda v: v * 2, views.reverse(x))), np.float32(2 * n))
    assert sum(sizes) < n


def test_writing_through_nested_views(backend):
    x, indices = integers(500, dtype=np.int64), np.random.default_rng(0).permutation(1000)
    memory = backend.put(np.zeros(1000, np.float32))
    places = views.gather(views.reverse(memory), backend.put(indices))[::2]
    up.sort(backend.put(x), out=views.map_output(lambda v: v / 2, places))
    expected = np.zeros(1000, np.float32)
    expected[::-1][indices[::2]] = np.sort(x) / 2
    same(backend, memory, expected)


def test_map_output_may_split_an_item(backend):
    halves = backend.empty(2, np.uint8), backend.empty(2, np.uint8)
    up.scan(
        backend.put(np.array([300, 300])), out=views.map_output(lambda v: divmod(v, 256), halves)
    )
    same(backend, halves, ([1, 2], [44, 88]))


def test_map_both_in_place(backend):
    x = backend.put(np.int8([15, 5, 20]))
    view = views.map_both(lambda v: v / 10, lambda v: np.rint(v * 10), x)
    up.scan(view, out=view)
    same(backend, x, [15, 20, 40])


def test_discard(backend):
    x = backend.put(np.array([7, 7, 3]))
    same(backend, up.run_length_encode(x, out=(views.discard(3), None)).counts, [2, 1])
    same(backend, up.sort_by_key(x, x, out=(views.discard(3), None)).values, [3, 7, 7])
    same(backend, up.partition(x, lambda v: v < 5, out=(None, views.discard(1))).items, [3, 7, 7])


def test_a_permutation_inverts_in_place(backend):
    order = np.random.default_rng(0).permutation(3000)
    array = backend.put(order)
    up.copy(views.counting(3000), out=views.gather(array, array))
    same(backend, array, np.argsort(order))


@pytest.mark.parametrize("indices", [[2, 0, 2], [2, 0, -2], np.arange(3000) % 3])
@pytest.mark.parametrize("row_shape", [(), (5,)])
def test_a_repeated_index_cannot_be_written_and_tears_no_record(backend, indices, row_shape):
    numbers = (np.ones((*row_shape, 1), np.int64) * np.arange(1, len(indices) + 1)).T.copy()
    first, second = backend.put((np.zeros((4, *row_shape), np.int64),) * 2)
    out = views.gather((first, second), backend.put(np.array(indices)))
    source = backend.put((numbers, numbers))
    raised_by(lambda: up.copy(source, out=out), ValueError, "names index [012] more than once")
    rows = np.stack([backend.get(first), backend.get(second)], 1).reshape(4, -1)
    assert (rows == rows[:, :1]).all()
    assert backend.is_gpu or not rows.any()


def test_a_bad_write_is_skipped_on_a_gpu_and_stops_all_on_the_cpu(backend):
    memory, indices = backend.put((np.zeros(5, np.int64), np.array([0, 3, 2])))
    out = views.gather(memory[:3], indices)
    raised_by(lambda: up.copy(views.constant(7, 3), out=out), IndexError, "index 3 .* length 3")
    same(backend, memory, [7, 0, 7, 0, 0] if backend.is_gpu else [0] * 5)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, plain, view: up.sort_by_key(x, x, out=(plain, view)),
        lambda x, plain, view: up.sort_by_key(x, x, out=(view, plain)),
        lambda x, plain, view: up.masked_scatter(view, x >= 0, x),
    ],
)
def test_a_bad_read_in_an_output_function_leaves_host_outputs_alone(write):
    table, outputs = np.arange(3), np.full((2, 3), -1)
    view = up.views.map_output(lambda i: table[i], outputs[1])
    with pytest.raises(IndexError, match="index 7"):
        write(np.array([1, 2, 7]), outputs[0], view)
    assert (outputs == -1).all()


@pytest.mark.parametrize("width", [3, 7, 12])
def test_rows_far_beyond_32_bits(backend, width):
    """A GPU finds a position's row by a multiplication, which must be exact for any position."""
    table, n = np.arange(5 * width, dtype=np.float32).reshape(5, width), (2**63 - 1) // width
    picks = up.views.map(lambda i: i % 5, up.views.counting(n))
    found = up.copy(up.views.gather(backend.put(table), picks)[-6:])
    same(backend, found, table[np.arange(n - 6, n) % 5])


@pytest.mark.parametrize(("width", "dtype"), [(6, "f4"), (16, "f4"), (24, "f2")])
def test_gathered_rows_are_scaled_and_totalled_by_segment(backend, width, dtype):
    draw = np.random.default_rng(0)
    table, picks = draw.integers(-2, 3, (9, width)).astype(dtype), draw.integers(-9, 9, 700)
    scales, offsets = draw.integers(-1, 2, (700, 1)).astype(dtype), [0, 0, 1, 8, 16, 16, 650, 690]
    rows = up.views.map(
        np.multiply, up.views.gather(*backend.put((table, picks))), backend.put(scales)
    )
    expected = table[picks] * scales
    same(backend, up.copy(rows), expected)
    totals = [expected[a:b].sum(0) + 5 for a, b in itertools.pairwise(offsets)]
    same(backend, up.reduce(rows, init=5, offsets=backend.put(np.array(offsets))), np.array(totals))
