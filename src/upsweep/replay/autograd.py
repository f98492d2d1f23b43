"""Records an operator whose arguments autograd tracks.

The plan runs the kernel as it would without gradients, and then gives the results their history.
"""

from collections.abc import Callable

from torch.utils._pytree import tree_leaves, tree_map_only

from upsweep.replay.torch import TensorPlaceholder, any_tracked


def recorded(
    kernel: Callable[..., object],
    attach: Callable[..., object] | None,
    arguments: tuple[object, ...],
) -> object:
    """`attach` takes the arguments and then the results in a list. It is None for no gradient."""
    if not any_tracked(tree_leaves(arguments)):
        return kernel(*arguments)
    results = kernel(
        *tree_map_only(TensorPlaceholder, TensorPlaceholder.lazily_detached, arguments)
    )
    if attach is None:
        return results
    is_one = isinstance(results, TensorPlaceholder)
    plain = tuple(tree_leaves(results))
    arrays, tape = plain[0].arrays, plain[0].arrays.tape
    tracked = tuple(arrays.variable(is_new=False) for _ in plain)
    for made, result in zip(tracked, plain, strict=True):
        made.description, made.is_tracked = result.description, True
    old, new = (plain[0], tracked[0]) if is_one else (plain, tracked)
    # It runs the hooks of saved tensors, so the call must not start again.
    tape.effect(lambda: f"{tape.source(new)} = {tape.call(attach, *arguments, [old])}", writes=True)
    return new
