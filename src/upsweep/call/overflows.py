"""Follows the `overflowed` flags of a call's inputs, to find those that reach no result."""

from upsweep.ir.buffer import Buffer

LOST_ITEMS = (
    "items of `{name}` were cut off, and the result has no `overflowed` flag to say so: raise "
    "`size=`, or accept the loss with `Bounded.truncated()` (in upsweep.torch, `truncate=True`)"
)


class Overflows:
    """A flag is identified by its address, and kept alive so that no other takes that address."""

    def __init__(self) -> None:
        self.unreported: dict[int, tuple[Buffer, str]] = {}  # with the argument's name
        self._sources: dict[int, tuple[Buffer, tuple[Buffer, ...]]] = {}

    def watch(self, flag: Buffer, name: str) -> None:
        """`flag` must be reported, which also reports those it was computed from."""
        self.report(flag)
        self.unreported[flag.address] = flag, name

    def derive(self, flag: Buffer, sources: tuple[Buffer, ...]) -> None:
        """`flag` is set if any flag among `sources` is."""
        self._sources[flag.address] = flag, sources

    def report(self, flag: Buffer) -> None:
        """The caller will have this flag."""
        self.unreported.pop(flag.address, None)
        if flag.address in self._sources:
            for source in self._sources[flag.address][1]:
                self.report(source)
