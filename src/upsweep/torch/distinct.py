"""Distinct items, and runs of equal ones."""

from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias, Unpack, overload

import numpy as np
import torch
from torch import Tensor

import upsweep as up
from upsweep.torch.arguments import check_real, check_tensors, existing_dim
from upsweep.torch.crossovers import DECLINED, Case, is_served
from upsweep.torch.lengths import Padding, capacity, checked_padding, fake_count, fake_length
from upsweep.torch.library import Context, Operator, operator
from upsweep.torch.routing import route

_NARROW_SLICE = 8  # items, up to which slices are routed

Results: TypeAlias = Tensor | tuple[Tensor, ...]
_Padding: TypeAlias = tuple[int | None, complex, bool]  # size, fill_value, truncate
_Unique: TypeAlias = Operator[list[Tensor], Tensor, bool, bool, bool, bool, *_Padding]


@overload
def unique(input: Tensor, sorted: bool = True, *, dim: int | None = None) -> Tensor: ...
@overload
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    return_index: bool = False,
    **padding: Unpack[Padding],
) -> Results: ...
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    return_index: bool = False,
    size: int | None = None,
    fill_value: complex = 0,
    truncate: bool = False,
) -> Results:
    """`torch.unique`. `return_index` adds where each value first occurs.

    The results come in NumPy's order: values, index, inverse, counts. With `size` they are padded
    to that length and followed by their count, and the call never waits. More than `size` values
    are an `OverflowError`, unless `truncate`.

    >>> ut.unique(torch.tensor([6, 2, 6, 9]), return_counts=True, size=4)
    (tensor([2, 6, 9, 0]), tensor([1, 2, 1, 0]), tensor(3))
    """
    padding = size, fill_value, truncate
    return _call(_unique, input, dim, (return_index, return_inverse, return_counts), padding)


@overload
def unique_consecutive(input: Tensor, *, dim: int | None = None) -> Tensor: ...
@overload
def unique_consecutive(
    input: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    **padding: Unpack[Padding],
) -> Results: ...
def unique_consecutive(
    input: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    size: int | None = None,
    fill_value: complex = 0,
    truncate: bool = False,
) -> Results:
    """`torch.unique_consecutive`, with `size` as in `unique`.

    >>> ut.unique_consecutive(torch.tensor([1, 1, 2, 1]), return_counts=True)
    (tensor([1, 2, 1]), tensor([2, 1, 1]))
    """
    padding = size, fill_value, truncate
    return _call(_runs, input, dim, (False, return_inverse, return_counts), padding)


def _call(
    op: _Unique, input: Tensor, dim: int | None, wanted: tuple[bool, ...], padding: _Padding
) -> Results:
    check_tensors(op.name, input=input)
    check_real(op.name, input)
    padding = checked_padding(op.name, *padding)
    if dim is not None:
        dim = existing_dim(dim, input)
        input = input.movedim(dim, 0)
        if any(length == 0 for length in input.shape[1:]):
            raise RuntimeError(
                "There are 0 sized dimensions, and they aren't selected, "
                "so unique cannot be applied"
            )
    index, inverse, counts = bool(wanted[0]), bool(wanted[1]), bool(wanted[2])
    values, *rest = op(input, dim is not None, index, inverse, counts, *padding)
    values = _moved_back(values, dim)
    return (values, *rest) if rest else values


def _moved_back(slices: Tensor, dim: int | None) -> Tensor:
    """With PyTorch's strides, which differ between devices."""
    if not dim:
        return slices
    values = slices.movedim(0, dim)
    return values.contiguous() if values.is_cuda else values


_SIGNATURE = (
    "(Tensor input, bool rows, bool index, bool inverse, bool counts, SymInt? size, Scalar fill,"
    " bool truncate) -> Tensor[]"
)


@operator(f"unique{_SIGNATURE}")
def _unique(
    input: Tensor, rows: bool, index: bool, inverse: bool, counts: bool, *padding: *_Padding
) -> list[Tensor]:
    size, fill, truncate = padding
    size = capacity("unique", size, input, truncate)
    options: dict[str, Any] = {"axis": 0 if rows else None, "size": size, "fill_value": fill}
    if index or (inverse and counts):
        found = up.unique_all(input, **options)
        parts = [part for part, on in zip(found, (True, index, inverse, counts), strict=True) if on]
    elif inverse or counts:
        parts = list((up.unique_inverse if inverse else up.unique_counts)(input, **options))
    else:
        parts = [up.unique_values(input, **options)]
    return _plain(parts)


@operator(f"unique_consecutive{_SIGNATURE}")
def _runs(
    input: Tensor, rows: bool, index: bool, inverse: bool, counts: bool, *padding: *_Padding
) -> list[Tensor]:
    size, fill, truncate = padding
    size = capacity("unique_consecutive", size, input, truncate)
    items = input if rows else input.reshape(-1)
    numbers = _run_numbers(items) if inverse or items.dim() > 1 else None
    values: Tensor | up.Bounded
    if numbers is not None and items.dim() > 1:
        numbered = numbers, up.views.counting(items.shape[0])
        runs = up.run_length_encode(
            numbered, equal=lambda a, b: a[0] == b[0], size=size, fill_value=integer_fill(fill)
        )
        values, lengths = up.gather(items, runs.values[1], fill_value=fill), runs.counts
    elif counts:
        values, lengths = up.run_length_encode(items, size=size, fill_value=fill)
    else:
        values, lengths = up.unique_consecutive(items, size=size, fill_value=fill), None
    parts = [values]
    if numbers is not None and inverse:
        parts.append(numbers if rows else numbers.view(input.shape))
    return _plain([*parts, lengths] if counts else parts)


def _run_numbers(items: Tensor) -> Tensor:
    numbers = items.new_empty(items.shape[0], dtype=torch.int64)
    numbers[:1].zero_()
    if items.shape[0] > 1:
        rows = items.flatten(1) if items.dim() > 1 else items
        differs = up.views.map(np.not_equal, rows[1:], rows[:-1])
        up.scan(up.any(differs, axis=1) if rows.dim() > 1 else differs, out=numbers[1:])
    return numbers


def integer_fill(fill: complex) -> int:
    """The padding for counts: zero if `fill` suits only the values, as NaN does."""
    return int(fill.real) if float(fill.real).is_integer() and abs(fill) < 2**63 else 0


def _plain(parts: Sequence[Any]) -> list[Tensor]:
    if not isinstance(parts[0], up.Bounded):
        return list(parts)
    return [
        *(part.data if isinstance(part, up.Bounded) else part for part in parts),
        parts[0].count,
    ]


def _fake(
    input: Tensor, rows: bool, index: bool, inverse: bool, counts: bool, *padding: *_Padding
) -> list[Tensor]:
    length = fake_length(size := padding[0], input.numel())
    shapes = (index, (length,)), (inverse, input.shape[: 1 if rows else None]), (counts, (length,))
    return [
        input.new_empty((length, *input.shape[1:]) if rows else (length,)),
        *(input.new_empty(shape, dtype=torch.int64) for wanted, shape in shapes if wanted),
        *fake_count(input, size),
    ]


def _no_derivative(ctx: Context, *_: object) -> NoReturn:
    raise NotImplementedError("the derivative for 'unique' is not implemented, as in PyTorch")


for _op in (_unique, _runs):
    _op.fake(_fake)
    _op.differentiate(lambda ctx, inputs, output: None, _no_derivative)


def _routed(op: _Unique, input: Tensor, dim: int | None, inverse: bool, counts: bool) -> Any:
    """aten always returns three tensors, of which those not asked for are empty."""
    if not is_served(input, bools=True):
        return NotImplemented
    items = input.movedim(dim, 0) if dim else input
    values, *rest = op.kernel(items, dim is not None, False, inverse, counts, None, 0, False)
    parts = (
        rest.pop(0) if on else input.new_empty(0, dtype=torch.int64) for on in (inverse, counts)
    )
    return _moved_back(values, dim), *parts


def _case_of_slices(input: Tensor, dim: int, *_: object) -> Case:
    size = input.numel()
    is_narrow = -input.ndim <= dim < input.ndim and size <= _NARROW_SLICE * input.size(dim)
    return ("slices", size) if is_narrow else DECLINED


def _case_of_runs(
    input: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> Case:
    return ("", input.numel()) if dim is None else _case_of_slices(input, dim)


@route("_unique", work="unique")
def _(input: Tensor, sorted: bool = True, inverse: bool = False) -> object:
    found = _routed(_unique, input, None, inverse, False)
    return found if found is NotImplemented else found[:2]


@route("_unique2", work="unique")
def _(input: Tensor, sorted: bool = True, inverse: bool = False, counts: bool = False) -> object:
    return _routed(_unique, input, None, inverse, counts)


@route("unique_dim", work="unique", classify=_case_of_slices)
def _(
    input: Tensor, dim: int, sorted: bool = True, inverse: bool = False, counts: bool = False
) -> object:
    return _routed(_unique, input, dim, inverse, counts)


@route("unique_consecutive", work="unique_consecutive", classify=_case_of_runs)
def _(input: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None) -> object:
    return _routed(_runs, input, dim, inverse, counts)
