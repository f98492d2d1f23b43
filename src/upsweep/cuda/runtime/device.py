"""What the CUDA back end needs from a GPU. The tests put an emulator behind the same seam."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

from upsweep.cuda.runtime.error_records import RaisedError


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

    @property
    def shared_bytes(self) -> int:
        """The dynamic shared memory of a block."""

    def launch(self, stream: int, blocks: int, slots: Sequence[int]) -> None:
        """Queue the kernel and return."""


class Mark(Protocol):
    """A point in a stream's work. One made during a capture is the end of the graph's life."""

    @property
    def line(self) -> Hashable:
        """Marks of one line are passed in the order in which they were made."""

    def is_passed(self) -> bool:
        """It never waits."""


class Device(Hashable, Protocol):
    """One GPU. Any thread may call it, whatever context that thread has current."""

    @property
    def architecture(self) -> int:
        """90 for sm_90. It selects the tuning table."""

    @property
    def shared_limit(self) -> int:
        """The bytes of shared memory that a block may have."""

    def load(self, source: KernelSource) -> Kernel:
        """Compile a kernel, or fetch it from the disk cache."""

    def zero(self, stream: int, address: int, size: int) -> None:
        """Queue the clearing of `size` bytes."""

    def order(self, first: int, then: int) -> None:
        """Make stream `then` wait, on the device, for what stream `first` holds now."""

    def owns(self, stream: int) -> bool:
        """Whether the stream is one of this GPU's. The default streams are everyone's."""

    def mark(self, stream: int) -> Mark:
        """The point behind what the stream holds now."""

    def read(self, stream: int, address: int, size: int) -> bytes:
        """Wait for the stream and copy device memory to the host.

        Raises `CaptureError` if the stream is being captured, and the capture stays valid.
        """

    def synchronize(self) -> None:
        """Wait for all the work queued on the device."""

    def error_record(self, stream: int) -> int:
        """The address at which the stream's kernels report an error in the data."""

    def take_error(self, stream: int | None) -> RaisedError | None:
        """Remove and return an error reported so far on any stream, without waiting.

        `stream` is the one the caller is about to use, if any.
        """
