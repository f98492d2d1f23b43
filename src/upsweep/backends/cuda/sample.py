"""Launches include/kernels/sample_groups.cuh and sample.cuh."""

from functools import cache

from upsweep.backends import sampling
from upsweep.backends.cuda.codegen.source import Operand, kernel_source
from upsweep.backends.cuda.runtime.device import Device, Kernel
from upsweep.backends.cuda.runtime.queue import Queue, divide_up
from upsweep.backends.cuda.tuning import SampleShape, table_for
from upsweep.ir.access import View
from upsweep.ir.forms import Form

_SUMMARY_SIZE = 8


def sample(
    queue: Queue,
    logits: View,
    scales: View,
    filters: View,
    randoms: View,
    out: View,
    rows: int,
    width: int,
    stride: int,
) -> None:
    device, groups = queue.device, divide_up(width, sampling.GROUP)
    table = table_for(device.architecture)
    summaries, _owner = queue.scratch(rows * groups * _SUMMARY_SIZE)

    shape = table.sampling_groups
    kernel = _groups_kernel(device, shape, logits.form, scales.form)
    slots = (*logits.slots, *scales.slots, rows, width, stride, groups, summaries)
    queue.launch(kernel, divide_up(rows * groups, shape.threads // shape.team), slots)

    shape = next((shape for shape in table.sampling if groups <= shape.threads), table.sampling[-1])
    span_bits = ((groups - 1) // shape.threads).bit_length()
    views = logits, scales, filters, randoms, out
    kernel = _sample_kernel(device, shape, *(view.form for view in views))
    operands = (slot for view in views for slot in view.slots)
    queue.launch(kernel, rows, (*operands, width, stride, groups, span_bits, summaries))


@cache
def _groups_kernel(device: Device, shape: SampleShape, *views: Form) -> Kernel:
    operands: list[Operand] = [*views, sampling.weight()]
    members = "rows width stride groups summaries_address"
    return device.load(kernel_source("SampleGroups", shape._asdict(), operands, members))


@cache
def _sample_kernel(device: Device, shape: SampleShape, *views: Form) -> Kernel:
    operands: list[Operand] = [*views, sampling.weight(), sampling.mass()]
    members = "width stride groups span_bits summaries_address"
    return device.load(kernel_source("Sample", shape._asdict(), operands, members))
