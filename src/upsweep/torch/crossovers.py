"""Which of PyTorch's calls to route: those that we serve, from the size at which we win.

Sizes are powers of two, of the number of items. `python -m benchmarks.routes` measured them in wall
time, on an H100 or H200 and on one CPU core, mostly with float32 keys. Each is the worst over the
shapes that it stands for.
"""

from math import inf as NEVER

import torch
from torch import Tensor

from upsweep.torch.dtypes import REALS
from upsweep.torch.routing import is_large

SHORT, LONG = 64, 2048
"""Rows of up to `SHORT` items are short, and those of over `LONG` are long."""

# For a single row; short, medium and long rows; short or medium columns; and long columns.
ALONG_ON_A_GPU = {
    "sort": (24, 23, 24, 26, 24, NEVER),
    "sort of integers": (24, 23, 24, 26, 24, NEVER),
    "topk": (25, 24, 24, 26, 24, 24),
    "topk of many": (26, 24, NEVER, 26, NEVER, NEVER),
    "kthvalue": (18, 26, 24, 26, 24, 24),
    "median": (20, 26, 26, NEVER, 26, 26),
    "mode": (22, 24, 24, 18, 24, 18),
    "cumsum": (26, 22, NEVER, NEVER, NEVER, 16),
    "cummax": (18, 22, NEVER, NEVER, NEVER, 16),
}
ALONG_ON_THE_CPU = {
    "sort": (12, 18, 16, 16, 16, 16),
    "sort of integers": (20, 18, 16, 16, 16, 16),
    "topk": (18, NEVER, NEVER, NEVER, NEVER, NEVER),
    "topk of many": (18, NEVER, NEVER, NEVER, NEVER, NEVER),
    "kthvalue": (18, NEVER, 18, 18, 18, 16),
    "median": (18, 18, 18, 18, NEVER, 18),
    "mode": (14, 20, 18, 16, 16, 16),
    "cumsum": (24, NEVER, NEVER, NEVER, 16, 18),
    "cummax": (NEVER, NEVER, NEVER, NEVER, 18, 18),
}

# On a GPU, and on the CPU.
WHOLE = {
    "median of all": (23, 18),
    "unique": (NEVER, 18),
    "unique with inverse": (24, 18),
    "unique of slices": (22, 12),
    "unique_consecutive": (NEVER, NEVER),
    "unique_consecutive of slices": (23, 14),
    "masked_select": (25, 16),
    "masked_scatter": (25, 16),
    "nonzero": (NEVER, 16),
    "nonzero, N-d": (NEVER, 18),
    "bincount": (NEVER, NEVER),
    "repeat_interleave": (23, NEVER),
    "searchsorted": (23, 12),
    "randperm": (20, 22),
}

FEW = 16
"""Above this k, a `topk` counts as "topk of many"."""

NARROW_SLICE = 8
"""`unique` of slices is routed for up to this many items in each."""

# On an H100, for evenly spread indices, which suit PyTorch best. On the CPU we never win.
INDEX_PUT, INDEX_PUT_OF_SEVERAL = 22, 23
"""Powers of two of the items in an index tensor."""

EMBEDDING_BACKWARD, NARROWEST_ROW = 27, 64
"""A power of two of indices times row width. Narrower rows cost PyTorch as much as 64 items."""

FEW_REPEATS = 4
"""`repeat_interleave` is routed for up to this many repeats of an item, on average."""

LONG_HAYSTACK = 2**16
"""On a GPU, `searchsorted` is routed from this length."""


def is_faster(work: str, input: Tensor, *, bools: bool = False, size: int | None = None) -> bool:
    """For work on a whole tensor, which may hold real numbers and perhaps bools."""
    cuda, cpu = WHOLE[work]
    return is_large(input, cuda=2**cuda, cpu=2**cpu, size=size) and _is_served(input, bools)


def is_faster_along(work: str, input: Tensor, dim: int, *, bools: bool = False) -> bool:
    """For work along a dimension, which may be out of range."""
    sizes = (ALONG_ON_A_GPU if input.is_cuda else ALONG_ON_THE_CPU)[work]
    if not (_reaches(input, min(sizes)) and -input.dim() <= dim < input.dim()):
        return False
    length = input.shape[dim]
    if length == input.numel():
        layout = 0
    elif input.stride(dim) == 1 and dim % input.dim() == input.dim() - 1:
        layout = 1 + (length > SHORT) + (length > LONG)
    else:
        layout = 4 + (length > LONG)
    return _reaches(input, sizes[layout]) and _is_served(input, bools)


def is_wide(input: Tensor) -> bool:
    """PyTorch sorts and selects among bytes in one pass, which we do not beat."""
    return input.element_size() > 1


def _reaches(input: Tensor, power: float) -> bool:
    return is_large(input, cuda=2**power, cpu=2**power)


def _is_served(input: Tensor, bools: bool) -> bool:
    return input.dim() > 0 and (input.dtype in REALS or (bools and input.dtype is torch.bool))
