"""PyTorch tensors, on the CPU and on a GPU."""

import numpy as np
import pytest

import upsweep as up

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu_only)])
def device(request):
    return request.param


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float32"])
def test_a_tensor_gives_tensors(device, dtype):
    x = torch.tensor([[3, 0, 2], [0, 9, 1]], device=device).to(getattr(torch, dtype)).T
    expected = torch.sort(x, dim=0, stable=True)
    torch.testing.assert_close(up.sort(x, axis=0), expected.values)
    torch.testing.assert_close(up.argsort(x, axis=0), expected.indices)


def test_the_first_array_names_the_library():
    tensor, array = torch.tensor([2, 1]), np.array([5, 6])
    assert isinstance(up.sort_by_key(tensor, array).values, torch.Tensor)
    assert isinstance(up.sort_by_key(array, tensor).values, np.ndarray)
    assert isinstance(up.copy(up.views.counting(2), like=tensor), torch.Tensor)
    with pytest.raises(TypeError, match="PyTorch lacks"):
        up.sort_by_key(tensor, array.astype("M8[s]"))


def test_dtype_may_be_pytorchs(device):
    x = torch.ones(3, dtype=torch.int8, device=device)
    torch.testing.assert_close(up.scan(x, dtype=torch.bfloat16), x.cumsum(0).bfloat16())


def test_a_bounded_holds_tensors(device):
    x = torch.arange(5, device=device)
    kept = up.select(x, x > 2, size=4)
    torch.testing.assert_close(kept.count, torch.tensor(2, device=device))
    torch.testing.assert_close(kept.trim(), x[3:])


def test_conjugate_and_negative_bits_are_resolved(device):
    z = torch.tensor([1 + 2j, 3 - 1j], device=device)
    assert z.conj().imag.is_neg()
    assert up.reduce(z.conj()).item() == 4 - 1j
    assert up.sort(z.conj().imag).tolist() == [-2, 1]
    with pytest.raises(ValueError, match="`out` is a conjugated or negated view"):
        up.copy(z, out=torch.empty_like(z).conj())


def test_autograd_learns_of_a_write(device):
    weights, x = torch.ones(2, requires_grad=True, device=device), torch.ones(2, device=device)
    spared, spoiled = (weights * x).sum(), (weights * x).sum()
    with pytest.raises(ValueError, match="`out` has shape"):
        up.scan(x[:1], out=x)
    spared.backward()
    up.scan(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        spoiled.backward()


def test_inference_tensors_follow_pytorchs_rule():
    with torch.inference_mode():
        x = torch.ones(2)
        up.scan(x, out=x)
    assert up.sort(x).tolist() == [1, 2]
    with pytest.raises(ValueError, match="`out` is an inference tensor"):
        up.scan(x, out=x)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.ones(2).to_sparse(), "not a dense tensor"),
        (lambda: torch.ones(2, device="meta"), "on the device meta"),
        (lambda: torch.ones(2).to(torch.float8_e5m2), "float8_e5m2 is not supported"),
        (lambda: torch.empty(2, dtype=torch.bits8), "unsupported dtype"),
    ],
)
def test_what_cannot_be_read_is_named_with_its_cause(make, cause):
    with pytest.raises((TypeError, ValueError), match=f"`x` .*{cause}"):
        up.sort(make())
