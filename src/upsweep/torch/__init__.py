"""PyTorch's operators on Upsweep, for CPU and CUDA tensors, and a switch that routes to them."""

from upsweep.torch.counts import bincount, repeat_interleave
from upsweep.torch.distinct import unique, unique_consecutive
from upsweep.torch.masks import masked_scatter, masked_scatter_, masked_select, nonzero
from upsweep.torch.permutation import randperm
from upsweep.torch.routing import disable, enable, enabled, routed_calls
from upsweep.torch.scan import cummax, cummin, cumprod, cumsum
from upsweep.torch.search import searchsorted
from upsweep.torch.selection import kthvalue, median, mode, topk
from upsweep.torch.sorting import argsort, lexsort, sort

__all__ = [
    "argsort",
    "bincount",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "disable",
    "enable",
    "enabled",
    "kthvalue",
    "lexsort",
    "masked_scatter",
    "masked_scatter_",
    "masked_select",
    "median",
    "mode",
    "nonzero",
    "randperm",
    "repeat_interleave",
    "routed_calls",
    "searchsorted",
    "sort",
    "topk",
    "unique",
    "unique_consecutive",
]
