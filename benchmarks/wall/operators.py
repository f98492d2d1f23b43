"""The rows of `upsweep.torch`, each against PyTorch's own call with the same arguments."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import upsweep.torch as ut
from benchmarks.experts import plain_permute
from benchmarks.rows import in_rows
from benchmarks.wall.work import BINS, ROWS_OF, WIDTH, Sample, Work, of

Inputs = Callable[[Sample], tuple[Any, ...]]
Function = Callable[..., Any]


def row(
    title: str, inputs: Inputs, call: Function, theirs: Function | None = None, **options: Any
) -> Work:
    """`call` takes `ut`, and also `torch` unless that needs another line."""
    return Work(f"ut.{title}", inputs, partial(call, ut), {"torch": theirs or call}, **options)


def trained(work: Work) -> Iterator[Work]:
    """The row, and the same with a backward pass to each of its float inputs."""

    def inputs(sample: Sample) -> tuple[Any, ...]:
        given = [x.detach().requires_grad_() if _is_float(x) else x for x in work.inputs(sample)]
        return list(filter(_is_float, given)), *given

    def both_passes(forward: Function, leaves: list[Tensor], *given: Any) -> tuple[Tensor, ...]:
        out = forward(*given)
        out = out[0] if isinstance(out, tuple) else out
        # The result stands in for the gradient from above, which thus costs nothing to make.
        return (above := out.detach()), *torch.autograd.grad(out, leaves, above)

    theirs = partial(work.peers["torch"], torch)
    yield work
    yield replace(
        work,
        title=f"{work.title}, with backward",
        inputs=inputs,
        ours=partial(both_passes, work.ours),
        peers={"torch": lambda _, *given: both_passes(theirs, *given)},
        canonical=None,
        rounds=True,
    )


def _is_float(x: Any) -> bool:
    return isinstance(x, Tensor) and x.is_floating_point()


def pointed_at(x: Tensor, values: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
    """Libraries break ties differently, so compare the items that the indices name."""
    return values, x.gather(-1, indices.view(*x.shape[:-1], -1))


def as_frequent(x: Tensor, values: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
    """On a GPU, PyTorch's mode may be any of the most frequent values."""
    values, named = pointed_at(x, values[..., None], indices)
    return (x == values).sum(-1), named == values


def along(title: str, call: Function, flat: str, rows: str, **options: Any) -> Iterator[Work]:
    yield row(title, of(flat), call, **options)
    yield from trained(row(f"{title}, {ROWS_OF}", of(rows), call, **options))


def _signs(sample: Sample) -> Tensor:
    return sample.terms.sign()


def _row_updates(sample: Sample) -> tuple[Tensor, ...]:
    count = len(sample.rows) // 8 + 1
    return sample.zeros(count, WIDTH), sample.tokens % count, sample.term_rows


def _updates(sample: Sample) -> tuple[Tensor, ...]:
    return sample.zeros(sample.groups), sample.labels, sample.terms


def _bags(sample: Sample) -> tuple[Tensor, ...]:
    return sample.tokens, sample.table, sample.offsets(len(sample.tokens))[:-1]


def _segments(sample: Sample) -> tuple[Tensor, ...]:
    return sample.term_rows, sample.offsets(len(sample.rows))


def _lexsort(_: Any, minor: Tensor, major: Tensor) -> Tensor:
    order = minor.argsort(stable=True)
    return order[major[order].argsort(stable=True)]


def _recurrence(_: Any, a: Tensor, b: Tensor) -> Tensor:
    """The closed form, which is far faster than a loop, and safe while the products stay near 1."""
    products = a.cumprod(-1)
    return products * (b / products).cumsum(-1)


def _bag(mode: str) -> Work:
    return row(
        f"embedding_bag, {mode}, {ROWS_OF}",
        _bags,
        lambda t, ids, table, offsets: t.embedding_bag(ids, table, offsets, mode=mode),
        lambda _, ids, table, offsets: functional.embedding_bag(ids, table, offsets, mode=mode),
    )


def _segment_reduce(reduce: str) -> Work:
    return row(
        f"segment_reduce, {reduce}, {ROWS_OF}",
        _segments,
        lambda t, x, offsets: t.segment_reduce(x, offsets, reduce),
        lambda t, x, offsets: t.segment_reduce(x, reduce, offsets=offsets),
    )


BAG_SUM = _bag("sum")
SEGMENT_SUM = _segment_reduce("sum")
INDEX_ADD_ROWS = row(
    f"index_add, {ROWS_OF}", _row_updates, lambda t, out, at, x: t.index_add(out, 0, at, x)
)
ON_CPU = (BAG_SUM, INDEX_ADD_ROWS, SEGMENT_SUM)
"""Work on rows that the CPU's table has too, on tensors."""

_ORDER = (
    *along("sort", lambda t, x: t.sort(x), "normal", "rows", canonical=pointed_at),
    row(
        "sort, logits",
        of("logits"),
        lambda t, x: t.sort(x, descending=True),
        canonical=pointed_at,
    ),
    row("argsort, ids", of("labels"), lambda t, x: t.argsort(x, stable=True)),
    row(f"argsort, {ROWS_OF}", of("rows"), lambda t, x: t.argsort(x)),
    row("lexsort", of("normal", "labels"), lambda t, *keys: t.lexsort(keys), _lexsort),
    row("topk, 50", of("normal"), lambda t, x: t.topk(x, 50), canonical=pointed_at),
    row("topk, 50, logits", of("logits"), lambda t, x: t.topk(x, 50), canonical=pointed_at),
    *trained(row(f"topk, 8, {ROWS_OF}", of("rows"), lambda t, x: t.topk(x, 8))),
    *along(
        "kthvalue",
        lambda t, x: t.kthvalue(x, x.shape[-1] // 3),
        "normal",
        "rows",
        canonical=pointed_at,
    ),
    row("median", of("normal"), lambda t, x: t.median(x)),
    *trained(row(f"median, {ROWS_OF}", of("rows"), lambda t, x: t.median(x, -1))),
    row("searchsorted", of("ordered", "normal"), lambda t, among, x: t.searchsorted(among, x)),
    row(
        "searchsorted, in 256",
        lambda s: (s.ordered[:: s.n // 256 + 1].contiguous(), s.normal),
        lambda t, among, x: t.searchsorted(among, x),
    ),
    row(
        f"searchsorted, {ROWS_OF}",
        lambda s: (in_rows(s.ordered, WIDTH), s.rows),
        lambda t, among, x: t.searchsorted(among, x),
    ),
    row(
        "randperm",
        lambda s: (s.n, s.device),
        lambda t, n, device: t.randperm(n, device=device),
        canonical=lambda n, device, order: order.sort().values,
    ),
)

_SCANS = (
    *along("cumsum", lambda t, x: t.cumsum(x, -1), "terms", "term_rows"),
    row("cumsum, ids", of("classes"), lambda t, x: t.cumsum(x, 0)),
    row("cumsum, logits", of("logits"), lambda t, x: t.cumsum(x, -1), rounds=True),
    row(f"cumsum, down {ROWS_OF}", of("term_rows"), lambda t, x: t.cumsum(x, 0)),
    row("cumprod", lambda s: (_signs(s),), lambda t, x: t.cumprod(x, 0)),
    *trained(
        row(
            f"cumprod, {ROWS_OF}",
            lambda s: (in_rows(_signs(s), WIDTH),),
            lambda t, x: t.cumprod(x, -1),
        )
    ),
    *along("cummax", lambda t, x: t.cummax(x, -1), "normal", "rows"),
    *trained(row(f"cummin, {ROWS_OF}", of("rows"), lambda t, x: t.cummin(x, -1))),
    *along("logcumsumexp", lambda t, x: t.logcumsumexp(x, -1), "normal", "rows", rounds=True),
    *trained(
        row(
            f"linear_recurrence, {ROWS_OF}",
            lambda s: (0.99 + s.term_rows / 1000, s.rows),
            lambda t, a, b: t.linear_recurrence(a, b),
            _recurrence,
            rounds=True,
        )
    ),
)

_GROUPS = (
    row("unique", of("labels"), lambda t, x: t.unique(x)),
    row(
        "unique, inverse and counts",
        of("hashes"),
        lambda t, x: t.unique(x, return_inverse=True, return_counts=True),
    ),
    row(
        "unique, pairs",
        lambda s: (in_rows(s.classes, 2),),
        lambda t, x: t.unique(x, dim=0),
    ),
    row(
        "unique_consecutive, counts",
        of("rising"),
        lambda t, x: t.unique_consecutive(x, return_counts=True),
    ),
    row("mode", of("labels"), lambda t, x: t.mode(x), canonical=as_frequent),
    row(f"mode, {ROWS_OF}", of("columns"), lambda t, x: t.mode(x), canonical=as_frequent),
    row("bincount, 100 bins", of("classes"), lambda t, x: t.bincount(x)),
    row("bincount, weights", of("labels", "terms"), lambda t, x, w: t.bincount(x, w)),
    row(f"histc, {BINS} bins", of("readings"), lambda t, x: t.histc(x, BINS, 0, BINS)),
    row("isin", lambda s: (s.labels, s.labels[: s.n // 64]), lambda t, x, y: t.isin(x, y)),
    *trained(
        row(
            "repeat_interleave",
            lambda s: (s.terms[: len(s.counts)], s.counts),
            lambda t, x, counts: t.repeat_interleave(x, counts),
        )
    ),
)

_MASKS = (
    row("nonzero", of("flags"), lambda t, mask: t.nonzero(mask)),
    row(f"nonzero, {ROWS_OF}", lambda s: (in_rows(s.flags, WIDTH),), lambda t, x: t.nonzero(x)),
    *trained(row("masked_select", of("normal", "flags"), lambda t, x, m: t.masked_select(x, m))),
    *trained(
        row(
            "masked_scatter",
            of("terms", "flags", "normal"),
            lambda t, out, mask, x: t.masked_scatter(out, mask, x),
        )
    ),
    row(
        "masked_scatter_",
        lambda s: (s.zeros(s.n), s.flags, s.normal),
        lambda t, out, mask, x: t.masked_scatter_(out, mask, x),
        lambda _, out, mask, x: out.masked_scatter_(mask, x),
    ),
)


def _choices(s: Sample) -> tuple[Tensor, Tensor]:
    """Two of `BINS` experts for each token."""
    tokens = s.rows[: (len(s.rows) + 1) // 2]
    return tokens, s.places[: 2 * len(tokens)].view(-1, 2) % BINS


def _permuted(_: object, x: Tensor, experts: Tensor) -> tuple[Tensor, ...]:
    return ut.moe_permute(x, experts, BINS)


def _permuted_by_sort(_: object, x: Tensor, experts: Tensor) -> tuple[Tensor, ...]:
    return plain_permute(x, experts, BINS)


def _expert_rows(s: Sample) -> tuple[Tensor, ...]:
    rows, _, slots = plain_permute(*_choices(s), BINS)
    return rows, slots, s.normal[: slots.numel()].view(-1, 2)


_INDEXING = (
    *trained(row(f"gather, {ROWS_OF}", of("rows", "columns"), lambda t, x, at: t.gather(x, 1, at))),
    row("index_select", of("normal", "places"), lambda t, x, at: t.index_select(x, 0, at)),
    *trained(
        row(
            f"index_select, {ROWS_OF}",
            of("table", "tokens"),
            lambda t, x, at: t.index_select(x, 0, at),
        )
    ),
    row("index_add", _updates, lambda t, out, at, x: t.index_add(out, 0, at, x)),
    *trained(INDEX_ADD_ROWS),
    row(
        f"index_add_, {ROWS_OF}",
        _row_updates,
        lambda t, out, at, x: t.index_add_(out, 0, at, x),
        lambda _, out, at, x: out.index_add_(0, at, x),
    ),
    *trained(
        row(
            f"index_put, accumulate, {ROWS_OF}",
            _row_updates,
            lambda t, out, at, x: t.index_put(out, (at,), x, True),
        )
    ),
    row(
        "index_put_, accumulate", _updates, lambda t, out, at, x: t.index_put_(out, (at,), x, True)
    ),
    row(
        "index_put_",
        lambda s: (s.zeros(s.n), s.places, s.normal[s.places]),  # so any write may win
        lambda t, out, at, x: t.index_put_(out, (at,), x),
    ),
    *trained(row("scatter_add", _updates, lambda t, out, at, x: t.scatter_add(out, 0, at, x))),
    row(
        f"scatter_add, {ROWS_OF}",
        lambda s: (*(made := _row_updates(s))[::2], made[1][:, None].expand(-1, WIDTH)),
        lambda t, out, x, at: t.scatter_add(out, 0, at, x),
    ),
    *trained(
        row(
            "scatter_reduce, amax",
            _updates,
            lambda t, out, at, x: t.scatter_reduce(out, 0, at, x, "amax"),
        )
    ),
    *trained(
        row(
            f"embedding, {ROWS_OF}",
            of("tokens", "table"),
            lambda t, ids, table: t.embedding(ids, table),
            lambda _, ids, table: functional.embedding(ids, table),
        )
    ),
    *trained(row(f"moe_permute, {ROWS_OF}", _choices, _permuted, _permuted_by_sort)),
    *trained(
        row(
            f"moe_unpermute, {ROWS_OF}",
            _expert_rows,
            lambda t, rows, slots, gates: t.moe_unpermute(rows, slots, gates),
            lambda _, rows, slots, gates: (rows[slots] * gates[..., None]).sum(1),
            rounds=True,
        )
    ),
    *trained(BAG_SUM),
    _bag("max"),
    *trained(SEGMENT_SUM),
    _segment_reduce("max"),
)

ROWS = (*_ORDER, *_SCANS, *_GROUPS, *_MASKS, *_INDEXING)
