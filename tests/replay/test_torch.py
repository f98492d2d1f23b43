"""PyTorch's operators are replayed, forward and backward, and no one can tell."""

import ctypes
import warnings
from contextlib import nullcontext
from itertools import starmap
from unittest.mock import patch

import pytest
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import upsweep as up
import upsweep.torch as ut
from benchmarks.wall import operators
from benchmarks.wall.work import Sample
from tests.replay.watch import all_plans, eagerly, host_calls
from tests.torch.calls import CALLS, DIFFERENTIABLE, assert_same, matrix, with_gradient
from upsweep.backends.cpu.codegen.blocks import Kernel
from upsweep.symbolic.primitives import effect
from upsweep.torch import routing
from upsweep.torch.library import Operator

NOT_REPLAYED = {"randperm"}  # it draws from PyTorch's generator
ROWS = {row.title: row for row in operators.ROWS if row.function[3:] not in NOT_REPLAYED}
_MAPPED = range(1 << 36, 1 << 48)
_sbrk = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_ssize_t)(("sbrk", ctypes.CDLL(None)))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu_only)])
def device(request):
    return request.param


_launched = []


@pytest.fixture(autouse=True)
def _cpu_launches_are_listed(monkeypatch):
    def launch(kernel, length, slots):
        effect(_note, kernel, length, slots)
        original(kernel, length, slots)

    original = Kernel.launch
    monkeypatch.setattr(Kernel, "launch", launch)


def _note(kernel, length, slots):
    # Where Python is linked at a fixed address, as Ubuntu's is, the heap follows it, far lower.
    heap = range(id(None), _sbrk(0)) if id(None) < _MAPPED.start else ()
    _launched.append((kernel, length, [(slot, slot in _MAPPED or slot in heap) for slot in slots]))


def _observed(call, inputs):
    """The results, and the CPU's launches. In those, all fresh memory counts as one address."""
    storages = [x.untyped_storage() for x in tree_leaves(inputs) if isinstance(x, torch.Tensor)]

    def normalised(slot, is_address):
        for number, storage in enumerate(storages):
            if 0 <= slot - storage.data_ptr() < storage.nbytes():
                return number, slot - storage.data_ptr()
        return "fresh" if is_address else slot

    _launched.clear()
    results = tree_leaves(call(*inputs))
    return results, [(kernel, n, *starmap(normalised, slots)) for kernel, n, slots in _launched]


def _assert_same(call, make_inputs):
    """Returns the public functions whose Python ran."""
    with eagerly():
        expected, launches = _observed(call, make_inputs())
    inputs = make_inputs()
    with host_calls() as names:
        found, our_launches = _observed(call, inputs)
    assert names or our_launches == launches  # a plan that gives up may have made some
    assert_same(found, expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.stride(), ours.requires_grad) == (theirs.stride(), theirs.requires_grad)
    return names


def _assert_few(misses):
    assert len(misses) <= 10, misses
    assert max(len(plans.tapes) for plans in all_plans()) <= 6


@pytest.mark.parametrize("title", ROWS)
def test_a_few_tapes_serve_the_benchmarks_rows(device, title):
    row, misses = ROWS[title], {}
    for n in range(5000, 5000 + 97 * 24, 97):
        if names := _assert_same(
            row.ours, lambda n=n: row.inputs(Sample(torch, device, n, n, None))
        ):
            misses[n] = names
    _assert_few(misses)


@pytest.mark.parametrize("name", CALLS)
def test_a_few_tapes_serve_shapes_that_never_repeat(device, name):
    misses = {}
    for turn in range(24):
        shape = 34 + turn, 70 + 2 * turn
        inputs = lambda turn=turn, shape=shape: (CALLS[name], matrix(device, shape, seed=turn))  # noqa: E731
        if names := _assert_same(with_gradient, inputs):
            misses[shape] = names
    _assert_few(misses)


@pytest.mark.parametrize("name", CALLS)
def test_results_are_the_same_for_any_layout(device, name):
    layouts = [lambda x: x, lambda x: x.t(), lambda x: x[:, 2:], lambda x: x[::2]]
    for turn in range(12):

        def inputs(turn=turn):
            x = matrix(device, (8 + 4 * (turn % 3), 6 + 2 * turn), seed=turn)
            return CALLS[name], layouts[turn // 2 % 4](x)

        _assert_same(with_gradient, inputs)


def test_every_operator_has_a_row():
    functions = {name for name in ut.__all__ if name.islower()}
    functions -= {"disable", "enable", "enabled", "routed_calls"}
    assert functions - {row.function.removeprefix("ut.") for row in ROWS.values()} == NOT_REPLAYED


def _outcome(call):
    with pytest.raises((IndexError, RuntimeError, ValueError)) as caught:
        call()
    return caught.type, str(caught.value)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64])
@pytest.mark.parametrize("width", [(), (3,)])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, at, new: ut.index_add_(x, 0, at, new),
        lambda x, at, new: ut.index_add_(x, 0, at, new, alpha=2),
        lambda x, at, new: ut.index_put_(x, (at,), new),
        lambda x, at, new: ut.index_put_(x, (at,), new, True),
        lambda x, at, new: ut.index_select(x, 0, at),
        lambda x, at, new: ut.masked_scatter_(x, x == x, new[: 9 - int(at[-1])]),
        lambda x, at, new: up.scatter(x, at, new, op=up.add),
    ],
)
def test_bad_data_gets_the_same_error_from_a_plan(call, width, dtype):
    x, new = torch.zeros(4, *width, dtype=dtype), torch.ones(4, *width, dtype=dtype)
    for _ in range(3):
        call(x, torch.tensor([0, 1, 1, 3]), new)
        call(x, torch.tensor([0, 1, 1, 3]), new)
    before, bad = x.clone(), torch.tensor([0, 1, 1, 7])
    with eagerly():
        expected = _outcome(lambda: call(x, bad, new))
    assert _outcome(lambda: call(x, bad, new)) == expected
    assert_same(x, before)


def test_a_resized_out_is_warned_of_once_at_the_callers_line():
    for _ in range(4):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            ut.cumsum(torch.ones(3), 0, out=torch.ones(5))
        assert [warning.filename for warning in caught] == [__file__]


def test_subnormals_are_kept_on_a_thread_that_flushes_them():
    x = torch.tensor([1, 2, 3], dtype=torch.int32).view(torch.float32)
    try:
        for flushes in (False, False, False, True, True):
            torch.set_flush_denormal(flushes)
            assert ut.cumsum(x, 0).view(torch.int32).tolist() == [1, 3, 6]
    finally:
        torch.set_flush_denormal(False)


def test_a_plan_made_without_gradients_loses_none():
    x = torch.ones(3, requires_grad=True)
    with torch.no_grad():
        assert not any(ut.cumsum(x, 0).requires_grad for _ in range(3))
    assert ut.cumsum(x, 0).requires_grad


@pytest.mark.parametrize("title", [title for title in ROWS if title.endswith("with backward")])
def test_a_call_with_a_gradient_is_one_plan(device, title):
    row = ROWS[title]
    inputs = row.inputs(Sample(torch, device, 5000, 0, None))
    for _ in range(3):
        row.ours(*inputs)
    with patch.object(Operator, "__call__", side_effect=AssertionError("its Python ran")):
        row.ours(*inputs)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_a_plan_saves_each_tensor_once(device, name):
    """Checkpointing counts them, and ends a recomputation by raising from its hook."""

    def saved(x):
        shapes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda y: shapes.append(y.shape), print):
            CALLS[name](x)
        return shapes

    def checkpointed(x):
        return checkpoint(CALLS[name], x, use_reentrant=False)

    for turn in range(5):
        x = matrix(device, (4 + 2 * (turn // 2), 6), seed=turn)
        with eagerly():
            expected = saved(x), with_gradient(CALLS[name], x)
        assert saved(x) == expected[0]
        assert_same(with_gradient(checkpointed, x), expected[1])


def test_a_plan_made_with_gradients_makes_none_without():
    x = torch.ones(3, requires_grad=True)
    assert all(ut.cumsum(x, 0).requires_grad for _ in range(3))
    with torch.no_grad():
        assert not ut.cumsum(x, 0).requires_grad
    assert not ut.cumsum(x.detach(), 0).requires_grad


@pytest.mark.parametrize("name", CALLS)
def test_a_result_made_without_gradients_takes_a_tracked_write(device, name):
    x = matrix(device)
    for mode in eagerly, nullcontext, nullcontext, nullcontext:
        with mode(), torch.no_grad():
            results = tree_leaves(CALLS[name](x))
        for result in filter(torch.is_floating_point, results):
            assert result.add_(x[0, 0]).requires_grad


def test_autograd_learns_of_a_replayed_write():
    x, at = torch.zeros(3), torch.tensor([1])
    for _ in range(4):
        version = x._version
        ut.index_add_(x, 0, at, torch.ones(1))
        assert x._version > version


def test_a_routed_call_is_counted_once(monkeypatch):
    monkeypatch.setattr(routing, "any_size", True)
    ut.routed_calls(reset=True)
    with ut.enabled("cpu"):
        for n in range(5, 12):
            assert torch.arange(n).flip(0).sort().values.tolist() == list(range(n))
    assert ut.routed_calls() == {"sort": 7}
