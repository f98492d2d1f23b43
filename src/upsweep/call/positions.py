"""Device lambdas on positions and counts that several algorithms share."""

from typing import Any

import numpy as np

from upsweep.expr.values import Traced, cast


def divided(position: Traced, extent: Traced) -> tuple[Traced, Traced]:
    """An unsigned `divmod`, which avoids the corrections that flooring needs."""
    quotient = cast(cast(position, np.uint64) // cast(extent, np.uint64), np.int64)
    return quotient, position - quotient * extent


def quotient(position: Traced, extent: Traced) -> Traced:
    return divided(position, extent)[0]


def remainder(position: Traced, extent: Traced) -> Traced:
    return divided(position, extent)[1]


def from_end(position: Traced, length: Traced) -> Traced:
    return length - 1 - position


def if_below(number: Traced, limit: Traced) -> Any:
    """The number as an int64 if it is in `range(limit)`, and else -1, which indexes nothing."""
    number = cast(number, np.int64)
    return np.where((number >= 0) & (number < limit), number, -1)


def if_next(position: Traced, length: Traced) -> Any:
    """The next position, or -1 after the last."""
    return if_below(position + 1, length)


def capped(state: tuple[Traced, Traced], limit: Traced) -> tuple[object, Traced]:
    """`(count, overflowed)` with the count cut to a limit, which is no overflow."""
    return np.minimum(state[0], limit), state[1]
