"""Reading and writing under a mask, and the positions that a mask names."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Unpack, overload

import numpy as np
import torch
from torch import Tensor

import upsweep as up
from upsweep.compose.transposes import spread_under_mask
from upsweep.symbolic.primitives import eager_only
from upsweep.torch.arguments import check_tensors
from upsweep.torch.crossovers import is_served
from upsweep.torch.lengths import (
    Padding,
    capacity,
    checked_padding,
    fake_count,
    fake_length,
    refuse_capture,
)
from upsweep.torch.library import (
    Context,
    Gradients,
    Pair,
    Traced,
    can_write_directly,
    operator,
    save,
)
from upsweep.torch.outputs import is_writable, refuse_overlap, resized, written_out
from upsweep.torch.routing import route

_SHORT_SOURCE = "Number of elements of source < number of ones in mask"
_COUNT_FROM = 1 << 20  # items, from which a pass that counts costs less than one that unravels


@overload
def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor: ...
@overload
def masked_select(
    input: Tensor, mask: Tensor, *, out: Tensor | None = None, **padding: Unpack[Padding]
) -> Tensor | Pair: ...
def masked_select(
    input: Tensor,
    mask: Tensor,
    *,
    size: int | None = None,
    fill_value: complex = 0,
    truncate: bool = False,
    out: Tensor | None = None,
) -> Tensor | Pair:
    """`torch.masked_select`. With `size` it returns a padded tensor and the count, and never waits.

    More than `size` items are an `OverflowError`, unless `truncate`.

    >>> x = torch.tensor([5, 1, 7, 2])
    >>> ut.masked_select(x, x > 2, size=3, fill_value=-1)
    (tensor([ 5,  7, -1]), tensor(2))
    """
    check_tensors("masked_select", input=input, mask=mask)
    _check_mask("masked_select", mask)
    size, fill_value, truncate = checked_padding("masked_select", size, fill_value, truncate)
    if out is not None:
        refuse_overlap("masked_select", out, input, mask)
    input, mask = _broadcast(input, mask)
    if size is None:
        return written_out("masked_select", _select_all(input, mask), out)
    selected, count = _select_padded(input, mask, size, fill_value, truncate)
    return written_out("masked_select", selected, out), count


@overload
def nonzero(input: Tensor, *, out: Tensor | None = None) -> Tensor: ...
@overload
def nonzero(
    input: Tensor, *, as_tuple: bool = False, out: Tensor | None = None, **padding: Unpack[Padding]
) -> Tensor | tuple[Tensor, ...]: ...
def nonzero(
    input: Tensor,
    *,
    as_tuple: bool = False,
    size: int | None = None,
    fill_value: complex = 0,
    truncate: bool = False,
    out: Tensor | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """`torch.nonzero`. With `size` the indices are padded and followed by the count.

    More than `size` of them are an `OverflowError`, unless `truncate`.

    >>> ut.nonzero(torch.tensor([[0, 3], [4, 0]]), as_tuple=True, size=3)
    (tensor([0, 1, 0]), tensor([1, 0, 0]), tensor(2))
    """
    check_tensors("nonzero", input=input)
    size, fill_value, truncate = checked_padding("nonzero", size, fill_value, truncate)
    if not isinstance(fill_value, int):
        raise TypeError(f"nonzero(): `fill_value` must be an int, not {type(fill_value).__name__}")
    if not as_tuple:
        indices, *count = _nonzero(input, size, fill_value, truncate)
        indices = written_out("nonzero", indices, out)
        return (indices, *count) if count else indices
    if out is not None:
        raise RuntimeError("nonzero does not support the out kwarg when as_tuple is True")
    indices, *count = _nonzero(torch.atleast_1d(input), size, fill_value, truncate)
    return (*indices.unbind(1), *count)


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`torch.masked_scatter`: a copy in which the i-th true slot has the i-th item of `source`.

    >>> mask = torch.tensor([True, False, True])
    >>> ut.masked_scatter(torch.zeros(3), mask, torch.tensor([7.0, 8.0]))
    tensor([7., 0., 8.])
    """
    _check_scatter("masked_scatter", input, mask, source)
    return _scatter(*_broadcast(input, mask), source)


def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`masked_scatter` in place. Returns `input`.

    >>> ut.masked_scatter_(torch.zeros(2), torch.tensor([False, True]), torch.tensor([7.0]))
    tensor([0., 7.])
    """
    _check_scatter("masked_scatter_", input, mask, source)
    mask = mask.expand(input.shape)
    if torch.compiler.is_compiling() or not can_write_directly(input, source):
        return input.copy_(_scatter(input, mask, source))
    if not is_writable(input, input, input.dtype):
        raise RuntimeError(
            "masked_scatter_(): more than one element of `input` refers to a single memory "
            "location: clone() it first"
        )
    _scatter_in_place(input, mask, source)
    return input


def _check_mask(function: str, mask: Tensor) -> None:
    if mask.dtype is not torch.bool:
        raise RuntimeError(f"{function}(): expected BoolTensor for mask, but it has {mask.dtype}")


def _check_scatter(function: str, input: Tensor, mask: Tensor, source: Tensor) -> None:
    check_tensors(function, input=input, mask=mask, source=source)
    _check_mask(function, mask)
    if source.dtype is not input.dtype:
        raise RuntimeError(
            f"{function}(): expected self and source to have same dtypes, but got {input.dtype} "
            f"and {source.dtype}"
        )


def _broadcast(input: Tensor, mask: Tensor) -> Pair:
    if input.shape == mask.shape:
        return input, mask
    if input.dim() >= mask.dim():
        pairs = zip(mask.shape, input.shape[input.dim() - mask.dim() :], strict=True)
        if all(own == 1 or own == extent for own, extent in pairs):
            return input, mask.expand(input.shape)  # which, unlike the below, a plan can do
    input, mask = torch.broadcast_tensors(input, mask)
    return input, mask


@operator(
    "masked_select_padded(Tensor input, Tensor mask, SymInt size, Scalar fill, bool truncate)"
    " -> (Tensor, Tensor)"
)
def _select_padded(input: Tensor, mask: Tensor, size: int, fill: complex, truncate: bool) -> Pair:
    size = capacity("masked_select", size, input, truncate)
    selected = up.select(input, mask, size=size, fill_value=fill)
    return selected.data, selected.count


@operator("masked_select(Tensor input, Tensor mask) -> Tensor")
def _select_all(input: Tensor, mask: Tensor) -> Tensor:
    return up.select(input, mask)


def _first_selected(derivative: Tensor, mask: Tensor, size: int) -> Tensor:
    """It truncates, since the forward pass has reported any overflow."""
    return _select_padded(derivative, mask, size, 0, True)[0]


def _save_mask(
    ctx: Context, inputs: tuple[Tensor, Tensor, *tuple[object, ...]], output: object
) -> None:
    ctx.rest = [each.shape if isinstance(each, Tensor) else each for each in inputs[2:]]
    save(ctx, inputs[1])


@operator("masked_spread(Tensor source, Tensor mask) -> Tensor")
def _spread(source: Tensor, mask: Tensor) -> Tensor:
    """`masked_scatter` over zeros."""
    result = source.new_empty(mask.shape)
    spread_under_mask(None, mask, source, result)
    return result


def _save_spread(ctx: Context, inputs: Pair, output: Tensor) -> None:
    ctx.length = inputs[0].shape[0]
    save(ctx, inputs[1])


_spread.fake(lambda source, mask: source.new_empty(mask.shape))
_spread.differentiate(
    _save_spread,
    lambda ctx, grad: (_first_selected(grad, ctx.saved_tensors[0], ctx.length), None),
    lambda ctx, tangent, _: _spread(tangent, ctx.saved_tensors[0]),
)


def _select_backward(ctx: Context, grad: Tensor, *_: object) -> Gradients:
    (mask,) = ctx.saved_tensors
    if ctx.rest:  # what was cut off gets zero
        grad = torch.constant_pad_nd(grad, (0, torch.sym_max(mask.numel() - grad.shape[0], 0)))
    return _spread(grad, mask), None, *[None] * len(ctx.rest)


def _select_jvp(ctx: Context, tangent: Tensor, *_: object) -> Tensor | Gradients:
    (mask,) = ctx.saved_tensors
    if ctx.rest:
        return _first_selected(tangent, mask, ctx.rest[0]), None
    return _select_all(tangent, mask)


_select_all.fake(lambda input, mask: input.new_empty(fake_length(None, input.numel())))
_select_padded.fake(lambda input, mask, size, *_: (input.new_empty(size), *fake_count(input, size)))
_select_all.differentiate(_save_mask, _select_backward, _select_jvp)
_select_padded.differentiate(_save_mask, _select_backward, _select_jvp)


@operator("masked_scatter_(Tensor(a!) input, Tensor mask, Tensor source) -> ()")
def _scatter_in_place(input: Tensor, mask: Tensor, source: Tensor) -> None:
    with _reporting_shortage(mask, source):
        up.masked_scatter(input, mask, source.reshape(-1))


@contextmanager
def _reporting_shortage(mask: Tensor, source: Tensor) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if mask.is_cuda or up.count(mask) <= source.numel():
            raise
        raise RuntimeError(f"{_SHORT_SOURCE}: {error}") from None


@operator("masked_scatter(Tensor input, Tensor mask, Tensor source) -> Tensor")
def _scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    result = input.new_empty(input.shape)
    with _reporting_shortage(mask, source):
        spread_under_mask(input, mask, source.reshape(-1), result)
    return result


@operator("masked_zeros(Tensor input, Tensor mask) -> Tensor")
def _zeroed(input: Tensor, mask: Tensor) -> Tensor:
    """`masked_fill` with 0, in one pass. It is its own transpose."""
    return up.transform(lambda x, is_set: np.where(is_set, up.cast(0, x.dtype), x), input, mask)


_zeroed.fake(lambda input, mask: input.new_empty(input.shape))
_zeroed.differentiate(
    _save_mask,
    lambda ctx, grad: (_zeroed(grad, ctx.saved_tensors[0]), None),
    lambda ctx, tangent, _: _zeroed(tangent, ctx.saved_tensors[0]),
)


def _scatter_backward(ctx: Context, grad: Tensor) -> Gradients:
    (mask,), (shape,) = ctx.saved_tensors, ctx.rest
    to_input, _, to_source = ctx.needs_input_grad[:3]
    return (
        _zeroed(grad, mask) if to_input else None,
        None,
        _first_selected(grad, mask, shape.numel()).view(shape) if to_source else None,
    )


def _scatter_jvp(ctx: Context, input: Tensor, _: object, source: Tensor) -> Tensor:
    return _scatter(input, ctx.saved_tensors[0], source)


_scatter.fake(lambda input, mask, source: input.new_empty(input.shape))
_scatter.differentiate(_save_mask, _scatter_backward, _scatter_jvp)


@operator("nonzero(Tensor input, SymInt? size, int fill, bool truncate) -> Tensor[]")
def _nonzero(input: Tensor, size: int | None, fill: int, truncate: bool) -> list[Tensor]:
    if size is None and (input.dim() == 1 or (input.dim() and input.numel() < _COUNT_FROM)):
        (found,) = up.nonzero(input.reshape(-1))
        rows = found.shape[0]
        if input.dim() > 1:
            positions, found = found, found.new_empty(input.dim(), rows)
            up.transform(_unravelled, positions, *input.shape[:0:-1], out=found.unbind(0))
        return [found.as_strided((rows, input.dim()), (1, rows))]
    if size is None:
        out = _columns(input, _count_nonzero(input))
        _write_nonzero(input, out, out.shape[0])
        return [out]
    out = _columns(input, size)
    return [out, _write_nonzero(input, out, capacity("nonzero", size, input, truncate), fill)]


def _unravelled(position: Traced, *extents: Traced) -> object:
    """The extents are those of all dimensions but the first, from the last."""
    indices: list[Traced] = []
    for extent in extents:
        position, index = divmod(position, extent)
        indices.insert(0, index)
    return position, *indices


def _count_nonzero(input: Tensor) -> int:
    refuse_capture(input, "nonzero", "size")
    return int(up.count(input).item())


def _columns(input: Tensor, rows: int) -> Tensor:
    """As in PyTorch, the indices along one dimension lie together in memory."""
    return input.new_empty_strided((rows, input.dim()), (1, rows), dtype=torch.int64)


def _write_nonzero(input: Tensor, out: Tensor, size: int, fill: int = 0) -> Tensor:
    """Returns the count."""
    columns = out.unbind(1) if input.dim() else None
    count: Tensor = up.nonzero(input, size=size, fill_value=fill, out=columns)[0].count
    return count


@_nonzero.fake
def _(input: Tensor, size: int | None, fill: int, truncate: bool) -> list[Tensor]:
    return [_columns(input, fake_length(size, input.numel())), *fake_count(input, size)]


_nonzero.has_no_gradient()


def _is_mask_for(input: Tensor, mask: Tensor) -> bool:
    """Whether it broadcasts to the shape of `input`."""
    if mask.dtype is not torch.bool or mask.device != input.device or mask.dim() > input.dim():
        return False
    return all(own in (1, n) for own, n in zip(mask.shape[::-1], input.shape[::-1], strict=False))


@route("masked_select", out="masked_select.out", work="masked_select")
def _(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> object:
    if not (is_served(input, bools=True) and _is_mask_for(input, mask)):
        return NotImplemented
    if not (out is None or is_writable(out, input, input.dtype)):
        return NotImplemented
    return written_out("masked_select", _select_all.kernel(input, mask.expand(input.shape)), out)


def _may_run_out(input: Tensor, mask: Tensor, source: Tensor) -> bool:
    return source.numel() < input.numel()


@route("masked_scatter_", work="masked_scatter", traps=_may_run_out)
def _(input: Tensor, mask: Tensor, source: Tensor) -> object:
    if not (is_served(input, bools=True) and _is_mask_for(input, mask)):
        return NotImplemented
    if source.device != input.device or not is_writable(input, input, source.dtype):
        return NotImplemented
    _scatter_in_place.kernel(input, mask.expand(input.shape), source)
    return input


@route("nonzero", out="nonzero.out", work="nonzero")
def _(input: Tensor, *, out: Tensor | None = None) -> object:
    if not is_served(input, bools=True):
        return NotImplemented
    if out is None:
        return _nonzero.kernel(input, None, 0, False)[0]
    if not is_writable(out, input, torch.int64):
        return NotImplemented
    eager_only("it asks PyTorch for a tensor's storage")
    if torch._C._is_alias_of(out, input):  # type: ignore[attr-defined]
        return NotImplemented
    shape = (_count_nonzero(input), input.dim())
    if out.shape != shape:
        resized(out, shape).as_strided_(shape, (1, shape[0]))
    _write_nonzero(input, out, shape[0])
    return out
