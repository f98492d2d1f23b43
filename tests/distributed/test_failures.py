"""What goes wrong on one rank is an error on all, and none is left waiting."""

import os
import signal
from datetime import timedelta
from functools import partial
from types import MethodType, SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist

import upsweep as up
import upsweep.distributed as upd
from tests.conformance.oracle import integers, same
from tests.devices import Cpu
from tests.distributed.cluster import call, joined
from upsweep.compose import fingerprints
from upsweep.distributed.signature import describe

X = integers(50)
ROWS = np.zeros((50, 2), np.int32)


def low_bits(v):
    return v & 3


def high_bits(v):
    return v & 12


def with_a_loop(v):
    return sum(range(v))


def ask(name, *parts, **options):
    return name, parts, options


DISAGREEMENTS = [
    (ask("sort", X), ask("sort", X.astype(np.float32)), "`x`: .* int32, but rank 2 has float32"),
    (ask("sort", X), ask("sort", X[:0].astype(np.int64)), "`x`: .* int32, but rank 2 has int64"),
    (ask("sort", X), ask("sort", (X, X)), r"`x`: .* has \(int32, int32\)"),
    (
        ask("sort", X),
        ask("sort", X, descending=True),
        "`descending`: .* False, but rank 2 has True",
    ),
    (ask("sort", X, key=low_bits), ask("sort", X, key=high_bits), "`key`: .*low_bits.*high_bits"),
    (ask("sort", X), ask("reduce", X), "the function: rank 0 has sort, but rank 2 has reduce"),
    (ask("sort_by_key", X, X), ask("sort_by_key", X, ROWS), r"`values`: .* rows of shape \(2,\)"),
    (ask("scan", X), ask("scan", X, exclusive=True), "`exclusive`"),
    (ask("scan", X, init=1), ask("scan", X, init=2), "`init`"),
    (ask("scan", X > 0, init=1), ask("scan", X > 0, init=np.uint64(1)), "the type of .* uint64"),
    (ask("reduce", X), ask("reduce", X, op=up.maximum), "`op`: .* add, but rank 2 has maximum"),
    (ask("reduce", X), ask("reduce", X, dtype=torch.int32), "`dtype`"),
    (ask("topk", X, k=3), ask("topk", X, k=4), "`k`"),
    (ask("unique_counts", X), ask("unique_counts", X, equal_nan=True), "`equal_nan`"),
    (ask("group_reduce", X, X), ask("group_reduce", X, X.astype(np.int64)), "`values`"),
    (ask("shuffle", X, seed=1), ask("shuffle", X, seed=2), "`seed`"),
]

LONE_FAULTS = [
    (ask("sort", X), ask("sort", np.array(["a"])), TypeError, "`x`"),
    (ask("reduce", X), ask("reduce", up.Bounded(X, 3, overflowed=True)), OverflowError, "cut off"),
    (ask("sort", X), ask("sort", ROWS), ValueError, r"`x` must be 1-d, but has shape \(50, 2\)"),
    (ask("sort", X), ask("sort", X, key=with_a_loop), TypeError, "count of a loop"),
    (ask("sort", X), ask("sort", torch.ones(3, requires_grad=True)), ValueError, "detach"),
    (ask("sort_by_key", X, X), ask("sort_by_key", X, X[1:]), ValueError, "`values` has shape"),
    (ask("sort_by_key", X, X), ask("sort_by_key", X, ["a"]), TypeError, "`values`"),
    (ask("scan", ROWS, axis=0), ask("scan", ROWS), ValueError, "`axis` must be 0, not -1"),
    (ask("scan", X), ask("scan", X, axis=0.0), ValueError, "`axis` must be 0, not 0.0"),
    (ask("topk", X, k=3), ask("topk", X, k=-1), ValueError, "`k` must be from 0"),
    (ask("shuffle", X, seed=1), ask("shuffle", X, seed=1.0), TypeError, "`seed` must be an"),
]


def all_raise_the_same(ranks, outcomes, kind, message):
    assert len({(type(outcome), str(outcome)) for outcome in outcomes}) == 1, outcomes
    with pytest.raises(kind, match=message):
        raise outcomes[0]
    same(Cpu(), joined(ranks.call("sort", [X] * ranks.size)), np.sort(X).repeat(ranks.size))


def attempt(ranks, requests):
    return ranks.attempt(call, [(name, None, parts, options) for name, parts, options in requests])


@pytest.mark.parametrize(("usual", "odd", "message"), DISAGREEMENTS)
def test_ranks_that_disagree(cluster, usual, odd, message):
    outcomes = attempt(cluster.form(4), [usual, usual, odd, usual])
    all_raise_the_same(cluster, outcomes, ValueError, f"^the ranks disagree on {message}")


@pytest.mark.parametrize(("usual", "odd", "kind", "message"), LONE_FAULTS)
def test_bad_input_on_one_rank(cluster, usual, odd, kind, message):
    outcomes = attempt(cluster.form(4), [usual, odd, usual, usual])
    all_raise_the_same(cluster, outcomes, kind, f"(?s)^on rank 1: .*{message}")


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (ask("topk", X, k=201), "^`k` is 201, but there are only 200 items"),
        (ask("topk", X, k=1, dtype=np.int8), "^`dtype` is int8, which cannot"),
        (ask("reduce", X[:0], op=max), "^an empty reduction with a custom operator needs `init`"),
        (ask("scan", X, op=max, exclusive=True), "^an exclusive scan with a custom operator"),
    ],
)
def test_input_that_is_bad_as_a_whole(cluster, request_, message):
    all_raise_the_same(cluster, attempt(cluster.form(4), [request_] * 4), ValueError, message)


def sort_through_a_table(device, part):
    table = torch.arange(10, dtype=torch.int32, device=device)
    upd.sort(torch.tensor(part, device=device), key=lambda i: table[i])


def test_an_error_in_one_ranks_data(ranks):
    parts = [[1, 2]] * (ranks.size - 1) + [[3, 77]]
    outcomes = ranks.attempt(sort_through_a_table, [(ranks.device, part) for part in parts])
    all_raise_the_same(ranks, outcomes, IndexError, "77")


@pytest.mark.gpu_only
def test_ranks_on_different_kinds_of_device(cluster):
    requests = [("sort", device, (X,), {}) for device in ("cuda", "cpu")]
    outcomes = cluster.form(2, "gloo", "cuda").attempt(call, requests)
    all_raise_the_same(cluster, outcomes, ValueError, "the device: .* cuda, but rank 1 has cpu")


def checksum(key):
    return fingerprints.of_order(X, key, None)


def test_functions_are_compared_by_what_they_compute():
    def modulo(base, table):
        return lambda v: table[v % base]

    scattered = X.repeat(2)[::2]
    assert checksum(modulo(3, X)) == checksum(modulo(3, scattered)) != checksum(modulo(4, X))
    assert checksum(lambda v: low_bits(v) + 1) != checksum(lambda v: low_bits(v) + 2)
    assert describe(np.add) == describe(up.add)
    assert describe(np.int32) == describe(torch.int32) == describe("int32")


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.float64, np.complex64])
def test_a_table_counts_by_the_place_of_each_item(backend, dtype):
    def of(items):
        table = backend.put(np.array(items, dtype))
        return fingerprints.of_order(backend.put(X), lambda v: table[v & 1], None)

    assert of([0, 1]) == of([0, 1]) != of([1, 0])


def use_captured(device, name, rank, number):
    """The ranks differ in a `rank` that is not read, and in the errors that they have met."""
    settings = SimpleNamespace(rank=rank, named={"rank": rank, "number": number})
    table, x = torch.tensor([1, number], device=device), torch.tensor([0, 1], device=device)
    if rank:
        up.gather(np.arange(2), np.arange(2, dtype=f"u{rank}"))
    if name == "op":
        upd.reduce(x, lambda a, b: a + b + settings.named["number"])
    elif name == "less":
        upd.sort_by_key(x, x, less=lambda a, b: a * table[1] < b * table[1])
    else:
        upd.sort(x, key=lambda i: table[i])


@pytest.mark.parametrize("name", ["key", "less", "op"])
def test_ranks_whose_functions_read_different_values(ranks, name):
    def outcomes(last):
        numbers = enumerate([2] * (ranks.size - 1) + [last])
        return ranks.attempt(use_captured, [(ranks.device, name, r % 2, n) for r, n in numbers])

    assert outcomes(2) == [None] * ranks.size
    if ranks.size > 1:
        all_raise_the_same(ranks, outcomes(-2), ValueError, f"disagree on .* `{name}` computes")


@pytest.mark.parametrize(
    "modulo",
    [
        lambda base: partial(lambda base, v: v % base, base),
        lambda base: partial(lambda v, base: v % base, base=base),
        lambda base: lambda v, *, base=base: v % base,
        lambda base: lambda v, base=np.array(base): v % base,  # noqa: B008
        lambda base: MethodType(lambda self, v: v % base, X),
        lambda base: partial(lambda held, v: v % held.base[0], SimpleNamespace(base=[base])),
    ],
    ids=["partial", "partial-keyword", "keyword-only", "0-d", "method", "attribute"],
)
def test_a_captured_number_counts_however_it_is_bound(modulo):
    assert checksum(modulo(3)) == checksum(modulo(3)) != checksum(modulo(4))


def test_an_integer_may_have_another_type_on_each_rank(cluster):
    requests = [ask("topk", X, k=k) for k in (60, np.int32(60), np.array(60), torch.tensor(60))]
    for outcome in attempt(cluster.form(4), requests):
        same(Cpu(), outcome, up.topk(np.tile(X, 4), 60))


def test_a_missing_group_is_explained():
    with pytest.raises(RuntimeError, match=r"torchrun.*init_process_group"):
        upd.sort(X)


def sort_and_fail(fate, collectives_before):
    """Sorts in place of a rank that meets its fate, a signal, on the way."""
    made = iter(range(collectives_before))

    def fatal(collective):
        def enter(*arguments):
            if next(made, None) is None:
                os.kill(os.getpid(), fate)
            return collective(*arguments)

        return enter

    for name in "all_gather", "all_to_all_single":
        setattr(dist, name, fatal(getattr(dist, name)))
    call("sort", "cpu", (X,), {})


def survive_or_fail(fate, collectives_before):
    if fate:
        return sort_and_fail(fate, collectives_before)
    try:
        return call("sort", "cpu", (X,), {})
    except RuntimeError:
        dist.destroy_process_group()  # as at exit, so that no peer waits for this one too
        raise


@pytest.mark.parametrize("collectives_before", range(4), ids=["terms", "samples", "counts", "data"])
def test_when_a_rank_is_killed_the_others_fail(cluster, collectives_before):
    up.sort(X)  # so that no rank spends the time-out on compiling
    ranks = cluster.form(3, timeout=20)
    try:
        fates = [(fate, collectives_before) for fate in (None, signal.SIGKILL, None)]
        first, killed, last = ranks.attempt(survive_or_fail, fates)
    finally:
        cluster.close()
    assert killed is None
    assert isinstance(first, RuntimeError)  # and `call` found the inputs intact
    assert isinstance(last, RuntimeError)


def sort_in_a_hurry(absent):
    call("sort", "cpu", (X,), {})  # so that the ranks are in step, and make the group in time
    group = dist.new_group(timeout=timedelta(seconds=3))
    return None if absent else call("sort", "cpu", (X,), {"group": group})


def test_a_rank_that_never_calls_costs_the_others_the_time_out(cluster):
    try:
        waited, _ = cluster.form(2).attempt(sort_in_a_hurry, [(False,), (True,)])
    finally:
        cluster.close()
    assert isinstance(waited, RuntimeError)
    assert "3000ms" in str(waited)
