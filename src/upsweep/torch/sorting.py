"""Sorts. All are stable, whatever `stable` says."""

from collections.abc import Sequence
from typing import Any

import torch

import upsweep as up
from upsweep.torch import picks
from upsweep.torch.arguments import (
    can_write,
    check_real,
    check_tensors,
    checked_index_dtype,
    wrapped_dim,
    written_out,
)
from upsweep.torch.crossovers import is_wide, pays_along
from upsweep.torch.library import Tensor, operator
from upsweep.torch.routing import route


def sort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: bool | None = False,
    index_dtype: Any = None,
    out: Any = None,
) -> Any:
    """`torch.sort`, with indices of type `index_dtype`, by default int64.

    >>> ut.sort(torch.tensor([5, 7, 5, 6]), descending=True).indices
    tensor([1, 3, 0, 2])
    """
    dim, index_dtype = checked("sort", input, dim, index_dtype)
    return picks.named("sort", picks.along(_sort, input, dim, descending, index_dtype), out)


def argsort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: bool = False,
    index_dtype: Any = None,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.argsort`, with indices of type `index_dtype`, by default int64.

    >>> ut.argsort(torch.tensor([5, 7, 5, 6]), index_dtype=torch.int32)
    tensor([0, 2, 3, 1], dtype=torch.int32)
    """
    dim, index_dtype = checked("argsort", input, dim, index_dtype)
    order = _argsort([input], dim, descending, index_dtype)
    return order if out is None else written_out("argsort", order, out)


def lexsort(keys: Tensor | Sequence[Tensor], dim: int = -1, *, index_dtype: Any = None) -> Tensor:
    """The indices that sort by several keys. As in NumPy, the last key counts most.

    `keys` is a sequence of tensors of one shape, or one tensor with a key in each row.

    >>> ut.lexsort((torch.tensor([0.5, 0.1, 0.3]), torch.tensor([1, 1, 0])))
    tensor([2, 1, 0])
    """
    if isinstance(keys, torch.Tensor) and keys.dim():
        keys = keys.unbind()
    if not isinstance(keys, tuple | list) or not keys:
        raise TypeError("lexsort(): `keys` must hold at least one tensor")
    for number, key in enumerate(keys):
        check_tensors("lexsort", **{f"keys[{number}]": key, "keys[0]": keys[0]})
        check_real("lexsort", key)
        if key.shape != keys[0].shape:
            raise ValueError(
                f"lexsort(): all keys need the same shape, but `keys[0]` has {list(keys[0].shape)} "
                f"and `keys[{number}]` has {list(key.shape)}"
            )
    dim, index_dtype = checked("lexsort", keys[0], dim, index_dtype)
    return _argsort(list(keys)[::-1], dim, False, index_dtype)


def checked(function: str, input: Tensor, dim: Any, index_dtype: Any = None) -> tuple[int, Any]:
    """The dimension along which `input` is to be ordered, and the type of its indices."""
    check_tensors(function, input=input)
    check_real(function, input)
    dim = wrapped_dim(dim, input)
    return dim, checked_index_dtype(index_dtype, input.shape[dim] if input.dim() else 1)


def _room(input: Tensor, index_dtype: Any) -> Any:
    """PyTorch's sort keeps the order in memory of the input's dimensions."""
    return torch.empty_like(input), torch.empty_like(input, dtype=index_dtype)


def _sorted_into(input: Tensor, dim: int, descending: bool, index_dtype: Any, out: Any) -> Any:
    positions = up.views.counting(input.shape[dim], dtype=index_dtype)
    return tuple(up.sort_by_key(input, positions, descending=descending, axis=dim, out=out))


@operator("sort(Tensor input, int dim, bool descending, ScalarType index) -> (Tensor, Tensor)")
def _sort(input: Tensor, dim: int, descending: bool, index: Any) -> Any:
    out = None if input.is_contiguous() else _room(input, index)
    return _sorted_into(input, dim, descending, index, out)


@_sort.fake
def _(input: Tensor, dim: int, descending: bool, index: Any) -> Any:
    if input.is_contiguous():
        return input.new_empty(input.shape), input.new_empty(input.shape, dtype=index)
    return _room(input, index)


picks.differentiate(_sort)


@operator("argsort(Tensor[] keys, int dim, bool descending, ScalarType index) -> Tensor")
def _argsort(keys: list[Tensor], dim: int, descending: bool, index: Any) -> Tensor:
    if not keys[0].dim():
        return keys[0].new_zeros((), dtype=index)
    items = tuple(keys) if len(keys) > 1 else keys[0]
    if index is torch.int64:
        return up.argsort(items, descending=descending, axis=dim)
    return up.argsort(items, descending=descending, axis=dim, dtype=index)


@_argsort.fake
def _(keys: list[Tensor], dim: int, descending: bool, index: Any) -> Tensor:
    return keys[0].new_empty(keys[0].shape, dtype=index)


_argsort.has_no_gradient()


@route("sort.stable", "sort.values_stable")
def _(
    input: Tensor,
    *,
    stable: bool | None,
    dim: int = -1,
    descending: bool = False,
    values: Tensor = None,
    indices: Tensor = None,
) -> Any:
    work = "sort" if input.is_floating_point() else "sort of integers"
    if not (pays_along(work, input, dim) and is_wide(input)):
        return NotImplemented
    if values is None:
        return _sort.kernel(input, dim, descending, torch.int64)
    if not can_write(input, values, indices):
        return NotImplemented
    if values.shape != input.shape or indices.shape != input.shape:
        if values.numel() or indices.numel():
            return NotImplemented
        for part in (values, indices):
            part.resize_(input.shape).as_strided_(input.shape, _dense_strides(input))
    return _sorted_into(input, dim, descending, torch.int64, (values, indices))


def _dense_strides(input: Tensor) -> Any:
    return torch.empty_like(input, device="meta").stride()
