"""Sorts, totals, groups and shuffles of one sequence that is divided among processes.

Every rank of a `torch.distributed` group makes the same call, with its own part. The results,
joined in rank order, are what one device gives for the parts joined in rank order.
"""

try:
    import torch.distributed  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'upsweep.distributed needs PyTorch: run `pip install "upsweep[torch]"`', name=error.name
    ) from error

from upsweep.distributed.groups import group_reduce, unique_counts
from upsweep.distributed.order import sort, sort_by_key, topk
from upsweep.distributed.permute import shuffle
from upsweep.distributed.totals import reduce, scan
from upsweep.pickles import use_public_paths as _use_public_paths

__all__ = [
    "group_reduce",
    "reduce",
    "scan",
    "shuffle",
    "sort",
    "sort_by_key",
    "topk",
    "unique_counts",
]

_use_public_paths(__name__)
