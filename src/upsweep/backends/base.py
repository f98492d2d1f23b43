"""Operations composed of simpler ones, for a back end that has no kernel of its own for them."""

import numpy as np

from upsweep.expr import lambdas
from upsweep.expr.lambdas import DeviceLambda, flat, fused
from upsweep.expr.values import Traced
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.backend import Backend
from upsweep.ir.code import Function


class BaseBackend(Backend):
    def scan_runs(
        self,
        heads: View,
        source: View,
        operator: Function,
        init: View | None,
        exclusive: bool,
        out: View,
        length: Length,
    ) -> None:
        """Blelloch's segmented scan: a scan of `(has a head, total since the last head)`."""
        flagged = with_head_flags(heads, source, operator, init, exclusive)
        fields = flagged.form.fields
        writer = lambdas.writer(lambda item: item[1:], out, fields)
        restarting = lambdas.operator(_restart, fields, operator)
        self.scan(flagged, restarting, None, False, writer, length)


def with_head_flags(
    heads: View, source: View, op: Function, init: View | None, exclusive: bool
) -> View:
    """Items `(head, *fields)` whose inclusive scan by runs, with no `init`, is the one wanted."""
    if init is None:
        return access.zipped(heads, source)
    if not exclusive:
        return fused(_after_init, heads, init, source, op)
    before = access.neighbouring(source, fused(lambda i: i - 1, POSITIONS), -1)
    return fused(lambda head, init, item: (head, np.where(head, init, item)), heads, init, before)


def _after_init(head: Traced, init: object, item: object, op: DeviceLambda) -> object:
    return head, op(init, item) if head else item


def _restart(left: tuple[Traced, ...], right: tuple[Traced, ...], op: DeviceLambda) -> object:
    return right if right[0] else flat(left[0], op(left[1:], right[1:]))
