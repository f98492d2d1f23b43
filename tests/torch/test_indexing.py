"""`index_put` and `index_add` against PyTorch's."""

import random

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

import upsweep.torch as ut
from tests.conformance.oracle import raised_by
from tests.torch.row_inputs import small_integers, zipf

theirs = torch.ops.aten.index_put  # `torch.index_put` does not take None


def random_indices(draw, shape):
    """Any mix of None, integers and masks that broadcast, for the leading dimensions."""
    indices, dim, length = [], 0, draw.choice([0, 1, 2, 2, 3])
    while dim < len(shape) and (all(i is None for i in indices) or draw.random() < 0.7):
        kind = draw.choice([None, "integers", "integers", "mask"])
        if kind == "mask":
            sizes = shape[dim : dim + draw.choice([1, 2])]
            mask = torch.zeros(sizes, dtype=torch.bool)
            mask.view(-1)[draw.sample(range(mask.numel()), draw.choice([length, length, 1]))] = True
            indices.append(mask)
        elif kind:
            sizes = draw.choice([(length,), (length,), (1,), (2, 1), (2, length)])
            indices.append(torch.randint(-shape[dim], shape[dim], sizes))
        else:
            indices.append(None)
        dim += indices[-1].dim() if kind == "mask" else 1
    return indices


def result_and_gradients(function, x, indices, values, accumulate):
    x, values = x.clone().requires_grad_(), values.clone().requires_grad_()
    result = function(x * 1, indices, values, accumulate)
    weights = torch.arange(x.numel(), dtype=x.dtype, device=x.device).view(x.shape)
    return result, result.stride(), torch.autograd.grad(result, (x, values), weights)


def test_any_mix_of_indices(device):
    draw = random.Random(0)
    torch.manual_seed(0)
    for _ in range(60):
        x = small_integers(3, 4, 5) if draw.random() < 0.8 else small_integers(5, 4, 3).mT
        indices = random_indices(draw, x.shape)
        if all(index is None for index in indices):
            continue
        shape = torch.ops.aten.index(x, indices).shape
        shape = [size if draw.random() < 0.75 else 1 for size in shape[draw.choice([0, 0, 1]) :]]
        values, accumulate = small_integers(*shape), draw.random() < 0.5
        # So few indices are written in order by PyTorch's CPU kernel too.
        expected = result_and_gradients(theirs, x, indices, values, accumulate)
        moved = x.to(device), [i if i is None else i.to(device) for i in indices], values.to(device)
        for ours in ut.index_put, ut.index_put_:
            found = result_and_gradients(ours, *moved, accumulate)
            assert_close(found, expected, check_device=False, msg=f"{indices}, {shape}")
        assert ut.index_put_(*moved, accumulate) is moved[0]
        assert_close(moved[0].cpu(), expected[0])


def test_accumulate_broadcasts(device):
    indices, values = tensor([[2, 0], [2, -1]], device=device), tensor([1.0, 10], device=device)
    found = ut.index_put(torch.zeros(3, 2, device=device), (indices,), values, accumulate=True)
    assert found.tolist() == [[1, 10], [0, 0], [3, 30]]


@pytest.mark.parametrize(("dtype", "n"), [(torch.float32, 2**22), (torch.float16, 3000)])
def test_heavy_duplicates_lose_nothing(device, dtype, n):
    x, ones = torch.zeros(2, dtype=dtype, device=device), torch.ones(n, dtype=dtype, device=device)
    index = torch.ones(n, dtype=torch.int64, device=device)
    assert ut.index_put(x, (index,), ones, accumulate=True).tolist() == [0, n]
    assert ut.index_add(x, 0, index, ones).tolist() == [0, n]


def test_the_last_write_wins_every_time(device):
    values = torch.arange(10.0**6, device=device)
    index = torch.randint(1000, values.shape, device=device)
    x = values.new_zeros(1000)
    expected = x.scatter_reduce(0, index, values, "amax")
    for _ in range(200 if device == "cuda" else 2):
        assert torch.equal(ut.index_put(x, (index,), values), expected)


@pytest.mark.parametrize("dim", [0, 1])
def test_many_skewed_rows(device, dim):
    index, source = zipf(30_000, 5000, device), small_integers(30_000, 20, device=device)
    x = small_integers(5000, 20, device=device)
    x, source = (each.movedim(0, dim).contiguous() for each in (x, source))
    x[0, 0], source[-1, -1] = float("nan"), float("inf")
    expected = x.index_add(dim, index, source, alpha=-2)
    assert_close(ut.index_add(x, dim, index, source, alpha=-2), expected, equal_nan=True)


def test_values_may_overlap_their_target(device):
    x = torch.arange(3, device=device)
    assert ut.index_put_(x, (x.flip(0),), x).tolist() == [2, 1, 0]
    assert ut.masked_scatter_(x, x < 2, x).tolist() == [2, 2, 1]


def test_the_result_of_index_add_is_contiguous(device):
    x = small_integers(2, 3, device=device).t()
    arguments = 1, tensor([1, 1], device=device), x
    assert_close(ut.index_add(x, *arguments), x.index_add(*arguments), check_stride=True)


def test_a_write_in_place_is_seen_by_autograd(device):
    x = torch.ones(3, device=device, requires_grad=True)
    saved, arguments = x.exp(), ((tensor([0], device=device),), x.new_ones(1))
    with pytest.raises(RuntimeError, match="leaf Variable"):
        ut.index_put_(x, *arguments)
    with torch.no_grad():
        ut.index_put_(saved, *arguments)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


def test_a_conjugated_view_is_written_through(device):
    x = torch.zeros(2, dtype=torch.complex64, device=device)
    ut.index_put_(x.conj(), (tensor([1], device=device),), x.new_full((1,), 1j))
    assert x.tolist() == [0, -1j]


@pytest.mark.gpu_only
def test_indices_and_one_value_may_be_on_the_cpu(device):
    x = torch.zeros(3, device=device)
    assert ut.index_put(x, (tensor([0, 2]),), tensor(5.0)).tolist() == [5, 0, 5]
    with pytest.raises(RuntimeError, match="same device"):
        ut.index_put(x, (tensor([0, 2]),), torch.ones(2))


@pytest.mark.parametrize(
    ("indices", "values"),
    [
        ([[0.0]], 1.0),
        ([[0]] * 3, 1.0),
        ([[0, 1], [0, 1, 1]], 1.0),
        ([[0, 1]], [1.0, 2.0, 3.0]),
        ([[0, 1]], [[[[1.0]]]]),
        ([[0]], 1),
        ([[True, False]], 1.0),
        ([[True, False, True]], [[1.0]] * 3),
        ([[True, True, True], [0, 1]], 1.0),
        ([[True, True, True], [True, True]], 1.0),
        ([[0, 3]], 1.0),
        ([[0, 1], [0, -3]], 1.0),
    ],
    ids=str,
)
def test_errors_are_of_the_same_kind_and_nothing_is_written(indices, values):
    x, arguments = torch.zeros(3, 2), (tuple(map(tensor, indices)), tensor(values))
    with pytest.raises((IndexError, RuntimeError)) as expected:
        x.index_put(*arguments)
    with pytest.raises(expected.type, match=str(expected.value)[:14]):
        ut.index_put_(x, *arguments)
    assert not x.any()


def test_a_bad_index_is_raised_and_not_written(device):
    x, good = torch.zeros(3, 3, device=device), tensor([0], device=device)
    mask = tensor([True, True, False], device=device)
    for call in (
        lambda: ut.index_put_(x, (good + 3,), x.new_ones(())),
        lambda: ut.index_put_(x, (good, good - 4), x.new_ones(())),
        lambda: ut.index_add_(x, 0, good - 1, x.new_ones(1, 3)),
        lambda: ut.index_put_(x, (mask, good.expand(3)), x.new_ones(())),
    ):
        raised_by(call, IndexError, "out of bounds|mismatch")
        assert not x.any()


@pytest.mark.usefixtures("any_size")
def test_the_backward_of_indexing_is_routed(device):
    x, index = small_integers(50, 7, 4, device=device).requires_grad_(), zipf(300, 7, device)

    def gradients():
        parts = x[index], x[:, index], x[index, :, index % 4], x[index[:, None], -index[:5]]
        return [torch.autograd.grad(part.square().sum(), x) for part in parts]

    expected = gradients()
    with ut.enabled(device):
        ut.routed_calls(reset=True)
        assert_close(gradients(), expected)
        assert ut.routed_calls() == {"_index_put_impl_": 4}


@pytest.mark.gpu_only
@pytest.mark.usefixtures("any_size")
def test_index_add_is_routed_only_in_deterministic_mode(device):
    arguments = 0, zipf(300, 7, device), small_integers(300, 4, device=device)
    x = torch.zeros(7, 4, device=device)
    with ut.enabled():
        ut.routed_calls(reset=True)
        expected = x.index_add(*arguments)
        assert not ut.routed_calls()
        torch.use_deterministic_algorithms(True)
        try:
            assert_close(x.index_add(*arguments), expected)
        finally:
            torch.use_deterministic_algorithms(False)
        assert ut.routed_calls() == {"_index_put_impl_": 1}


@pytest.mark.usefixtures("any_size")
def test_a_routed_call_with_bad_arguments_gets_pytorchs_error(device):
    x, index = torch.zeros(3, device=device), tensor([0, 1], device=device)
    with ut.enabled(device), pytest.raises(RuntimeError):
        x.index_put_((index,), x.new_ones(3), accumulate=True)
    assert not x.any()
