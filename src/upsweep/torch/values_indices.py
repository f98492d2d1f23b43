"""What the operators share that pick items along a dimension and return `values, indices`."""

from typing import Any

import torch

import upsweep as up
from upsweep.torch.arguments import written_out
from upsweep.torch.library import Function, Operator, Tensor


def along(op: Function, input: Tensor, dim: int, *arguments: Any) -> Any:
    """Calls an operator that needs a dimension, though `input` may be 0-d."""
    if input.dim():
        return op(input, dim, *arguments)
    values, indices = op(input.unsqueeze(0), 0, *arguments)
    return values.reshape(()), indices.reshape(())


def named(function: str, picked: Any, out: Any) -> Any:
    """As PyTorch's named tuple for `function`."""
    if out is not None:
        picked = written_out(function, tuple(picked), out)
    return getattr(torch.return_types, function)(picked)


def ranks(input: Tensor, dim: int, dtype: Any = torch.int64) -> Any:
    """The positions along `dim`, as a sequence that broadcasts against `input`."""
    length, later = input.shape[dim], input.dim() - 1 - dim
    if not later:
        return up.views.counting(length, dtype=dtype)
    return torch.arange(length, dtype=dtype, device=input.device).view(length, *(1,) * later)


def differentiate(op: Operator, placed: Function | None = None) -> None:
    """For an operator of `(input, dim, ...)`, whose results may lack that dimension.

    Unless no item is picked twice, `placed(grad, indices, dim)` must give the input's gradient.
    """

    def save(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.shape, ctx.dim, ctx.options = inputs[0].shape, inputs[1], len(inputs) - 1
        ctx.drops_dim = output[1].dim() < inputs[0].dim()
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(output[1])
        ctx.save_for_forward(output[1])

    def lanes(ctx: Any, tensor: Tensor) -> Tensor:
        return tensor.unsqueeze(ctx.dim) if ctx.drops_dim else tensor

    def backward(ctx: Any, grad: Tensor, _: Any) -> Any:
        grad, indices = lanes(ctx, grad), lanes(ctx, ctx.saved_tensors[0]).long()
        if placed:
            grad = placed(grad, indices, ctx.dim)
        else:
            grad = grad.new_zeros(()).expand(ctx.shape).scatter(ctx.dim, indices, grad)
        return grad, *(None,) * ctx.options

    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        (indices,) = ctx.saved_tensors
        return tangent.gather(ctx.dim, lanes(ctx, indices).long()).view(indices.shape), None

    op.differentiate(save, backward, jvp)
