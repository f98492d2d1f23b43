"""JAX arrays. They are immutable and may be tracers, so a call on them is redispatched."""

import jax

if jax.__version_info__ < (0, 6, 2):  # the first with `buffer_callback`
    raise ImportError(
        f"Upsweep needs JAX 0.6.2 or later, and this is {jax.__version__}: "
        "run `pip install --upgrade jax`, or pass `np.asarray` of the array"
    )
