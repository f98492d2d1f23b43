"""Launches include/kernels/sort_pairs.cuh, for a short sequence or for its segments."""

from functools import cache
from typing import TypeAlias

from upsweep.cuda.runtime.device import Device, Kernel
from upsweep.cuda.source import Wrapped, kernel_source, order_of
from upsweep.cuda.tuning import items_within, table_for
from upsweep.expr.forms import Form

KEYS_IN_A_BLOCK = 32
ONE_SEGMENT = Wrapped("OneSegment", (), (), 2)

SortForms: TypeAlias = tuple[Form, Form | None, Form | None, Form | None]
"""Of keys, values, and their outputs."""


@cache
def pairs_kernel(device: Device, descending: bool, forms: SortForms, division: Wrapped) -> Kernel:
    shape = table_for(device.architecture).pair_sort
    items = items_within(shape, max(4, forms[0].fields[0].itemsize), most=16)
    tuning = {"threads": shape.threads, "occupancy": shape.occupancy, "items": items}
    order = order_of(forms[0], descending, forms[1])
    return device.load(kernel_source("SortPairs", tuning, (*forms, division), 0, order))
