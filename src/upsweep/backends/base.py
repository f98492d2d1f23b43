"""Operations composed of simpler ones, for a back end that has no kernel of its own for them."""

from abc import abstractmethod

from upsweep.expr import lambdas
from upsweep.expr.lambdas import flat, fused
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.backend import Backend
from upsweep.ir.buffer import Buffer
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Dense

_COUNTER = Dense(INT64, False)
_ONE = Length(1)


class BaseBackend(Backend):
    @abstractmethod
    def new_counter(self) -> Buffer:
        """One int64 of scratch memory."""

    def scan_runs(
        self, heads: View, source: View, operator: Function, out: View, length: Length
    ) -> None:
        """Blelloch's segmented scan: a scan of `(has a head, total since the last head)`."""
        flagged = access.zipped(heads, source)
        fields = flagged.form.fields
        restarting = lambdas.operator(
            lambda left, right, op: right if right[0] else flat(left[0], op(left[1:], right[1:])),
            fields,
            operator,
        )
        writer = lambdas.writer(lambda item: item[1:], out, fields)
        self.scan(flagged, restarting, None, False, writer, length)

    def compact_and_pad(
        self, source: View, out: View, limit: int, count: View, padding: View, length: Length
    ) -> None:
        buffer = self.new_counter()
        counter = View(_COUNTER, (buffer.address,), (buffer,))
        self.compact(source, out, limit, None, counter, length)
        # Once its count is passed on, the counter holds the number of slots to pad.
        counts = fused(lambda kept, limit: (kept, limit - kept), counter, limit)
        self.transform(counts, access.zipped(count, counter), _ONE)
        slots = fused(lambda position, last: last - position, POSITIONS, limit - 1)
        self.transform(slots, access.gathered(padding, slots), Length(limit, buffer))
