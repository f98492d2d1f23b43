"""Where one call's work goes, and the small pieces that every launch is made of."""

from collections.abc import Sequence

from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.workspaces import COUNTER_BYTES
from upsweep.ir.access import Length, View
from upsweep.ir.buffer import Allocator
from upsweep.ir.forms import Form
from upsweep.ir.segments import Segments
from upsweep.symbolic.primitives import draw, effect


class Queue:
    """A device, the caller's stream on it, and the caller's allocator."""

    __slots__ = ("_allocator", "_ordinal", "device", "stream")

    def __init__(self, device: Device, ordinal: int, allocator: Allocator) -> None:
        self.device = device
        self.stream = allocator.stream(ordinal)
        self._ordinal = ordinal
        self._allocator = allocator

    def scratch(self, size: int, zeroed: int = 0) -> tuple[int, object]:
        """An address whose first `zeroed` bytes are clear, and what to hold until the launch."""
        address, owner = self._allocator.scratch(size, self._ordinal)
        if zeroed:
            self.zero(address, zeroed)
        return address, owner

    def zero(self, address: int, size: int) -> None:
        effect(self.device.zero, self.stream, address, size)

    def workspace(self) -> tuple[int, int] | None:
        return draw(self.device.workspace, self.stream)

    def zeroed(self, size: int) -> tuple[int, object]:
        """Like `scratch`, all clear, for one launch that leaves it clear."""
        if size <= COUNTER_BYTES and (workspace := self.workspace()):
            return workspace[0], None
        return self.scratch(size, zeroed=size)

    def launch(self, kernel: Kernel, blocks: int, slots: Sequence[int]) -> None:
        effect(kernel.launch, self.stream, blocks, slots)


NO_SCRATCH = (0, None)
PHASE_BYTES = 16  # the counters of include/phases.cuh


def divide_up(number: int, divisor: int) -> int:
    return -(-number // divisor)


def length_slots(length: Length) -> tuple[int, int]:
    return length.capacity, length.live.address if length.live else 0


def segment_slots(segments: Segments) -> tuple[int, ...]:
    return *segments.bounds.slots, segments.count, segments.longest if segments.uniform else 0


def form_of(view: View | None) -> Form | None:
    return view.form if view else None


def slots_of(view: View | None) -> tuple[int, ...]:
    return view.slots if view else ()
