"""PyTorch's operators on Upsweep, for CPU and CUDA tensors, and a switch that routes to them."""

from sys import modules as _modules

from upsweep.pickles import use_public_paths as _use_public_paths
from upsweep.torch.bags import EmbeddingBag, embedding_bag
from upsweep.torch.counts import bincount, repeat_interleave
from upsweep.torch.distinct import unique, unique_consecutive
from upsweep.torch.embeddings import Embedding, embedding
from upsweep.torch.experts import Permuted, moe_permute, moe_unpermute
from upsweep.torch.gathering import gather, index_select
from upsweep.torch.histograms import histc
from upsweep.torch.indexing import index_add, index_add_, index_put, index_put_
from upsweep.torch.library import public as _public
from upsweep.torch.log_sums import logcumsumexp
from upsweep.torch.masks import masked_scatter, masked_scatter_, masked_select, nonzero
from upsweep.torch.membership import isin
from upsweep.torch.permutation import randperm
from upsweep.torch.recurrence import linear_recurrence
from upsweep.torch.routing import disable, enable, enabled, routed_calls
from upsweep.torch.scan import cummax, cummin, cumprod, cumsum
from upsweep.torch.scattering import scatter_add, scatter_reduce
from upsweep.torch.search import searchsorted
from upsweep.torch.segments import segment_reduce
from upsweep.torch.selection import kthvalue, median, mode, topk
from upsweep.torch.sorting import argsort, lexsort, sort

# isort: split
# The rules for `vmap` name the operators, so they come last.
from upsweep.torch import batching as _batching  # noqa: F401

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "Permuted",
    "argsort",
    "bincount",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "disable",
    "embedding",
    "embedding_bag",
    "enable",
    "enabled",
    "gather",
    "histc",
    "index_add",
    "index_add_",
    "index_put",
    "index_put_",
    "index_select",
    "isin",
    "kthvalue",
    "lexsort",
    "linear_recurrence",
    "logcumsumexp",
    "masked_scatter",
    "masked_scatter_",
    "masked_select",
    "median",
    "mode",
    "moe_permute",
    "moe_unpermute",
    "nonzero",
    "randperm",
    "repeat_interleave",
    "routed_calls",
    "scatter_add",
    "scatter_reduce",
    "searchsorted",
    "segment_reduce",
    "sort",
    "topk",
    "unique",
    "unique_consecutive",
]

# The others are classes, change settings, or draw from PyTorch's generator.
for _name in set(__all__) - {"disable", "enable", "enabled", "randperm", "routed_calls"}:
    if _name.islower():
        globals()[_name] = _function = _public(globals()[_name])
        setattr(_modules[_function.__module__], _name, _function)  # where old pickles look for it
_use_public_paths(__name__)
