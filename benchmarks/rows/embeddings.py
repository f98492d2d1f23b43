"""The rows for `upsweep.torch`'s `index_put` and embeddings, on a GPU."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import upsweep.torch as ut
from benchmarks.rows import Data, Row
from benchmarks.rows.groups import IDS, fraction, zipf_ids

USUAL, BAG, WIDTH, WORDS = 1 << 26, 32, 128, 50_257

Draw = Callable[[Data], Tensor]


def against_torch(name: str, title: str, ours: Any, theirs: Any, **options: Any) -> Row:
    peers = {"torch": lambda _, *inputs: theirs(*inputs)}
    return Row(name, title, expected=theirs, ours=ours, peers=peers, rival="torch", **options)


def matrix(data: Data, rows: int, width: int, dtype: str = "float32") -> Tensor:
    return replace(data, n=rows * width).addends(dtype).view(rows, width)


def index_put(kind: str, draw: Draw, target: float) -> Row:
    def add(put: Callable[..., Tensor], indices: Tensor, values: Tensor) -> Tensor:
        return put(values.new_zeros(IDS), (indices,), values, accumulate=True)

    return against_torch(
        f"index-put-{kind}",
        f"index_put accumulate, n / 4 into 2^20, {kind}",
        partial(add, ut.index_put_),
        partial(add, torch.index_put_),
        inputs=lambda data: (draw(fraction(data, 4)), fraction(data, 4).addends()),
        traffic=12 / 4,
        target=target,
    )


def embedding_backward(
    name: str, title: str, draw: Draw, shape: tuple[int, int, int], dtype: str, **options: Any
) -> Row:
    """`shape` is the indices, the table's rows and their width, at the usual size."""
    length, rows, width = shape

    def inputs(data: Data) -> tuple[Tensor, ...]:
        count = max(1, rows * data.n // USUAL)
        indices = draw(fraction(data, USUAL // length)) % count
        upstream = matrix(data, len(indices), width, dtype)
        table = upstream.new_zeros(count, width, requires_grad=True)
        return upstream, table, ut.embedding(indices, table), functional.embedding(indices, table)

    def gradient(which: int, upstream: Tensor, table: Tensor, *results: Tensor) -> Tensor:
        return torch.autograd.grad(results[which], table, upstream, retain_graph=True)[0]

    scalars = (length + rows) * width / USUAL
    return against_torch(
        f"embedding-backward-{name}",
        f"embedding backward, {title}",
        partial(gradient, 0),
        partial(gradient, 1),
        inputs=inputs,
        traffic=scalars * getattr(torch, dtype).itemsize,
        **options,
    )


def embedding_bag(kind: str, draw: Draw, target: float | None, mode: str = "sum") -> Row:
    def inputs(data: Data) -> tuple[Tensor, ...]:
        count = fraction(data, 64).n
        indices = draw(fraction(data, 32)) % count
        offsets = torch.arange(0, len(indices), BAG, device=indices.device)
        table = matrix(data, count, WIDTH).requires_grad_()
        return indices, table, offsets, matrix(data, len(offsets), WIDTH)

    def both(bags: Any, indices: Tensor, table: Tensor, offsets: Tensor, upstream: Tensor) -> Any:
        totals = bags(indices, table, offsets, mode=mode)
        return totals.detach(), *torch.autograd.grad(totals, table, upstream)

    return against_torch(
        f"embedding-bag-{kind}",
        f"embedding_bag forward + backward, n / 1,024 bags of 32 x 128, {kind}",
        partial(both, ut.embedding_bag),
        partial(both, functional.embedding_bag),
        inputs=inputs,
        traffic=2 * IDS * WIDTH * 4 / USUAL,
        target=target,
    )


TABLE, VOCABULARY = (1 << 20, IDS, WIDTH), (1 << 15, WORDS, 768)

ROWS = (
    index_put("uniform", Data.ids, 4),
    index_put("zipf", zipf_ids, 100),
    embedding_backward(
        "float32",
        "n / 64 x 128 float32",
        Data.ids,
        TABLE,
        "float32",
        target=3,
        peak_limit_mib=700,
        distribution="uniform",
    ),
    embedding_backward("zipf", "n / 64 x 128 float32, zipf", zipf_ids, TABLE, "float32"),
    embedding_backward(
        "bfloat16", "n / 2,048 x 768 bfloat16", Data.ids, VOCABULARY, "bfloat16", target=2.5
    ),
    embedding_bag("uniform", Data.ids, 2.5),
    embedding_bag("zipf", zipf_ids, None),
    embedding_bag("max", Data.ids, 0.8, mode="max"),
)
