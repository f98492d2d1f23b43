"""A GPU's choice between a table and a sort, which depends on the keys.

Both are queued, and the device sets the length of one to zero. But a call that has to wait for the
length of its result waits for the choice too, which spares it the memory of the other method.
"""

from typing import TypeVar

import numpy as np

from upsweep.call.call import Call
from upsweep.call.operand import DeviceSize, Operand
from upsweep.call.readback import Readback
from upsweep.compose.dynamic_output import CANNOT_WAIT
from upsweep.expr import lambdas
from upsweep.expr.values import Traced
from upsweep.ir import access
from upsweep.ir.access import Length, View, stored
from upsweep.ir.dtypes import BOOL, INT64

_Table = TypeVar("_Table")


class Choice:
    """One kernel gives `writer` the int64 size of the table, or a negative one to sort `x`."""

    def __init__(self, call: Call, x: Operand, waits: bool) -> None:
        self._call, self._x = call, x
        self._readback = Readback(call, CANNOT_WAIT) if waits else None
        self.size, taken, self._left = state = [call.scratch(INT64) for _ in range(3)]
        self.length = Length(x.size, taken)  # of `x`, or 0 if the table is not used
        self.known_size: int | None = None
        to_host = self._readback.writer if self._readback else access.discarded((INT64,))
        out = access.zipped(to_host, *map(stored, state))
        self.writer: View = lambdas.writer(_outcome, out, (INT64,), x.rows)

    def seal(self) -> None:
        """That kernel is queued, and any that follow can run during the wait."""
        if self._readback:
            self._readback.seal()

    def between(self, table: _Table) -> tuple[_Table | None, Operand | None]:
        """The table, and the sequence to sort instead. One of them is None or empty."""
        x = self._x
        if self._readback:
            self.known_size = self._readback.wait()
            return (None, x) if self.known_size < 0 else (table, None)
        live = DeviceSize(self._left, x.live.overflowed if x.live else self._call.scratch(BOOL))
        return table, Operand(x.view, x.item, x.shape, live, x.columns)


def _outcome(size: Traced, length: Traced) -> object:
    taken = np.where(size < 0, 0, length)
    return size, np.maximum(size, 0), taken, length - taken
