"""How a core operation is told to treat a sequence as many."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from upsweep.ir.access import View


@dataclass(slots=True)
class Segments:
    """Segment `s` is the positions from `bounds[s]` up to `bounds[s + 1]`, and may be empty.

    The `count + 1` bounds are int64 that start at 0, never fall and never pass `capacity`:
    whoever builds them must ensure that. Positions from the last bound on are left alone.
    """

    bounds: View
    count: int
    capacity: int
    longest: int  # no segment has more items
    uniform: bool = False  # every segment has just that many


class Bins(NamedTuple):
    """How a partition lays out its bins, one after another."""

    number: int
    align: int  # a bin's places are a multiple of this
    capacity: int  # the most items that a bin keeps
    size: int  # the places, which are enough for all the bins


class ScanMode(IntEnum):
    """Which reductions of a segment are written."""

    INCLUSIVE = 0  # at each position, that of the items up to it
    EXCLUSIVE = 1  # at each position, that of the items before it
    REDUCE = 2  # at the segment's number, that of all its items; nothing for an empty segment
    UPSWEEP = 3  # at each position, that of the longest aligned block of 2^k items that ends there
