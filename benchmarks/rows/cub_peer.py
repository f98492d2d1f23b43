"""CUB's functions as peers of a row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Counted:
    data: Tensor
    count: Tensor

    def trim(self) -> Tensor:
        return self.data[: int(self.count)]


def in_cub(function: str, outputs: slice = slice(None), counted: bool = False) -> Any:
    """CUB's `function`, which writes arrays like this slice of its inputs, and maybe a count."""

    def bind(cub: Any, *inputs: Tensor) -> Callable[[], Any]:
        results = [torch.empty_like(each) for each in inputs[outputs]]
        count = [inputs[0].new_zeros((), dtype=torch.int32)] if counted else []
        call = cub.bind(function, inputs, results + count)
        if not counted:
            return call
        bounded = [Counted(each, *count) for each in results]

        def call_counted() -> list[Counted]:
            call()
            return bounded

        return call_counted

    return bind
