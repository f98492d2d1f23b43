"""Finds the sizes from which a routed call is as fast as PyTorch's own.

    python -m benchmarks.routes cuda 'sort*' 'cumsum, flat'

Prints PyTorch's wall time over ours at each size, with our Python included. On the CPU both
get one core. The thresholds in `upsweep/torch/crossovers.py` come from it.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from typing import Any

import torch

import upsweep as up
import upsweep.torch as ut
from upsweep.torch import routing

POWERS = {"cuda": range(14, 27, 2), "cpu": range(12, 21, 2)}
WIDTHS = (8, 64, 512, 4096, 32768)
VOCABULARY = 50_000

Work = Callable[[torch.Tensor], Callable[[], Any]]


def _along(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    return lambda x, dim: lambda: function(x, *arguments, dim=dim)


ALONG = {
    "sort": _along(torch.sort),
    "topk 8": _along(torch.topk, 8),
    "topk quarter": lambda x, dim: lambda: x.topk(x.shape[dim] // 4, dim),
    "kthvalue": lambda x, dim: lambda: x.kthvalue(x.shape[dim] // 3, dim),
    "median": _along(torch.median),
    "mode": _along(torch.mode),
    "cumsum": _along(torch.cumsum),
    "cummax": _along(torch.cummax),
}


def _with(make: Callable[..., Any], call: Callable[..., Any]) -> Work:
    def work(x: torch.Tensor) -> Callable[[], Any]:
        made = make(x)
        return lambda: call(x, made)

    return work


def _mask(x: torch.Tensor) -> torch.Tensor:
    return torch.rand(x.shape, device=x.device) < 0.5


def _ids(x: torch.Tensor, limit: int = 1 << 20) -> torch.Tensor:
    return torch.randint(limit, x.shape, device=x.device)


def _sorted(x: torch.Tensor) -> torch.Tensor:
    return x.sort().values


def _updates(x: torch.Tensor, divisor: int, width: int, count: int) -> tuple[torch.Tensor, ...]:
    ids = _ids(x[::divisor], count)
    return ids, x.new_ones(len(ids), width)


def _index_put(divisor: int, width: int) -> Work:
    def work(x: torch.Tensor) -> Callable[[], Any]:
        table, (ids, rows) = x.new_zeros(VOCABULARY, width), _updates(x, divisor, width, VOCABULARY)
        return lambda: table.index_put_((ids,), rows, accumulate=True)

    return work


def _embedding_backward(divisor: int, width: int, count: int = VOCABULARY) -> Work:
    def work(x: torch.Tensor) -> Callable[[], Any]:
        ids, rows = _updates(x, divisor, width, count)
        return lambda: torch.ops.aten.embedding_dense_backward(rows, ids, count, -1, False)

    return work


WHOLE: dict[str, Work] = {
    "median of all": lambda x: x.median,
    "unique": lambda x: x.unique,
    "unique, inverse": lambda x: lambda: x.unique(return_inverse=True, return_counts=True),
    "unique, ids": _with(_ids, lambda x, ids: ids.unique()),
    "unique, inverse of ids": _with(_ids, lambda x, ids: ids.unique(return_inverse=True)),
    "unique, rows of 4": _with(_ids, lambda x, ids: ids.view(-1, 4).unique(dim=0)),
    "unique, rows of 256": _with(_ids, lambda x, ids: ids.view(-1, 256).unique(dim=0)),
    "runs": _with(_sorted, lambda x, runs: runs.unique_consecutive()),
    "runs, inverse": _with(_sorted, lambda x, runs: runs.unique_consecutive(True, True)),
    "runs, rows of 4": lambda x: lambda: x.view(-1, 4).unique_consecutive(dim=0),
    "masked_select": _with(_mask, torch.masked_select),
    "masked_scatter": _with(_mask, lambda x, mask: x.masked_scatter(mask, x)),
    "nonzero": _with(_mask, lambda x, mask: mask.nonzero()),
    "nonzero, 2-d": _with(_mask, lambda x, mask: mask.view(-1, 256).nonzero()),
    "bincount, 2^20 bins": _with(_ids, lambda x, ids: ids.bincount()),
    "bincount, 256 bins": _with(lambda x: _ids(x, 256), lambda x, ids: ids.bincount()),
    "repeat, few": _with(lambda x: _ids(x, 4), lambda x, counts: torch.repeat_interleave(counts)),
    "repeat, many": _with(
        lambda x: _ids(x[::128], 256), lambda x, counts: torch.repeat_interleave(counts)
    ),
    "searchsorted, n in n": _with(_sorted, lambda x, ordered: torch.searchsorted(ordered, x)),
    "searchsorted, n in 2^16": _with(
        lambda x: _sorted(x[: 1 << 16]), lambda x, ordered: torch.searchsorted(ordered, x)
    ),
    "searchsorted, n in 256": _with(
        lambda x: _sorted(x[:256]), lambda x, ordered: torch.searchsorted(ordered, x)
    ),
    "index_put, n / 4": _index_put(4, 1),
    "index_put, n / 16 rows of 128": _index_put(16, 128),
    "index_put, n / 4 pairs": _with(
        lambda x: (_ids(x[::4], 1 << 10), _ids(x[::4], 1 << 10), x.new_zeros(1 << 10, 1 << 10)),
        lambda x, made: made[2].index_put_(made[:2], x[: len(made[0])], accumulate=True),
    ),
    "embedding backward, n / 8 rows of 16": _embedding_backward(8, 16),
    "embedding backward, n / 16 rows of 128": _embedding_backward(16, 128),
    "embedding backward, the same in 2^20": _embedding_backward(16, 128, 1 << 20),
    "embedding backward, n / 512 rows of 4096": _embedding_backward(512, 4096),
    "randperm": lambda x: lambda: torch.randperm(len(x), device=x.device),
}


def works() -> Iterator[tuple[str, int, Work]]:
    """The name of each, the fewest items it needs, and what makes its call from a flat input."""
    for name, work in ALONG.items():
        yield f"{name}, flat", 1, lambda x, work=work: work(x, 0)
        for n in WIDTHS:
            yield f"{name}, rows of {n}", 2 * n, lambda x, w=work, n=n: w(x.view(-1, n), 1)
        for n in WIDTHS[1::2]:
            yield f"{name}, columns of {n}", 2 * n, lambda x, w=work, n=n: w(x.view(n, -1), 0)
    yield from ((name, 1, work) for name, work in WHOLE.items())


def seconds(call: Callable[[], Any], device: str, budget: float = 0.002) -> float:
    """Of a call that starts on an idle device and is waited for."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    clock = time.perf_counter if device == "cuda" else time.thread_time
    times: list[float] = []
    while len(times) < 2 or (sum(times[1:]) < budget and len(times) < 8):
        wait()
        start = clock()
        call()
        wait()
        times.append(clock() - start)
    return statistics.median(times[1:])


def ratios(work: Work, least: int, keys: torch.Tensor) -> Iterator[str]:
    device, settled = keys.device.type, False
    for power in POWERS[device]:
        if settled or 2**power < least:
            yield ""
            continue
        call = work(keys[: 2**power])
        theirs = seconds(call, device)
        with ut.enabled(device, randperm=True):
            ours = seconds(call, device)
        settled = theirs > 4 * ours and theirs > 0.002
        yield f"{theirs / ours:.2f}"


def main(device: str, *patterns: str, dtype: torch.dtype = torch.float32) -> None:
    routing.any_size = True
    torch.set_num_threads(1)
    up.set_num_threads(1)
    keys = (1000 * torch.randn(2 ** POWERS[device][-1], device=device)).to(dtype)
    print(" " * 32, *(f"{f'2^{power}':>6}" for power in POWERS[device]))
    for name, least, work in works():
        if not patterns or any(fnmatch(name, pattern) for pattern in patterns):
            print(f"{name:32}", *(f"{ratio:>6}" for ratio in ratios(work, least, keys)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
