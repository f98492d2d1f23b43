"""JAX arrays, eagerly and under its transformations, on the CPU and on the GPU."""

import gc
import os
import runpy
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import upsweep as up
from tests.backends.cpu.processes import run_python
from tests.backends.cuda.calls import CALLS, arrays_of, draw_inputs, place

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests share the GPU
jax = pytest.importorskip("jax")
jnp = jax.numpy

IN_PLACE = ("masked_scatter", "scatter")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu_only)], autouse=True)
def device(request):
    chosen = jax.devices(request.param)[0]
    with jax.default_device(chosen):
        yield chosen


@pytest.fixture(params=["eager", "jit"])
def run(request):
    """Calls a function of arrays."""
    return lambda function, *given: (jax.jit(function) if request.param == "jit" else function)(
        *given
    )


def assert_same(result, expected, device=None):
    for found, wanted in zip(arrays_of(result), arrays_of(expected), strict=True):
        assert isinstance(found, jax.Array)
        assert device is None or found.devices() == {device}
        held = np.asarray(wanted).astype(jax.dtypes.canonicalize_dtype(np.asarray(wanted).dtype))
        np.testing.assert_array_equal(np.asarray(found), held, strict=True)


@pytest.mark.parametrize("name", [name for name in CALLS if name not in IN_PLACE])
def test_every_function_agrees_with_numpy(name, device):
    def call(arrays):
        return CALLS[name](SimpleNamespace(**arrays))

    with jax.enable_x64():
        compiled, n = jax.jit(call), 1000 if device.platform == "cpu" else 300_007
        for seed, run in enumerate([call, compiled, compiled]):
            inputs = draw_inputs(n, seed)
            expected = CALLS[name](place(inputs, np.copy))
            assert_same(run(vars(place(inputs, jnp.asarray))), expected, device)


def test_without_x64_results_take_32_bit_types(run):
    def work(x):
        found = up.unique_all(x, size=4), up.histogram(x, 2), up.transform(lambda v: v * 1j, x)
        return up.argsort(x), up.scan(x), *found

    x = np.array([5, -7, 5, 1], np.int32)
    result = run(work, jnp.asarray(x))
    assert result[0].dtype == result[1].dtype == jnp.int32
    assert_same(result, work(x))


def test_without_x64_a_total_of_uint32_is_unsigned(run):
    def work(x):
        keys, kept = jnp.zeros(2, int), up.Bounded(x, 2)
        by_key = up.scan_by_key(keys, x), up.group_reduce(keys, values=x, size=1).values.data
        return up.reduce(x), up.reduce(kept, init=0), up.scan(x), *by_key

    for totals in run(work, jnp.array([2**31, 5], jnp.uint32)):
        assert (totals.dtype, int(totals.ravel()[-1])) == (jnp.uint32, 2147483653)


def beside(x, items):
    """Host items as a view that a call on either device can read."""
    first, second = items
    return up.views.map(lambda v: np.where(v == 1, first, second), x)


@pytest.mark.parametrize(
    ("work", "held"),
    [
        (lambda x: up.merge(x, beside(x, np.array([7, 2**32 + 2]))), "4294967298"),
        (lambda x: up.sort_by_key(x, beside(x, np.array([0, -(2**31) - 1]))), "-2147483649"),
        (lambda x: up.copy(beside(x, np.uint64([0, 2**63]))), "9223372036854775808"),
        (lambda x: up.copy(beside(x, np.array([0, 1e300]))), "a float64"),
        (lambda x: up.copy(beside(x, np.array([0, 1e300j]))), "a float64"),
        (lambda x: up.set_union(x, beside(x, np.array([0.1, 0.1 + 1e-12])), size=4), "a float64"),
        (lambda x: up.merge(x, x.astype(jnp.uint32) + (2**31 - 5)), "2147483648"),
        (lambda x: up.reduce(x * 0 + 2**30), "2147483648"),
        (lambda x: up.scan(x.astype(jnp.uint32) * 0 + np.uint32(2**31)), "4294967296"),
    ],
)
def test_without_x64_a_result_that_does_not_fit_is_an_error(run, work, held):
    def finished():
        jax.block_until_ready(run(work, jnp.array([1, 5])))
        up.synchronize()

    with pytest.raises(Exception, match=f"the result holds {held}, .*jax_enable_x64"):
        finished()


def test_without_x64_floats_round_and_a_named_type_wraps_as_in_jax(run):
    def work(x):
        large = x * 0 + 2**30
        return up.copy(beside(x, np.array([0.1, np.inf]))), up.reduce(large, dtype=large.dtype)

    assert_same(run(work, jnp.array([1, 5])), (np.float32([0.1, np.inf]), np.int32(-(2**31))))


@pytest.mark.parametrize("name", [name for name in CALLS if name not in IN_PLACE])
def test_without_x64_padding_is_never_taken_for_a_wide_result(run, name):
    """Small items, so that only memory that was left unwritten could overflow."""
    inputs = {name: x >> 20 if x.dtype == np.int32 else x for name, x in draw_inputs(99, 0).items()}
    found = run(lambda a: CALLS[name](SimpleNamespace(**a)), vars(place(inputs, jnp.asarray)))
    assert_same(found, CALLS[name](place(inputs, np.copy)))


def test_8_bit_floats_are_gathered(run):
    x = jnp.arange(4).astype(jnp.float8_e4m3fn)
    assert_same(run(up.gather, x, jnp.array([3, 1])), np.asarray(x)[[3, 1]])


def test_subnormals_count_though_xla_flushes_them(run):
    assert run(up.count, jnp.asarray(np.full(2**20, 1e-42, np.float32))) == 2**20


def test_under_shard_map_a_result_varies_as_its_arguments_do(device):
    if device.platform != "cpu":
        pytest.skip("it needs two devices")
    script = """
        import jax, jax.numpy as jnp, upsweep as up
        from jax.sharding import Mesh, PartitionSpec as P

        def mapped(f):
            mesh = Mesh(np.array(jax.devices()), ("i",))
            return jax.shard_map(f, mesh=mesh, in_specs=(P(), P("i")), out_specs=P())

        w, x = jnp.ones(2), jnp.array([1.0, 0.0, 0.0, 2.0])
        picked = mapped(lambda w, x: jax.lax.psum(w[up.argmax(x)], "i"))
        total = mapped(lambda w, x: jax.lax.psum(up.reduce(x), "i") + up.reduce(w))
        print(jax.grad(picked)(w, x), jax.jit(jax.grad(picked))(w, x), jax.jit(total)(w, x))
        try:
            mapped(lambda w, x: up.reduce(x))(w, x)
        except ValueError:
            print("not replicated")
    """
    two = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert run_python(script, **two) == "[1. 1.] [1. 1.] 5.0\nnot replicated"


def test_an_old_jax_is_named(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 6, 1))
    with pytest.raises(ImportError, match=r"needs JAX 0\.6\.2 or later"):
        runpy.run_path(Path(up.__file__).parent / "xla" / "__init__.py")


def test_with_x64_no_integer_is_cut(run):
    with jax.enable_x64():
        assert run(up.sort, jnp.array([2**40, -(2**50)])).tolist() == [-(2**50), 2**40]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float16", "complex64"])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (3, 2)])
def test_types_and_shapes(run, device, dtype, shape):
    x = np.arange(np.prod(shape)).reshape(shape).astype(jnp.dtype(dtype))
    assert_same(run(up.copy, jnp.asarray(x)), x, device)


def test_records_axes_segments_and_views(run):
    def work(keys, rows, offsets):
        squares = up.views.map(lambda v: v * v, keys)
        return (
            up.sort((keys, up.views.reverse(keys)), descending=(True, False)),
            up.sort(rows, axis=0),
            up.scan(squares[1:], offsets=offsets),
            up.sort_by_key(keys, rows, out=(up.views.discard(4), None)).values,
            squares[2],
        )

    given = (
        np.int32([3, 1, 3, 2]),
        np.float32([[4, 1], [3, 2], [2, 9], [1, 0]]),
        np.int32([0, 1, 3]),
    )
    assert_same(run(work, *map(jnp.asarray, given)), work(*given))


def test_long_inputs_take_other_routes(run):
    def work(ids, x):
        return (
            up.unique_all(ids, size=100),
            up.mode(ids),
            up.group_reduce(ids << 20, x, size=100),
            up.topk(x, 5),
            up.sort_by_key(x, ids),
            up.bincount(ids, weights=ids, length=100),
            up.reduce(x.reshape(-1, 3), axis=0, op=up.maximum),
            up.gather(x.reshape(-1, 3), ids),
        )

    random = np.random.default_rng(0)
    whole = random.integers(1000, size=300_000).astype(np.float32)  # so that no sum rounds
    given = random.integers(90, size=300_000, dtype=np.int32), whole
    assert_same(run(work, *map(jnp.asarray, given)), work(*given))


def test_a_captured_array_or_like_is_enough_to_choose_jax(run, device):
    def work(table):
        return (
            up.transform(lambda i: table[2 - i] + table[0], up.views.counting(3)),
            up.permutation(5, seed=1, like=table),
        )

    table = np.int32([10, 20, 30])
    assert_same(run(work, jnp.asarray(table)), work(table), device)


def test_python_numbers_freeze_at_the_trace():
    @jax.jit
    def work(x):
        for step in 1, 10, 100:
            x = up.transform(lambda v: v + step, x)  # noqa: B023
        return x

    assert work(jnp.arange(2)).tolist() == [111, 112]


def test_under_jit_host_arrays_are_constants_of_their_own_type():
    wide = np.array([3 << 40, 1 << 40, 2 << 40], ">i8")[::-1]

    def work(x):
        high = up.transform(lambda i: wide[i] >> 40, x)
        return high, up.argsort(wide, like=x), up.gather(x, [2, 0]), up.merge(x[:0], x[:0])

    x = np.int32([2, 0, 1])
    assert_same(jax.jit(work)(jnp.asarray(x)), work(x))


def test_a_jax_array_that_is_no_tracer_may_come_first():
    table = jnp.array([10, 20, 30])
    assert jax.jit(lambda i: up.gather(table, i))(jnp.array([2, 0])).tolist() == [30, 10]
    assert jax.jit(lambda v: v + up.reduce(table))(1) == 61


def test_a_bounded_enters_and_leaves_a_traced_function():
    ordered = jax.jit(up.sort)
    kept = jax.jit(lambda x: up.select(x, lambda v: v > 2, size=3))
    assert ordered(kept(jnp.array([7, 1, 5, 2]))).trim().tolist() == [5, 7]
    assert ordered(up.Bounded(jnp.array([9, 4, 0]), 2)).trim().tolist() == [4, 9]
    assert jax.jit(lambda x: up.Bounded(x, 2).count)(jnp.arange(3)) == 2
    with pytest.raises(OverflowError):
        ordered(kept(jnp.arange(9))).trim()


def test_eagerly_a_length_may_depend_on_the_data(device):
    def work(x):
        kept = up.select(x, lambda v: v > 1), up.select(x, lambda v: v > 8), up.select(x, x > 9)
        return *kept, up.unique_all(x), up.bincount(x), up.repeat(x, x)

    x = np.int32([3, 1, 3, 2, 9, 2])
    assert_same(work(jnp.asarray(x)), work(x), device)


@pytest.mark.parametrize(
    ("work", "remedy"),
    [
        (lambda x: up.select(x, x > 1), "size="),
        (up.unique_counts, "size="),
        (lambda x: up.repeat(x, x), "size="),
        (up.bincount, "length="),
        (lambda x: up.Bounded(x, 2).trim(), "trim it outside"),
    ],
)
def test_under_jit_it_may_not(work, remedy):
    with pytest.raises(RuntimeError, match=remedy):
        jax.jit(work)(jnp.arange(4))


@pytest.mark.parametrize(
    ("work", "name"),
    [
        (lambda x: up.sort(x, out=x), "out"),
        (lambda x: up.copy(x, out=up.views.reverse(x)), "out"),
        (lambda x: up.scatter(x, x, 1), "target"),
        (lambda x: up.masked_scatter(x, x > 1, x), "target"),
    ],
)
def test_its_arrays_are_never_written(run, work, name):
    x = jnp.array([2, 0, 1])
    with pytest.raises(TypeError, match=f"`{name}`.*JAX"):
        run(work, x)
    assert x.tolist() == [2, 0, 1]


def test_other_refusals():
    x = jnp.arange(3)
    with pytest.raises(TypeError, match="`out` cannot be written by a call that JAX traces"):
        jax.jit(lambda x: up.copy(x, out=np.zeros(3, np.int32)))(x)
    with pytest.raises(TypeError, match="`seed` has the unsupported dtype key"):
        up.shuffle(x, seed=jax.random.key(0))
    with pytest.raises(ValueError, match="`stream` cannot be chosen for JAX arrays"):
        up.sort(x, stream=0)
    with pytest.raises(ValueError, match=r"`x` has 2147483648 items.*jax_enable_x64"):
        jax.eval_shape(up.count, jax.ShapeDtypeStruct((2**31,), bool))
    for call in (
        lambda: up.scan(x, lambda a, b: jnp.maximum(a, b)),
        lambda: up.transform(lambda v: jnp.sin(v), x),
    ):
        with pytest.raises(TypeError, match="write NumPy's"):
            call()
    x.delete()
    with pytest.raises(ValueError, match="`x` is a JAX array that was deleted"):
        up.sort(x)


def test_beside_numpy_the_first_array_chooses(device):
    x, out = jnp.array([2, 0, 1]), np.zeros(3, np.int32)
    if device.platform != "cpu":
        with pytest.raises(ValueError, match="`indices` is on the CPU, but `x` is on GPU"):
            up.gather(x, out)
        return
    assert type(up.gather(out, x)) is np.ndarray
    assert_same(up.gather(x, out), np.int32([2, 2, 2]))
    assert up.sort(x, out=out) is out
    assert out.tolist() == [0, 1, 2]


def test_our_own_containers_and_futures_take_them(device):
    x, memory = jnp.array([2, 0, 1]), "host" if device.platform == "cpu" else "device"
    own, vector = up.asarray(x, memory=memory), up.Vector(np.int32, memory=memory)
    vector.extend(x)
    assert (own == x).tolist() == (vector == x).tolist() == [True] * 3
    with pytest.raises(ValueError, match="read-only"):
        up.sort(own, out=own)
    assert_same(up.submit(up.scan, up.submit(up.sort, x)).result(), np.int32([0, 1, 3]), device)


def test_a_bad_index_is_reported(run):
    def work():
        run(up.gather, jnp.arange(3), jnp.array([1, 7])).block_until_ready()
        up.synchronize()

    with pytest.raises(Exception, match="gather: index 7 is out of bounds for length 3"):
        work()
    assert run(up.gather, jnp.arange(3), jnp.array([2])).tolist() == [2]


def test_vmap_and_control_flow():
    rows = jnp.array([[3, 1, 2], [0, 9, 4]])
    assert jax.vmap(up.sort)(rows).tolist() == [[1, 2, 3], [0, 4, 9]]
    assert jax.lax.fori_loop(0, 2, lambda _, x: up.scan(x), rows[0]).tolist() == [3, 7, 13]


def test_indices_need_no_gradient(run):
    x = jnp.array([3.0, 1.0, 2.0])
    assert run(jax.grad(lambda x: x[up.argsort(x)[0]]), x).tolist() == [0, 1, 0]


def test_a_recording_keeps_no_tracer():
    references = []

    @jax.jit
    def work(x):
        references.append(weakref.ref(x))
        return up.select(x, lambda v: v > x[0], size=3)

    assert work(jnp.array([1, 0, 2])).trim().tolist() == [2]
    gc.collect()
    assert references[0]() is None


def test_no_call_waits_for_the_gpu(device, run):
    if device.platform == "cpu":
        pytest.skip("only a GPU's work is queued")

    @jax.jit
    def slowly(x):
        for _ in range(200):
            x = jax.lax.optimization_barrier(jnp.sin(x))
        return x[:5000]

    x, work = jnp.ones(2**28), lambda v: (up.sort(v), up.argsort(v))
    jax.block_until_ready(run(work, slowly(x)))
    items = slowly(x)
    result = run(work, items)
    assert not items.is_ready()
    assert result[1].tolist() == list(range(5000))


def test_calls_are_ordered_with_jax_s_own_work(run, device):
    """Each input is made, read and dropped with no wait, so its memory is soon used again."""
    n = 10_000 if device.platform == "cpu" else 2**24
    ordered = jax.jit(up.sort) if run(lambda x: isinstance(x, jax.core.Tracer), 0) else up.sort
    rising = jnp.arange(n)
    checks = [(ordered(rising[::-1] + shift) - shift == rising).all() for shift in range(20)]
    assert all(checks)
