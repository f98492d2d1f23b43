"""Arrays that need no framework."""

# An array's methods copy through `transfer`, which is written in terms of arrays.
from upsweep.containers import transfer

__all__ = ["transfer"]
