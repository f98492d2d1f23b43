"""The same rules serve JAX."""

import os

import numpy as np
import pytest

import upsweep as up
from tests.backends.cpu.processes import run_python
from tests.frameworks.cases import (
    CASES,
    RARER,
    flat,
    inputs,
    matrix_product,
    on_devices,
    online_softmax,
    recurrence,
)

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests share the GPU
jax = pytest.importorskip("jax")
jnp = jax.numpy

CALLS = {name: call for name, call in CASES.items() if "scatter" not in name}
CALLS["scan captured"] = RARER["scan captured"]


@pytest.fixture(autouse=True)
def _on_device(device):
    with jax.default_device(jax.devices(device)[0]), jax.enable_x64():
        yield


def loss(results):
    floats = [y for y in flat(results) if jnp.issubdtype(y.dtype, jnp.inexact)]
    return sum((jnp.sin(jnp.where(jnp.isfinite(y), y, 0)).real.sum() for y in floats), 0.0)


@pytest.mark.parametrize(("device", "name"), on_devices(CALLS))
def test_a_batch_of_results_and_gradients_is_that_of_pytorch(device, name):
    torch = pytest.importorskip("torch")

    def with_gradients(*given):
        def both(*floats):
            results = CALLS[name](*floats, *given[3:])
            return loss(results), flat(results)

        gradients, results = jax.grad(both, (0, 1, 2), has_aux=True)(*given[:3])
        return [*results, *gradients]

    samples = [inputs(seed=seed) for seed in range(2)]
    found = jax.jit(jax.vmap(with_gradients))(*map(jnp.array, zip(*samples, strict=True)))
    for number, sample in enumerate(samples):
        given = [torch.tensor(x, requires_grad=x.dtype == float) for x in sample]
        results = flat(CALLS[name](*given))
        total = sum(y.nan_to_num(0, 0, 0).sin().sum() for y in results if y.requires_grad)
        zeros = [torch.zeros_like(x) for x in given[:3]]
        results += (
            torch.autograd.grad(total, given[:3], materialize_grads=True)
            if torch.is_tensor(total)
            else zeros
        )
        for own, expected in zip(found, results, strict=True):
            np.testing.assert_allclose(
                own[number], expected.detach().numpy(), atol=1e-12, strict=True
            )


def jax_softmax(a, b):
    top = jnp.maximum(a[0], b[0])
    left, right = jnp.exp(a[0] - top), jnp.exp(b[0] - top)
    return top, a[1] * left + b[1] * right, a[2] * left + b[2] * right


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("op", "theirs", "fields", "unit"),
    [
        (recurrence, recurrence, 2, 1),
        (recurrence, recurrence, 2, 0.6 + 0.8j),
        (matrix_product, matrix_product, 4, 0.8),
        (online_softmax, jax_softmax, 3, 1),
    ],
)
def test_gradients_are_those_of_associative_scan(op, theirs, fields, unit, reverse):
    x = tuple(jnp.array(unit * np.random.default_rng(0).uniform(-1, 1, (fields, 16, 3))))
    ours = jax.grad(lambda x: loss(up.scan(x, op, axis=0, reverse=reverse)))
    expected = jax.jit(jax.grad(lambda x: loss(jax.lax.associative_scan(theirs, x, reverse))))(x)
    for found in ours(x), jax.jit(ours)(x):
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_32_bit_types_and_transformations_in_any_order():
    def work(x, scale):
        kept = up.select(up.views.map(lambda v: v * scale, x), lambda v: v > 0, size=3)
        return up.reduce(up.scan(up.sort(kept), up.multiply))

    with jax.enable_x64(False):
        x = jnp.array([[3.0, -1.0, 2.0], [1.0, 4.0, -2.0]])
        expected = [[2, 0, 4], [5, 1, 0]]
        assert (
            jax.grad(lambda x: jax.vmap(jax.jit(work), (0, None))(x, 1.0).sum())(x).tolist()
            == expected
        )
        assert jax.vmap(jax.grad(jax.checkpoint(work)), (0, None))(x, 1.0).tolist() == expected
        assert jax.grad(work, 1)(x[0], 1.0) == 2 + 2 * 6
        assert jax.vmap(work, (None, 0))(x[0], jnp.array([1.0, -1.0])).tolist() == [8, 1]
        assert jax.jacrev(up.scan)(x[0]).tolist() == np.tri(3).tolist()
        assert jax.vmap(up.sort)(x[:0]).shape == (0, 3)


def test_outside_jit_a_length_may_depend_on_the_data():
    found = jax.grad(lambda x: up.select(x, lambda v: v > 0).prod())(jnp.array([3.0, -1.0, 2.0]))
    assert found.tolist() == [2, 0, 3]


def test_an_input_and_its_stopped_copy_are_told_apart():
    x = jnp.array([3.0, 2.0])
    product = jax.grad(lambda x: up.reduce(up.views.map(np.multiply, jax.lax.stop_gradient(x), x)))
    assert product(x).tolist() == jax.jit(product)(x).tolist() == [3, 2]


def test_an_array_of_numpy_is_as_it_was_at_the_call(device):
    def total(x):
        ids = np.array([0, 1, 1])
        y = up.gather(x, ids)
        ids[:] = 2
        return y.sum()

    assert jax.grad(jax.jit(total))(jnp.ones(3)).tolist() == [1, 2, 0]
    if device == "cpu":
        assert jax.grad(total)(jnp.ones(3)).tolist() == [1, 2, 0]
    else:  # only a trace makes it a constant
        with pytest.raises(ValueError, match="`indices` is on the CPU, but `x` is on GPU"):
            jax.grad(total)(jnp.ones(3))


def test_a_replicated_input_sums_its_gradient_over_the_devices():
    script = """
        import jax, jax.numpy as jnp, upsweep as up
        from jax.sharding import Mesh, PartitionSpec as P

        def local(w, x):
            return jax.lax.psum(up.reduce(up.views.map(lambda v: v * w, x)), "i")

        mesh = Mesh(jax.devices(), "i")
        total = jax.shard_map(local, mesh=mesh, in_specs=(P(), P("i")), out_specs=P())
        print(*jax.jit(jax.grad(total, (0, 1)))(2.0, jnp.arange(4.0)))
    """
    two = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert run_python(script, **two) == "6.0 [2. 2. 2. 2.]"


def test_what_has_no_derivative_raises():
    x = jnp.array([3.0, 2.0])
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(up.sort, (x,), (x,))
    with pytest.raises(TypeError, match="no second derivative"):
        jax.jacrev(jax.grad(lambda x: up.reduce(x, up.multiply)))(x)
