"""One call of each operator, as a function of a float matrix, for the tests that all must pass."""

from contextlib import suppress

import pytest
import torch
from torch.utils._pytree import tree_leaves

import upsweep as up
import upsweep.torch as ut
import upsweep.torch_scatter as ts
from upsweep.torch_scatter.sums import sum_sorted


def _ids(x):
    return (x.detach().abs() * 4).long().flatten() % 4


def _counts(x, dim):
    """0, 2, 1, 1, ...: their sum is their number."""
    positions = torch.arange(x.shape[dim], device=x.device)
    return torch.where(positions < 2, 2 * positions, 1)


def _stripes(x):
    return torch.arange(x.shape[1], device=x.device) % 3 != 1


def _places(x):
    """An index for each item, along either dimension. None is 3."""
    return (x.detach().abs() * 64).long() % 3


def _row_places(x):
    return _places(x)[:, :1].expand_as(x)


def _reducing(reduce, include_self, dim, places):
    def call(x):
        return ut.scatter_reduce(x.cos(), dim, places(x), x, reduce, include_self=include_self)

    return call


def _experts(x):
    """Two choices among three experts, some of them dropped."""
    return (x.detach()[:, :2].abs() * 64).long() % 4 - 1


def _mixture(x):
    rows, _, slots = ut.moe_permute(x, _experts(x), 3)
    return ut.moe_unpermute(rows.sin(), slots, x[:, 1:3].cos())


DIFFERENTIABLE = {
    "sort": lambda x: ut.sort(x, descending=True),
    "sort of a transpose": lambda x: ut.sort(x.t(), 0, index_dtype=torch.int32),
    "topk": lambda x: ut.topk(x, 2),
    "kthvalue": lambda x: ut.kthvalue(x, 2, keepdim=True),
    "median": lambda x: ut.median(x, 1),
    "median of all": ut.median,
    "mode": ut.mode,
    "cumsum": lambda x: ut.cumsum(x, 1),
    "cumprod": lambda x: ut.cumprod(x, 1),
    "cummax": lambda x: ut.cummax(x, 1),
    "cummin": lambda x: ut.cummin(x, 0),
    "logcumsumexp": lambda x: ut.logcumsumexp(x, 1),
    "gather": lambda x: ut.gather(x, 1, _places(x)[1:]),
    "gather of whole rows": lambda x: ut.gather(x, 1, _places(x)),
    "scatter_add of items": lambda x: ut.scatter_add(x, 0, _places(x), x * x),
    "index_select": lambda x: ut.index_select(x, 1, _places(x)[0]),
    "scatter_add": lambda x: ut.scatter_add(x, 0, _row_places(x), x * x),
    "scatter_reduce, sum": _reducing("sum", False, 1, _places),
    "scatter_reduce, prod": _reducing("prod", True, 0, _row_places),
    "scatter_reduce, mean": _reducing("mean", False, 0, _row_places),
    "scatter_reduce, amax": _reducing("amax", False, 0, _row_places),
    "scatter_reduce, amin": _reducing("amin", True, 1, _places),
    "moe_permute": lambda x: ut.moe_permute(x, _experts(x).int(), 3, align=2, capacity=2),
    "moe_unpermute": _mixture,
    "graph sum, in order": lambda x: sum_sorted(x, 0, _places(x)[:, 0], 4)[0],
    "graph max": lambda x: ts.scatter_max(x, _places(x)[:, 0], 0, dim_size=4),
    "graph softmax": lambda x: ts.scatter_softmax(x, _places(x)[0], 1, dim_size=4),
    "graph log_softmax": lambda x: ts.scatter_log_softmax(x, _places(x), 0, dim_size=4),
    "graph min by pointers": lambda x: ts.segment_min_csr(x, _places(x)[:, :3].cumsum(1)),
    "masked_scatter": lambda x: ut.masked_scatter(x, _stripes(x), x * x),
    "masked_scatter_": lambda x: ut.masked_scatter_(2 * x, _stripes(x), x * x),
    "masked_select, padded": lambda x: ut.masked_select(x, _stripes(x), size=x.numel() + 1),
    "masked_select, cut off": lambda x: ut.masked_select(x, _stripes(x), size=3, truncate=True),
    "bincount, sized": lambda x: ut.bincount(_ids(x), x.flatten(), length=5),
    "repeat_interleave of rows": lambda x: ut.repeat_interleave(
        x, _counts(x, 0), 0, output_size=x.shape[0]
    ),
    "repeat_interleave of columns": lambda x: ut.repeat_interleave(
        x, _counts(x, 1), 1, output_size=x.shape[1]
    ),
    "repeat_interleave by an int": lambda x: ut.repeat_interleave(x, 2),
    "masked_select": lambda x: ut.masked_select(x, _stripes(x)),
    "repeat_interleave": lambda x: ut.repeat_interleave(x, _counts(x, 0), 0),
}

CALLS = {
    **DIFFERENTIABLE,
    "argsort": ut.argsort,
    "isin": lambda x: ut.isin(_ids(x), _ids(x)[:2], invert=True),
    "histc": lambda x: ut.histc(x, 5, -1, 1),
    "histc of its own range": lambda x: ut.histc(x, 5),
    "lexsort": lambda x: ut.lexsort((x, x > 0)),
    "searchsorted": lambda x: ut.searchsorted(ut.sort(x).values, x, right=True),
    "searchsorted of a number": lambda x: ut.searchsorted(x[0], 0.25, sorter=ut.argsort(x[0])),
    "masked_scatter_, untracked": lambda x: ut.masked_scatter_(x.detach() * 2, x > 0, x.detach()),
    "nonzero, sized": lambda x: ut.nonzero(x > 0, size=7, fill_value=-1, truncate=True),
    "unique, sized": lambda x: ut.unique(_ids(x), True, True, True, return_index=True, size=6),
    "unique rows, sized": lambda x: ut.unique(
        _ids(x).unflatten(0, (x.numel() // 2, 2)), dim=0, size=20
    ),
    "unique_consecutive, sized": lambda x: ut.unique_consecutive(
        _ids(x), True, True, size=9, truncate=True
    ),
    "repeated positions": lambda x: ut.repeat_interleave(_counts(x, 1), output_size=x.shape[1]),
    "nonzero": lambda x: ut.nonzero(x > 0),
    "nonzero, flat": lambda x: ut.nonzero(_ids(x), as_tuple=True),
    "bincount": lambda x: ut.bincount(_ids(x)),
    "unique": lambda x: ut.unique(_ids(x), return_inverse=True),
    "unique_consecutive": lambda x: ut.unique_consecutive(_ids(x).view(2, -1), dim=1),
}

WAITING = (
    "masked_select",
    "repeat_interleave",
    "nonzero",
    "nonzero, flat",
    "bincount",
    "unique",
    "unique_consecutive",
)


def matrix(device, shape=(4, 6), dtype=torch.float32, seed=0):
    seeded = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=seeded, dtype=dtype).to(device).requires_grad_()


def with_gradient(call, x):
    """The results, then the gradient of a projection of them, if they have one."""
    results = tree_leaves(call(x))
    tracked = [result for result in results if result.requires_grad]
    if tracked:
        results += torch.autograd.grad(tracked, x, [result.detach().cos() for result in tracked])
    return [result.detach() for result in results]


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def assert_fails(call, error, match=None):
    """A GPU defers the error, and several of its kernels may report the same data."""
    with pytest.raises(error, match=match):
        call(), up.synchronize()
    with suppress(error):
        up.synchronize()


def assert_trapped(process):
    """Whichever library next calls the driver reports the assertion, in its own words."""
    assert process.returncode
    assert "_assert_async" in process.stdout + process.stderr, process.stderr
    assert "device-side assert" in process.stderr or "CUDA_ERROR_ASSERT" in process.stderr
