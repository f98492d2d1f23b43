"""`moe_permute` and `moe_unpermute`. tests/torch/calls.py has them in every mode of PyTorch."""

import pytest
import torch

import upsweep as up
import upsweep.torch as ut
from tests.conformance.test_experts import routed
from tests.replay.watch import host_calls
from tests.torch.calls import assert_fails, assert_same, matrix

FLOAT8S = [torch.float8_e4m3fn, torch.float8_e5m2]


def choices(device, shape=(20, 3), number=5, seed=0):
    return torch.randint(-1, number, shape, generator=torch.Generator().manual_seed(seed)).to(
        device
    )


def bytes_of(x):
    return x.contiguous().view(torch.uint8)


@pytest.mark.parametrize("index", [torch.int64, torch.int32])
@pytest.mark.parametrize(("align", "capacity"), [(1, None), (4, None), (1, 6), (4, 6), (64, 2**40)])
def test_permute(device, index, align, capacity):
    x, experts = matrix(device, (20, 6)).detach(), choices(device).to(index)
    rows, offsets, slots = ut.moe_permute(x, experts, 5, align=align, capacity=capacity)
    expected = routed(experts.cpu().numpy(), 5, align, capacity)
    assert_same((offsets.cpu(), slots.cpu()), tuple(map(torch.from_numpy, expected)))
    copies = torch.zeros_like(rows)
    copies[slots[slots >= 0]] = x[(slots >= 0).nonzero()[:, 0]]
    assert_same(rows, copies)


@pytest.mark.parametrize(
    ("experts", "options", "count"),
    [
        ([0, 1, 2, 2, 2, 2, 2], {}, 7),
        ([0, 1, 2, 2, 2, 2, 2], {"align": 4}, 16),
        ([0, 1], {"align": 4}, 8),
        ([0, 0, 1, 1, 2, 2, 2], {"capacity": 2}, 6),
        ([0, 0, 1, 1, 2, 2, 2], {"capacity": 0}, 0),
        ([], {"align": 4}, 0),
    ],
)
def test_the_rows_are_just_enough_for_the_worst_case(device, experts, options, count):
    experts = torch.tensor(experts, dtype=torch.int64, device=device)[:, None]
    rows, offsets, _ = ut.moe_permute(experts.float(), experts, 3, **options)
    assert len(rows) == offsets[-1] == count


def test_tokens_may_have_several_dimensions_and_any_strides(device):
    x, experts = matrix(device, (6, 5, 4)).detach().permute(2, 1, 0), choices(device, (4, 5, 2))
    gates = matrix(device, (2, 5, 4)).detach().permute(2, 1, 0)
    rows, offsets, slots = ut.moe_permute(x, experts, 5)
    flat = ut.moe_permute(x.flatten(0, 1), experts.flatten(0, 1), 5)
    assert_same((rows, offsets, slots.flatten(0, 1)), tuple(flat))
    expected = x * (gates * (experts >= 0)).sum(-1, keepdim=True)
    torch.testing.assert_close(ut.moe_unpermute(rows.t().contiguous().t(), slots, gates), expected)


@pytest.mark.parametrize(
    "dtype", [*FLOAT8S, torch.float4_e2m1fn_x2, torch.bool, torch.complex32, torch.complex128]
)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_rows_of_any_type_keep_their_bits(device, dtype):
    bits = choices(device, (20, 32), 256).to(torch.uint8) & (1 if dtype is torch.bool else 255)
    expected = ut.moe_permute(bits, choices(device), 5, align=2).rows
    for _ in range(3):  # the later calls are replayed
        rows = ut.moe_permute(bits.view(dtype), choices(device), 5, align=2).rows
        assert rows.dtype is dtype
        assert_same(bytes_of(rows), expected)
    batched = torch.vmap(lambda x, experts: ut.moe_permute(x, experts, 5, align=2).rows)
    assert_same(bytes_of(batched(bits.view(dtype)[None], choices(device)[None]))[0], expected)


@pytest.mark.parametrize(
    "dtype", [FLOAT8S[0], torch.bfloat16, torch.float64, torch.complex32, torch.complex64]
)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_gradients_in_each_type(device, dtype):
    wide, experts = torch.complex64 if dtype.is_complex else torch.float32, choices(device)
    x, grad = (choices(device, (20, 8), 2, seed).to(wide) for seed in (1, 2))
    x, grad = (x * 1j, grad * (1 + 1j)) if dtype.is_complex else (x, grad)
    x, gates = x.requires_grad_(), choices(device, seed=3).float().requires_grad_()
    rows, _, slots = ut.moe_permute(x.to(dtype), experts, 5, align=2)
    found = ut.moe_unpermute(rows, slots, gates)
    assert found.dtype is (torch.float32 if dtype in FLOAT8S else dtype)
    expected = x * (gates * (experts >= 0)).sum(1, keepdim=True)
    results = [(y, *torch.autograd.grad(y, (x, gates), grad)) for y in (found.to(wide), expected)]
    assert_same(*results)


def test_float8_rows_neither_saturate_nor_flush_the_gradient_of_the_gates(device):
    rows = torch.full((2, 1), 448.0, device=device).to(FLOAT8S[0])
    gates = torch.ones(1, 2, device=device, requires_grad=True)
    mixed = ut.moe_unpermute(rows, torch.tensor([[0, 1]], device=device), gates)
    (mixed * 2**-20).backward()
    assert (mixed.item(), gates.grad.tolist()) == (896, [[448 * 2**-20] * 2])


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_a_factor_with_no_tangent_adds_no_term(device):
    one, slots = torch.ones(1, 1, device=device), torch.tensor([[0]], device=device)
    for call in (
        lambda a: ut.moe_unpermute(a, slots, one),
        lambda b: ut.moe_unpermute(one, slots, b),
    ):
        assert_same(torch.func.jvp(call, (one * torch.inf,), (one,))[1], one)


def test_integers_are_added_without_gates(device):
    rows, slots = choices(device, (60, 4), 99), choices(device, (20, 3), 60)
    assert_same(ut.moe_unpermute(rows, slots), (rows[slots] * (slots >= 0)[..., None]).sum(1))


def test_a_dropped_slot_lets_no_nan_through(device):
    rows = torch.tensor([[torch.nan], [2.0]], device=device, requires_grad=True)
    gates = torch.tensor([[torch.nan, 3.0], [1.0, 1.0]], device=device, requires_grad=True)
    mixed = ut.moe_unpermute(rows, torch.tensor([[-1, 1], [-1, -1]], device=device), gates)
    mixed.backward(torch.tensor([[1.0], [torch.inf]], device=device))
    assert mixed.tolist() == [[6], [0]]
    assert (rows.grad.tolist(), gates.grad.tolist()) == ([[0], [3]], [[0, 2], [0, 0]])


@pytest.mark.parametrize("dtype", [torch.bfloat16, FLOAT8S[0]])
def test_new_numbers_of_tokens_are_replayed(device, dtype):
    def call(tokens):
        x = torch.ones(tokens, 32, device=device).to(dtype)
        return ut.moe_permute(x, choices(device, (tokens, 2)), 5, align=4, capacity=tokens // 2)

    for tokens in range(40, 56):
        call(tokens)
    with host_calls() as names:
        call(57)
    assert not names


def test_bad_data(device):
    x, experts = matrix(device, (2, 4)), torch.tensor([[0, 1], [3, 1]], device=device)
    assert_fails(lambda: ut.moe_permute(x, experts, 3), IndexError, "expert 3 .* 3 experts")
    assert_fails(lambda: ut.moe_unpermute(x, experts), IndexError, "slot 3 .* 2 rows")
    mixed = ut.moe_unpermute(x, experts % 3)
    assert_same(mixed[0], x.sum(0))
    assert_fails(mixed.sum().backward, ValueError, "more than once")


X, AT = torch.ones(3, 4), torch.zeros(3, 2, dtype=torch.int64)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ut.moe_permute(X, AT.tolist(), 2), TypeError, "`experts` must be a Tensor"),
        (lambda: ut.moe_permute(X, AT.float(), 2), TypeError, "int32 or int64"),
        (lambda: ut.moe_permute(X, AT[:2], 2), ValueError, r"\[3, 4\] and \[2, 2\]"),
        (lambda: ut.moe_permute(X, AT[:, 0], 2), ValueError, r"\[3, 4\] and \[3\]"),
        (lambda: ut.moe_permute(X, AT, 0), ValueError, "`num_experts` must be at least 1"),
        (lambda: ut.moe_permute(X, AT, 2, align=0), ValueError, "`align` must be at least 1"),
        (lambda: ut.moe_permute(X, AT, 2, capacity=-1), ValueError, "`capacity` must not be neg"),
        (lambda: ut.moe_permute(X, AT, 2, capacity=1.5), TypeError, "`capacity` must be an int"),
        (lambda: ut.moe_permute(X, AT.int(), 2, align=2**31), ValueError, "cannot index"),
        (lambda: ut.moe_unpermute(X[None], AT), ValueError, r"\(count, width\)"),
        (lambda: ut.moe_unpermute(X, AT, X), ValueError, r"`gates` has shape \[3, 4\]"),
        (lambda: ut.moe_unpermute(X.view(torch.float4_e2m1fn_x2), AT), TypeError, "unpack them"),
        (lambda: ut.moe_unpermute(X, AT, AT), TypeError, "`gates` must be floats"),
        (lambda: ut.moe_unpermute(X.long(), AT, AT.float()), TypeError, "and torch.int64"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", FLOAT8S)
@pytest.mark.parametrize(
    "call",
    [
        lambda t, x, at: t.gather(x, 1, at[None].repeat(3, 1)),
        lambda t, x, at: t.gather(x, 0, at[:, None].expand(-1, 8)),
        lambda t, x, at: t.index_select(x, 1, at),
        lambda t, x, at: t.index_put(x, (at,), x[5:]),
        lambda t, x, at: t.index_put(x, (at, at), x[0, :3]),
        lambda t, x, at: t.index_put(x, (x.view(torch.uint8)[:, 0] > 99,), x[0]),
        lambda t, x, at: t.index_put_(x.clone().t(), (at,), x[1]),
    ],
)
def test_float8_is_gathered_and_put_as_its_bits(device, dtype, call):
    bits, at = choices(device, (8, 8), 256).to(torch.uint8), torch.tensor([4, 0, 7], device=device)
    for _ in range(3):
        found = call(ut, bits.view(dtype), at)
        assert found.dtype is dtype
        assert_same(bytes_of(found), call(torch, bits, at))


def test_float8_is_not_accumulated(device):
    x = torch.ones(3, device=device).to(FLOAT8S[0])
    with pytest.raises(TypeError, match="float8_e4m3fn"):
        ut.index_put(x, (torch.tensor([0], device=device),), x[:1], accumulate=True)


def test_a_float8_gather_is_batched_and_loses_no_gradient_silently(device):
    x, at = matrix(device).detach().to(FLOAT8S[0]), torch.tensor([3, 1], device=device)
    assert_same(torch.vmap(lambda row: up.gather(row, at))(x).float(), x.float()[:, at])
    with pytest.raises(TypeError, match=r"float8_e4m3fn .* no gradient"):
        up.gather(x.requires_grad_(), at).float().sum().backward()
