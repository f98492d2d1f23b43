"""`embedding`, `embedding_bag` and their modules against PyTorch's."""

import pytest
import torch
from torch import tensor
from torch.nn import functional
from torch.testing import assert_close

import upsweep.torch as ut
from tests.conformance.oracle import raised_by
from tests.torch.row_inputs import ragged_offsets, small_integers, zipf

N, COUNT, WIDTH = 20_000, 3000, 24


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def outcome(function, indices, weight, *arguments, **options):
    """The result, the gradients and the weight afterwards."""
    leaves = [weight.clone().requires_grad_()]
    if (scales := options.get("per_sample_weights")) is not None:
        leaves.append(scales.clone().requires_grad_())
        options["per_sample_weights"] = leaves[1]
    result = function(indices, leaves[0], *arguments, **options)
    upstream = (torch.arange(result.numel()) % 5 - 2).view(result.shape).to(result)
    gradients = torch.autograd.grad(result, leaves, upstream)
    assert gradients[0].is_sparse == options.get("sparse", False)
    return result, [each.to_dense() for each in gradients], leaves[0]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"padding_idx": 0},
        {"padding_idx": -COUNT + 1, "scale_grad_by_freq": True},
        {"max_norm": 9.0},
        {"max_norm": 2.5, "norm_type": float("inf")},
        {"sparse": True, "padding_idx": 2},
    ],
    ids=str,
)
def test_many_skewed_ids(device, options):
    """The reference runs on the CPU: PyTorch's CUDA kernel for `max_norm` fails both cases."""
    indices, weight = zipf(N, COUNT, "cpu").view(100, -1), small_integers(COUNT, WIDTH)
    expected = outcome(functional.embedding, indices, weight, **options)
    found = outcome(ut.embedding, indices.to(device), weight.to(device), **options)
    assert_close(found, expected, check_device=False)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "sum"},
        {"mode": "sum", "per_sample_weights": True, "padding_idx": 1},
        {"mode": "sum", "per_sample_weights": True, "sparse": True},
        {"mode": "mean", "max_norm": 9.0},
        {"mode": "mean", "padding_idx": 0, "sparse": True},
        {"mode": "max"},
        {"mode": "max", "padding_idx": 0},
    ],
    ids=str,
)
def test_ragged_bags_of_skewed_ids(device, options):
    weight = small_integers(COUNT, WIDTH, device=device)
    arguments = zipf(N, COUNT, device), weight, ragged_offsets(N, device)
    if "per_sample_weights" in options:
        options = options | {"per_sample_weights": small_integers(N, device=device)}
    expected = outcome(functional.embedding_bag, *arguments, **options)
    assert_close(outcome(ut.embedding_bag, *arguments, **options), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_unedited_modules_are_routed(device, mode):
    indices, offsets = zipf(N, COUNT, device), ragged_offsets(N, device)
    table = torch.nn.Embedding(COUNT, WIDTH, padding_idx=1, device=device)
    bags = torch.nn.EmbeddingBag(
        COUNT, WIDTH, mode=mode, padding_idx=1, include_last_offset=True, device=device
    )
    bags.weight.data.round_()  # so that long sums are exact

    def step():
        loss = table(indices).sin().mean() + bags(indices, offsets).sin().mean()
        return loss, torch.autograd.grad(loss, (table.weight, bags.weight))

    expected = step()
    with ut.enabled(device):
        ut.routed_calls(reset=True)
        assert_close(step(), expected, rtol=1e-3, atol=1e-6)
        assert {*ut.routed_calls()} >= {"embedding_dense_backward", "_embedding_bag_dense_backward"}


@pytest.mark.gpu_only
@pytest.mark.parametrize(
    ("n", "count", "width", "is_routed"),
    [(2**21, 9, 4, True), (2**9, 9, 64, False), (2**14, 2**14, 4096, True), (99, 9, 4096, False)],
)
def test_only_a_large_backward_pass_is_routed(device, n, count, width, is_routed):
    weight = torch.zeros(count, width, device=device, requires_grad=True)
    with ut.enabled():
        ut.routed_calls(reset=True)
        functional.embedding(torch.arange(n, device=device) % count, weight).sum().backward()
    assert ("embedding_dense_backward" in ut.routed_calls()) == is_routed
    assert weight.grad.sum(0).unique().tolist() == [n]


@pytest.mark.gpu_only
def test_a_routed_maximum_has_a_gradient_in_deterministic_mode(device):
    arguments = zipf(N, COUNT, device).view(-1, 8), small_integers(COUNT, WIDTH, device=device)
    expected = outcome(functional.embedding_bag, *arguments, mode="max")
    torch.use_deterministic_algorithms(True)
    try:
        with ut.enabled():
            ut.routed_calls(reset=True)
            assert_close(outcome(functional.embedding_bag, *arguments, mode="max"), expected)
    finally:
        torch.use_deterministic_algorithms(False)
    assert "_embedding_bag_dense_backward" in ut.routed_calls()


def test_totals_of_halves_are_rounded_once(device):
    weight = torch.ones(1, 8, dtype=torch.float16, device=device, requires_grad=True)
    indices = torch.zeros(1, 3000, dtype=torch.int64, device=device)
    total = ut.embedding_bag(indices, weight, mode="sum")
    (gradient,) = torch.autograd.grad(total.sum(), weight)
    assert total.tolist() == gradient.tolist() == [[3000] * 8]
    assert ut.embedding_bag(indices, weight * 100, mode="mean").tolist() == [[100] * 8]


def test_the_gradient_is_scaled_by_frequency(device):
    weight = torch.ones(5, 1, device=device, requires_grad=True)
    bag = tensor([[0, 0, 0, 0, 2, 4, 4]], device=device)
    ut.embedding_bag(bag, weight, mode="sum", scale_grad_by_freq=True).sum().backward()
    assert weight.grad.view(-1).tolist() == [1, 0, 1, 0, 1]


@pytest.mark.parametrize(
    ("mode", "result", "gradient"),
    [("sum", 6, [1, 1, 0, 0]), ("mean", 3, [0.5, 0.5, 0, 0]), ("max", 4, [0, 1, 0, 0])],
)
def test_indices_after_the_last_offset_are_in_no_bag(device, mode, result, gradient):
    weight = tensor([[2.0], [4], [30], [50]], device=device, requires_grad=True)
    indices, offsets = torch.arange(4, device=device), tensor([0, 2], device=device)
    found = ut.embedding_bag(indices, weight, offsets, mode=mode, include_last_offset=True)
    found.backward()
    assert (found.item(), weight.grad.view(-1).tolist()) == (result, gradient)


def test_nan_is_the_maximum_and_padding_hides_it(device):
    weight = tensor([[-5.0], [float("nan")], [-2.0]], device=device)
    bags = tensor([[0, 1, 2], [1, 1, 1]], device=device)
    assert ut.embedding_bag(bags, weight, mode="max").isnan().all()
    for mode, expected in ("max", -2), ("sum", -7), ("mean", -3.5):
        assert ut.embedding_bag(bags, weight, mode=mode, padding_idx=1).tolist() == [
            [expected],
            [0],
        ]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(("n", "offsets", "width"), [(0, [0, 0], 3), (2, [], 3), (2, [0], 0)])
def test_nothing_to_reduce(device, mode, n, offsets, width):
    weight = torch.ones(4, width, device=device, requires_grad=True)
    indices = torch.zeros(n, dtype=torch.int64, device=device)
    found = ut.embedding_bag(indices, weight, indices.new_tensor(offsets), mode=mode)
    found.sum().backward()
    assert_close((found, weight.grad), (weight.new_zeros(len(offsets), width), weight * 0))


def test_a_jagged_tensor_is_a_batch_of_bags(device):
    indices, offsets = tensor([0, 2, 1], device=device), tensor([0, 2, 3], device=device)
    bags, weight = torch.nested.nested_tensor_from_jagged(indices, offsets), torch.eye(3).to(device)
    assert ut.embedding_bag(bags, weight, mode="sum").tolist() == [[1, 0, 1], [0, 1, 0]]
    assert_close(ut.embedding(bags, weight).unbind(), functional.embedding(bags, weight).unbind())


def test_a_table_of_8_bit_floats(device):
    weight = tensor([[0.5], [-2.0]], device=device).to(torch.float8_e5m2)
    assert ut.embedding(tensor([1, 0], device=device), weight).float().tolist() == [[-2], [0.5]]


@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
def test_the_modules_load_pytorchs_state_and_train_alike(device, name):
    options = {"padding_idx": 3, "max_norm": 2.0, "sparse": True, "device": device}
    theirs, ours = (getattr(library, name)(30, 6, **options) for library in (torch.nn, ut))
    ours.load_state_dict(theirs.state_dict())
    indices = zipf(40, 30, device).view(8, 5)
    for module in theirs, ours:
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            module(indices).square().sum().backward()
            optimizer.step()
    assert_close(ours.state_dict(), theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())


@pytest.mark.parametrize("bad", [3, -1])
@pytest.mark.parametrize("function", [ut.embedding, ut.embedding_bag])
def test_a_bad_id_is_raised(device, function, bad):
    weight = torch.ones(3, 2, device=device)
    ids = tensor([[0, bad]], device=device)
    raised_by(lambda: function(ids, weight), (IndexError, RuntimeError), "out of bounds")


@pytest.mark.parametrize(
    ("indices", "options"),
    [
        ([[5]], {}),
        ([[1.0]], {}),
        ([[[1]]], {}),
        ([1], {}),
        ([1], {"offsets": tensor([1])}),
        ([1], {"offsets": tensor([0, 2])}),
        ([1], {"offsets": tensor([[0]])}),
        ([1], {"offsets": tensor([]).long(), "include_last_offset": True}),
        ([[1]], {"offsets": tensor([0])}),
        ([[1]], {"mode": "min"}),
        ([[1]], {"mode": "max", "sparse": True}),
        ([[1]], {"mode": "max", "scale_grad_by_freq": True}),
        ([[1]], {"padding_idx": 3}),
        ([[1]], {"per_sample_weights": torch.ones(1, 1)}),
        ([[1]], {"mode": "sum", "per_sample_weights": torch.ones(2)}),
        ([[1]], {"mode": "sum", "per_sample_weights": torch.ones(1, 1).double()}),
    ],
    ids=str,
)
def test_errors_of_bags_are_of_the_same_kind(indices, options):
    arguments = tensor(indices), torch.ones(3, 2)
    with pytest.raises((RuntimeError, ValueError)) as expected:
        functional.embedding_bag(*arguments, **options)
    with pytest.raises(expected.type):
        ut.embedding_bag(*arguments, **options)


def test_a_bad_id_leaves_the_norms_alone():
    weight = torch.full((3, 2), 9.0)
    with pytest.raises(IndexError, match="index -1 is out of bounds"):
        ut.embedding(tensor([0, 1, 2, 2, 2, 2, -1]), weight, max_norm=1)
    assert (weight == 9).all()
