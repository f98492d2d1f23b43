"""The nine key distributions, for the benchmarks and the conformance suite.

Each is written once, in what NumPy and PyTorch have in common, so that a GPU can make its own
data. Randomness is a hash of the position. Integers are drawn signed and floats as float64.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

ZIPF_VALUES = 1 << 20


def _signed(word: int) -> int:
    return (word + (1 << 63)) % (1 << 64) - (1 << 63)


@dataclass(frozen=True)
class Draws:
    """Random arrays of `n` items from library `xp`."""

    xp: Any
    device: Any
    n: int
    seed: int

    def positions(self) -> Any:
        return self.xp.arange(self.n, dtype=self.xp.int64, device=self.device)

    def words(self, of: Any = None, stream: int = 0) -> Any:
        """64 random bits for each item of `of`, by SplitMix64 (Steele, Lea and Flood, 2014)."""
        x = self.positions() if of is None else of
        x = (x + ((4 * self.seed + stream) << 40) + 1) * _signed(0x9E3779B97F4A7C15)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            x ^= (x >> shift) & ((1 << 64 - shift) - 1)
            x *= _signed(factor)
        return x

    def below(self, bits: int, stream: int = 0) -> Any:
        return self.words(stream=stream) & ((1 << bits) - 1)

    def floats(self, x: Any) -> Any:
        return self.xp.asarray(x, dtype=self.xp.float64)

    def unit(self, stream: int = 0) -> Any:
        return self.floats(self.below(53, stream)) * 2.0**-53

    def narrow(self, x: Any, dtype: str) -> Any:
        """Cast, keeping the order: unsigned types take signed values with the top bit flipped."""
        xp = self.xp
        if dtype == "bool":
            return x >= 0
        if dtype.startswith("uint"):
            flipped = self.narrow(x, dtype[1:]) ^ int(np.iinfo(dtype[1:]).min)
            return flipped.view(getattr(xp, dtype))
        return xp.asarray(x, dtype=getattr(xp, dtype, ml_dtypes.bfloat16))


@dataclass(frozen=True)
class Keys(Draws):
    bits: int
    """The width of an integer, or the stored mantissa of a float."""
    floating: bool

    def uniform(self, of: Any = None) -> Any:
        words = self.words(of, stream=1)
        return self.floats(words) * 2.0**-63 if self.floating else words >> 64 - self.bits

    def normal(self) -> Any:
        xp = self.xp
        x = xp.sqrt(-2 * xp.log1p(-self.unit())) * xp.cos(2 * math.pi * self.unit(stream=1))
        if self.floating:
            return x
        return xp.asarray(xp.clip(x, -7.9, 7.9) * 2.0 ** (self.bits - 4), dtype=xp.int64)

    def zipf(self) -> Any:
        ranks = self.xp.arange(1, ZIPF_VALUES + 1, dtype=self.xp.float64, device=self.device)
        weights = self.xp.cumsum(1 / ranks, 0)
        return self.uniform(self.xp.searchsorted(weights, self.unit() * weights[-1]))

    def ordered(self, descending: bool) -> Any:
        x = self.uniform()
        return x[self.xp.argsort(x)[self.n - 1 - self.positions() if descending else slice(None)]]

    def shared_prefix(self) -> Any:
        low = self.below(self.bits // 2)
        return (
            1 + self.floats(low) * 2.0**-self.bits if self.floating else low + (5 << self.bits - 4)
        )

    def one_outlier(self) -> Any:
        x = self.unit() if self.floating else self.below(self.bits // 2)
        x[self.n // 2 : self.n // 2 + 1] = 60_000 if self.floating else (1 << self.bits - 1) - 1
        return x


DISTRIBUTIONS: dict[str, Callable[[Keys], Any]] = {
    "uniform": Keys.uniform,
    "normal": Keys.normal,
    "zipf": Keys.zipf,
    "all-equal": lambda draw: draw.uniform(draw.positions() * 0),
    "16-valued": lambda draw: draw.uniform(draw.below(4)),
    "sorted": lambda draw: draw.ordered(descending=False),
    "reversed": lambda draw: draw.ordered(descending=True),
    "one-outlier": Keys.one_outlier,
    "shared-prefix": Keys.shared_prefix,
}


def keys(
    distribution: str, dtype: Any, n: int, *, seed: int = 0, xp: Any = np, device: Any = "cpu"
) -> Any:
    """`n` keys of a real NumPy `dtype`, or of the PyTorch type of that name with `xp=torch`."""
    dtype = np.dtype(dtype)
    floating = dtype.kind not in "biu"
    bits = int(ml_dtypes.finfo(dtype).nmant) if floating else 8 * dtype.itemsize
    draw = Keys(xp, device, n, seed, bits, floating)
    return draw.narrow(DISTRIBUTIONS[distribution](draw), dtype.name)


def is_first_sampled(ranks: Any, k: int) -> Any:
    """Whether the first attempt of a GPU's top-k (block/topk.cuh) samples these int64 ranks."""
    stride = -(-k // 104)
    bits = (ranks // stride + 0x9E3779B9) % 2**32
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        bits = (bits ^ bits >> shift) * factor % 2**32
    return ranks % stride == bits * stride >> 32
