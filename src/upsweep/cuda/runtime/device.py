"""What the CUDA back end needs from a GPU. The tests put an emulator behind the same seam."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

INCLUDE_DIRECTORY = Path(__file__).parent.parent / "include"


@dataclass(frozen=True)
class KernelSource:
    """A translation unit that includes only our headers.

    It defines `constexpr int shared_bytes`, the dynamic shared memory of a block, and the
    `extern "C"` kernel `name`, whose parameters are `slot_count` signed 64-bit integers.
    """

    name: str
    text: str
    threads: int
    slot_count: int


class Kernel(Protocol):
    @property
    def resident_blocks(self) -> int:
        """How many blocks the whole device runs at once."""

    def launch(self, stream: int, blocks: int, slots: Sequence[int]) -> None:
        """Queue the kernel and return."""


class Device(Protocol):
    """One GPU. Any thread may call it, whatever context that thread has current."""

    @property
    def architecture(self) -> int:
        """90 for sm_90. It selects the tuning table."""

    def load(self, source: KernelSource) -> Kernel:
        """Compile a kernel, or fetch it from the disk cache."""

    def zero(self, stream: int, address: int, size: int) -> None:
        """Queue the clearing of `size` bytes."""

    def order(self, first: int, then: int) -> None:
        """Make stream `then` wait, on the device, for what stream `first` holds now."""
