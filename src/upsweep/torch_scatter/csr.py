"""Reductions and a gather by pointers, which need no sort.

The dimensions up to that of the pointers are flattened. Each list of pointers gains a segment at
either end, for the items that it leaves out, and so all the lists make one list of offsets.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from upsweep.torch.arguments import check_real
from upsweep.torch.counts import repeat_interleave
from upsweep.torch.dtypes import is_integral
from upsweep.torch.library import Pair
from upsweep.torch.places import along_dim, with_length
from upsweep.torch.segments import segment_numbers, segment_reduce
from upsweep.torch_scatter.arguments import (
    check_broadcast,
    check_out,
    check_reduce,
    divided,
    last_dim,
    length_for,
    written,
)
from upsweep.torch_scatter.extremes import extreme_groups, positions_along


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """The "sum", "mean", "min" or "max" of the items from each pointer up to the next.

    Segments lie along the last dimension of `indptr`. An empty one gives 0. `out` is overwritten.

    >>> torch_scatter.segment_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 3]), reduce="max")
    tensor([2, 4])
    """
    check_reduce("segment_csr", reduce)
    if reduce in ("min", "max"):
        return _extremes("segment_csr", src, indptr, out, reduce == "max")[0]
    return _reduced("segment_csr", src, indptr, out, reduce)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The sum of each segment, as in `segment_csr`.

    >>> torch_scatter.segment_sum_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2, 3]))
    tensor([3, 0, 4])
    """
    return _reduced("segment_sum_csr", src, indptr, out, "sum")


def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Another name for `segment_sum_csr`.

    >>> torch_scatter.segment_add_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2, 3]))
    tensor([3, 0, 4])
    """
    return _reduced("segment_add_csr", src, indptr, out, "sum")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The mean of each segment, as in `segment_csr`. Integers round towards zero.

    >>> torch_scatter.segment_mean_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2, 3]))
    tensor([1, 0, 4])
    """
    return _reduced("segment_mean_csr", src, indptr, out, "mean")


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Pair:
    """The least item of each segment and its first position, as in `scatter_max`.

    >>> torch_scatter.segment_min_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2, 3]))
    (tensor([1, 0, 4]), tensor([0, 3, 2]))
    """
    return _extremes("segment_min_csr", src, indptr, out, False)


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Pair:
    """The greatest item of each segment and its first position, as in `scatter_max`.

    >>> torch_scatter.segment_max_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2, 3]))
    (tensor([2, 0, 4]), tensor([1, 3, 2]))
    """
    return _extremes("segment_max_csr", src, indptr, out, True)


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each row of `src`, repeated over its segment. Without `out`, it waits for the last pointer.

    >>> torch_scatter.gather_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2, 3]))
    tensor([1, 1, 4])
    """
    dim = _checked_dim("gather_csr", src, indptr, out)
    if src.shape[dim] + 1 != indptr.shape[-1] and (src.shape[dim] or indptr.shape[-1]):
        raise RuntimeError(
            f"gather_csr(): `src` has {src.shape[dim]} rows along dimension {dim}, which need "
            f"{src.shape[dim] + 1} pointers, but `indptr` has {indptr.shape[-1]}"
        )
    if out is not None and out.dim() > dim:
        length = out.shape[dim]
    else:
        length = length_for("gather_csr", indptr, "out", 0)
    shape = with_length(src.shape, dim, length)
    check_out("gather_csr", out, shape)
    ends = 1, min(indptr.shape[-1], 1)
    rows = pad(src, (0, 0) * (src.dim() - 1 - dim) + ends).flatten(0, dim)
    counts = _offsets(indptr, shape).diff()
    result = repeat_interleave(rows, counts, 0, output_size=math.prod(shape[: dim + 1])).view(shape)
    if out is None or not indptr.shape[-1]:
        return result if out is None else out
    positions = torch.arange(length, device=src.device)
    is_covered = (positions >= indptr[..., :1]) & (positions < indptr[..., -1:])
    return out.copy_(torch.where(along_dim(is_covered, dim, src.dim()), result, out))


def _checked_dim(function: str, src: Tensor, indptr: Tensor, out: Tensor | None) -> int:
    dim = last_dim(function, src, "indptr", indptr, out)
    check_broadcast(function, "indptr", indptr.shape[:-1], src.shape)
    return dim


def _offsets(indptr: Tensor, shape: tuple[int, ...]) -> Tensor:
    """For items of this shape."""
    *lists, length = shape[: indptr.dim()]
    starts, count = pad(indptr, (1, 0)), math.prod(lists)
    if lists:
        shifts = torch.arange(count, device=indptr.device).view(*lists, 1) * length
        starts = (starts + shifts).flatten()
    return torch.cat((starts, starts.new_full((1,), count * length)))


def _inner(totals: Tensor, src: Tensor, indptr: Tensor) -> Tensor:
    """The totals of the segments that the pointers name."""
    dim, pointers = indptr.dim() - 1, indptr.shape[-1]
    totals = totals.view(with_length(src.shape, dim, pointers + 1))
    return totals.narrow(dim, 1, max(pointers - 1, 0)).contiguous()


def _reduced(function: str, src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> Tensor:
    dim = _checked_dim(function, src, indptr, out)
    rows, offsets = src.flatten(0, dim), _offsets(indptr, src.shape)
    if reduce != "mean":
        totals = segment_reduce(rows, offsets)
    else:
        counts = along_dim(offsets.diff(), 0, rows.dim())
        if is_integral(src.dtype):
            totals = divided(segment_reduce(rows, offsets), counts.clamp(min=1), "trunc")
        else:
            totals = segment_reduce(rows, offsets, "mean").masked_fill(counts == 0, 0)
    result = _inner(totals.to(src.dtype), src, indptr)
    if out is not None:  # asking a tracked result for its shape would end a recording
        check_out(function, out, result.shape)
    return written(result, out)


def _extremes(
    function: str, src: Tensor, indptr: Tensor, out: Tensor | None, largest: bool
) -> Pair:
    dim = _checked_dim(function, src, indptr, out)
    check_real(function, src)
    rows, offsets = src.flatten(0, dim), _offsets(indptr, src.shape)
    index = segment_numbers(offsets, rows.shape[0])
    results = extreme_groups(rows, 0, index, offsets.shape[0] - 1, offsets, largest)
    values, positions = (_inner(each, src, indptr) for each in results)
    check_out(function, out, values.shape)
    if dim:
        positions = positions_along(positions, src.shape[: dim + 1], dim)
    return written(values, out), positions
