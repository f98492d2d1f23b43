"""PyTorch, held to our choice wherever it leaves one: the order of ties, mostly."""

import torch


def _delivered(values, indices, out):
    if out is None:
        return values, indices
    for part, result in zip(out, (values, indices), strict=True):
        part.resize_(result.shape).copy_(result)
    return out


def _picked(input, indices, dim, keepdim, out):
    values = input.gather(dim, indices)
    if not keepdim:
        values, indices = values.squeeze(dim), indices.squeeze(dim)
    return _delivered(values, indices, out)


def argsort(input, dim=-1, descending=False, *, stable=None, out=None):
    """On the CPU, since CUDA's sort puts some NaNs first."""
    order = torch.argsort(input.detach().cpu(), stable=True, dim=dim, descending=descending)
    order = order.to(input.device)
    return order if out is None else out.resize_(order.shape).copy_(order)


def sort(input, dim=-1, descending=False, *, stable=None, out=None):
    return _picked(input, argsort(input, dim, descending), dim, True, out)


def topk(input, k, dim=-1, largest=True, sorted=True, *, out=None):
    order = argsort(input, dim, largest)
    return _picked(input, order.narrow(dim, 0, k) if input.dim() else order, dim, True, out)


def kthvalue(input, k, dim=-1, keepdim=False, *, out=None):
    order = argsort(input, dim)
    return _picked(input, order.narrow(dim, k - 1, 1) if input.dim() else order, dim, keepdim, out)


def _with_indices_from_the_cpu(function):
    def reference(input, dim=-1, keepdim=False, *, out=None):
        indices = function(input.detach().cpu(), dim, True).indices.to(input.device)
        return _picked(input, indices, dim, keepdim, out)

    return reference


def median(input, *arguments, **options):
    if not arguments and not options:
        return torch.median(input)
    return _with_indices_from_the_cpu(torch.median)(input, *arguments, **options)


def mode(input, dim=-1, keepdim=False, *, out=None):
    values = torch.mode(input.detach().cpu(), dim, True).values.to(input.device)
    last = (input == values).int().cumsum(dim).argmax(dim, keepdim=True)
    return _picked(input, last, dim, keepdim, out)


def cumsum(input, dim, **options):
    return _in_double(torch.cumsum, input, dim, **options)


def cumprod(input, dim, **options):
    return _in_double(torch.cumprod, input, dim, **options)


def _in_double(function, input, dim, *, dtype=None, out=None):
    """On a GPU, PyTorch rounds 16-bit floats at every step."""
    if input.dtype not in (torch.float16, torch.bfloat16) or dtype is not None:
        return function(input, dim, dtype=dtype, out=out)
    totals = function(input.double(), dim).to(input.dtype)
    return totals if out is None else out.resize_(totals.shape).copy_(totals)
