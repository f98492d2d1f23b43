"""The total of each key: in a direct table, else in hash tables, else after a sort."""

from upsweep.backends.cpu.groups.direct import reduce_if_narrow
from upsweep.backends.cpu.groups.hashed import reduce_if_repeated
from upsweep.backends.cpu.groups.runs import reduce_by_sorting
from upsweep.backends.cpu.runtime.memory import live
from upsweep.backends.cpu.transform import transform
from upsweep.ir.access import Length, View, integer, stored
from upsweep.ir.buffer import Buffer
from upsweep.ir.code import Function


def reduce_groups(
    source: View,
    operator: Function,
    identity: View | None,
    out: View,
    count: Buffer,
    may_decline: bool,
    length: Length,
) -> None:
    if not (size := live(length)):
        transform(integer(0), stored(count), 1)
    elif not (
        reduce_if_narrow(source, operator, identity, out, count.address, size)
        or reduce_if_repeated(source, operator, out, count.address, size)
        or may_decline
    ):
        reduce_by_sorting(source, operator, out, count.address, size)
