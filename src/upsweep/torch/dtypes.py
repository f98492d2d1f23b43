"""The families of PyTorch's types that the operators tell apart."""

import torch

INDEX_TYPES = (torch.int64, torch.int32)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
FLOAT8S = tuple(
    getattr(torch, f"float8_{layout}")
    for layout in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
)
HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32, torch.float64)
REALS = frozenset((*INTEGERS, *FLOATS))
ADDABLE = REALS | {torch.bool, torch.complex64, torch.complex128}
"""The types that both PyTorch and Upsweep can add."""


def is_integral(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def as_bits(x: torch.Tensor) -> torch.Tensor:
    """Integers of the same size in place of a type that Upsweep can move, but not compute with."""
    if x.dtype is torch.complex32:
        return x.resolve_conj().view(torch.int32)
    return x.view(torch.uint8) if x.is_floating_point() and x.element_size() == 1 else x


def are_castable(*tensors: torch.Tensor) -> bool:
    """Whether autocast may change their types."""
    return all(x.is_floating_point() and x.dtype != torch.float64 for x in tensors)


def working_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in HALVES else dtype
