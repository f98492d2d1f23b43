"""What a row of the benchmark is. `cpu.py` and `gpu.py` list each device's rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from benchmarks import distributions

CALL_SIZE = 1000

Drawn = dict[tuple[str | None, str, int], Any]
"""Keys that an earlier row drew, by distribution, type and length."""


@dataclass(frozen=True)
class Data(distributions.Draws):
    """Makes a row's inputs on the device that is measured."""

    distribution: str | None
    drawn: Drawn | None = field(default=None, compare=False)

    def keys(self, dtype: str) -> Any:
        case = (self.distribution, dtype, self.n)
        draw = partial(distributions.keys, *case, xp=self.xp, device=self.device)
        if self.drawn is None:
            return draw()
        if case not in self.drawn:
            self.drawn[case] = draw()
        return self.xp.asarray(self.drawn[case], copy=True)

    def ids(self) -> Any:
        if self.distribution in (None, "uniform"):
            return self.below(20)
        draw = distributions.Keys(self.xp, self.device, self.n, self.seed, 20, floating=False)
        return distributions.DISTRIBUTIONS[self.distribution](draw) + (1 << 19)

    def payload(self) -> Any:
        return self.narrow(self.positions(), "int32")

    def mask(self) -> Any:
        return self.below(1, stream=2) == 1

    def runs(self, power: int = 6) -> Any:
        """Rising int32 keys whose runs have a mean length of `2**power`."""
        return self.narrow(self.xp.cumsum(self.below(power, stream=2) == 0, 0), "int32")

    def addends(self, dtype: str = "float32") -> Any:
        """Odd numbers from -7 to 7.

        They cancel, so float32 adds them exactly in any order, and a check needs no tolerance.
        """
        return self.narrow(2 * self.below(3) - 7, dtype)


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    inputs: Callable[[Data], tuple[Any, ...]]
    expected: Callable[..., Any]
    ours: Callable[..., Any]
    peers: Mapping[str, Callable[..., Any]]
    """The same work in each peer, given the peer's module and the inputs as its own arrays."""
    canonical: Callable[..., Any] | None = None
    """Where many results are right: given the inputs and then one, what `expected` gives."""
    traffic: float = 0
    """The fewest bytes an item that must be read and written."""
    target: float | None = None
    """The peer's time over ours."""
    allowance: float | None = None
    """A target stated as the seconds we may take beyond the peer's."""
    least_copy_share: float | None = None
    """A target stated as a share of a copy's rate, for `traffic`."""
    rival: str | None = None
    """The peer that the target is set against, if not the fastest."""
    distribution: str | None = None
    """The usual distribution of `Data.keys` or `Data.ids`. A sweep also tries the others."""
    peak_limit_mib: float | None = None
    in_place: bool = False
    """The first input is written."""
    per_call: bool = False
    """Wall time of many calls on `CALL_SIZE` items, in place of device time."""


def operators() -> Any:
    """`upsweep.torch`, imported late because the CPU rows need no PyTorch."""
    import upsweep.torch

    return upsweep.torch


def is_positive(value: Any) -> Any:
    return value > 0


def capacity_for(mean: int) -> int:
    """A `size=` for a random count with this mean: eight standard deviations more, at least."""
    return mean + 8 * int(np.sqrt(mean)) + 8


def in_rows(x: Any, width: int) -> Any:
    """As many whole rows as there are items for, or else one shorter row."""
    width = min(width, len(x))
    return x[: len(x) - len(x) % width].reshape(-1, width)
