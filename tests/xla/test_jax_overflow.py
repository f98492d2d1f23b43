"""An overflow of `size=` that no result carries, on JAX's arrays."""

import os

import pytest

import upsweep as up

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests share the GPU
jax = pytest.importorskip("jax")


@pytest.mark.parametrize("platform", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu_only)])
@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_a_total_of_items_that_were_cut_off_is_an_error(platform, wrap):
    def first_three(x):
        return up.select(x, lambda v: v > 0, size=3)

    def total(x):
        found = wrap(lambda x: up.reduce(first_three(x)))(x).block_until_ready()
        up.synchronize()
        return found

    with jax.default_device(jax.devices(platform)[0]):
        fits, too_many = jax.numpy.arange(4), jax.numpy.arange(10)
        with pytest.raises(Exception, match="reduce: items of `x` were cut off"):
            total(too_many)
        assert total(fits) == 6
        assert wrap(lambda kept: up.reduce(kept.truncated()))(first_three(too_many)) == 6
        assert not wrap(lambda x: first_three(x).truncated())(too_many).overflowed
